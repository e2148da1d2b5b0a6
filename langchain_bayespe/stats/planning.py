"""Spending labels well, from a forecast of the confidences. Nothing here bears on whether a certificate is true."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from langchain_bayespe.stats.arrays import Floats

_ACCEPTED_SHARES = np.arange(1, 101) / 100
_FITTING_SHARES = (0.35, 0.45, 0.55)
# Errors fall with about this power of the number of fitting rows, where members learn from features.
_LEARNING_RATE = 0.3
# How far the true error may be from a forecast.
_MISJUDGED = np.geomspace(0.5, 2, 7)[:, None]
# A fitting row is put to every prompt, so it has to be worth that.
_WORTHWHILE = 0.005


def surest_share(forecast: Sequence[float], max_error: float) -> float:
    """The accepted share at which the error is expected to lie the most standard errors below the target."""
    return float(_ACCEPTED_SHARES[np.argmax((max_error - _errors(forecast)) * np.sqrt(_ACCEPTED_SHARES))])


def rows_to_fit(
    forecast: Sequence[float], fitted: int, rows: int, tested: float, max_error: float, confidence_level: float
) -> int:
    """How many of the rows to fit on, so that the rest certify the most.

    The forecast is from a fit on `fitted` rows, and a share `tested` of the rest will count.
    """

    def accepted(count: int) -> float:
        share = expected_share(forecast, count / fitted, tested * (rows - count), max_error, confidence_level)
        return share - _WORTHWHILE * count / fitted

    counts = [round(share * rows) for share in _FITTING_SHARES]
    return max([fitted, *(count for count in counts if count > fitted)], key=accepted)


def expected_share(
    forecast: Sequence[float], growth: float, certifying: float, max_error: float, confidence_level: float
) -> float:
    """The share of inputs to expect accepted, with `growth` times the fitting rows and so many to certify on."""
    margin = NormalDist().inv_cdf(confidence_level) * np.sqrt(max_error * (1 - max_error) / _ACCEPTED_SHARES)
    passes = _MISJUDGED * _errors(forecast) / growth**_LEARNING_RATE + margin / np.sqrt(certifying) <= max_error
    return float((passes * _ACCEPTED_SHARES).max(axis=1).mean())


def _errors(forecast: Sequence[float]) -> Floats:
    """The error rate at each accepted share, if the confidences are calibrated."""
    doubts = np.quantile(1 - np.asarray(forecast, dtype=np.float64), _ACCEPTED_SHARES - 0.005)
    errors: Floats = doubts.cumsum() / np.arange(1, len(doubts) + 1)
    return errors
