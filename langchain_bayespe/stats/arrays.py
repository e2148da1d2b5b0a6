"""The arrays that combiners take: their types, their checks and their normalisation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from langchain_bayespe.errors import ConfigurationError, InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# The log of the smallest normal float: stands in for log 0, whose differences would be NaN.
LOG_ZERO = -708.0


def softmax(logits: Floats) -> Floats:
    """Probabilities along the last axis."""
    odds: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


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


def check_scores(scores: ArrayLike, shape: tuple[int, int] | None = None) -> Floats:
    """Scores as [inputs, prompts, labels]; `shape` is the prompts and labels of an earlier fit."""
    array = _numbers(scores, "scores")
    if array.ndim != 3 or array.shape[1] < 1 or array.shape[2] < 2:
        raise InputError(
            "scores must have the shape [inputs, prompts, labels] with at least one prompt and two labels, "
            f"got {array.shape}. For a single prompt, pass scores[:, None, :]."
        )
    if shape is not None and array.shape[1:] != shape:
        raise InputError(
            f"The combiner was fitted on {shape[0]} prompts and {shape[1]} labels, got scores of shape "
            f"{array.shape}. Pass the same prompts and labels in the same order, or fit again."
        )
    return array


def check_labels(y: ArrayLike, n_rows: int, n_labels: int) -> Indices:
    """One label index for each row."""
    array = _numbers(y, "y")
    if array.shape != (n_rows,):
        raise InputError(f"y must hold one label for each of the {n_rows} rows, got the shape {array.shape}.")
    invalid = array[~np.isin(array, np.arange(n_labels))]
    if invalid.size:
        raise InputError(
            f"y must hold label indices from 0 to {n_labels - 1}, got {invalid[0]:g}. "
            "Give each label as its position along the last axis of scores."
        )
    return array.astype(np.intp)


def check_embeddings(embeddings: ArrayLike, name: str, n_rows: int, width: int | None = None) -> Floats:
    """Embeddings as [rows, width], scaled to unit length."""
    array = _numbers(embeddings, name)
    if array.ndim != 2 or len(array) != n_rows or not array.shape[1] or width not in (None, array.shape[1]):
        raise InputError(
            f"{name} must have the shape ({n_rows}, {width or 'dimensions'}), got {array.shape}. "
            "Pass one vector a row, all from the same embedding model."
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}. Embed that text again.")
    unit: Floats = array / np.maximum(np.linalg.norm(array, axis=1, keepdims=True), np.finfo(float).tiny)
    return unit


def check_class_prior(class_prior: ArrayLike, n_labels: int) -> Floats:
    """Shares or counts of the labels, scaled to sum to one."""
    error = ConfigurationError(
        f"class_prior must hold a positive share for each of the {n_labels} labels, got {class_prior!r}. "
        "Give a rare label a small share, or remove a label that never occurs."
    )
    try:
        array = np.asarray(class_prior, dtype=np.float64)
    except (TypeError, ValueError):
        raise error from None
    if array.shape != (n_labels,) or not (np.isfinite(array) & (array > 0)).all():
        raise error
    shares: Floats = array / array.sum()
    return shares


def _numbers(value: Any, name: str) -> Floats:
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}.") from None
