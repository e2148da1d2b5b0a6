"""The formulas of the metrics, for many resamples of the rows at once.

A resample is a count for each row, so a sum over many resamples is one matrix product. Taking the
resamples one by one needs minutes on a large table.
"""

import numpy as np

from langchain_bayespe.stats.arrays import Flags, Floats, Indices

BINS = 10


def bin_of(confidence: Floats) -> Indices:
    """Equal bins of confidence: [0, 0.1], (0.1, 0.2], ... (0.9, 1]."""
    return np.searchsorted(np.arange(1, BINS) / BINS, confidence)


class Resamples:
    """Predictions, with counts [rows, resamples]. Each metric gives a value for each resample."""

    def __init__(self, probabilities: Floats, y: Indices, counts: Floats) -> None:
        self._probabilities, self._y, self._counts = probabilities, y, counts
        self._rows, self._labels = probabilities.shape
        self._answers, self._confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        self._correct: Flags = self._answers == y

    def accuracy(self) -> Floats:
        return self._mean(self._correct)

    def nll(self) -> Floats:
        of_truth = self._probabilities[np.arange(self._rows), self._y]
        return self._mean(-np.log(np.maximum(of_truth, np.finfo(np.float64).eps)))

    def brier(self) -> Floats:
        truth = self._y[:, None] == np.arange(self._labels)
        return self._mean(np.square(self._probabilities - truth).sum(axis=1))

    def ece(self) -> Floats:
        return np.asarray(self._gaps().sum(axis=0) / self._rows)

    @np.errstate(invalid="ignore")
    def mce(self) -> Floats:
        return np.asarray(np.nanmax(self._gaps() / _sums(self._counts, bin_of(self._confidence), BINS), axis=0))

    @np.errstate(invalid="ignore")
    def macro_f1(self) -> Floats:
        hits = _sums(self._counts, self._y, self._labels, self._correct)
        mentions = _sums(self._counts, self._y, self._labels) + _sums(self._counts, self._answers, self._labels)
        return np.asarray(np.nanmean(2 * hits / mentions, axis=0))

    @np.errstate(invalid="ignore")
    def roc_auc(self) -> Floats:
        areas = np.array([self._area_under_roc(label) for label in np.unique(self._y)])
        return np.asarray(np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0))

    def _mean(self, values: Floats | Flags) -> Floats:
        return np.asarray(values @ self._counts / self._rows)

    def _gaps(self) -> Floats:
        return np.abs(_sums(self._counts, bin_of(self._confidence), BINS, self._confidence - self._correct))

    def _area_under_roc(self, label: int) -> Floats:
        scores, positive = self._probabilities[:, label], self._y == label
        levels, level_of = np.unique(scores[positive], return_inverse=True)
        # Odd places tie with a positive row's score, and even places lie between two such scores.
        places = np.searchsorted(levels, scores, "left") + np.searchsorted(levels, scores, "right")
        own = _sums(self._counts[positive], level_of, len(levels))
        others = _sums(self._counts, places, 2 * len(levels) + 1, ~positive)
        beaten = others.cumsum(axis=0)[1::2] - others[1::2] / 2
        return np.asarray((own * beaten).sum(axis=0) / (own.sum(axis=0) * others.sum(axis=0)))


def _sums(counts: Floats, groups: Indices, size: int, values: Floats | Flags | None = None) -> Floats:
    """The rows' values, or else their number, summed by group: [groups, resamples]."""
    from scipy.sparse import csc_array

    values = np.ones(len(groups)) if values is None else values.astype(np.float64)
    return np.asarray(csc_array((values, groups, np.arange(len(groups) + 1)), shape=(size, len(groups))) @ counts)
