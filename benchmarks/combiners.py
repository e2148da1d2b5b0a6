"""The default combiner against the paper's method, on recorded scores: 50 fitting rows, 10 draws.

Run with `python -m benchmarks.combiners SCORES DATA`. SCORES holds `<task>.*.npz` files with `scores`
[inputs, prompts, labels] and `y`; row i is row i of `DATA/<task>.jsonl`. Exits with 1 if a target is missed.

The priors were chosen on the first half of the rows of sms, snli, sst2, trec, clinc and banking77.
`--second-half` tests on none of those rows.
"""

import argparse
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sentence_transformers import SentenceTransformer

from benchmarks.tasks import EMBEDDER, load_task, print_table
from langchain_bayespe.stats import fit_combiner
from langchain_bayespe.stats.metrics import accuracy, ece, nll

FITTING_ROWS = 50
DRAWS = 10
TOP_TOKENS = 5


@cache
def embed(data: Path, name: str, n_rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Vectors of the task's first rows, and of its label names."""
    task = load_task(data, name, words=40)  # As the scores were recorded.
    texts = [each if isinstance(each, str) else "\n".join(each.values()) for each in task.inputs[:n_rows]]
    return tuple(np.split(SentenceTransformer(EMBEDDER).encode([*texts, *task.labels]), [len(texts)]))


def draws(n_rows: int, n_fit: int, second_half: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Fitting rows and test rows."""
    splits = [np.split(np.random.default_rng(seed).permutation(n_rows), [n_fit]) for seed in range(DRAWS)]
    return [(fit, test[test >= n_rows // 2] if second_half else test) for fit, test in splits]


def capped(scores: np.ndarray) -> np.ndarray:
    """What a server that lists few tokens shows at best: the other labels share one bound."""
    if scores.shape[2] <= TOP_TOKENS:
        return scores
    last = np.sort(scores, axis=2)[:, :, [-TOP_TOKENS]]
    listed = scores >= last
    rest = np.maximum(1 - (np.exp(scores) * listed).sum(axis=2, keepdims=True), np.exp(last) * 1e-3)
    return np.where(listed, scores, np.minimum(last, np.log(rest / (scores.shape[2] - TOP_TOKENS))))


def measure(scores, y, vectors, names, fit, test) -> dict[str, float]:
    """Every figure of one draw."""
    default = fit_combiner(scores[fit], y[fit])
    embedded = fit_combiner(scores[fit], y[fit], embeddings=vectors[fit], label_embeddings=names)
    early, calls = default.policy(early_stop=True).replay(scores[test])
    early_embedded, calls_embedded = embedded.policy(early_stop=True).replay(scores[test], vectors[test])
    predictions = {
        "paper": fit_combiner(scores[fit], y[fit], "paper").predict_proba(scores[test]),
        "default": default.predict_proba(scores[test]),
        "embedded": embedded.predict_proba(scores[test], vectors[test]),
        "capped": fit_combiner(capped(scores[fit]), y[fit]).predict_proba(capped(scores[test])),
        "early": early,
        "early embedded": early_embedded,
    }
    figures = {
        f"{metric.__name__} {name}": metric(probabilities, y[test])
        for metric in (nll, ece, accuracy, accepted)
        for name, probabilities in predictions.items()
    }
    return {**figures, "calls": calls.mean(), "calls embedded": calls_embedded.mean()}


def accepted(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The most inputs that a threshold chosen in hindsight accepts at 10% error."""
    wrong = (probabilities.argmax(axis=1) != y)[np.argsort(-probabilities.max(axis=1))]
    counts = np.arange(1, len(y) + 1)
    return counts[wrong.cumsum() <= 0.1 * counts].max(initial=0) / len(y)


def measure_file(path: Path, data: Path, second_half: bool) -> dict[str, float]:
    recorded = np.load(path)
    scores, y = recorded["scores"], recorded["y"]
    vectors, names = embed(data, path.name.split(".")[0], len(y))
    runs = [measure(scores, y, vectors, names, *split) for split in draws(len(y), FITTING_ROWS, second_half)]
    means = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    return {**means, "prompts": scores.shape[1], "labels": scores.shape[2]}


def banking77_accuracy(data: Path, second_half: bool) -> float:
    """With 385 rows, from embeddings and label names alone: the one prompt says nothing."""
    y = load_task(data, "banking77").y
    vectors, names = embed(data, "banking77", None)
    scores = np.zeros((len(y), 1, len(names)))
    accuracies = []
    for fit, test in draws(len(y), 385, second_half):
        combiner = fit_combiner(scores[fit], y[fit], embeddings=vectors[fit], label_embeddings=names)
        accuracies.append(accuracy(combiner.predict_proba(scores[test], vectors[test]), y[test]))
    return np.mean(accuracies)


def seconds_to_fit(n_rows: int, n_prompts: int, n_labels: int) -> float:
    rng = np.random.default_rng(0)
    y = rng.integers(n_labels, size=n_rows)
    scores = 2 * np.eye(n_labels)[y][:, None] + rng.normal(size=(n_rows, n_prompts, n_labels))
    start = time.perf_counter()
    fit_combiner(scores, y).policy(early_stop=True)
    return time.perf_counter() - start


def targets(files: list[str], column: dict[str, np.ndarray]) -> list[tuple[str, float, str, float]]:
    """Each target that these files can show, as its name, the figure, a comparison and the limit."""

    def ratio(name: str, base: str) -> np.ndarray:
        return column[f"nll {name}"] / column[f"nll {base}"]

    found = [
        ("NLL / paper's, geometric mean", gmean(ratio("default", "paper")), "<=", 0.65),
        ("NLL / paper's, worst file", ratio("default", "paper").max(), "<=", 1.05),
        ("NLL / paper's with embeddings, geometric mean", gmean(ratio("embedded", "paper")), "<=", 0.5),
        ("Mean ECE / paper's", column["ece default"].mean() / column["ece paper"].mean(), "<=", 0.45),
    ]
    if (pools := column["prompts"] >= 5).any():
        found += [
            ("Early stop, 5 or more prompts: calls", column["calls"][pools].mean(), "<=", 1.8),
            ("Early stop: NLL / all prompts", gmean(ratio("early", "default")[pools]), "<=", 1.03),
            ("Early stop with embeddings: calls", column["calls embedded"][pools].mean(), "<=", 1.8),
            ("The same: NLL / all prompts", gmean(ratio("early embedded", "embedded")[pools]), "<=", 1.03),
        ]
    for index, file in enumerate(files):
        if column["labels"][index] > TOP_TOKENS:
            found.append((f"{file}: NLL, top 5 / exact", ratio("capped", "default")[index], "<=", 1.1))
        if file.startswith("clinc"):
            found.append((f"{file}: accuracy with embeddings", column["accuracy embedded"][index], ">=", 0.88))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scores", type=Path, help="the folder of <task>.*.npz files")
    parser.add_argument("data", type=Path, help="the folder of <task>.jsonl files")
    parser.add_argument("--second-half", action="store_true", help="test only on the second half of each file")
    arguments = parser.parse_args()
    paths = sorted(arguments.scores.glob("*.npz"))
    if not paths:
        parser.error(f"{arguments.scores} holds no .npz file")

    results = {path.stem: measure_file(path, arguments.data, arguments.second_half) for path in paths}
    column = {key: np.array([each[key] for each in results.values()]) for key in results[paths[0].stem]}
    shown = ["prompts", "nll paper", "nll default", "nll embedded", "nll early", "calls"]
    print_table(["File", *shown], [[file, *(each[key] for key in shown)] for file, each in results.items()])
    print_table(
        ["Mean over files", "ECE", "Accuracy", "Accepted at 10% error, in hindsight"],
        [
            [name, *(column[f"{metric} {name}"].mean() for metric in ("ece", "accuracy", "accepted"))]
            for name in ("paper", "default", "early", "embedded", "early embedded")
        ],
    )

    checks = [
        *targets(list(results), column),
        ("banking77: accuracy", banking77_accuracy(arguments.data, arguments.second_half), ">=", 0.7),
        ("Seconds to fit 50 rows, 10 prompts, 14 labels", seconds_to_fit(50, 10, 14), "<=", 0.2),
        ("Seconds to fit 385 rows, 10 prompts, 77 labels", seconds_to_fit(385, 10, 77), "<=", 10),
        ("Seconds to fit 10,000 rows, 10 prompts, 14 labels", seconds_to_fit(10_000, 10, 14), "<=", 10),
    ]
    rows = [
        [name, figure, f"{sign} {limit}", "met" if (figure <= limit) == (sign == "<=") else "MISSED"]
        for name, figure, sign, limit in checks
    ]
    print_table(["Measure", "Figure", "Target", ""], rows)
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
