"""A classifier's fields, their checks, and what follows from them without a model."""

import operator
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.runnables import RunnableSerializable
from pydantic import ConfigDict, Field, PrivateAttr, ValidationError, field_validator, model_validator

from langchain_bayespe.backends.adapters import as_backend
from langchain_bayespe.certification import Certificate
from langchain_bayespe.ensemble import Ensemble
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prediction import Prediction
from langchain_bayespe.prompts.demonstrations import Demonstrations
from langchain_bayespe.prompts.inputs import ClassifierInput, as_list
from langchain_bayespe.prompts.labels import by_label, parse_labels
from langchain_bayespe.prompts.variants import count_variants
from langchain_bayespe.state import Serving, Setup, State
from langchain_bayespe.stats import Method, fit_combiner
from langchain_bayespe.stats.arguments import check_class_prior
from langchain_bayespe.values import digest, explain

MAX_INSTRUCTIONS = 200


class Snapshot(NamedTuple):
    """The fields at one moment. A call works from one snapshot, whatever other threads change."""

    ensemble: Ensemble
    state: State

    policy: str
    """Names the fit and the settings that are served."""

    stale: list[str]
    """The settings that have changed since the fit."""

    @property
    def certificate(self) -> Certificate | None:
        issued = self.state.certificate
        return issued if issued and issued.policy == self.policy and not self.stale else None

    @property
    def abstains(self) -> bool:
        """Whether there is a threshold."""
        return self.certificate is not None or self.ensemble.serving.min_confidence is not None

    @property
    def label_values(self) -> list[Any]:
        return [label.value for label in self.ensemble.setup.labels]

    @property
    def thresholds(self) -> list[float]:
        """The confidence from which each label is accepted."""
        certificate = self.certificate
        if certificate and certificate.by_label:
            return [np.inf if each.threshold is None else each.threshold for each in certificate.by_label]
        common = certificate.threshold if certificate else self.ensemble.serving.min_confidence
        return [common or 0.0] * len(self.ensemble.setup.labels)


class ClassifierSettings(RunnableSerializable[ClassifierInput, Prediction]):
    """The fields of `BayesPEClassifier`."""

    model_config = ConfigDict(
        arbitrary_types_allowed=True,
        extra="forbid",
        validate_assignment=True,
        defer_build=True,
    )

    model: Any
    """`TGI`, `OpenAICompatible`, `Transformers`, a langchain-huggingface object or a LangChain chat model."""

    labels: Any
    """The possible answers: strings, integers, booleans, an enum, or `{label: description}`."""

    instructions: list[str] = Field(min_length=1, max_length=MAX_INSTRUCTIONS)
    """Several give one prompt each. One gives five, through built-in wordings and label orders."""

    embeddings: Embeddings | None = Field(default=None, repr=False)
    """Fitted as one more member of the ensemble."""

    method: Method = "calibrated"
    """How the prompts are combined. `"paper"` is equations 4 and 5 of Tonolini et al. (2024)."""

    max_prompts: int | None = Field(default=None, ge=1)
    """The most prompts to ask about one input."""

    min_confidence: float | None = Field(default=None, ge=0, le=1)
    """Abstain below this confidence. Unlike a certificate, it promises nothing."""

    class_prior: Any = None
    """The label mix of real traffic, as `{label: share}` or in the labels' order."""

    early_stop: bool = True
    """Skip useless prompts, and stop asking once the answer is clear. For a fitted `"calibrated"` only."""

    input_first: bool = False
    """Put the input before the question, so that all prompts share the cost of a long one."""

    contextual_calibration: bool | None = None
    """Divide out what each prompt answers to content-free inputs. `None` does so cautiously, until it is fitted."""

    cache: bool | Path = True
    """Keep scores in memory (`True`), in an SQLite file at this path, or not at all."""

    demonstrations: Demonstrations | None = Field(default=None, repr=False, frozen=True)
    """Set by `with_demonstrations`."""

    example_selector: BaseExampleSelector | None = Field(default=None, repr=False, frozen=True)
    """Set by `with_demonstrations`, when examples are picked for each input."""

    state: State = Field(default_factory=State, repr=False)
    """Set by `fit` and `certify`."""

    _last: tuple[tuple[Any, ...], Snapshot] | None = PrivateAttr(default=None)

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise ConfigurationError(explain(error)) from None

    def __setattr__(self, name: str, value: Any) -> None:
        before = self.__dict__.copy()
        try:
            super().__setattr__(name, value)
        except ValidationError as error:
            self.__dict__.update(before)
            raise ConfigurationError(explain(error)) from None

    def __getstate__(self) -> dict[Any, Any]:
        return super().__getstate__() | {"__pydantic_private__": {"_last": None}}

    @field_validator("model")
    @classmethod
    def _as_backend(cls, model: Any) -> Any:
        return as_backend(model)

    @field_validator("labels")
    @classmethod
    def _own_labels(cls, labels: Any) -> Any:
        if isinstance(labels, Mapping):
            return dict(labels)
        # Anything else is left for parse_labels to refuse.
        ordered = isinstance(labels, Iterable) and not isinstance(labels, str | set | frozenset)
        return as_list(labels) if ordered else labels

    @field_validator("instructions", mode="before")
    @classmethod
    def _as_instructions(cls, given: Any) -> Any:
        instructions = [given] if isinstance(given, str) else given
        if isinstance(instructions, list | tuple) and not all(str(each).strip() for each in instructions):
            raise ConfigurationError("An instruction is empty. Write the question that the model should answer.")
        return instructions

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.embeddings is not None and self.method != "calibrated":
            raise ConfigurationError(f'embeddings= needs method="calibrated"; got {self.method!r}.')
        if self.example_selector is not None and self.demonstrations is None:
            raise ConfigurationError("Pass an example selector through with_demonstrations(selector=...).")
        self._unchecked()
        return self

    def _unchecked(self) -> Snapshot:
        values = tuple(self.__dict__.values())
        last = self._last
        if last is None or not all(map(operator.is_, values, last[0])):
            self._last = last = values, self._take_snapshot()
        return last[1]

    def _take_snapshot(self) -> Snapshot:
        labels, state, prior = parse_labels(self.labels), self.state, self.class_prior
        if isinstance(prior, Mapping):
            prior = by_label(labels, prior, what="class_prior")
        setup = Setup(
            labels=labels,
            instructions=tuple(instruction.strip() for instruction in self.instructions),
            method=self.method,
            input_first=self.input_first,
            contextual_calibration=self.contextual_calibration,
            demonstrations=self.demonstrations,
        )
        serving = Serving(
            max_prompts=self.max_prompts,
            class_prior=None if prior is None else check_class_prior(prior, len(labels)).round(12).tolist(),
            early_stop=self.early_stop,
            min_confidence=self.min_confidence,
        )
        fit = state.fit
        stale = [name for name, value in setup if fit and value != getattr(fit.setup, name)]
        if fit and any(fit.label_counts) and self.embeddings is not None and not fit.embeddings:
            stale.append("embeddings")
        ensemble = Ensemble(self.model, self.cache, self.embeddings, self.example_selector, setup, serving, fit)
        served = fit.id if fit else digest(setup.model_dump_json(), repr(self.model))
        return Snapshot(ensemble, state, policy_name(served, serving), stale)

    def snapshot(self) -> Snapshot:
        """The settings, the fit and the certificate as they are now, if they still belong together."""
        snapshot = self._unchecked()
        if snapshot.stale:
            raise ConfigurationError(
                f"The classifier's {' and '.join(snapshot.stale)} changed after fitting. Fit it again."
            )
        return snapshot

    @property
    def certificate(self) -> Certificate | None:
        """The certificate, for as long as it covers exactly what is served."""
        return self._unchecked().certificate

    @property
    def weights(self) -> list[float]:
        """One weight for each prompt, in order; 0 for a prompt that is dropped."""
        ensemble = self.snapshot().ensemble
        no_scores = np.empty((0, count_variants(self.instructions), len(ensemble.setup.labels)))
        combiner = ensemble.fit.combiner if ensemble.fit else fit_combiner(no_scores, [], self.method)
        return list(ensemble.policy(combiner).weights)


def policy_name(fit_id: str, serving: Serving) -> str:
    """The same for the same fit served in the same way, in any process and release."""
    return digest(fit_id, serving.max_prompts, serving.class_prior, serving.early_stop, serving.min_confidence)
