"""Where a classifier goes wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.labels import LabelValue
from langchain_bayespe.task.task import NO_LABEL
from langchain_bayespe.values import Value

_MISTAKES = 10
_EXCERPT_CHARS = 400


class LabelErrors(Value):
    """The rows with one true label, before any threshold."""

    label: LabelValue
    rows: int
    errors: int

    taken_for: LabelValue | None
    """Their most common wrong answer."""


class Mistake(Value):
    """A row whose likeliest label is wrong."""

    row: int
    """Its position among the inputs; from the command line, its row in the spreadsheet."""

    text: str
    label: LabelValue
    answer: LabelValue
    confidence: float


class WeightedPrompt(Value):
    """A prompt without its examples, and with `{input}` in place of the input."""

    text: str
    weight: float


def errors_by_label(answers: Answers, y: Indices, labels: Sequence[Any]) -> list[LabelErrors]:
    """One entry for each label, in their order."""
    wrong = np.zeros((len(labels), len(labels)), dtype=int)
    given = np.where(answers.answered, answers.choice, answers.probabilities.argmax(axis=1))
    np.add.at(wrong, (y[y != NO_LABEL], np.where(answers.correct(y), y, given)[y != NO_LABEL]), 1)
    totals = wrong.sum(axis=1)
    np.fill_diagonal(wrong, 0)
    return [
        LabelErrors(
            label=label, rows=total, errors=row.sum(), taken_for=labels[int(row.argmax())] if row.any() else None
        )
        for label, total, row in zip(labels, totals, wrong, strict=True)
    ]


def confident_mistakes(answers: Answers, y: Indices, texts: Sequence[str], labels: Sequence[Any]) -> list[Mistake]:
    """The most confident first."""
    wrong = np.flatnonzero(answers.answered & ~answers.correct(y) & (y != NO_LABEL))
    return [
        Mistake(
            row=row,
            text=excerpt(texts[row]),
            label=labels[y[row]],
            answer=labels[answers.choice[row]],
            confidence=answers.confidence[row],
        )
        for row in wrong[np.argsort(-answers.confidence[wrong], kind="stable")][:_MISTAKES]
    ]


def excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT_CHARS else text[:_EXCERPT_CHARS] + "…"
