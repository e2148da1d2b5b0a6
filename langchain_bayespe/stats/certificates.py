"""Thresholds with a finite-sample guarantee on the error among accepted inputs."""

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.stats.arguments import as_outcomes, check_share


def certify(
    confidence: ArrayLike, correct: ArrayLike, *, max_error: float, confidence_level: float = 0.9
) -> float | None:
    """The threshold to accept at (>=), or `None` when these rows certify none."""
    from scipy.special import bdtr

    check_share("max_error", max_error)
    check_share("confidence_level", confidence_level)
    confidence, correct = as_outcomes(confidence, correct)
    thresholds = np.linspace(0, 0.95, 20)
    for threshold in thresholds:
        accepted = confidence >= threshold
        p_value = bdtr((accepted & ~correct).sum(), accepted.sum(), max_error)
        if p_value <= (1 - confidence_level) / len(thresholds):
            return float(threshold)
    return None


def error_bound(errors: int, accepted: int, confidence_level: float = 0.9) -> float:
    """The Clopper-Pearson upper bound on an error rate."""
    from scipy.special import betaincinv

    check_share("confidence_level", confidence_level)
    return 1.0 if errors == accepted else float(betaincinv(errors + 1, accepted - errors, confidence_level))
