"""How much to trust each member of the pool, learned from its scores on rows that it did not see.

Three hypotheses are fitted and averaged by their evidence: the scores are biased; their mean is right;
one prompt is right. Each is a prior over the same parameters. Where the raw scores are already good,
the simpler ones win and little is changed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from langchain_bayespe.stats.arrays import Floats, Indices, log_softmax, softmax
from langchain_bayespe.stats.discriminant import MIN_VARIANCE
from langchain_bayespe.stats.logistic import Prior, fit_logistic


class Belief(NamedTuple):
    """A Gaussian prior on one coefficient."""

    mean: float
    spread: float


LEFT_OUT = Belief(0.0, 0.0)

# One set of priors serves all tasks.
_STANDARDISED_SCORES = Belief(0.3, 0.4)
_RAW_SCORES = Belief(1.0, 0.5)
_DISCRIMINANT = Belief(0.5, 0.1)
_BETWEEN_PROMPTS = 0.3
_BETWEEN_LABELS = 0.3


def fit_stack(features: Floats, y: Indices, members: Sequence[Belief]) -> tuple[Floats, float]:
    """Coefficients for the features followed by a bias for each label, and the log evidence.

    Args:
        features: [members, rows, labels]: each prompt's scores, the discriminant's, then the other members'.
        y: The true labels. Their mix is left out of the result, so that any other can be put in.
        members: The prior on each of those other members.
    """
    scores = features[: -1 - len(members)]
    n_prompts, n_rows, n_labels = scores.shape
    counts = np.bincount(y, minlength=n_labels)
    axes = _Axes(n_prompts, members, n_labels)
    hypotheses = [(_biased(axes, scores, 1 / (counts[y] + 1)), 0.0)]
    if n_prompts:
        hypotheses.append((_unbiased(axes, axes.prompts), 0.0))
    if n_prompts > 1:
        best = log_softmax(scores)[:, np.arange(n_rows), y].sum(axis=1).argmax()
        hypotheses.append((_unbiased(axes, axes.prompts[[best]]), -math.log(n_prompts)))

    # A label with no rows is as good as switched off, so that nothing is learned against it.
    offset = np.log(counts + 1e-3)
    fits = [fit_logistic(features, y, offset, prior) for prior, _ in hypotheses]
    parameters, log_evidence = zip(*fits, strict=True)
    weighed = np.add(log_evidence, [log_odds for _, log_odds in hypotheses])
    return softmax(weighed) @ np.array(parameters), float(np.logaddexp.reduce(weighed))


def estimate_label_mix(y: Indices, n_labels: int) -> Floats:
    """The labels' shares, drawn toward an even mix as far as chance can explain the counts."""
    log_gamma = np.vectorize(math.lgamma)
    counts = np.bincount(y, minlength=n_labels)
    pseudo_counts = np.geomspace(0.5, 500, 7)[:, None]
    totals = n_labels * pseudo_counts
    log_evidence = (log_gamma(counts + pseudo_counts) - log_gamma(pseudo_counts)).sum(axis=1)
    log_evidence -= (log_gamma(len(y) + totals) - log_gamma(totals))[:, 0]
    shares: Floats = softmax(log_evidence) @ ((counts + pseudo_counts) / (len(y) + totals))
    return shares


class _Axes:
    """A unit vector for each parameter, to write the priors with."""

    def __init__(self, n_prompts: int, members: Sequence[Belief], n_labels: int) -> None:
        unit = np.eye(n_prompts + 1 + len(members) + n_labels)
        self.prompts = unit[:n_prompts]
        self.discriminant = unit[n_prompts]
        self.members = list(zip(members, unit[n_prompts + 1 : -n_labels], strict=True))
        self.biases = unit[-n_labels:]


def _biased(axes: _Axes, scores: Floats, row_weights: Floats) -> Prior:
    """The level and the scale of the scores mean nothing; only how they move between inputs does."""
    centres = np.average(scores, axis=1, weights=row_weights)
    pooled = (scores - centres[:, None]).sum(axis=0) / max(len(scores), 1)
    spread = np.sqrt(np.average(pooled**2, axis=0, weights=row_weights).mean() + MIN_VARIANCE)
    each = (axes.prompts - centres @ axes.biases) / spread
    together = each.sum(axis=0) / max(len(scores), 1)
    return _prior(
        [(_STANDARDISED_SCORES, together), (_DISCRIMINANT, axes.discriminant), *axes.members],
        [_BETWEEN_PROMPTS * (each - together), _BETWEEN_LABELS * axes.biases],
    )


def _unbiased(axes: _Axes, each: Floats) -> Prior:
    """The mean of these prompts' raw scores is right, up to a temperature."""
    together = each.mean(axis=0)
    return _prior(
        [(_RAW_SCORES, together), *axes.members],
        [_BETWEEN_PROMPTS / np.sqrt(len(each)) * (each - together)],
    )


def _prior(members: list[tuple[Belief, Floats]], deviations: list[Floats]) -> Prior:
    mean = np.sum([belief.mean * axis for belief, axis in members], axis=0)
    return Prior(mean, np.vstack([*(belief.spread * axis for belief, axis in members), *deviations]))
