"""How good predicted probabilities are.

Every metric takes probabilities [rows, labels] and the index of each row's true label. A row's answer is
its most likely label (the first, in a tie), and its confidence is that label's probability.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.stats.arguments import as_distributions, as_outcomes, as_predictions, check_share
from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.resamples import BINS, Resamples, bin_of

Metric = Callable[[Floats, Indices], float]

_NAMES = ("accuracy", "macro_f1", "roc_auc", "nll", "ece", "mce", "brier")
_FLOOR_DRAWS = 200
_RESAMPLES = 500
_COUNTS_AT_ONCE = 5_000_000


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
    """Measure the share of rows whose answer is the true label.

    Example:
        ```python
        stats.metrics.accuracy(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        A number from 0 to 1. Higher is better.
    """
    return _as_given(probabilities, y).accuracy().item()


def nll(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Measure the negative log-likelihood: the mean of -ln(probability of the true label).

    A probability of 0 counts as machine precision, as in scikit-learn, so the result is finite.

    Example:
        ```python
        stats.metrics.nll(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        A number from 0 up. Lower is better.
    """
    return _as_given(probabilities, y).nll().item()


def brier(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Measure the mean squared distance from the one-hot truth, summed over the labels.

    Example:
        ```python
        stats.metrics.brier(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        A number from 0 to 2. Lower is better.
    """
    return _as_given(probabilities, y).brier().item()


def ece(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Measure the expected calibration error: |accuracy - mean confidence| in 10 equal bins, weighted by rows.

    Example:
        ```python
        stats.metrics.ece(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        A number from 0 to 1. Lower is better.
    """
    return _as_given(probabilities, y).ece().item()


def mce(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Measure the maximum calibration error: the largest |accuracy - mean confidence| in 10 equal bins.

    Example:
        ```python
        stats.metrics.mce(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        A number from 0 to 1. Lower is better.
    """
    return _as_given(probabilities, y).mce().item()


def roc_auc(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Measure the chance that a row of a label gives it more probability than another row does; a tie counts half.

    Averaged over the labels in `y` (macro, one against the rest). NaN when `y` holds only one label.

    Example:
        ```python
        stats.metrics.roc_auc(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        A number from 0 to 1. Higher is better.
    """
    return _as_given(probabilities, y).roc_auc().item()


def macro_f1(probabilities: ArrayLike, y: ArrayLike) -> float:
    """Measure the harmonic mean of precision and recall, averaged over the labels that are true or answered.

    Example:
        ```python
        stats.metrics.macro_f1(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        A number from 0 to 1. Higher is better.
    """
    return _as_given(probabilities, y).macro_f1().item()


def reliability(probabilities: ArrayLike, y: ArrayLike) -> Reliability:
    """Gather the data of a reliability diagram, in the bins of `ece`.

    Example:
        ```python
        stats.metrics.reliability(probabilities, y)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.

    Returns:
        Each bin's `counts`, mean `confidence` and `accuracy`.
    """
    probabilities, y = as_predictions(probabilities, y)
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    bins = bin_of(confidence)
    counts = np.bincount(bins, minlength=BINS)
    sizes = np.where(counts > 0, counts, np.nan)
    return Reliability(counts, np.bincount(bins, confidence, BINS) / sizes, np.bincount(bins, correct, BINS) / sizes)


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> RiskCoverage:
    """Count what each threshold accepts and gets wrong. Tied rows are accepted together.

    Example:
        ```python
        stats.metrics.risk_coverage([0.9, 0.8, 0.6], [True, True, False])
        ```

    Args:
        confidence: Each row's confidence.
        correct: Whether each row's answer is right.

    Returns:
        The `thresholds` from the highest down, and the `coverage` and `risk` of each.
    """
    confidence, correct = as_outcomes(confidence, correct)
    thresholds, group = np.unique(confidence, return_inverse=True)
    accepted = np.bincount(group)[::-1].cumsum()
    errors = np.bincount(group, ~correct)[::-1].cumsum()
    return RiskCoverage(thresholds[::-1], accepted / len(confidence), errors / accepted)


def ece_floor(probabilities: ArrayLike, seed: int = 0) -> float:
    """Simulate the ECE that perfectly calibrated answers with these confidences show on so many rows.

    Example:
        ```python
        stats.metrics.ece_floor(probabilities)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        seed: Decides the simulated outcomes.

    Returns:
        Its mean.
    """
    confidence = as_distributions(probabilities).max(axis=1)
    rng, bins = np.random.default_rng(seed), bin_of(confidence)
    draws = (rng.random(len(confidence)) < confidence for _ in range(_FLOOR_DRAWS))
    return float(np.mean([np.abs(np.bincount(bins, confidence - correct)).sum() for correct in draws]) / len(bins))


def intervals(
    probabilities: ArrayLike, y: ArrayLike, confidence_level: float = 0.9, *, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """Bootstrap each metric's interval, over the resamples on which it is defined.

    Noise inflates `ece` and `mce`, and resampling adds more, so their intervals lean high: compare them
    with `ece_floor`, not with 0.

    Example:
        ```python
        stats.metrics.intervals(probabilities, y)["accuracy"]
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.
        confidence_level: The share of the resamples that an interval holds.
        seed: Decides the resamples.

    Returns:
        `(low, high)` by the metric's name.
    """
    check_share("confidence_level", confidence_level)
    probabilities, y = as_predictions(probabilities, y)
    rng, rows, tail = np.random.default_rng(seed), len(y), (1 - confidence_level) / 2
    values: dict[str, list[float]] = {name: [] for name in _NAMES}
    for batch in np.array_split(range(_RESAMPLES), 1 + _RESAMPLES * rows // _COUNTS_AT_ONCE):
        counts = np.column_stack([np.bincount(rng.integers(rows, size=rows), minlength=rows) for _ in batch])
        resamples = Resamples(probabilities, y, counts.astype(np.float64))
        for name in values:
            values[name].extend(getattr(resamples, name)())
    # Resampling adds to a calibration error, so that its percentiles can all lie above the estimate.
    estimates = _as_given(probabilities, y)
    bounds = {
        name: [*np.nanquantile(each, [tail, 1 - tail]), getattr(estimates, name)()[0]]
        for name, each in values.items()
        if not np.isnan(each).all()
    }
    return {name: (float(min(each)), float(max(each))) for name, each in bounds.items()}


def _as_given(probabilities: ArrayLike, y: ArrayLike) -> Resamples:
    probabilities, y = as_predictions(probabilities, y)
    return Resamples(probabilities, y, np.ones((len(y), 1)))
