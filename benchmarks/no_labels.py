"""A classifier with no labelled rows, on balanced traffic and on 90/10 traffic."""

import numpy as np
from scipy.special import softmax

from benchmarks.peer import Anyjev
from benchmarks.tasks import FAIR_TASKS, SMALL, classifier_for, command_line, load_task, print_table
from langchain_bayespe import Transformers

CORRECTIONS = {"Plain average": False, "Default": None, "Full correction": True}
METHODS = ("One raw prompt", *CORRECTIONS)


def by_label(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Accuracy and NLL [2, labels] of probabilities [rows, prompts, labels], averaged over the prompts."""
    right, loss = probabilities.argmax(axis=2) == y[:, None], -np.log(probabilities[np.arange(len(y)), :, y])
    return np.array([[each[y == label].mean() for label in np.unique(y)] for each in (right, loss)])


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=60)
    parser.add_argument("--tasks", nargs="+", default=FAIR_TASKS)
    parser.add_argument("--no-peer", action="store_true", help="leave out anyjev, whose answers are not cached")
    arguments = parser.parse_args()
    model, balanced, skewed = Transformers(SMALL, dtype="float32"), [], []
    peers = {} if arguments.no_peer else {"anyjev": Anyjev("float32")}
    for name in arguments.tasks:
        task = load_task(arguments.data, name)
        inputs, y = task.inputs[: arguments.rows], task.y[: arguments.rows]
        unfitted = [
            classifier_for(task, model, arguments.cache, contextual_calibration=c) for c in CORRECTIONS.values()
        ]
        predictions = [softmax(unfitted[0].label_scores(inputs), axis=2)]
        predictions += [each.predict_proba(inputs)[:, None] for each in unfitted]
        results = [by_label(each, y) for each in predictions]
        theirs = [by_label(peer.predict_proba(task, inputs)[:, None], y) for peer in peers.values()]
        balanced.append([name, *(accuracy.mean() for accuracy, _ in (*results, *theirs))])
        if len(task.labels) == 2:
            # The same rows, weighted to each mix. Balanced accuracy doesn't depend on the mix.
            for common, mix in zip(task.labels, ([0.9, 0.1], [0.1, 0.9]), strict=True):
                skewed.append([f"{name}, 90% {common}", *(loss @ mix for _, loss in results)])
    for header, table in ((["Balanced accuracy", *METHODS, *peers], balanced), (["NLL", *METHODS], skewed)):
        print_table(header, [*table, ["Mean", *np.mean([row[1:] for row in table], axis=0)]])
