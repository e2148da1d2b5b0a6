"""Large label sets, and what a cap on top tokens costs. The server is the TGI stand-in, listing in bfloat16."""

from contextlib import contextmanager

import numpy as np

from benchmarks.recorded_model import RecordedModel
from benchmarks.tasks import SMALL, RememberedEmbeddings, classifier_for, command_line, draws, load_task, print_table
from langchain_bayespe import TGI, Transformers
from langchain_bayespe.stats import metrics
from tests.servers.tgi import TGIStandIn

SERVERS = {
    "Top 5, masked": (5, "masks"),
    "Top 20, masked": (20, "masks"),
    "Top 5": (5, "unlisted"),
    "Top 10": (10, "unlisted"),
    "Top 20": (20, "unlisted"),
}


@contextmanager
def served(model: RecordedModel, cap: int, grammar: str):
    with TGIStandIn(model, max_top_n_tokens=cap, grammar=grammar, bfloat16=True, record=False) as stand_in:
        yield TGI(stand_in.url, timeout=300, max_concurrency=4)


def measured(task, model, cache, rows: int) -> tuple[float, float, float]:
    """NLL and accuracy after a fit, with all five prompts asked, and the requests that a prompt takes."""
    results = []
    for fit, test in draws(rows):
        classifier = classifier_for(task, model, cache, early_stop=False, members=["prompts"]).fit(*task.rows(fit))
        probabilities = classifier.predict_proba(task.rows(test)[0])
        results.append((metrics.nll(probabilities, task.y[test]), metrics.accuracy(probabilities, task.y[test])))
    fresh = classifier_for(task, model, cache, method="uniform")
    return *np.mean(results, axis=0), np.mean([each["calls"] for each in fresh.batch(task.inputs[:rows])]) / 5


def cost_of_the_cap(arguments, model: RecordedModel) -> None:
    local, table = Transformers(SMALL, dtype="float32"), []
    for name in arguments.tasks:
        task = load_task(arguments.data, name)
        exact, accuracy, _ = measured(task, local, arguments.cache, arguments.rows)
        table.append([name, "Exact", exact, 1.0, accuracy, 1.0])
        for title, settings in SERVERS.items():
            with served(model, *settings) as server:
                nll, accuracy, requests = measured(task, server, True, arguments.rows)
            table.append([name, title, nll, nll / exact, accuracy, requests])
    print_table(["Task", "Scores", "NLL", "Against exact", "Accuracy", "Requests a prompt"], table)


def many_labels(arguments, server) -> None:
    embeddings, table = RememberedEmbeddings(), []
    for name, prompts, splits in (
        ("clinc", 5, draws(arguments.rows)),
        ("banking77", 2, [(range(385), range(385, 635))]),
    ):
        task = load_task(arguments.data, name)
        settings = {"instructions": [task.instruction] * prompts}
        bare = classifier_for(task, server, arguments.cache, method="uniform", **settings).batch(
            task.inputs[: arguments.rows]
        )
        accuracies = []
        for fit, test in splits:
            classifier = classifier_for(task, server, arguments.cache, embeddings=embeddings, **settings)
            classifier.fit(*task.rows(fit))
            accuracies.append(metrics.accuracy(classifier.predict_proba(task.rows(test)[0]), task.y[test]))
        table.append([name, len(fit), np.mean(accuracies), np.mean([each["calls"] for each in bare]) / prompts])
    print_table(["Task", "Fitting rows", "Accuracy with embeddings, top 5", "Requests a prompt"], table)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--tasks", nargs="*", default=["trec", "dbpedia", "yahoo"])
    parser.add_argument("--many-labels", action="store_true", help="also clinc and banking77, with embeddings")
    arguments = parser.parse_args()
    recorded = RecordedModel(SMALL, arguments.cache.parent)
    cost_of_the_cap(arguments, recorded)
    if arguments.many_labels:
        with served(recorded, *SERVERS["Top 5, masked"]) as masking:
            many_labels(arguments, masking)
