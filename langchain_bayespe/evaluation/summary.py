"""The figures that are particular to tags and to scales."""

from typing import Any

from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL

TITLES = {
    "precision": "The share of given labels that are true",
    "recall": "The share of true labels that are given",
    "micro_f1": "Micro F1, their harmonic mean",
    "mean_absolute_error": "The mean number of steps by which an answer is off",
    "within_tolerance": "The share of answers within the tolerance",
}


def summarise(judged: Certifiable[Any, Any], answers: Answers, rows: Rows) -> dict[str, float]:
    """Over all rows, accepted or not."""
    if judged.tags and answers.values is not None:
        hits = sum(len(truth.intersection(given)) for given, truth in zip(answers.values, rows.targets, strict=True))
        given, true = (max(sum(map(len, each)), 1) for each in (answers.values, rows.targets))
        return {"precision": hits / given, "recall": hits / true, "micro_f1": 2 * hits / (given + true)}
    if judged.task.ordered and (known := answers.answered & (rows.y != NO_LABEL)).any():
        return {
            "mean_absolute_error": float(abs(answers.choice - rows.y)[known].mean()),
            "within_tolerance": float(answers.correct(rows.y).mean()),
        }
    return {}
