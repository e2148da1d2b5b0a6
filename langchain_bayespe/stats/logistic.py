"""Bayesian logistic regression with one coefficient a feature and one bias a label."""

from typing import NamedTuple

import numpy as np

from langchain_bayespe.stats.arrays import Floats, Indices, log_softmax

_MAX_STEPS = 50
_TOLERANCE = 1e-3


class Prior(NamedTuple):
    """A Gaussian over the coefficients followed by the biases: `mean + standard normals @ directions`."""

    mean: Floats
    directions: Floats


def logits_of(features: Floats, parameters: Floats) -> Floats:
    """Logits [rows, labels] from features [features, rows, labels]."""
    return np.tensordot(parameters[: len(features)], features, axes=1) + parameters[len(features) :]


def fit_logistic(features: Floats, y: Indices, offset: Floats, prior: Prior) -> tuple[Floats, float]:
    """The most probable parameters, by Newton's method, and Laplace's estimate of the log evidence."""
    rows = np.arange(len(y))

    def evaluate(position: Floats) -> tuple[float, Floats]:
        log_probs = log_softmax(logits_of(features, prior.mean + position @ prior.directions) + offset)
        return float(log_probs[rows, y].sum() - position @ position / 2), np.exp(log_probs)

    position = np.zeros(len(prior.directions))
    log_posterior, probabilities = evaluate(position)
    for _ in range(_MAX_STEPS):
        gradient, curvature = _derivatives(features, y, probabilities)
        gradient = prior.directions @ gradient - position
        curvature = prior.directions @ curvature @ prior.directions.T + np.eye(len(position))
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < _TOLERANCE:
            break
        while (trial := evaluate(position + step))[0] < log_posterior:
            step /= 2
        position += step
        log_posterior, probabilities = trial
    return prior.mean + position @ prior.directions, log_posterior - np.linalg.slogdet(curvature)[1] / 2


def _derivatives(features: Floats, y: Indices, probabilities: Floats) -> tuple[Floats, Floats]:
    """The gradient of the log-likelihood, and its negative Hessian."""
    centred = features - np.einsum("fnk,nk->fn", features, probabilities)[:, :, None]
    weighted = centred * probabilities
    expected_counts = probabilities.sum(axis=0)
    counts = np.bincount(y, minlength=len(expected_counts))
    gradient = np.concatenate([centred[:, np.arange(len(y)), y].sum(axis=1), counts - expected_counts])
    among_features = weighted.reshape(len(features), -1) @ centred.reshape(len(features), -1).T
    among_biases = np.diag(expected_counts) - probabilities.T @ probabilities
    between = weighted.sum(axis=1)
    return gradient, np.block([[among_features, between], [between.T, among_biases]])
