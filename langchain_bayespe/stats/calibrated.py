"""The default method once fitted: prompts, a discriminant and any other members, pooled in log space."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.stats.arguments import check_features
from langchain_bayespe.stats.arrays import Flags, Floats, Indices, softmax
from langchain_bayespe.stats.discriminant import Discriminant
from langchain_bayespe.stats.early_stop import plan_stops
from langchain_bayespe.stats.familiarity import Familiarity
from langchain_bayespe.stats.migrations import with_named_members
from langchain_bayespe.stats.policy import BASELINE, Stage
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
    for_unseen: Array | None = None
    """The parameters that give the labels with no rows their probability, without the members that can't know them."""


class Students(Stored):
    """Members that have learnt from the whole pool's answers, and answer before any prompt."""

    members: dict[str, Ridge]
    parameters: Array
    """As those of a blend of no prompts."""
    settle_at: float


class CalibratedPool(Stored):
    """A separately calibrated blend for every number of prompts."""

    kind: Literal["calibrated"] = "calibrated"
    order: tuple[int, ...]
    """The prompts, most useful first."""
    blends: tuple[Blend, ...]
    discriminant: Discriminant | None
    """`None` where there are no prompts."""
    members: dict[str, Ridge]
    """Those that learn from features, by name."""
    label_mix: Array
    """The labels' shares, as estimated from the fitting rows."""
    reserve: float = Field(gt=0, lt=1)
    """The probability held back for mistakes that the fitting rows were too few to show."""
    prompted: tuple[str, ...] = ()
    """The members whose features come with the reply to prompt 0, which is then first in the order."""
    unseen: tuple[int, ...] = ()
    """The labels with no fitting row."""
    familiarity: tuple[tuple[str, Familiarity], ...] = ()
    """By member. The first whose features are at hand decides."""
    students: Students | None = None
    forecast: tuple[float, ...] = ()
    """Evenly spaced quantiles of the confidence that fitting rows got while they were held out."""

    _migrate = model_validator(mode="before")(with_named_members)

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        n_labels, n_prompts, _ = self.discriminant.means.shape if self.discriminant else (self.label_mix.size, 0, 0)
        if sorted(self.order) != list(range(n_prompts)):
            raise ValueError(f"order must list each of the {n_prompts} prompts once")
        sizes = [blend.size for blend in self.blends]
        if not sizes or sizes not in (list(range(0 if self.members else 1, n_prompts + 1)), [*range(1, n_prompts + 1)]):
            raise ValueError("blends must cover every number of prompts")
        for blend in self.blends:
            for parameters in (blend.parameters, blend.parameters if blend.for_unseen is None else blend.for_unseen):
                require_shape("parameters", parameters, blend.size + 1 + len(self.members) + n_labels)
        if students := self.students:
            require_shape("parameters", students.parameters, 1 + len(students.members) + n_labels)
        for name, member in (*self.members.items(), *(students.members.items() if students else ())):
            require_shape(f"The bias of {name}", member.bias, n_labels)
        require_shape("label_mix", self.label_mix, n_labels)
        if self.label_mix.min() <= 0 or abs(self.label_mix.sum() - 1) > 1e-6:
            raise ValueError("label_mix must be positive shares that sum to one")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of prompts and labels."""
        return len(self.order), len(self.label_mix)

    @property
    def reads(self) -> tuple[str, ...]:
        """Every member whose features it takes, if only to tell unfamiliar inputs."""
        students = self.students.members if self.students else ()
        return tuple(dict.fromkeys([*self.members, *students, *dict(self.familiarity)]))

    def stages(self, budget: int, class_prior: Floats | None, early_stop: bool) -> list[Stage]:
        """The stages that ask at most `budget` prompts."""
        students = self.students if early_stop or not budget else None
        blends = {blend.size: blend for blend in self.blends if bool(students and budget) <= blend.size <= budget}
        regrets = {size: blend.regret for size, blend in blends.items()}
        stops = plan_stops(regrets, len(self.label_mix)) if early_stop else {budget: 0.0}
        mix = self.label_mix if class_prior is None else class_prior
        stages = [self._stage(blends[size], self.members, mix, settle_at) for size, settle_at in stops.items()]
        if not students:
            return stages
        blend = Blend(size=0, parameters=students.parameters, regret=0)
        first = self._stage(blend, students.members, mix, students.settle_at if budget else 0.0)
        return [first, *stages] if budget else [first]

    def _stage(self, blend: Blend, members: Mapping[str, Ridge], mix: Floats, settle_at: float) -> Stage:
        prompts = np.array(self.order[: blend.size], dtype=np.intp)
        predictor = self._fold(prompts, blend.parameters, members, mix)
        if blend.for_unseen is not None:
            unseen = np.isin(np.arange(len(mix)), self.unseen)
            predictor = replace(predictor, for_unseen=(unseen, self._fold(prompts, blend.for_unseen, members, mix)))
        judge = next((each for each in self.familiarity if blend.size or each[0] not in self.prompted), None)
        weights = _shares(predictor.matrix, self._means(prompts))
        return Stage(prompts, weights, predictor, predictor.parts, settle_at, judge and partial(_is_familiar, *judge))

    def _means(self, prompts: Indices) -> Floats:
        n_labels = len(self.label_mix)
        return self.discriminant.means[:, prompts] if self.discriminant else np.empty((n_labels, 0, n_labels))

    def _fold(self, prompts: Indices, parameters: Floats, members: Mapping[str, Ridge], mix: Floats) -> "_Predictor":
        """Every member is linear, so the prompts and the discriminant fold into one matrix."""
        slopes, (trust, *coefficients), bias = np.split(parameters, [len(prompts), -len(mix)])
        matrix = slopes[:, None, None] * np.eye(len(mix))
        if self.discriminant:
            discriminant_matrix, discriminant_bias = self.discriminant.linear_form(prompts)
            matrix, bias = matrix + trust * discriminant_matrix, bias + trust * discriminant_bias
        return _Predictor(
            prompts=prompts,
            matrix=matrix - matrix.mean(axis=1, keepdims=True),  # The fit saw scores centred over the labels.
            typical=self._means(prompts).mean(axis=0),
            bias=bias,
            members={
                name: (member, coefficient)
                for (name, member), coefficient in zip(members.items(), coefficients, strict=True)
                if len(prompts) or name not in self.prompted
            },
            known=frozenset(self.reads),
            mix=mix,
            reserve=self.reserve,
        )


def posterior(log_likelihoods: Floats, mix: Floats, reserve: float) -> Floats:
    """Bayes' rule, with a reserve left on the label mix itself."""
    return (1 - reserve) * softmax(log_likelihoods + np.log(mix)) + reserve * mix


@dataclass(frozen=True)
class _Predictor:
    prompts: Indices
    matrix: Floats
    """[prompts, labels, labels]."""
    typical: Floats
    """[prompts, labels]: scores that favour no label."""
    bias: Floats
    members: Mapping[str, tuple[Ridge, float]]
    known: frozenset[str]
    mix: Floats
    reserve: float
    for_unseen: "tuple[Flags, _Predictor] | None" = None

    def __call__(self, log_probs: Floats, features: Mapping[str, ArrayLike]) -> Floats:
        for name in (features.keys() - self.known) | (self.members.keys() - features.keys()):
            fitted, remedy = ("with", "Pass them") if name in self.members else ("without", "Leave them out")
            raise ConfigurationError(f"The combiner was fitted {fitted} {name}. {remedy}, or fit again.")
        matrix = self.matrix.reshape(-1, len(self.mix))
        logits = np.maximum(log_probs, LOWEST_SCORE).reshape(len(log_probs), len(matrix)) @ matrix + self.bias
        for name in self.members:
            logits += self._member(name, features, len(logits))
        probabilities = posterior(logits, self.mix, self.reserve)
        if self.for_unseen is None:
            return probabilities
        unseen, predictor = self.for_unseen
        theirs = predictor(log_probs, features)
        left = theirs[:, ~unseen].sum(axis=1) / probabilities[:, ~unseen].sum(axis=1)
        return np.where(unseen, theirs, probabilities * left[:, None])

    def _member(self, name: str, features: Mapping[str, ArrayLike], rows: int) -> Floats:
        member, coefficient = self.members[name]
        return coefficient * member.scores(check_features(features[name], name, rows, member.dimensions))

    def parts(self, log_probs: Floats, features: Mapping[str, ArrayLike]) -> dict[int | str, Floats]:
        moved = np.einsum("pj,pjk->pk", np.maximum(log_probs[0], LOWEST_SCORE) - self.typical, self.matrix)
        parts: dict[int | str, Floats] = dict(zip(self.prompts.tolist(), moved, strict=True))
        parts |= {name: self._member(name, features, 1)[0] for name in self.members}
        return parts | {BASELINE: np.einsum("pj,pjk->k", self.typical, self.matrix) + self.bias + np.log(self.mix)}


def _is_familiar(name: str, familiarity: Familiarity, features: Mapping[str, ArrayLike]) -> Flags:
    return familiarity.knows(np.asarray(features[name]))


def _shares(matrix: Floats, means: Floats) -> Floats:
    """Each prompt's part in the lead that the true label typically gets over the others."""
    leads = np.einsum("kpj,pjk->p", means - means.mean(axis=0), matrix)
    shares: Floats = np.maximum(leads, 1e-9)
    shares /= shares.sum()
    return shares
