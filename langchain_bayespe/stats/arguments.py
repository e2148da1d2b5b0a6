"""Checks of the arrays and shares that `stats` takes."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from langchain_bayespe.errors import ConfigurationError, InputError, argument
from langchain_bayespe.stats.arrays import Flags, Floats, Indices

# Wide enough for probabilities that were rounded or computed in half precision.
_SUM_TOLERANCE = 0.01


def check_whole(name: str, value: object, least: int = 1) -> None:
    """Refuse anything but a whole number from `least` up."""
    if not (isinstance(value, Integral) and int(value) >= least):
        raise ConfigurationError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def check_share(name: str, value: object) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return
    remedy = "Pass a share, such as 0.05 for 5% or 0.9 for 90%."
    if isinstance(value, Real) and 1 < float(value) < 100:
        remedy = f"For {float(value):g}%, pass {float(value) / 100:g}."
    raise ConfigurationError(f"{argument(name).removesuffix('=')} must be above 0 and below 1, got {value!r}. {remedy}")


def as_outcomes(confidence: ArrayLike, correct: ArrayLike) -> tuple[Floats, Flags]:
    """Return one confidence and one right-or-wrong flag per row."""
    confidences = _as_shares("confidence", confidence, ("rows",))
    flags = _as_numbers("correct", correct, ("rows",))
    _refuse("correct", flags, (flags != 0) & (flags != 1), "Pass True or False: `predicted == truth`.")
    _check_same_rows("confidence", confidences, "correct", flags)
    return confidences, flags == 1


def as_clusters(groups: ArrayLike, rows: int) -> Indices:
    """Return a number from 0 up for each row's group."""
    if np.shape(groups) != (rows,):
        raise InputError(f"groups must hold one name for each of the {rows} rows, got the shape {np.shape(groups)}.")
    return np.unique(groups, return_inverse=True)[1]


def as_distributions(probabilities: ArrayLike) -> Floats:
    """Return probabilities [rows, labels] whose rows sum to 1."""
    shares = _as_shares("probabilities", probabilities, ("rows", "labels"))
    totals = shares @ np.ones(shares.shape[1])  # Several times quicker than `sum` for few labels.
    worst = int(np.abs(totals - 1).argmax())
    if abs(totals[worst] - 1) > _SUM_TOLERANCE:
        raise InputError(f"probabilities[{worst}] sums to {totals[worst]:g}, not 1. Divide it by its sum.")
    return shares


def as_label_indices(y: ArrayLike, label_count: int, rows: int | None = None) -> Indices:
    """Return one label index per row, for a known number of rows or else for at least one."""
    indices = _as_numbers("y", y, ("rows",)) if rows is None else _numbers(y, "y")
    if rows is not None and indices.shape != (rows,):
        raise InputError(f"y must hold one label for each of the {rows} rows, got the shape {indices.shape}.")
    unknown = ~np.isin(indices, np.arange(label_count))
    _refuse("y", indices, unknown, f"Pass label indices from 0 to {label_count - 1}.")
    return indices.astype(np.intp)


def as_predictions(probabilities: ArrayLike, y: ArrayLike) -> tuple[Floats, Indices]:
    """Return probabilities [rows, labels] and the index of each row's true label."""
    distributions = as_distributions(probabilities)
    indices = as_label_indices(y, distributions.shape[1])
    _check_same_rows("probabilities", distributions, "y", indices)
    return distributions, indices


def check_scores(scores: ArrayLike, shape: tuple[int, int] | None = None, *, fewest_prompts: int = 1) -> Floats:
    """Scores as [inputs, prompts, labels]; `shape` is the prompts and labels of an earlier fit."""
    array = _numbers(scores, "scores")
    if array.ndim != 3 or array.shape[1] < (fewest_prompts if shape is None else 0) or array.shape[2] < 2:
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


def check_features(features: ArrayLike, name: str, n_rows: int, width: int | None = None) -> NDArray[np.floating[Any]]:
    """Features as [rows, width]."""
    array = features if isinstance(features, np.ndarray) and features.dtype.kind == "f" else _numbers(features, name)
    if array.ndim != 2 or len(array) != n_rows or not array.shape[1] or width not in (None, array.shape[1]):
        raise InputError(
            f"{name} must have the shape ({n_rows}, {width or 'dimensions'}), got {array.shape}. "
            "Pass one vector a row, all from the same model."
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}. Embed that text again.")
    return array


def check_class_prior(class_prior: ArrayLike, n_labels: int) -> Floats:
    """Shares or counts of the labels, scaled to sum to one."""
    error = ConfigurationError(
        f"{argument('class_prior').removesuffix('=')} must hold a positive share for each of the {n_labels} labels, "
        f"got {class_prior!r}. "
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


def _numbers(values: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}.") from None


def _as_numbers(name: str, values: ArrayLike, axes: tuple[str, ...]) -> Floats:
    numbers = _numbers(values, name)
    if numbers.size == 0:
        raise InputError(f"{name} is empty. Pass at least one row.")
    if numbers.ndim != len(axes):
        raise InputError(f"{name} has shape {numbers.shape}. Pass numbers of shape [{', '.join(axes)}].")
    return numbers


def _as_shares(name: str, values: ArrayLike, axes: tuple[str, ...]) -> Floats:
    shares = _as_numbers(name, values, axes)
    valid = (shares >= 0) & (shares <= 1 + 1e-6)  # A sum of probabilities can round to just above 1.
    _refuse(name, shares, ~valid, "Pass probabilities from 0 to 1, not percentages, logarithms or NaN.")
    return np.minimum(shares, 1)


def _refuse(name: str, values: Floats, invalid: Flags, remedy: str) -> None:
    if invalid.any():
        position = ", ".join(map(str, np.argwhere(invalid)[0]))
        raise InputError(f"{name}[{position}] is {values[invalid][0]:g}. {remedy}")


def _check_same_rows(name: str, values: Floats, other_name: str, others: Floats | Indices) -> None:
    if len(values) != len(others):
        raise InputError(
            f"{name} has {len(values)} rows but {other_name} has {len(others)}. Pass one of each per input."
        )
