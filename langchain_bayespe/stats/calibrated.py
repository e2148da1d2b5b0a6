"""The default method once fitted: prompts, a discriminant and any other members, pooled in log space."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.stats.arguments import check_features
from langchain_bayespe.stats.arrays import Floats, softmax
from langchain_bayespe.stats.discriminant import Discriminant
from langchain_bayespe.stats.early_stop import plan_stops
from langchain_bayespe.stats.migrations import with_named_members
from langchain_bayespe.stats.policy import Stage
from langchain_bayespe.stats.ridge import Ridge
from langchain_bayespe.stats.stored import Array, Stored, require_shape

# Lower scores are raised to this one, so that a single "impossible" cannot outvote everything else.
LOWEST_SCORE = -25.0


class Blend(Stored):
    """How to answer from the first few prompts of the order."""

    size: int
    """The number of prompts."""
    parameters: Array
    """Coefficients of those prompts, the discriminant and the other members; then a bias for each label."""
    regret: float
    """What stopping here costs: see `regret_of`."""


class CalibratedPool(Stored):
    """A separately calibrated blend for every number of prompts."""

    kind: Literal["calibrated"] = "calibrated"
    order: tuple[int, ...]
    """The prompts, most useful first."""
    blends: tuple[Blend, ...]
    discriminant: Discriminant
    members: dict[str, Ridge]
    """Those that learn from features, by name."""
    label_mix: Array
    """The labels' shares, as estimated from the fitting rows."""
    reserve: float = Field(gt=0, lt=1)
    """The probability held back for mistakes that the fitting rows were too few to show."""

    _migrate = model_validator(mode="before")(with_named_members)

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        n_labels, n_prompts, _ = self.discriminant.means.shape
        if sorted(self.order) != list(range(n_prompts)):
            raise ValueError(f"order must list each of the {n_prompts} prompts once")
        if [blend.size for blend in self.blends] != list(blend_sizes(n_prompts, self.members)):
            raise ValueError("blends must cover every number of prompts")
        for blend in self.blends:
            require_shape("parameters", blend.parameters, blend.size + 1 + len(self.members) + n_labels)
        for name, member in self.members.items():
            require_shape(f"The bias of {name}", member.bias, n_labels)
        require_shape("label_mix", self.label_mix, n_labels)
        if self.label_mix.min() <= 0 or abs(self.label_mix.sum() - 1) > 1e-6:
            raise ValueError("label_mix must be positive shares that sum to one")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of prompts and labels."""
        return len(self.order), len(self.label_mix)

    def stages(self, budget: int, class_prior: Floats | None, early_stop: bool) -> list[Stage]:
        """The stages that ask at most `budget` prompts."""
        blends = {blend.size: blend for blend in self.blends if blend.size <= budget}
        regrets = {size: blend.regret for size, blend in blends.items()}
        stops = plan_stops(regrets, len(self.label_mix)) if early_stop else {budget: 0.0}
        mix = self.label_mix if class_prior is None else class_prior
        return [self._stage(blends[size], mix, settle_at) for size, settle_at in stops.items()]

    def _stage(self, blend: Blend, mix: Floats, settle_at: float) -> Stage:
        """Every member is linear, so the whole blend folds into one matrix."""
        prompts = np.array(self.order[: blend.size], dtype=np.intp)
        slopes, (trust, *coefficients), bias = np.split(blend.parameters, [blend.size, -len(mix)])
        discriminant_matrix, discriminant_bias = self.discriminant.linear_form(prompts)
        matrix = trust * discriminant_matrix + slopes[:, None, None] * np.eye(len(mix))
        matrix -= matrix.mean(axis=1, keepdims=True)  # The fit saw scores centred over the labels.
        predict = _Predictor(
            matrix=matrix.reshape(-1, len(mix)),
            bias=bias + trust * discriminant_bias,
            members=self.members,
            coefficients=coefficients,
            mix=mix,
            reserve=self.reserve,
        )
        return Stage(prompts, _shares(matrix, self.discriminant.means[:, prompts]), predict, settle_at)


def blend_sizes(n_prompts: int, members: Mapping[str, Ridge]) -> range:
    """Only other members can answer with no prompt."""
    return range(0 if members else 1, n_prompts + 1)


def posterior(log_likelihoods: Floats, mix: Floats, reserve: float) -> Floats:
    """Bayes' rule, with a reserve left on the label mix itself."""
    return (1 - reserve) * softmax(log_likelihoods + np.log(mix)) + reserve * mix


@dataclass(frozen=True)
class _Predictor:
    matrix: Floats
    bias: Floats
    members: Mapping[str, Ridge]
    coefficients: list[float]
    mix: Floats
    reserve: float

    def __call__(self, log_probs: Floats, features: Mapping[str, ArrayLike]) -> Floats:
        for name in features.keys() ^ self.members.keys():
            fitted, remedy = ("with", "Pass them") if name in self.members else ("without", "Leave them out")
            raise ConfigurationError(f"The combiner was fitted {fitted} {name}. {remedy}, or fit again.")
        scores = np.maximum(log_probs, LOWEST_SCORE).reshape(len(log_probs), len(self.matrix))
        logits = scores @ self.matrix + self.bias
        for (name, member), coefficient in zip(self.members.items(), self.coefficients, strict=True):
            vectors = check_features(features[name], name, len(scores), member.dimensions)
            logits += coefficient * (vectors @ member.matrix + member.bias)
        return posterior(logits, self.mix, self.reserve)


def _shares(matrix: Floats, means: Floats) -> Floats:
    """Each prompt's part in the lead that the true label typically gets over the others."""
    leads = np.einsum("kpj,pjk->p", means - means.mean(axis=0), matrix)
    shares: Floats = np.maximum(leads, 1e-9)
    shares /= shares.sum()
    return shares
