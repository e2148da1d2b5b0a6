"""Tags, scales, labelling from nothing, the review loop and estimated rates."""

import json
import math
import resource
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.drifting import simulate
from benchmarks.tasks import (
    SMALL,
    RememberedEmbeddings,
    Task,
    classifier_for,
    draws,
    load_task,
    print_table,
    read_rows,
    run_parts,
    timed,
)
from langchain_bayespe import BayesPEClassifier, BayesPETagger, CertificationError, FakeModel, ReviewQueue, Transformers
from langchain_bayespe.review.first_labels import advance
from langchain_bayespe.stats.paired import prediction_powered

STARS = ["very negative", "negative", "neutral", "positive", "very positive"]


def nlupp(arguments) -> Task:
    rows = read_rows(arguments.data, "nlupp_banking")
    questions = json.loads((arguments.data / "nlupp_banking.labels.json").read_text())
    y = np.array([[tag in row["labels"] for tag in questions] for row in rows], dtype=int)
    return Task(
        "nlupp_banking", "What does this bank customer's message express?", questions, [row["text"] for row in rows], y
    )


def tags(arguments) -> None:
    """Tested on the last 600 rows. The tagger's priors were chosen on the others."""
    task, embeddings, table = nlupp(arguments), RememberedEmbeddings(), []
    names = np.array(list(task.labels))
    for name, model in (("No model", None), ("SmolLM2-360M", Transformers(SMALL))):
        for count in (100, 300):
            members = model and ["hidden_states", "words", "embeddings"]
            tagger = BayesPETagger(
                model, task.labels, task.instruction, embeddings=embeddings, members=members, cache=arguments.cache
            )
            results = tagger.fit(task.inputs[:count], [names[each == 1] for each in task.y[:count]]).batch(
                task.inputs[-600:]
            )
            f1 = f1_score(task.y[-600:], [np.isin(names, each["labels"]) for each in results], average="micro")
            table.append([name, count, f1, np.mean([each["calls"] for each in results])])
    print_table(["With embeddings", "Rows", "Micro F1", "Calls"], table)


def setfit_tags(arguments) -> None:
    """Its default pairs every two rows, which takes hours on a CPU, so it gets 10 pairs a row. `pip install setfit`."""
    from benchmarks.peer import fit_setfit

    task, table = nlupp(arguments), []
    for count in (100, 300):
        peer, seconds = timed(
            fit_setfit, task, np.arange(count), training={"num_iterations": 5}, multi_target_strategy="one-vs-rest"
        )
        table.append(
            [count, f1_score(task.y[-600:], np.asarray(peer.predict(task.inputs[-600:])), average="micro"), seconds]
        )
    print_table(["SetFit: rows", "Micro F1", "Seconds to fit"], table)


def scale(arguments) -> None:
    """sst5: 50 fitting and 100 test rows, over ten draws."""
    task, model = load_task(arguments.data, "sst5", None), Transformers(SMALL)
    task.y, task.labels = np.array([STARS.index(task.labels[each]) for each in task.y]), STARS
    errors = np.zeros((10, 2))
    for draw, (fit, test) in enumerate(draws(150)):
        for column, ordered in enumerate((False, True)):
            results = (
                classifier_for(task, model, arguments.cache, ordered=ordered)
                .fit(*task.rows(fit))
                .batch(task.rows(test)[0])
            )
            errors[draw, column] = abs([STARS.index(each["label"]) for each in results] - task.y[test]).mean()
    print_table(
        ["Mean absolute error, unordered", "Ordered", "Ratio"],
        [[*errors.mean(axis=0), errors[:, 1].mean() / errors[:, 0].mean()]],
    )


def first_labels(arguments) -> None:
    """clinc with embeddings and no model: the labels that it takes until a certificate of 5% accepts 80%."""
    task, embeddings = load_task(arguments.data, "clinc", None), RememberedEmbeddings()
    truth = dict(zip(*task.rows(range(len(task.y))), strict=True))

    def make(_=()) -> BayesPEClassifier:
        return classifier_for(task, None, False, embeddings=embeddings)

    def with_label(pool: list[str], queue: ReviewQueue) -> float:
        while (progress := advance(queue, pool, [""] * len(pool), make, 0.05, 50)).next_rows:
            if progress.certified and progress.certified.certificate.coverage >= 0.8:
                return progress.fitting + progress.certifying
            for review in progress.next_rows:
                queue.resolve(review.id, truth[review.input])
        return math.inf

    def at_random(pool: list[str], count: int) -> bool:
        """A quarter is fitted on."""
        labels, fitting = [truth[text] for text in pool], max(count // 4, min(50, count // 3))
        with suppress(CertificationError):
            fitted = make().fit(pool[:fitting], labels[:fitting])
            return fitted.certify(pool[fitting:count], labels[fitting:count], max_error=0.05).coverage >= 0.8
        return False

    pools, needed = [task.rows(np.random.default_rng(seed).permutation(len(task.y)))[0] for seed in range(20)], []
    for pool in pools:
        with tempfile.TemporaryDirectory() as folder:
            needed.append(with_label(pool, ReviewQueue(Path(folder) / "queue")))
    # A random sample's size is fixed beforehand, since trying one size after another would break the guarantee.
    table = [
        [count, np.mean([at_random(pool, count) for pool in pools]), np.mean(np.less_equal(needed, count))]
        for count in range(250, 601, 50)
    ]
    print_table(["Labels; share of draws that get there", "Random rows", "bayespe label"], table)


def weeks(arguments) -> None:
    """Ten weeks whose mix drifts, with a new intent from the fourth. The error is taken on that week's traffic."""
    false, ours, frozen = np.mean([simulate(seed) for seed in range(arguments.runs)], axis=0)
    print_table(
        ["Runs", "With any false certificate", "Accepted in the end", "By the first version"],
        [[arguments.runs, false, ours, frozen]],
    )


def rates(arguments) -> None:
    """A judge that is right 90% of the time, 150 labels and 3,000 unlabelled rows, over 4,000 runs."""
    rng, table = np.random.default_rng(0), []
    for rate in (0.5, 0.8):
        truth = rng.random((4000, 3150)) < rate
        judged = (truth ^ (rng.random(truth.shape) > 0.9)).astype(float)
        ours, alone = (
            np.array(
                [
                    prediction_powered(own[150:], own[:150], true[:150], 150, 0.9)[1:]
                    for own, true in zip(scores, truth, strict=True)
                ]
            )
            for scores in (judged, np.zeros_like(judged))
        )
        table.append(
            [rate, ((ours[:, 0] <= rate) & (rate <= ours[:, 1])).mean(), np.diff(ours).mean() / np.diff(alone).mean()]
        )
    print_table(["True rate", "Coverage of the 90% interval", "Width against labels alone"], table)


def queue_cost(arguments) -> None:
    """Every input is recorded, which is the worst case."""
    triage = BayesPEClassifier(model=FakeModel({}), labels=["a", "b"], instructions="Which?", max_prompts=1)
    texts, table = [f"ticket number {number} of many" for number in range(2000)], []
    with tempfile.TemporaryDirectory() as folder:
        queue = ReviewQueue(Path(folder) / "queue")
        watched = queue.watch(triage, share=1)
        triage.batch(texts)
        for name, work in {
            "batch": lambda each: each.batch(texts),
            "invoke": lambda each: [*map(each.invoke, texts)],
        }.items():
            bare, recorded = (min(timed(work, each)[1] for _ in range(3)) for each in (triage, watched))
            table.append([name, 1000 * (recorded - bare) / len(texts)])
        print_table(["", "Added milliseconds an input"], table)
        table = []
        for chunk in range(1, 101):
            queue._store.add((f"ticket {chunk} {row}", "abstained", "a", "v", None) for row in range(10_000))
            if chunk in (10, 100):
                table.append(
                    [
                        chunk * 10_000,
                        1000 * timed(queue.pending)[1],
                        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                    ]
                )
        print_table(["Rows", "Milliseconds for pending()", "Peak megabytes"], table)


if __name__ == "__main__":
    run_parts(__doc__, tags, setfit_tags, scale, first_labels, weeks, rates, queue_cost, runs=200)
