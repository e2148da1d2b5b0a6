"""Weighted averages of the prompts' probabilities: the paper's method and its baselines."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from langchain_bayespe.stats.arrays import Floats, Indices, softmax
from langchain_bayespe.stats.policy import Stage
from langchain_bayespe.stats.stored import Array, Stored, require_shape

MixtureMethod = Literal["paper", "uniform", "best", "mixture", "ridge"]

# Ridge weights can be negative, and so can their sums: those are raised to this probability.
_RIDGE_FLOOR = 1e-3


class Mixture(Stored):
    """Equation 5, with weights from one of several methods."""

    kind: Literal["mixture"] = "mixture"
    n_labels: int = Field(ge=2)
    weights: Array
    """One per prompt, summing to one. Only those of `"ridge"` can be negative."""

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        require_shape("weights", self.weights, self.weights.size)
        if abs(self.weights.sum() - 1) > 1e-6:
            raise ValueError(f"weights must sum to one, got {self.weights.sum()}")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of prompts and labels."""
        return len(self.weights), self.n_labels

    def stages(self, budget: int, class_prior: Floats | None, early_stop: bool) -> list[Stage]:
        """One stage of the `budget` heaviest prompts: a mixture never stops early."""
        prompts = np.sort(np.argsort(-self.weights, kind="stable")[:budget])
        weights = self.weights[prompts] / self.weights[prompts].sum()
        floor = _RIDGE_FLOOR if weights.min() < 0 else 0.0
        return [
            Stage(
                prompts,
                weights,
                partial(_mix, weights, floor, class_prior),
                partial(_parts, prompts, weights, class_prior),
            )
        ]


def fit_mixture(log_probs: Floats, y: Indices, method: MixtureMethod) -> Mixture:
    """Weigh the prompts by `method`."""
    weights = _WEIGHERS[method](log_probs, y)
    return Mixture(n_labels=log_probs.shape[2], weights=weights)


def _mix(
    weights: Floats, floor: float, class_prior: Floats | None, log_probs: Floats, features: Mapping[str, ArrayLike]
) -> Floats:
    """A prior is applied as if the prompts had assumed an even label mix."""
    mixed: Floats = np.maximum(weights @ np.exp(log_probs), floor)
    if class_prior is not None:
        mixed *= class_prior
    mixed /= mixed.sum(axis=1, keepdims=True)
    return mixed


def _parts(
    prompts: Indices, weights: Floats, class_prior: Floats | None, log_probs: Floats, features: Mapping[str, ArrayLike]
) -> dict[int | str, Floats]:
    shares = weights[:, None] * np.exp(log_probs[0]) * (1 if class_prior is None else class_prior)
    return dict(zip(prompts.tolist(), shares, strict=True))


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
    weights = np.zeros(len(hits))
    weights[best] = 1.0
    return weights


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
