"""Early stopping in a pool of ten prompts: the five built-in ones, zero- and five-shot. 50 fitting rows, 10 draws.

It uses the paper's tasks on which neither the priors nor the stopping rule were chosen, and the scores that
`benchmarks.paper` has cached.
"""

import numpy as np
from scipy.stats import gmean

from benchmarks.tasks import SMALL, classifier_for, command_line, draws, load_task, print_table
from langchain_bayespe import Transformers
from langchain_bayespe.stats import fit_combiner
from langchain_bayespe.stats.metrics import ece, nll

TASKS = ("amazon", "dbpedia", "youtube", "imdb", "yahoo", "mrpc")


def one_draw(scores: np.ndarray, y: np.ndarray, fit: np.ndarray, test: np.ndarray) -> list[float]:
    """Calls an input; then NLL and ECE, each when stopping early and when asking all."""
    combiner = fit_combiner(scores[fit], y[fit])
    early, calls = combiner.policy(early_stop=True).replay(scores[test])
    both = (early, combiner.predict_proba(scores[test]))
    return [calls.mean(), *(metric(each, y[test]) for metric in (nll, ece) for each in both)]


if __name__ == "__main__":
    arguments = command_line(__doc__).parse_args()
    model, table = Transformers(SMALL), []
    for name in TASKS:
        task = load_task(arguments.data, name)
        pools = (classifier_for(task, model, arguments.cache, shots=shots) for shots in (0, 5))
        scores = np.concatenate([each.label_scores(task.inputs[:250]) for each in pools], axis=1)
        calls, early, full, *eces = np.mean([one_draw(scores, task.y, *split) for split in draws(250)], axis=0)
        table.append([name, calls, early / full, *eces])
    calls, ratios, *eces = np.transpose([row[1:] for row in table])
    overall = ["Mean", calls.mean(), gmean(ratios), *np.mean(eces, axis=1)]
    print_table(["Task", "Calls an input", "NLL against asking all", "ECE", "ECE, asking all"], [*table, overall])
