"""Tests and intervals that rest on two measurements of each row."""

import numpy as np

from langchain_bayespe.stats.arrays import Flags, Floats

_FLIPS = 9999
# From this many differences, their sum is as good as normal.
_MANY = 300


def sign_flip_p_value(differences: Floats) -> float:
    """The two-sided chance of so large a sum, if each difference were as likely to have the other sign."""
    from scipy.special import ndtr

    differences = differences[differences != 0]
    if len(differences) >= _MANY:
        return float(2 * ndtr(-abs(differences.sum()) / np.linalg.norm(differences)))
    sums = np.random.default_rng(0).choice([-1, 1], (_FLIPS, len(differences))) @ differences
    return (int(np.count_nonzero(abs(sums) >= abs(differences.sum()) - 1e-9)) + 1) / (_FLIPS + 1)


def prediction_powered(
    unlabelled: Floats, labelled: Floats, truth: Flags, worth: int, confidence_level: float
) -> tuple[float, float, float]:
    """A rate and its interval, from a judge's scores of many rows and of a few whose truth is known.

    This is PPI++ (Angelopoulos, Duchi and Zrnic, 2023): the labelled rate is corrected by how the judge's scores differ
    between the two sets, as far as they follow the truth. The labelled rows are worth `worth` independent ones. The
    interval is Wilson's, at the sample size that has the same variance.
    """
    from scipy.special import stdtrit

    spread = np.concatenate([unlabelled, labelled]).var() * (1 + worth / len(unlabelled))
    weight = max(np.mean((labelled - labelled.mean()) * truth) / spread, 0) if spread > 1e-12 else 0.0
    rate = float(np.clip(truth.mean() + weight * (unlabelled.mean() - labelled.mean()), 0, 1))
    # One mistake is imagined, since few rows may show none.
    variance = ((truth - weight * labelled).var() + 1 / worth) / (worth - 1) + weight**2 * unlabelled.var() / len(
        unlabelled
    )
    size, z = max(rate * (1 - rate) / variance, worth), stdtrit(worth - 1, (1 + confidence_level) / 2)
    centre, margin = rate + z**2 / (2 * size), z * np.sqrt(rate * (1 - rate) / size + z**2 / (4 * size**2))
    low, high = np.clip((centre + np.array([-margin, margin])) / (1 + z**2 / size), 0, 1).tolist()
    return rate, min(low, rate), max(high, rate)
