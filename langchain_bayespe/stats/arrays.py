"""The arrays that combiners take: their types and their normalisation."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from langchain_bayespe.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

# The log of the smallest normal float: stands in for log 0, whose differences would be NaN.
LOG_ZERO = -708.0


def softmax(logits: Floats) -> Floats:
    """Probabilities along the last axis."""
    odds: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


def sigmoid(logits: ArrayLike) -> Floats:
    probabilities: Floats = np.exp(-np.logaddexp(0, np.negative(logits)))
    return probabilities


def logit(probabilities: ArrayLike) -> Floats:
    """Finite, even at 0 and 1."""
    inside = np.clip(np.asarray(probabilities, dtype=np.float64), 1e-6, 1 - 1e-6)
    logits: Floats = np.log(inside / (1 - inside))
    return logits


def log_softmax(logits: Floats) -> Floats:
    """Log-probabilities along the last axis."""
    shifted: Floats = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def renormalise(scores: Floats) -> Floats:
    """Each prompt's log-probabilities over the labels alone. All -inf reads as no preference."""
    top = scores.max(axis=-1, keepdims=True)
    if not top.max(initial=0.0) < np.inf:
        raise InputError(
            f"scores must be log-probabilities, got {top.max()}. "
            "Leave out the inputs that a prompt failed on, and give a probability of zero as -inf."
        )
    return log_softmax(np.maximum(scores - np.maximum(top, np.finfo(float).min), LOG_ZERO))
