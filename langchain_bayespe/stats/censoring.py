"""Scores that a cap on top tokens hid, of which only an upper bound is known: a Tobit model of each."""

from typing import Self

import numpy as np

from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.stored import Array, Stored

_FEWEST_ROWS = 10
_ROUNDS = 30
# In rows: how far a label's spread is drawn to that of the others, and its mean to the reader's own guess.
_SPREAD_PRIOR = 10
_MEAN_PRIOR = 2
_LEAST_SPREAD = 0.1


class Censoring(Stored):
    """A normal distribution for each prompt's score of each label [prompts, labels].

    Bounds are NaN where the score was measured.
    """

    mean: Array
    spread: Array

    @classmethod
    def fit(cls, scores: Floats, bounds: Floats | None) -> Self | None:
        """By expectation-maximisation over the rows. `None` where there is nothing to learn."""
        if bounds is None or (rows := len(scores)) < _FEWEST_ROWS:
            return None
        guess, expected, doubt = scores.mean(axis=0), scores, np.zeros_like(scores)
        for _ in range(_ROUNDS):
            mean = expected.mean(axis=0)
            variance = ((expected - mean) ** 2 + doubt).mean(axis=0)
            variance = (rows * variance + _SPREAD_PRIOR * np.median(variance)) / (rows + _SPREAD_PRIOR)
            mean = (rows * mean + _MEAN_PRIOR * guess) / (rows + _MEAN_PRIOR)
            spread = np.maximum(np.sqrt(variance), _LEAST_SPREAD)
            expected, doubt = _moments(scores, bounds, mean, spread)
        return cls(mean=mean, spread=spread)

    def fill(self, scores: Floats, bounds: Floats, prompts: int | slice = slice(None)) -> Floats:
        """The scores, with each hidden one moved towards its expected value below its bound.

        It goes half way, since a label that few rows listed has a noisy estimate, and the reader's guess has none.
        """
        return (scores + _moments(scores, bounds, self.mean[prompts], self.spread[prompts])[0]) / 2


def _moments(scores: Floats, bounds: Floats, mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """Each score's expected value and variance."""
    from scipy.special import erfcx

    hidden = ~np.isnan(bounds)
    limit = np.where(hidden, (bounds - mean) / spread, 0)
    mills = np.sqrt(2 / np.pi) / erfcx(-limit / np.sqrt(2))
    return (
        np.where(hidden, mean - spread * mills, scores),
        np.where(hidden, spread**2 * np.maximum(1 - mills * (limit + mills), 0), 0),
    )
