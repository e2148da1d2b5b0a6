"""Pooling the evidence on each claim, from labels on claims or on whole answers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from langchain_bayespe.stats.arrays import Flags, Floats, Indices, sigmoid
from langchain_bayespe.stats.features import Features, blocks_of
from langchain_bayespe.stats.ridge import Ridge, fit_ridge
from langchain_bayespe.stats.stacking import Belief
from langchain_bayespe.stats.stored import Array, Stored

_FOLDS = 5
_RIDGE = Belief(0.4, 0.3)
_DEPENDENCE = Belief(0.3, 0.2)
# What a costly member must add to the log posterior to stay.
_EVIDENCE = 2.0
# No claim is surer than this, either way.
_MAX_LOGIT = 7.0


class ClaimEvidence(NamedTuple):
    """What the members make of some claims. Each array has a row for each claim."""

    measures: Mapping[str, Floats]
    """By member: a few numbers that each have a weight of their own."""

    features: Mapping[str, Features]
    """By member: many numbers, for a ridge regression."""

    @classmethod
    def concatenate(cls, parts: Sequence["ClaimEvidence"]) -> Self:
        measures, features = parts[0]
        return cls(
            {name: np.concatenate([part.measures[name] for part in parts]) for name in measures},
            {
                name: each._replace(rows=np.concatenate([part.features[name].rows for part in parts]))
                for name, each in features.items()
            },
        )


class ClaimTruth(NamedTuple):
    """What is known. An unsupported answer whose claims have no labels has at least one that fails."""

    answer_of: Indices
    """For each claim, its answer's number."""

    supported: Flags
    """For each answer."""

    claims: Floats
    """For each claim: 1 if it is supported, 0 if not, and NaN if that is unknown."""


class ClaimPool(Stored):
    """A logistic regression for each claim, and a way to take an answer's claims together."""

    weights: dict[str, Array]
    """By member, on its measures."""
    ridges: dict[str, Ridge]
    """By member, already scaled by how far each is trusted."""
    bias: float
    dependence: float = Field(ge=0, le=1)
    """From 0, if an answer's claims fail independently, to 1, if it is as likely as its weakest claim."""

    @classmethod
    def unfitted(cls, priors: Mapping[str, Sequence[Belief]], bias: Belief) -> Self:
        weights = {name: np.array([belief.mean for belief in beliefs]) for name, beliefs in priors.items()}
        return cls(weights=weights, ridges={}, bias=bias.mean, dependence=_DEPENDENCE.mean)

    @property
    def members(self) -> list[str]:
        return [*self.weights, *self.ridges]

    def probabilities(self, evidence: ClaimEvidence) -> Floats:
        """That each claim is supported."""
        logits = self.bias + sum(evidence.measures[name] @ weights for name, weights in self.weights.items())
        for name, ridge in self.ridges.items():
            logits = logits + ridge.scores(evidence.features[name].rows)[:, 0]
        return sigmoid(np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT))

    def confidence(self, probabilities: Sequence[float]) -> float:
        """That all of these claims are. One more claim never raises it."""
        logs = np.log(probabilities)
        return float(np.exp(self.dependence * logs.min() + (1 - self.dependence) * logs.sum()))


def fit_claim_pool(
    evidence: ClaimEvidence,
    truth: ClaimTruth,
    priors: Mapping[str, Sequence[Belief]],
    bias: Belief,
    costly: Sequence[str] = (),
) -> ClaimPool:
    """The most probable pool. A `costly` member that adds little is left out."""
    columns, beliefs = dict(evidence.measures), {name: priors[name] for name in evidence.measures}
    weights, log_posterior, targets = _fit(columns, beliefs, bias, truth)
    for name in costly:
        if name in columns and len(columns) + len(evidence.features) > 1:
            others = {other: each for other, each in columns.items() if other != name}
            if (without := _fit(others, beliefs, bias, truth))[1] > log_posterior - _EVIDENCE:
                columns, (weights, log_posterior, targets) = others, without
    measured, ridges = list(columns), {}
    if len(truth.supported) >= 2 * _FOLDS and 1 <= targets.sum() <= len(targets) - 1:
        for name, features in evidence.features.items():
            ridges[name], columns[name] = _cross_fitted(features, targets, truth.answer_of % _FOLDS)
            beliefs[name] = [_RIDGE]
        weights, _, _ = _fit(columns, beliefs, bias, truth)
    logits = sum(columns[name] @ weights[name] for name in columns) + weights[""][0] + np.zeros(len(targets))
    return ClaimPool(
        weights={name: weights[name] for name in measured},
        ridges={name: ridge.scaled(weights[name]) for name, ridge in ridges.items()},
        bias=weights[""][0],
        dependence=_dependence(np.log(sigmoid(np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT))), truth),
    )


def _fit(
    columns: Mapping[str, Floats], beliefs: Mapping[str, Sequence[Belief]], bias: Belief, truth: ClaimTruth
) -> tuple[dict[str, Floats], float, Floats]:
    """The weights by member, with the bias under ""; the log posterior; and each claim's label, or its chance."""
    from scipy.optimize import minimize

    design = np.hstack([*columns.values(), np.ones((len(truth.claims), 1))])
    means, spreads = np.array([*(belief for name in columns for belief in beliefs[name]), bias]).T
    unknown, answers = np.isnan(truth.claims), len(truth.supported)
    open_answers = np.unique(truth.answer_of[unknown])

    def evaluate(position: Floats) -> tuple[float, Floats, Floats]:
        logits = design @ (means + spreads * position)
        holds, fails = -np.logaddexp(0, -logits), -np.logaddexp(0, logits)
        some_fails = -np.expm1(np.bincount(truth.answer_of, holds, answers) - 1e-12)
        targets = np.where(unknown, 1 - np.exp(fails) / some_fails[truth.answer_of], truth.claims)
        log_likelihood = np.where(targets, holds, fails)[~unknown].sum() + np.log(some_fails[open_answers]).sum()
        gradient = spreads * ((targets - np.exp(holds)) @ design) - position
        return position @ position / 2 - log_likelihood, -gradient, targets

    objective: Any = lambda each: evaluate(each)[:2]  # noqa: E731 (SciPy's stubs take no plain array)
    position = minimize(objective, np.zeros(len(means)), jac=True, method="L-BFGS-B").x
    loss, _, targets = evaluate(position)
    parts = np.split(means + spreads * position, np.cumsum([each.shape[1] for each in columns.values()], dtype=int))
    return dict(zip([*columns, ""], parts, strict=True)), -loss, targets.clip(0, 1)


def _cross_fitted(features: Features, targets: Floats, folds: Indices) -> tuple[Ridge, Floats]:
    """The ridge, and each claim's score from one that saw none of its answer, since its siblings would give it away."""

    def fitted(rows: Flags) -> Ridge:
        own = np.stack([targets[rows], 1 - targets[rows]], axis=1)
        return fit_ridge(features._replace(rows=features.rows[rows]), own, blocks_of(own.argmax(axis=1)))[0]

    held_out = np.zeros((len(targets), 1))
    for fold in np.unique(folds):
        held_out[folds == fold] = fitted(folds != fold).scores(features.rows[folds == fold])[:, :1]
    return fitted(folds >= 0), held_out


def _dependence(log_probabilities: Floats, truth: ClaimTruth) -> float:
    weakest = np.zeros(len(truth.supported))
    np.minimum.at(weakest, truth.answer_of, log_probabilities)
    grid = np.linspace(0, 1, 21)[:, None]
    logs = grid * weakest + (1 - grid) * np.bincount(truth.answer_of, log_probabilities, len(weakest))
    likelihoods = np.where(truth.supported, logs, np.log(-np.expm1(logs))).sum(axis=1)
    return float(grid[np.argmax(likelihoods - ((grid[:, 0] - _DEPENDENCE.mean) / _DEPENDENCE.spread) ** 2 / 2), 0])
