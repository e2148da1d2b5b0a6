"""What more prompts and more labelled rows buy (Tonolini et al., 2024, figures 4 and 5)."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from langchain_bayespe.ensemble.state import Serving
from langchain_bayespe.evaluation.folds import Fold
from langchain_bayespe.evaluation.methods import Combined, Scored
from langchain_bayespe.stats import Method, metrics
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.values import Value

_BUDGETS = (1, 2, 3, 4, 5, 7, 10, 20, 50, 100)
_ROW_COUNTS = (5, 10, 20, 50, 100, 200, 500)


class Curve(Value):
    """A method's held-out results at each of several sizes."""

    sizes: Sequence[int]
    nll: Sequence[float]
    accuracy: Sequence[float]

    @classmethod
    def of(cls, sizes: Sequence[int], answers: Iterable[Answers], y: Indices) -> Self:
        known = (each.with_known_truth(y) for each in answers)
        nll, accuracy = np.transpose([(metrics.nll(*each), metrics.accuracy(*each)) for each in known])
        return cls(sizes=sizes, nll=nll.tolist(), accuracy=accuracy.tolist())


def over_prompts(combined: Combined, serving: Serving) -> Curve:
    """The same fit under each value of `max_prompts`."""
    budgets = _up_to(combined.recording.scores.shape[1], _BUDGETS)
    answers = (combined.answers(serving.model_copy(update={"max_prompts": budget})) for budget in budgets)
    return Curve.of(budgets, answers, combined.y)


def over_rows(scored: Scored, folds: Sequence[Fold], method: Method, serving: Serving) -> Curve:
    """Fits on more and more of each fold's fitting rows."""
    counts = _up_to(min(*(len(fold.fitting) for fold in folds), _ROW_COUNTS[-1]), _ROW_COUNTS)
    shortened = ([Fold(fitting[:count], held_out) for fitting, held_out in folds] for count in counts)
    return Curve.of(counts, (Combined.fit(scored, each, method).answers(serving) for each in shortened), scored.y)


def _up_to(most: int, sizes: Sequence[int]) -> list[int]:
    return [*(size for size in sizes if size < most), most]
