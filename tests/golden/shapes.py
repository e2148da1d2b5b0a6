"""Every shape of saved file: how it is made, and the live objects that open it.

`python -m tests.golden.shapes FOLDER` writes the files and their answers. Run it once, when a format is new.
"""

import json
import math
import re
import sys
import zlib
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from langchain_core.documents import Document
from langchain_core.example_selectors import BaseExampleSelector

from langchain_bayespe import (
    TGI,
    BayesPEClassifier,
    BayesPETagger,
    Cascade,
    CertificationError,
    ClaimCheck,
    FakeModel,
    RAGGuard,
    ReviewQueue,
    stats,
    suggest_rows,
    support_check,
)
from langchain_bayespe.cli import main
from tests.support import (
    TEAMS,
    NoisyModel,
    WordEmbeddings,
    cases,
    classifier,
    rows,
    stated_odds,
    tagged,
    tgi_server,
    topical,
)

FITTING, HELD_OUT, TEXTS = rows(30), rows(300, seed=1), rows(8, seed=9)[0]
QUESTIONS = [f"odds {chance:.4f} case {case}" for case, chance in enumerate(np.linspace(0.3, 0.999, 240))]


class TwoExamples(BaseExampleSelector):
    def add_example(self, example):
        raise NotImplementedError

    def select_examples(self, input_variables):
        return [{"input": f"Like {input_variables['input'][:6]}", "label": team} for team in TEAMS[:2]]


def noisy(**settings):
    return classifier(NoisyModel(stated_odds), **settings)


def certified(triage, fit=True, targets=(0.06, 0.09, 0.12, 0.15, 0.2)):
    """Under the tightest target that it reaches, so that the threshold matters. The tries that fail are saved too."""
    if fit:
        triage.fit(*FITTING)
    for max_error in targets:
        with suppress(CertificationError):
            triage.certify(*HELD_OUT, max_error=max_error)
            return triage
    raise AssertionError("No target was reached.")


def with_suggestions():
    triage = certified(noisy())
    suggest_rows(triage, rows(20, seed=5)[0], n=3)
    return triage


def with_fields():
    return noisy(input_first=True).fit([{"subject": "Hi", "body": text} for text in FITTING[0]], FITTING[1])


def similar(**settings):
    return noisy(**settings).with_demonstrations(*FITTING, k=2, strategy="similar", embeddings=WordEmbeddings())


CLASSIFIERS = {
    **{
        method: lambda method=method: certified(noisy(method=method))
        for method in ("calibrated", "paper", "uniform", "best", "mixture", "ridge")
    },
    "unfitted": lambda: noisy(min_confidence=0.7, name="triage"),
    "certified_unfitted": lambda: certified(noisy(), fit=False),
    "content_free_bias": lambda: certified(noisy(method="paper", contextual_calibration=True)),
    "unlabelled_bias": lambda: noisy(class_prior=[1, 1, 2]).fit(FITTING[0]),
    "embeddings": lambda: certified(noisy(embeddings=WordEmbeddings())),
    "examples": lambda: certified(noisy().with_demonstrations(*FITTING, k=2)),
    "similar_embeddings": lambda: certified(similar(embeddings=WordEmbeddings())),
    "similar_embeddings_only_pick": lambda: certified(similar()),
    "selector": lambda: certified(noisy().with_demonstrations(selector=TwoExamples())),
    "label_targets": lambda: certified(noisy(), targets=[{"billing": 0.1, "technical": 0.3, "sales": None}]),
    "class_prior": lambda: certified(noisy(class_prior={"billing": 2, "technical": 1, "sales": 1})),
    "serving": lambda: certified(noisy(max_prompts=2, early_stop=False, min_confidence=0.6)),
    "descriptions": lambda: certified(noisy(labels=dict(zip(TEAMS, ["money", "bugs", "plans"], strict=True)))),
    "suggestions": with_suggestions,
    "fields": with_fields,
}


def taught():
    triage = noisy(embeddings=WordEmbeddings(), abstain_on=["sales"])
    return triage.fit(*topical(300), unlabelled=topical(60, seed=2)[0], max_error=0.2)


# Those that format 1 lacked, each with its live objects.
MEMBERS = {
    "no_model": (
        lambda: BayesPEClassifier(model=None, labels=TEAMS).fit(*topical(300), max_error=0.2),
        {"model": None},
    ),
    "taught": (taught, {"model": NoisyModel(stated_odds), "embeddings": WordEmbeddings()}),
}
OTHER_KINDS = {
    "claim_check": (
        lambda: ClaimCheck(FakeModel({})).fit(*cases(300), max_error=0.2),
        cases(4, 9)[0],
        partial(ClaimCheck.load, model=FakeModel({})),
    ),
    "tagger": (
        lambda: BayesPETagger(None, TEAMS).fit(*tagged(300), max_error=0.3),
        tagged(4, 9)[0],
        partial(BayesPETagger.load, model=None),
    ),
    "scale": (
        lambda: certified(noisy(ordered=True, tolerance=1)),
        TEXTS,
        partial(BayesPEClassifier.load, model=NoisyModel(stated_odds)),
    ),
    "gold_guard": (
        lambda: guard(model=FakeModel(stated_chance), min_confidence=0.1, on_unsupported="drop").fit(
            QUESTIONS, lambda q, _: stated_chance(q)[True] > 0.6, max_error=0.1
        ),
        QUESTIONS[3::30],
        lambda path: RAGGuard.load(path, model=FakeModel(stated_chance), **CHAIN),
    ),
}
TOPICAL = [*topical(8, seed=9)[0], "zzxq vvkj"]


def open_classifier(path):
    live = {"embeddings": WordEmbeddings()} if "embeddings" in path.stem else {}
    live |= {"selector": TwoExamples()} if path.stem == "selector" else {}
    return BayesPEClassifier.load(path, model=NoisyModel(stated_odds), **live)


def inputs_for(name):
    return [{"subject": "Hi", "body": text} for text in TEXTS] if name == "fields" else TEXTS


def stated_chance(text):
    chance = float(re.search(r"odds ([\d.]+)", text)[1])
    return {True: chance, False: 1 - chance}


CHAIN = {"retriever": lambda _: [Document("Refunds take five days.")], "answer_chain": lambda _: "five"}


def guard(**options):
    return RAGGuard(**CHAIN, **options)


def top_tokens(prompt):
    """The stated odds, among a fragment and other words, so that a cap of five hides labels."""
    if prompt.startswith("Hello"):  # For the probe's mask to allow.
        return [(" The", math.log(0.9)), (" cat", math.log(0.1))]
    if prompt.endswith(" t"):
        return [("echnical", math.log(0.1)), ("he", math.log(0.9))]
    odds = stated_odds(prompt) or dict.fromkeys(TEAMS, 1 / 3)
    others = {" t": 0.004 + zlib.crc32(prompt.encode()) % 100 / 2000, " The": 0.1, " a": 0.05}
    return [(token, math.log(share)) for token, share in ({f" {k}": 0.7 * v for k, v in odds.items()} | others).items()]


@contextmanager
def server(**options):
    with tgi_server(top_tokens, model_sha=None, **options) as running:
        yield running.url


def predict_command(folder, out, url):
    return main(
        ["predict", str(folder / "tgi.json"), str(folder / "new.csv"), "--out", str(out), "--model", f"tgi:{url}"]
    )


def combiner_arrays():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=40)
    return rng.normal(size=(40, 4, 3)) + 2 * np.eye(3)[y][:, None], y, rng.normal(size=(40, 6)) + np.eye(6)[y]


def plain(value):
    return json.loads(json.dumps(value, default=lambda each: each.page_content))


def write(folder):
    expected = {}

    def keep(name, served, inputs):
        certificate = served.certificate and served.certificate.model_dump(mode="json")
        expected[name] = {"certificate": certificate, "answers": plain(served.batch(inputs))}

    for name, make in CLASSIFIERS.items():
        (triage := make()).save(folder / f"{name}.json")
        keep(name, triage, inputs_for(name))

    for name, (make, _) in MEMBERS.items():
        (triage := make()).save(folder / f"{name}.json")
        keep(name, triage, TOPICAL)
    for name, (make, inputs, _) in OTHER_KINDS.items():
        (made := make()).save(folder / f"{name}.json")
        keep(name, made, inputs)
    queue = ReviewQueue(folder / "queue.sqlite")
    queue.watch(noisy(), share=1).batch([TEXTS[0], {"body": Document("Hello"), "chat": [("user", "Hi")]}])
    queue.resolve(1, "sales")
    queue.rename_label("sales", "plans")
    queue.delete()  # It empties the write-ahead log into the file.

    with server() as url:
        (triage := certified(classifier(TGI(url)))).save(folder / "tgi.json")
        keep("tgi", triage, TEXTS)
        (folder / "new.csv").write_text("text\n" + "".join(f'"{text}"\n' for text in TEXTS))
        predict_command(folder, folder / "predicted.csv", url)

    with server(grammar="masks", max_top_n_tokens=2) as url:
        (triage := certified(classifier(TGI(url)))).save(folder / "tgi_masked.json")
        keep("tgi_masked", triage, TEXTS)

    cascade = Cascade([noisy(min_confidence=0.9), noisy().fit(*FITTING)])
    certified(cascade, fit=False)
    checker = FakeModel(stated_chance)
    rag = guard(model=checker, min_confidence=0.5, supported=support_check(checker, min_confidence=0.5))
    rag.fit(QUESTIONS[::8], [case > 8 for case in range(30)])
    rag.certify(
        [q for q in QUESTIONS if q not in QUESTIONS[::8]], lambda q, _: stated_chance(q)[True] > 0.6, max_error=0.1
    )
    for name, whole, parts, inputs in (
        ("cascade", cascade, cascade.stages, TEXTS),
        ("guard", rag, (rag.answerable, rag.supported), QUESTIONS[3::30]),
    ):
        for number, part in enumerate(parts):
            part.save(folder / f"{name}_part_{number}.json")
        whole.save(folder / f"{name}.json")
        keep(name, whole, inputs)

    scores, y, vectors = combiner_arrays()
    for name, method, given in (
        ("prompts", "calibrated", None),
        ("embeddings", "calibrated", vectors),
        ("paper", "paper", None),
    ):
        combiner = stats.fit_combiner(scores, y, method, embeddings=given, max_prompts=3, class_prior=[1, 2, 3])
        (folder / f"combiner_{name}.json").write_text(combiner.model_dump_json())
        expected[f"combiner_{name}"] = combiner.predict_proba(scores, given)[:5].tolist()
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
