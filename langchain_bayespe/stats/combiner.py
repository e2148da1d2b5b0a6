"""Fitting a combiner, which turns the scores of several prompts into one probability per label."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.stats.arguments import (
    as_label_indices,
    check_class_prior,
    check_features,
    check_scores,
    check_whole,
)
from langchain_bayespe.stats.arrays import Floats, renormalise
from langchain_bayespe.stats.calibrated import CalibratedPool
from langchain_bayespe.stats.calibrated_fit import fit_calibrated
from langchain_bayespe.stats.features import Features
from langchain_bayespe.stats.mixture import Mixture, fit_mixture
from langchain_bayespe.stats.policy import MemberFeatures, Policy, by_member
from langchain_bayespe.stats.scales import scale_smoother
from langchain_bayespe.stats.stored import Stored

Method = Literal["calibrated", "paper", "uniform", "best", "mixture", "ridge"]


class Combiner(Stored):
    """A fitted way to combine prompts: one frozen value of plain JSON data. Made by `fit_combiner`.

    Example:
        ```python
        same = Combiner.model_validate_json(combiner.model_dump_json())
        ```

    Attributes:
        method: The method that was fitted.
        pool: What the method learned.
        max_prompts: The budget that `predict_proba` and `weights` keep to.
        class_prior: The label mix that `predict_proba` assumes.
    """

    method: Method
    pool: CalibratedPool | Mixture = Field(discriminator="kind", repr=False)
    max_prompts: int | None = None
    class_prior: tuple[float, ...] | None = None

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        if isinstance(self.pool, CalibratedPool) and self.method != "calibrated":
            raise ValueError(f"a calibrated pool does not belong to method={self.method!r}")
        _check_options(self.n_labels, self.max_prompts, self.class_prior)
        return self

    @property
    def n_labels(self) -> int:
        """The number of labels that it was fitted on."""
        return self.pool.shape[1]

    @property
    def members(self) -> tuple[str, ...]:
        """Those whose features it takes beside the prompts' scores."""
        return self.pool.reads if isinstance(self.pool, CalibratedPool) else ()

    @property
    def forecast(self) -> tuple[float, ...]:
        """Quantiles of the confidence to expect, as `certify` takes them. Empty if it can't tell."""
        return self.pool.forecast if isinstance(self.pool, CalibratedPool) else ()

    @property
    def weights(self) -> tuple[float, ...]:
        """One float per prompt, summing to one."""
        return self.policy(max_prompts=self.max_prompts).weights

    def predict_proba(self, scores: ArrayLike, embeddings: MemberFeatures = None) -> Floats:
        """Combine the scores of all prompts, with no early stop.

        Example:
            ```python
            combiner.predict_proba(scores)
            ```

        Args:
            scores: Log-probabilities [inputs, prompts, labels].
            embeddings: The inputs' vectors, if it was fitted with any.

        Returns:
            Probabilities [inputs, labels].
        """
        _check_method_takes(by_member(embeddings), self.method)
        policy = self.policy(max_prompts=self.max_prompts, class_prior=self.class_prior)
        return policy.decide(0, scores, embeddings).probabilities

    def policy(
        self,
        *,
        max_prompts: int | None = None,
        class_prior: ArrayLike | None = None,
        early_stop: bool = False,
    ) -> Policy:
        """Choose a way to serve this fit. The arguments replace those given to `fit_combiner`.

        Example:
            ```python
            combiner.policy(early_stop=True).rounds
            ```

        Args:
            max_prompts: The most prompts to ask for one input; `None` for no limit.
            class_prior: The label mix of real traffic; `None` to follow the fitting rows.
            early_stop: Drop useless prompts, and ask the rest only while the answer is open.
                Only a `"calibrated"` combiner fitted on rows can; the others ask in one round.

        Returns:
            The policy.
        """
        n_prompts, n_labels = self.pool.shape
        shares = _check_options(n_labels, max_prompts, class_prior)
        stages = self.pool.stages(min(max_prompts or n_prompts, n_prompts), shares, early_stop)
        return Policy(stages, self.pool.shape, self.members)


def fit_combiner(
    scores: ArrayLike,
    y: ArrayLike,
    method: Method = "calibrated",
    *,
    embeddings: ArrayLike | None = None,
    label_embeddings: ArrayLike | None = None,
    members: Mapping[str, Features] | None = None,
    class_prior: ArrayLike | None = None,
    max_prompts: int | None = None,
    ordered: bool = False,
) -> Combiner:
    """Learn how to combine prompts from labelled rows.

    Example:
        ```python
        combiner = fit_combiner(scores[:50], y[:50])
        probabilities = combiner.predict_proba(scores[50:])
        ```

    Args:
        scores: Natural-log probabilities [inputs, prompts, labels], which need not sum to one over
            the labels. With fewer than two inputs `"calibrated"` is a plain average, and ignores embeddings.
        y: The index of each input's true label.
        method: `"calibrated"`, `"paper"` (equations 4 and 5), or one of the baselines.
        embeddings: A vector for each input, fitted as one more member. For `"calibrated"` only.
        label_embeddings: A vector for each label's name or description, from the same model.
        members: More members' features, by name. Predict with a mapping under the same names.
        class_prior: The label mix of real traffic, as shares or counts, where the rows' mix differs.
        max_prompts: Use only this many prompts, the most useful ones.
        ordered: Whether the labels are the steps of a scale, so that a row also teaches about their neighbours.

    Returns:
        The fitted combiner.

    Raises:
        InputError: An array has the wrong shape, holds NaN, or names a label that is out of range.
        ConfigurationError: An option is invalid, or does not go with the method.
    """
    if method not in get_args(Method):
        raise ConfigurationError(f"method must be one of {get_args(Method)}, got {method!r}.")
    features: dict[str, Any] = {} if embeddings is None else {"embeddings": Features(embeddings, label_embeddings)}  # type: ignore[arg-type]
    features |= members or {}
    _check_method_takes(features, method)
    if embeddings is None and label_embeddings is not None:
        raise ConfigurationError("label_embeddings were given without embeddings. Pass both or neither.")
    log_probs = renormalise(check_scores(scores, fewest_prompts=0 if features else 1))
    n_rows, _, n_labels = log_probs.shape
    labels = as_label_indices(y, n_labels, n_rows)
    shares = _check_options(n_labels, max_prompts, class_prior)

    pool: CalibratedPool | Mixture
    if method != "calibrated":
        pool = fit_mixture(log_probs, labels, method)
    elif n_rows < 2 and not log_probs.shape[1]:
        raise InputError(f"With no prompts, fitting takes at least two labelled rows; got {n_rows}.")
    elif n_rows < 2:  # No row can be held out.
        pool = fit_mixture(log_probs, labels, "uniform")
    else:
        checked = {name: _checked(name, each, n_rows, n_labels) for name, each in features.items()}
        pool = fit_calibrated(log_probs, labels, checked, scale_smoother(n_labels) if ordered else np.eye(n_labels))
    return Combiner(
        method=method,
        pool=pool,
        max_prompts=max_prompts,
        class_prior=None if shares is None else tuple(shares.tolist()),
    )


def _checked(name: str, features: Features, n_rows: int, n_labels: int) -> Features:
    rows = check_features(features.rows, name, n_rows)
    labels = features.labels
    if labels is not None:
        labels = check_features(labels, f"label_{name}", n_labels, rows.shape[1])
    return features._replace(rows=rows, labels=labels)


def _check_method_takes(members: Mapping[str, object], method: Method) -> None:
    if members and method != "calibrated":
        raise ConfigurationError(
            f'method={method!r} cannot use {" or ".join(members)}. Choose method="calibrated", or leave them out.'
        )


def _check_options(n_labels: int, max_prompts: object, class_prior: ArrayLike | None) -> Floats | None:
    """Refuse a bad budget or prior, and return the prior as shares."""
    if max_prompts is not None:
        check_whole("max_prompts", max_prompts)
    return None if class_prior is None else check_class_prior(class_prior, n_labels)
