"""How good predicted probabilities are.

Every metric takes probabilities [rows, labels] and the index of each row's true label. A row's answer is
its most likely label (the first, in a tie), and its confidence is that label's probability.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.stats.arguments import (
    Flags,
    as_distributions,
    as_outcomes,
    as_predictions,
    check_share,
)
from langchain_bayespe.stats.arrays import Floats, Indices

Metric = Callable[[Floats, Indices], float]

_BINS = 10
_FLOOR_DRAWS = 200
_RESAMPLES = 500


class Reliability(NamedTuple):
    """One entry per bin of confidence: [0, 0.1], (0.1, 0.2], ... (0.9, 1]."""

    counts: Indices
    """The rows in the bin."""
    confidence: Floats
    """Their mean confidence; NaN in an empty bin."""
    accuracy: Floats
    """The share of them answered correctly; NaN in an empty bin."""


class RiskCoverage(NamedTuple):
    """One entry per distinct confidence, from the highest to the lowest."""

    thresholds: Floats
    """The confidence to accept at (>=)."""
    coverage: Floats
    """The share of rows accepted."""
    risk: Floats
    """The share of accepted rows that are wrong."""


def accuracy(probabilities: ArrayLike, y: ArrayLike) -> float:
    """The share of rows whose answer is the true label."""
    _, correct = _outcomes(probabilities, y)
    return float(correct.mean())


def nll(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Negative log-likelihood: the mean of -ln(probability of the true label).

    A probability of 0 counts as machine precision, as in scikit-learn, so the result is finite.
    """
    probabilities, y = as_predictions(probabilities, y)
    of_truth = probabilities[np.arange(len(y)), y]
    return float(np.mean(-np.log(np.maximum(of_truth, np.finfo(np.float64).eps))))


def brier(probabilities: ArrayLike, y: ArrayLike) -> float:
    """The squared distance from the one-hot truth, summed over labels and averaged over rows: 0 to 2."""
    probabilities, y = as_predictions(probabilities, y)
    truth = y[:, None] == np.arange(probabilities.shape[1])
    return float(np.square(probabilities - truth).sum(axis=1).mean())


def ece(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Expected calibration error: |accuracy - mean confidence| in 10 equal-width bins, weighted by rows."""
    return _ece(*_outcomes(probabilities, y))


def mce(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Maximum calibration error: the largest |accuracy - mean confidence| in 10 equal-width bins."""
    bins = reliability(probabilities, y)
    return float(np.nanmax(np.abs(bins.accuracy - bins.confidence)))


def roc_auc(probabilities: ArrayLike, y: ArrayLike) -> float:
    """The chance that a row of a label gives it more probability than another row does; a tie counts half.

    Averaged over the labels in `y` (macro, one against the rest). NaN when `y` holds only one label.
    """
    probabilities, y = as_predictions(probabilities, y)
    present = np.unique(y)
    if len(present) < 2:
        return float("nan")
    return float(np.mean([_area_under_roc(probabilities[:, label], y == label) for label in present]))


def macro_f1(probabilities: ArrayLike, y: ArrayLike) -> float:
    """The harmonic mean of precision and recall, averaged over the labels that are true or answered."""
    probabilities, y = as_predictions(probabilities, y)
    answers = probabilities.argmax(axis=1)
    mentions = np.bincount(np.concatenate([y, answers]))
    hits = np.bincount(y[answers == y], minlength=len(mentions))
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))


def reliability(probabilities: ArrayLike, y: ArrayLike) -> Reliability:
    """The data of a reliability diagram, in the bins of `ece`."""
    confidence, correct = _outcomes(probabilities, y)
    bins = _bin_of(confidence)
    counts = np.bincount(bins, minlength=_BINS)
    sizes = np.where(counts > 0, counts, np.nan)
    return Reliability(counts, np.bincount(bins, confidence, _BINS) / sizes, np.bincount(bins, correct, _BINS) / sizes)


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> RiskCoverage:
    """What each threshold accepts of these rows and gets wrong. Tied rows are accepted together."""
    confidence, correct = as_outcomes(confidence, correct)
    thresholds, group = np.unique(confidence, return_inverse=True)
    accepted = np.bincount(group)[::-1].cumsum()
    errors = np.bincount(group, ~correct)[::-1].cumsum()
    return RiskCoverage(thresholds[::-1], accepted / len(confidence), errors / accepted)


def ece_floor(probabilities: ArrayLike, seed: int = 0) -> float:
    """The mean ECE that a perfectly calibrated predictor with these confidences shows on this many rows."""
    confidence = as_distributions(probabilities).max(axis=1)
    rng = np.random.default_rng(seed)
    draws = (rng.random(len(confidence)) < confidence for _ in range(_FLOOR_DRAWS))
    return float(np.mean([_ece(confidence, correct) for correct in draws]))


def interval(
    metric: Metric, probabilities: ArrayLike, y: ArrayLike, confidence_level: float = 0.9, *, seed: int = 0
) -> tuple[float, float]:
    """A percentile bootstrap interval for a metric, over the resamples on which it is defined.

    Noise inflates `ece` and `mce`, and resampling adds more, so their intervals lean high: compare them
    with `ece_floor`, not with 0.
    """
    check_share("confidence_level", confidence_level)
    probabilities, y = as_predictions(probabilities, y)
    rng = np.random.default_rng(seed)
    resamples = (rng.integers(len(y), size=len(y)) for _ in range(_RESAMPLES))
    values = np.array([metric(probabilities.take(rows, axis=0), y[rows]) for rows in resamples])
    if np.isnan(values).all():
        return float("nan"), float("nan")
    tail = (1 - confidence_level) / 2
    low, high = np.nanquantile(values, [tail, 1 - tail])
    return float(low), float(high)


def _outcomes(probabilities: ArrayLike, y: ArrayLike) -> tuple[Floats, Flags]:
    probabilities, y = as_predictions(probabilities, y)
    answers = probabilities.argmax(axis=1)
    return probabilities[np.arange(len(y)), answers], answers == y


def _bin_of(confidence: Floats) -> Indices:
    return np.searchsorted(np.arange(1, _BINS) / _BINS, confidence)


def _ece(confidence: Floats, correct: Flags) -> float:
    return float(np.abs(np.bincount(_bin_of(confidence), confidence - correct)).sum() / len(confidence))


def _area_under_roc(scores: Floats, positive: Flags) -> float:
    own, others = np.sort(scores[positive]), np.sort(scores[~positive])
    wins = (np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")) / 2
    return float(wins.mean() / len(others))
