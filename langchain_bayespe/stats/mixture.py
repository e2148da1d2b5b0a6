"""Weighted averages of the prompts' probabilities: the paper's method and its baselines."""

from collections.abc import Callable
from functools import partial
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.stats.arrays import Floats, Indices, softmax
from langchain_bayespe.stats.policy import Stage
from langchain_bayespe.stats.stored import Stored, Vector

MixtureMethod = Literal["paper", "uniform", "best", "mixture", "ridge"]

# Ridge weights can be negative, and so can their sums: those are raised to this probability.
_RIDGE_FLOOR = 1e-3


class Mixture(Stored):
    """Equation 5, with weights from one of several methods."""

    method: MixtureMethod
    weights: Vector
    """One per prompt, summing to one. Only those of `"ridge"` can be negative."""

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if abs(sum(self.weights) - 1) > 1e-6 or (min(self.weights) < 0 and self.method != "ridge"):
            raise ValueError("weights must be shares that sum to one")
        return self

    @property
    def n_prompts(self) -> int:
        return len(self.weights)

    def stages(self, budget: int, class_prior: Floats | None, early_stop: bool) -> list[Stage]:
        """One stage of the `budget` heaviest prompts: a mixture never stops early."""
        all_weights = np.array(self.weights)
        prompts = np.sort(np.argsort(-all_weights, kind="stable")[:budget])
        weights = all_weights[prompts] / all_weights[prompts].sum()
        floor = _RIDGE_FLOOR if weights.min() < 0 else 0.0
        return [Stage(prompts, weights, partial(_mix, weights, floor, class_prior))]


def fit_mixture(log_probs: Floats, y: Indices, method: MixtureMethod) -> Mixture:
    """Weigh the prompts by `method`. With no rows, no prompt is preferred."""
    weights = _WEIGHERS[method](log_probs, y)
    return Mixture(method=method, weights=weights.tolist())


def _mix(
    weights: Floats, floor: float, class_prior: Floats | None, log_probs: Floats, embeddings: ArrayLike | None
) -> Floats:
    if embeddings is not None:
        raise ConfigurationError('Only method="calibrated" uses embeddings. Choose it, or leave them out.')
    mixed: Floats = np.maximum(weights @ np.exp(log_probs), floor)
    if class_prior is not None:
        mixed *= class_prior
    mixed /= mixed.sum(axis=1, keepdims=True)
    return mixed


def _log_likelihoods(log_probs: Floats, y: Indices) -> Floats:
    """What each prompt gave the true label: [rows, prompts]."""
    return log_probs[np.arange(len(y)), :, y]


def _uniform(log_probs: Floats, y: Indices) -> Floats:
    return softmax(np.zeros(log_probs.shape[1]))


def _paper(log_probs: Floats, y: Indices) -> Floats:
    """The maximum of equation 4, which has a closed form."""
    return softmax(_log_likelihoods(log_probs, y).sum(axis=0))


def _best(log_probs: Floats, y: Indices) -> Floats:
    """All weight on the most accurate prompt; likelihood breaks ties."""
    hits = (log_probs.argmax(axis=2) == y[:, None]).sum(axis=0)
    best = np.lexsort((-_log_likelihoods(log_probs, y).sum(axis=0), -hits))[0]
    return (np.arange(len(hits)) == best).astype(np.float64)


def _mixture(log_probs: Floats, y: Indices) -> Floats:
    """The maximum of the mixture's own likelihood, by expectation maximisation."""
    weights = _uniform(log_probs, y)
    if not len(y):
        return weights
    likelihoods = softmax(_log_likelihoods(log_probs, y))
    for _ in range(2000):
        gradient = (1 / (likelihoods @ weights)) @ likelihoods / len(y)
        weights = weights * gradient
        if gradient.max() < 1 + 1e-5:  # Bounds the log-likelihood still to gain, per row.
            break
    return weights


def _ridge(log_probs: Floats, y: Indices) -> Floats:
    """Appendix C.4: the posterior mean of a regression on one-hot labels, under the prior N(1/P, I)."""
    n_prompts = log_probs.shape[1]
    probabilities = np.exp(log_probs)
    precision = np.einsum("npk,nqk->pq", probabilities, probabilities) + np.eye(n_prompts)
    weights = np.linalg.solve(precision, np.exp(_log_likelihoods(log_probs, y)).sum(axis=0) + 1 / n_prompts)
    shares: Floats = weights / weights.sum()
    return shares


_WEIGHERS: dict[MixtureMethod, Callable[[Floats, Indices], Floats]] = {
    "paper": _paper,
    "uniform": _uniform,
    "best": _best,
    "mixture": _mixture,
    "ridge": _ridge,
}
