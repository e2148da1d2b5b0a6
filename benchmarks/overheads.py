"""The library's own time in everything that users call, small and large. The model is a fake that takes none."""

import asyncio
import subprocess
import sys
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel

from benchmarks.tasks import print_table, timed
from langchain_bayespe import BayesPEClassifier, Cascade, ConfidenceMiddleware, RAGGuard, evaluate, reply_check
from langchain_bayespe.backends.exact import ExactBackend
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading

NOISE = np.log(np.random.default_rng(0).dirichlet(np.ones(77), 1009) / 10)


class Instant(ExactBackend):
    """Favours the label whose number ends the input, among noise."""

    async def identify(self) -> ModelIdentity:
        return ModelIdentity(name="instant")

    async def read(self, prompt, labels) -> Reading:
        scores = NOISE[zlib.crc32(prompt.text.encode()) % len(NOISE), : len(labels)].copy()
        scores[int(prompt.input[-2:]) % len(labels) if prompt.input[-2:].isdigit() else 0] += 3
        return Reading(tuple(scores), 0.9, "")


def rows(count: int, labels: int = 3, tag: str = "") -> tuple[list[str], list[str]]:
    texts = [f"Ticket {tag}{row} about topic {row % labels:02}" for row in range(count)]
    return texts, [f"topic {text[-2:]}" for text in texts]


def classifier(labels: int = 3, **settings) -> BayesPEClassifier:
    return BayesPEClassifier(model=Instant(), labels=rows(labels, labels)[1], instructions="Which topic?", **settings)


def fitted(labels: int = 3) -> BayesPEClassifier:
    return classifier(labels, min_confidence=0.9).fit(*rows(max(50, 5 * labels), labels, "fit"))


def one_by_one(runnable, inputs: list) -> None:
    for each in inputs:
        runnable.invoke(each)


def jobs(count: int, folder: Path) -> dict:
    """Each job on this many rows, with what it needs already built."""
    (texts, labels), few = rows(count), rows(count // 10)[0]
    router = fitted().route(dict.fromkeys(labels, len), on_abstain=len)
    guard = RAGGuard(retriever=lambda _: [Document("A fact.")], answer_chain=str, model=Instant(), min_confidence=0.5)
    llm = FakeListChatModel(responses=["Done."])
    middleware = ConfidenceMiddleware(reply_check(Instant(), min_confidence=0.5), escalate_to=llm)
    conversations = [{"messages": [("user", text)]} for text in few]
    return {
        "`fit`": partial(classifier().fit, texts, labels),
        "`fit`, 77 labels": partial(classifier(77).fit, *rows(count, 77)),
        "`certify`": partial(fitted().certify, texts, labels, max_error=0.3),
        "`batch`": partial(fitted().batch, texts),
        "`abatch`": partial(asyncio.run, fitted().abatch(texts)),
        "`batch` of a router": partial(router.batch, texts),
        "`batch` of a cascade": partial(Cascade([fitted(), fitted()]).batch, texts),
        "`batch` of `RAGGuard`": partial(guard.batch, texts),
        "`invoke`, on a tenth of the rows": partial(one_by_one, fitted(), few),
        "An agent, on a tenth": partial(one_by_one, create_agent(llm), conversations),
        "The same with the middleware": partial(one_by_one, create_agent(llm, middleware=[middleware]), conversations),
        "G-fair": partial(classifier().with_demonstrations, texts, labels, strategy="g-fair"),
        "`evaluate` and its report": lambda: evaluate(classifier(), texts, labels).save_report(folder / "report.html"),
        "`load`, 77 labels": partial(BayesPEClassifier.load, folder / "saved.json", model=Instant()),
    }


def import_seconds(statement: str) -> float:
    """On top of langchain_core's runnables; the best of five."""
    program = (
        "from langchain_core.runnables import RunnableLambda, RunnableSerializable; import sys, time; "
        f"start = time.perf_counter(); {statement}; print(time.perf_counter() - start); "
        "assert 'torch' not in sys.modules"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fitted(77).save(Path(folder) / "saved.json")
        _, *runs = ({name: timed(job)[1] for name, job in jobs(n, Path(folder)).items()} for n in (200, 1000, 10_000))
    print_table(["Seconds", "1,000 rows", "10,000 rows"], [[name, *(run[name] for run in runs)] for name in runs[0]])
    statements = ("import langchain_bayespe", "from langchain_bayespe import BayesPEClassifier, TGI")
    print_table(["Statement", "Seconds"], [[f"`{each}`", import_seconds(each)] for each in statements])
