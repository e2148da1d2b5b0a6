"""What the members beside the prompts bring: traffic answered under a certificate, likelihood and model calls.

The members' priors were chosen on other tasks than these, except for agnews and clinc.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.label_sets import served
from benchmarks.recorded_model import RecordedModel
from benchmarks.tasks import (
    SMALL,
    RememberedEmbeddings,
    classifier_for,
    draws,
    load_task,
    print_table,
    read_rows,
    run_parts,
    timed,
    with_mean,
)
from langchain_bayespe import BayesPEClassifier, CertificationError, Transformers, stats

# The words that each text is cut to; `None` for whole texts.
WORDS = {"sst2": None, "trec": None, "amazon": 30, "dbpedia": 30, "sms": None, "youtube": None}
MORE_WORDS = {"agnews": 25, "clinc": None}
ROWS, LABELS, MAX_ERROR = 500, 350, 0.1
# The first draw's rows, in the order in which `fit` takes them, so that the parts share their scores.
LABELLED, TEST = draws(ROWS, 1, LABELS)[0]
SHUFFLED = LABELLED[np.random.default_rng(0).permutation(LABELS)]


def tasks(arguments, names=WORDS):
    return (load_task(arguments.data, name, (WORDS | MORE_WORDS)[name]) for name in arguments.tasks or names)


def outcome(task, classifier, test) -> tuple[float, float]:
    """The shares of the test rows that are accepted, and accepted wrongly."""
    inputs, labels = task.rows(test)
    answers = [each["label"] for each in classifier.batch(inputs)] if classifier.certificate else [None] * len(test)
    accepted = np.not_equal(answers, None)
    return accepted.mean(), (accepted & np.not_equal(answers, labels)).mean()


def accepted_table(arguments, columns: dict[str, tuple]) -> None:
    """Each column is a model and settings. A refused certificate accepts nothing."""
    table, totals = [], np.zeros((len(columns), 2))
    for task in tasks(arguments):
        outcomes = np.zeros((arguments.draws, len(columns), 2))
        for draw, (labelled, test) in enumerate(draws(ROWS, arguments.draws, LABELS)):
            for column, (model, settings) in enumerate(columns.values()):
                classifier = classifier_for(task, model, **{"cache": arguments.cache, **settings})
                with suppress(CertificationError):
                    classifier.fit(*task.rows(labelled), max_error=MAX_ERROR)
                outcomes[draw, column] = outcome(task, classifier, test)
        table.append([task.name, *outcomes.mean(axis=0)[:, 0]])
        print(*table[-1], flush=True)
        totals += outcomes.sum(axis=0)
    print_table(["Accepted", *columns], [*with_mean(table), ["Wrong, of those", *totals[:, 1] / totals[:, 0]]])


def local(arguments) -> None:
    model, embeddings = Transformers(arguments.model), {"embeddings": RememberedEmbeddings()}
    columns = {
        "Default": (model, {}),
        "With embeddings": (model, embeddings),
        "No model": (None, embeddings),
    }
    accepted_table(arguments, columns)


def server(arguments) -> None:
    with served(RecordedModel(arguments.model, arguments.cache.parent), 20, "masks") as model:
        embeddings = {"embeddings": RememberedEmbeddings()}
        accepted_table(arguments, {"Top 20": (model, {}), "Top 20, with embeddings": (model, embeddings)})


def truth(arguments) -> None:
    """With embeddings and no model, which allows 25 draws a task. Each is tested on the task's 840 or so other rows."""
    embeddings, table = RememberedEmbeddings(), []
    for task in tasks(arguments):
        outcomes = []
        for labelled, test in draws(len(task.y), 25, LABELS):
            classifier = classifier_for(task, None, False, embeddings=embeddings)
            with suppress(CertificationError):
                classifier.fit(*task.rows(labelled), max_error=MAX_ERROR)
            outcomes.append(outcome(task, classifier, test))
        accepted, wrong = np.transpose(outcomes)
        table.append(
            [task.name, accepted.mean(), wrong.sum() / (accepted.sum() or 1), (wrong > MAX_ERROR * accepted).mean()]
        )
    print_table(["Task", "Accepted", "Wrong, of those", "Draws over the bound"], with_mean(table))


def likelihood(arguments) -> None:
    """NLL on 100 rows after fitting on 50, over ten draws."""
    model, table = Transformers(arguments.model), []
    methods = {"Paper": {"method": "paper"}, "Prompts alone": {"members": ["prompts"]}, "Default": {}}
    for task in tasks(arguments):
        losses = np.zeros((10, len(methods)))
        for draw, places in enumerate(draws(150, 10)):
            fit, test = (SHUFFLED[each] for each in places)
            for column, settings in enumerate(methods.values()):
                classifier = classifier_for(task, model, arguments.cache, **settings).fit(*task.rows(fit))
                losses[draw, column] = stats.metrics.nll(classifier.predict_proba(task.rows(test)[0]), task.y[test])
        paper, prompts, default = losses.mean(axis=0)
        table.append([task.name, paper, prompts, default, default / paper, default / prompts])
    print_table(["NLL", *methods, "Against paper", "Against prompts alone"], with_mean(table))


def setfit(arguments) -> None:
    """Both fit on 50 rows and are certified on 300. Fitting is timed with its model calls. `pip install setfit`."""
    from benchmarks.peer import fit_setfit

    model, table = Transformers(arguments.model), []
    model_for_timing = Transformers(arguments.model)
    for task in tasks(arguments, WORDS | MORE_WORDS):
        fit, held_out, test = SHUFFLED[:50], SHUFFLED[50:], TEST
        peer, peer_seconds = timed(fit_setfit, task, fit)
        held, tested = (np.asarray(peer.predict_proba(task.rows(rows)[0])) for rows in (held_out, test))
        threshold = stats.certify(held.max(axis=1), held.argmax(axis=1) == task.y[held_out], max_error=MAX_ERROR)
        right = tested.argmax(axis=1) == task.y[test]
        passed = tested.max(axis=1) >= (np.inf if threshold is None else threshold)

        fresh = classifier_for(task, model_for_timing, False, embeddings=RememberedEmbeddings())
        fresh.invoke("Load the model.")
        _, seconds = timed(fresh.fit, *task.rows(fit))
        ours = classifier_for(task, model, arguments.cache, embeddings=fresh.embeddings).fit(*task.rows(fit))
        accuracy = stats.metrics.accuracy(ours.predict_proba(task.rows(test)[0]), task.y[test])
        with suppress(CertificationError):
            ours.certify(*task.rows(held_out), max_error=MAX_ERROR)
        accepted, wrong = outcome(task, ours, test)
        lost = 1 - (passed & right).mean(), 1 - accepted + wrong
        table.append([task.name, right.mean(), accuracy, *lost, peer_seconds, seconds])
        print(*table[-1], flush=True)
    measures = ("accuracy", "errors and abstentions", "seconds to fit")
    print_table(["Task", *(f"{who}: {each}" for each in measures for who in ("SetFit", "Ours"))], with_mean(table))


def hindsight(arguments) -> None:
    """On recorded scores: 50 rows fit, and the rest stand for traffic, from which 300 are drawn to certify."""
    shares, rng = [], np.random.default_rng(0)
    for path in sorted((arguments.data.parent / "scores").glob("*.npz")):
        scores, y = (np.load(path)[name] for name in ("scores", "y"))
        for fit, rest in draws(len(y), 20):
            combiner = stats.fit_combiner(scores[fit], y[fit])
            probabilities = combiner.predict_proba(scores[rest])
            confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == y[rest]
            errors = (~correct[np.argsort(-confidence)]).cumsum() / np.arange(1, len(rest) + 1)
            drawn = rng.integers(len(rest), size=300)
            found = [
                stats.certify(confidence[drawn], correct[drawn], max_error=MAX_ERROR, forecast=forecast)
                for forecast in ((), combiner.forecast)
            ]
            best = (np.flatnonzero(errors <= MAX_ERROR).max(initial=-1) + 1) / len(rest)
            shares.append([best, *(0 if each is None else (confidence >= each).mean() for each in found)])
    best, fixed, planned = np.mean(shares, axis=0)
    print_table(
        ["Best in hindsight", "Of that, fixed starts", "Planned starts"], [[best, fixed / best, planned / best]]
    )


def unlabelled(arguments) -> None:
    """50 labelled rows and 500 unlabelled ones, with embeddings."""
    model, embeddings, table = Transformers(arguments.model), RememberedEmbeddings(), []
    for task in tasks(arguments):
        inputs, labels = task.rows(TEST)
        row = [task.name]
        for more in (None, task.rows([*SHUFFLED[50:], *range(ROWS, ROWS + 200)])[0]):
            classifier = classifier_for(task, model, arguments.cache, embeddings=embeddings)
            answers = classifier.fit(*task.rows(SHUFFLED[:50]), unlabelled=more).batch(inputs)
            row.append(np.equal([each["label"] for each in answers], labels).mean())
            row.append(np.mean([each["calls"] for each in answers]))
        table.append(row)
    print_table(["Task", "Accuracy", "Calls", "Accuracy when taught", "Calls when taught"], with_mean(table))


def off_topic(arguments) -> None:
    """clinc without its label "other", against requests that are out of its scope."""
    task = load_task(arguments.data, "clinc", None)
    inputs, labels = zip(*(row for row in zip(*task.rows(range(ROWS)), strict=True) if row[1] != "other"), strict=True)
    task.labels = sorted(set(labels))
    strange = [row["text"] for row in read_rows(arguments.data, "clinc_oos")[:150]]
    model, embeddings, table = Transformers(arguments.model), RememberedEmbeddings(), []
    for name, own_model, member in (
        ("Model and embeddings", model, embeddings),
        ("Model alone", model, None),
        ("Embeddings alone", None, embeddings),
    ):
        classifier = classifier_for(task, own_model, arguments.cache, embeddings=member)
        classifier.fit(inputs[:LABELS], labels[:LABELS], max_error=MAX_ERROR)
        answered = np.mean([each["label"] is not None for each in classifier.batch(strange)])
        lost = np.mean([each["abstain_reason"] == "unfamiliar" for each in classifier.batch(list(inputs[LABELS:]))])
        table.append([name, answered, lost])
    print_table(["Members", "Out of scope, answered", "Real traffic, taken for unfamiliar"], table)


def scale(arguments) -> None:
    """Fitting with no model, on pairs of real texts, and the size of the file."""
    task, table = load_task(arguments.data, "dbpedia", 12), []
    for rows in (50, 1_000, 10_000, 100_000):
        first, second = np.random.default_rng(0).integers(len(task.y), size=(2, rows))
        inputs = [f"{task.inputs[a]} {task.inputs[b]}" for a, b in zip(first, second, strict=True)]
        classifier, seconds = timed(BayesPEClassifier(model=None, labels=task.labels).fit, inputs, task.rows(first)[1])
        with tempfile.TemporaryDirectory() as folder:
            classifier.save(path := Path(folder) / "saved.json")
            table.append([rows, seconds, path.stat().st_size / 2**20])
    print_table(["Rows", "Seconds to fit", "Megabytes"], table)


if __name__ == "__main__":
    run_parts(
        __doc__,
        local,
        server,
        truth,
        likelihood,
        setfit,
        hindsight,
        unlabelled,
        off_topic,
        scale,
        tasks=None,
        model=SMALL,
        draws=1,
    )
