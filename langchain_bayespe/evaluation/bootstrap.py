"""The intervals of `stats.metrics.interval`, for all metrics at once.

A resample is a count for each row, so a sum over many resamples is one matrix product. Taking the
resamples one by one needs minutes on a large table.
"""

import numpy as np

from langchain_bayespe.stats.arguments import Flags
from langchain_bayespe.stats.arrays import Floats, Indices

_RESAMPLES = 500
_BINS = 10
_COUNTS_AT_ONCE = 5_000_000


def intervals(probabilities: Floats, y: Indices, level: float, seed: int) -> dict[str, tuple[float, float]]:
    """Each metric's percentile interval, over the resamples on which it is defined, if there are any."""
    rng, rows = np.random.default_rng(seed), len(y)
    batches = []
    for batch in np.array_split(range(_RESAMPLES), 1 + _RESAMPLES * rows // _COUNTS_AT_ONCE):
        counts = np.column_stack([np.bincount(rng.integers(rows, size=rows), minlength=rows) for _ in batch])
        batches.append(_metrics(probabilities, y, counts.astype(np.float64)))
    found = {}
    for name in batches[0]:
        values = np.concatenate([batch[name] for batch in batches])
        if not np.isnan(values).all():
            low, high = np.nanquantile(values, [(1 - level) / 2, (1 + level) / 2])
            found[name] = float(low), float(high)
    return found


def _metrics(probabilities: Floats, y: Indices, counts: Floats) -> dict[str, Floats]:
    """Each metric on each resample, from counts [rows, resamples]."""
    rows, labels = probabilities.shape
    answers, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    correct, of_truth = answers == y, probabilities[np.arange(rows), y]
    bins = np.searchsorted(np.arange(1, _BINS) / _BINS, confidence)
    gaps = np.abs(_sums(counts, bins, _BINS, confidence - correct))
    mentions = _sums(counts, y, labels) + _sums(counts, answers, labels)
    with np.errstate(invalid="ignore"):
        areas = np.array([_area_under_roc(probabilities[:, label], y == label, counts) for label in np.unique(y)])
        return {
            "accuracy": correct @ counts / rows,
            "macro_f1": np.nanmean(2 * _sums(counts, y, labels, correct) / mentions, axis=0),
            "nll": -np.log(np.maximum(of_truth, np.finfo(np.float64).eps)) @ counts / rows,
            "ece": gaps.sum(axis=0) / rows,
            "mce": np.nanmax(gaps / _sums(counts, bins, _BINS), axis=0),
            "brier": np.square(probabilities - np.eye(labels)[y]).sum(axis=1) @ counts / rows,
            "roc_auc": np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0),
        }


def _area_under_roc(scores: Floats, positive: Flags, counts: Floats) -> Floats:
    levels, level_of = np.unique(scores[positive], return_inverse=True)
    # Odd places tie with a positive row's score, and even places lie between two such scores.
    places = np.searchsorted(levels, scores, "left") + np.searchsorted(levels, scores, "right")
    own = _sums(counts[positive], level_of, len(levels))
    others = _sums(counts, places, 2 * len(levels) + 1, ~positive)
    beaten = others.cumsum(axis=0)[1::2] - others[1::2] / 2
    return np.asarray((own * beaten).sum(axis=0) / (own.sum(axis=0) * others.sum(axis=0)))


def _sums(counts: Floats, groups: Indices, size: int, values: Floats | Flags | None = None) -> Floats:
    """The rows' values, or else their number, summed by group: [groups, resamples]."""
    from scipy.sparse import csc_array

    values = np.ones(len(groups)) if values is None else values.astype(np.float64)
    return np.asarray(csc_array((values, groups, np.arange(len(groups) + 1)), shape=(size, len(groups))) @ counts)
