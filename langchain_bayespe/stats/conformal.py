"""Shortlists of labels that hold the truth at a chosen rate."""

import math

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.stats.arguments import as_predictions, check_share
from langchain_bayespe.stats.arrays import Flags, Floats, Indices


def conformal_cutoff(probabilities: ArrayLike, y: ArrayLike, coverage: float) -> float:
    """Find the probability from which a label joins a shortlist, by split conformal prediction.

    The rows must be drawn at random from the traffic and not used for fitting. The probability of a new
    input's true label is then as likely to take any rank among theirs, so it falls below the k-th lowest
    with chance at most k / (rows + 1). Shortlists thus hold the truth with chance at least `coverage`, on
    average over inputs and over draws of these rows. With too few rows the cutoff is 0: every label.

    Example:
        ```python
        stats.conformal_cutoff(probabilities, y, 0.9)
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        y: The index of each row's true label.
        coverage: How often a shortlist should hold the true label.

    Returns:
        The cutoff.
    """
    check_share("coverage", coverage)
    probabilities, y = as_predictions(probabilities, y)
    # Rounded, as (1 - 0.9) * 10 is just below 1 in floating point.
    rank = min(math.floor(round((1 - coverage) * (len(y) + 1), 9)), len(y))
    if rank == 0:
        return 0.0
    return float(np.sort(probabilities[np.arange(len(y)), y])[rank - 1])


def abstention_cutoff(probabilities: Floats, y: Indices, accepted: Flags, coverage: float) -> float:
    """The same among abstentions. Where they are too few to tell, the least confident answers make up the number."""
    enough = math.ceil(round(1 / (1 - coverage), 9))
    rows = np.lexsort((probabilities.max(axis=1), accepted))[: max(np.count_nonzero(~accepted), enough)]
    return conformal_cutoff(probabilities[rows], y[rows], coverage)
