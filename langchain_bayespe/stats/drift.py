"""The label mix of traffic, estimated without labels."""

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.stats.arguments import as_distributions, check_class_prior
from langchain_bayespe.stats.arrays import Floats

# Without these, a handful of rows, or rows that say little, drive a label's share to 0.
_IMAGINED_ROWS = 4
_TOLERANCE = 1e-8
_MOST_STEPS = 5000


def estimate_prior(probabilities: ArrayLike, fitted_prior: ArrayLike) -> Floats:
    """Estimate the label mix of unlabelled rows, by expectation maximisation (Saerens et al., 2002).

    It assumes that the probabilities are calibrated for the label mix `fitted_prior`, and that only the
    mix has changed since. A few imagined rows with the fitted mix are added, so the estimate moves away
    from it only as evidence grows.

    Example:
        ```python
        stats.estimate_prior(probabilities, [0.5, 0.5])
        ```

    Args:
        probabilities: Probabilities [rows, labels].
        fitted_prior: The label mix that they assume.

    Returns:
        Each label's share.
    """
    probabilities = as_distributions(probabilities)
    rows, labels = probabilities.shape
    fitted = check_class_prior(fitted_prior, labels)
    likelihoods = probabilities / fitted
    prior = fitted
    for _ in range(_MOST_STEPS):
        expected_counts = prior * ((1 / (likelihoods @ prior)) @ likelihoods)
        previous, prior = prior, (expected_counts + _IMAGINED_ROWS * fitted) / (rows + _IMAGINED_ROWS)
        if np.abs(prior - previous).max() < _TOLERANCE:
            break
    return prior
