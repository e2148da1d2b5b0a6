"""Estimates of a prompt's liking for each label that need no labelled rows."""

from collections.abc import Callable

import numpy as np

from langchain_bayespe.stats.arrays import Floats, renormalise

_STEPS = 200
_SURE = 0.95
_MOST_NATS = 2.0


def content_free_bias(scores: Floats) -> Floats:
    """The log of each prompt's mean distribution [prompts, labels] over content-free inputs."""
    return np.asarray(np.log(np.exp(renormalise(scores)).mean(axis=0)))


def cautious_bias(scores: Floats) -> Floats:
    """`content_free_bias`, held back where it may be no bias at all.

    A prompt that is sure about inputs without content knows their label, such as "other", and is left alone.
    The others are corrected by a bounded amount, so that a very sure answer is never overturned.
    """
    bias = content_free_bias(scores)
    leaning = _MOST_NATS * np.tanh((bias - bias.mean(axis=-1, keepdims=True)) / _MOST_NATS)
    return np.where(bias.max(axis=-1, keepdims=True) > np.log(_SURE), 0.0, leaning)


def fairness(scores: Floats) -> Floats:
    """The entropy of each prompt's mean distribution over content-free inputs. Higher is fairer."""
    bias = content_free_bias(scores)
    return np.asarray(-(np.exp(bias) * bias).sum(axis=-1))


def bias_against_prior(predict: Callable[[Floats], Floats], scores: Floats, class_prior: Floats) -> Floats:
    """The bias [prompts, labels] without which `predict` gives these inputs the label mix `class_prior`."""
    bias: Floats = renormalise(scores).mean(axis=0)
    for _ in range(_STEPS):
        bias = bias + np.log(predict(scores - bias).mean(axis=0) / class_prior)
    return bias
