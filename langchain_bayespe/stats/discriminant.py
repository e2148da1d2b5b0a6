"""A Gaussian model of the prompts' scores given the true label.

It learns from a few rows what a regression cannot: which prompts repeat each other's mistakes,
and which labels the model confuses. Any subset of the prompts is a marginal of the same model.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.stored import Array, Stored, require_shape

# Scores that vary less than this are rounding noise.
MIN_VARIANCE = 1e-4

# The priors, each as a number of imagined rows in which...
_RISE_ROWS = 1.0  # the true label's score rises by one standard deviation;
_NOISE_ROWS = 0.5  # all variation is noise, so that rows with no mistake do not imply certainty;
_INDEPENDENT_PROMPT_ROWS = 12.0  # prompts err independently;
_INDEPENDENT_LABEL_ROWS = 4.0  # labels vary independently (this many for each label).

# How far a label's mean may stray from a plain rise of its own score, in rises and in noise.
_CONFUSION = 0.3


class Discriminant(Stored):
    """A mean for each true label, and a covariance that is one over prompts times one over labels."""

    means: Array
    """[true label, prompts, labels]."""
    prompt_covariance: Array
    """[prompts, prompts]."""
    label_precision: Array
    """[labels, labels]."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        n_labels, n_prompts, _ = self.means.shape
        require_shape("means", self.means, n_labels, n_prompts, n_labels)
        require_shape("prompt_covariance", self.prompt_covariance, n_prompts, n_prompts)
        require_shape("label_precision", self.label_precision, n_labels, n_labels)
        np.linalg.cholesky(self.prompt_covariance)  # Raises a ValueError unless it is a covariance.
        return self

    def linear_form(self, prompts: Indices) -> tuple[Floats, Floats]:
        """From these prompts' scores to log-likelihoods: [prompts, labels, true label], and a bias."""
        means = self.means[:, prompts]
        precision = np.linalg.inv(self.prompt_covariance[np.ix_(prompts, prompts)])
        matrix = precision @ means @ self.label_precision
        return matrix.transpose(1, 2, 0), -(matrix * means).sum(axis=(1, 2)) / 2

    def smoothed(self, smoother: Floats) -> Self:
        """With each true label's means mixed with those of related labels."""
        return self.model_copy(update={"means": np.tensordot(smoother, self.means, axes=1)})

    def prompt_order(self, start: Sequence[int] = ()) -> Indices:
        """After `start`, each next prompt is the one that best separates the labels together with those before it."""
        spread = self.means - self.means.mean(axis=0)
        signal = np.tensordot(spread @ self.label_precision, spread, axes=([0, 2], [0, 2]))
        # Extra noise, so that no prompt is chosen for cancelling another's noise in these few rows.
        noise = self.prompt_covariance + self.prompt_covariance.diagonal().mean() / 2 * np.eye(len(signal))

        def separation(prompts: list[int]) -> float:
            block = np.ix_(prompts, prompts)
            return float(np.linalg.solve(noise[block], signal[block]).trace())

        order, rest = list(start), [prompt for prompt in range(len(signal)) if prompt not in start]
        while rest:
            order.append(max(rest, key=lambda prompt: separation([*order, prompt])))
            rest.remove(order[-1])
        return np.array(order, dtype=np.intp)


def fit_discriminant(scores: Floats, y: Indices) -> Discriminant:
    """Fit on at least one row of scores that sum to zero over the labels."""
    n_labels = scores.shape[2]
    one_hot = np.eye(n_labels)[y]
    centre = scores.mean(axis=0)
    centred = scores - centre
    variance = (centred**2).sum(axis=2).mean() / (n_labels - 1) + MIN_VARIANCE

    # To start with, a prompt just raises the true label's score. A label with no rows stays at that.
    directions = np.eye(n_labels) - one_hot.mean(axis=0)
    rises = centred[np.arange(len(y)), :, y].sum(axis=0) + _RISE_ROWS * np.sqrt(variance)
    rises /= (directions[y] ** 2).sum() + _RISE_ROWS
    means = rises[:, None] * directions[:, None]
    residuals = centred - means[y]
    prompt_covariance = _prompt_covariance(residuals, variance)

    # Then each label's mean moves toward its own rows, most readily where the prompts move together.
    confusion = _CONFUSION**2 * (np.outer(rises, rises) + prompt_covariance)
    counts = one_hot.sum(axis=0)[:, None, None]
    sums = np.tensordot(one_hot, residuals, axes=(0, 0))
    means += confusion @ np.linalg.solve(counts * confusion + prompt_covariance, sums)

    return Discriminant(
        means=means + centre,
        prompt_covariance=prompt_covariance,
        label_precision=np.linalg.inv(_label_covariance(centred - means[y])),
    )


def _prompt_covariance(residuals: Floats, variance: float) -> Floats:
    n_rows, _, n_labels = residuals.shape
    scatter = np.tensordot(residuals, residuals, axes=([0, 2], [0, 2])) / (n_labels - 1)
    # With more labels each row says more about the prompts, so the prior counts for less.
    prior_rows = _INDEPENDENT_PROMPT_ROWS / np.sqrt(n_labels - 1)
    own_noise = prior_rows * scatter.diagonal().mean() / n_rows + _NOISE_ROWS * variance
    covariance: Floats = (scatter + own_noise * np.eye(len(scatter))) / (n_rows + prior_rows)
    return covariance


def _label_covariance(residuals: Floats) -> Floats:
    """Scaled to unit variance: the scale is in the covariance of the prompts."""
    n_rows, _, n_labels = residuals.shape
    scatter = np.tensordot(residuals, residuals, axes=([0, 1], [0, 1]))
    scatter *= n_rows * (n_labels - 1) / (scatter.trace() + MIN_VARIANCE)
    prior_rows = _INDEPENDENT_LABEL_ROWS * n_labels
    covariance: Floats = (scatter + prior_rows * np.eye(n_labels)) / (n_rows + prior_rows)
    return covariance
