"""The BayesPE paper's protocol: 5 prompts, 50 fitting rows, 200 test rows, 10 repeats, zero- and five-shot.

Each repeat splits the same 250 rows anew. A run that is stopped resumes from the score cache.
"""

from collections import defaultdict

import numpy as np
from scipy.special import softmax

from benchmarks.tasks import PAPER_TASKS, SMALL, WORDS, classifier_for, command_line, draws, load_task, print_table
from langchain_bayespe.cli.models import open_model
from langchain_bayespe.stats import fit_combiner, metrics

METHODS = {"Uniform": "uniform", "Best": "best", "BayesPE": "paper", "Default": "calibrated"}
MEASURES = (metrics.ece, lambda probabilities, _: metrics.ece_floor(probabilities), metrics.nll, metrics.accuracy)


def compare(scores: np.ndarray, y: np.ndarray, measures) -> dict[str, np.ndarray]:
    """Each method's measures, averaged over the repeats. One prompt is the mean over all of them."""
    results = defaultdict(list)
    for fit, test in draws(len(y)):
        predictions = [("One prompt", each) for each in softmax(scores[test], axis=2).transpose(1, 0, 2)]
        for name, method in METHODS.items():
            policy = fit_combiner(scores[fit], y[fit], method).policy(early_stop=True)
            predictions.append((name, policy.replay(scores[test])[0]))
        for name, probabilities in predictions:
            results[name].append([measure(probabilities, y[test]) for measure in measures])
    return {name: np.mean(values, axis=0) for name, values in results.items()}


def summary(title: str, eces: np.ndarray) -> list[list]:
    """Each column against the first, in the paper's way and by the ratio of means."""
    ratios = {
        "Mean of relative differences": (eces / eces[:, :1]).mean(axis=0),
        "Ratio of means": eces.mean(axis=0) / eces[:, 0].mean(),
    }
    return [[f"{name}, {title}", *(f"{each - 1:+.1%}" for each in row)] for name, row in ratios.items()]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--model", default=f"local:{SMALL}", help="tgi:URL, openai:URL or local:NAME")
    for option in ("--model-name", "--dtype", "--device"):
        parser.add_argument(option)
    parser.add_argument("--tasks", nargs="+", default=PAPER_TASKS)
    parser.add_argument("--shots", nargs="+", type=int, default=[0, 5])
    parser.add_argument("--words", type=int, default=WORDS, help="each field is cut to this many")
    arguments = parser.parse_args()
    model, eces, others = open_model(arguments), {}, []
    for shots in arguments.shots:
        for name in arguments.tasks:
            task = load_task(arguments.data, name, arguments.words)
            scores = classifier_for(task, model, arguments.cache, shots=shots).label_scores(task.inputs[:250])
            results = compare(scores, task.y[:250], MEASURES)
            eces[shots, name] = [*(each[0] for each in results.values()), results["Default"][1]]
            others.append([each[2:] for each in results.values()])
    rows = [[f"{name}, {shots}-shot", *each] for (shots, name), each in eces.items()]
    for shots in arguments.shots if len(arguments.shots) > 1 else ():
        rows += summary(f"{shots}-shot", np.array([each for key, each in eces.items() if key[0] == shots]))
    print_table(["ECE", "One prompt", *METHODS, "Floor"], rows + summary("all", np.array([*eces.values()])))
    print_table(
        ["Mean over all", "One prompt", *METHODS], [*zip(("NLL", "Accuracy"), *np.mean(others, axis=0), strict=True)]
    )


if __name__ == "__main__":
    main()
