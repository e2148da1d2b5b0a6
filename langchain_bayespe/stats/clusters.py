"""What rows are worth as evidence when some are copies of each other, or come from one thread."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.stats.arrays import Flags, Floats, Indices

# Past this many times the typical size, a cluster costs no more evidence. Its right answers earn nothing more anyway.
_LARGEST = 10


def effective_counts(wrong: Flags, clusters: Indices) -> tuple[Indices, Floats]:
    """For the first k rows, from k = 1: how many independent rows they are worth, and their error rate.

    The worth is Kish's effective sample size, as if a cluster were always right or wrong as a whole. The rate is
    the higher of that over rows and that over clusters, since traffic may or may not repeat as the rows do.
    Without clusters these are k and the plain rate.
    """
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    order = np.argsort(clusters, kind="stable")
    earlier = np.empty_like(clusters)
    earlier[order] = np.arange(len(order)) - np.searchsorted(clusters[order], clusters[order])
    counted = earlier < _LARGEST * np.median(sizes)
    worth = counted.cumsum() ** 2 // (counted * (2 * earlier + 1)).cumsum()
    shares = 1 / sizes[clusters]
    by_row, by_cluster = wrong.cumsum() / np.arange(1, len(wrong) + 1), (wrong * shares).cumsum() / shares.cumsum()
    return worth, np.maximum(by_row, by_cluster)


def effective_size(clusters: Indices) -> int:
    """How many independent rows these are worth."""
    return int(effective_counts(np.zeros(len(clusters), dtype=bool), clusters)[0][-1]) if len(clusters) else 0


def chance_of_at_most(errors: ArrayLike, rows: ArrayLike, error_rate: float) -> Any:
    """The binomial distribution function, which also takes the fractions of errors that clusters give."""
    from scipy.special import betainc

    errors = np.asarray(errors, dtype=np.float64)
    right = np.subtract(rows, errors)
    return np.where(right > 0, betainc(np.maximum(right, 1e-9), errors + 1, 1 - error_rate), 1.0)
