"""A classifier's fields, their checks, and what follows from them without a model."""

import operator
from collections.abc import Iterable, Mapping, Set
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.runnables import RunnableSerializable
from pydantic import ConfigDict, Field, PrivateAttr, ValidationError, field_validator, model_validator

from langchain_bayespe.backends.adapters import as_backend
from langchain_bayespe.backends.none import NoModel
from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.members import PROMPTS, members_at_hand
from langchain_bayespe.ensemble.members.base import Resources
from langchain_bayespe.ensemble.state import Fit, Serving, Setup
from langchain_bayespe.errors import ConfigurationError, argument
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.ledger import Ledger
from langchain_bayespe.guarantee.signatures import Signature, probe
from langchain_bayespe.prompts.demonstrations import Demonstrations, select, visible_examples
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.stats import Method, fit_combiner
from langchain_bayespe.stats.arguments import check_class_prior
from langchain_bayespe.storage.names import classifier_name
from langchain_bayespe.task.inputs import ClassifierInput
from langchain_bayespe.task.labels import parse_labels
from langchain_bayespe.task.prediction import Prediction
from langchain_bayespe.task.task import Task
from langchain_bayespe.values import FrozenDict, FrozenList, Value, digest, explain

MAX_INSTRUCTIONS = 200
_PROBED_LABELS = 5
_NO_MODEL = NoModel()


class State(Value):
    """Everything that fitting and certifying leave behind. It is replaced whole, so that no thread sees half of it."""

    fit: Fit | None = None

    certificate: Certificate | None = None
    """The latest, whether or not it still covers what is served."""

    ledger: Ledger = Field(default_factory=Ledger)


class _Derived(NamedTuple):
    """What follows from the fields, until one of them is replaced."""

    fields: tuple[Any, ...]
    ensemble: Ensemble
    policy: str

    stale: list[str]
    """The settings that have changed since the fit."""

    watched: dict[str, Recheck[Signature]]


class ClassifierSettings(RunnableSerializable[ClassifierInput, Prediction]):
    """The fields of `BayesPEClassifier`, whose docstring describes them."""

    model_config = ConfigDict(
        arbitrary_types_allowed=True,
        extra="forbid",
        validate_assignment=True,
        defer_build=True,
    )

    model: Any
    labels: Any
    instructions: list[str] = Field(default_factory=FrozenList, max_length=MAX_INSTRUCTIONS)
    embeddings: Embeddings | None = Field(default=None, repr=False)
    members: list[str] | None = Field(default=None, min_length=1)
    abstain_on: Any = None
    ordered: bool = False
    tolerance: int = Field(default=0, ge=0)
    requires: tuple[str, ...] = ()
    method: Method = "calibrated"
    max_prompts: int | None = Field(default=None, ge=1)
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    class_prior: Any = None
    early_stop: bool = True
    input_first: bool = False
    contextual_calibration: bool | None = None
    cache: bool | Path = True
    demonstrations: Demonstrations | None = Field(default=None, repr=False, frozen=True)
    """Set by `with_demonstrations`."""

    example_selector: BaseExampleSelector | None = Field(default=None, repr=False, frozen=True)
    """Set by `with_demonstrations`, when examples are picked for each input."""

    state: State = Field(default_factory=State, repr=False)
    """Set by `fit` and `certify`."""

    _last: _Derived | None = PrivateAttr(default=None)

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
        return None if model is None else as_backend(model)

    @field_validator("labels", "instructions", "class_prior", "members", "abstain_on")
    @classmethod
    def _frozen(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return FrozenDict(given)
        # Anything else is left to be refused with its own message.
        ordered = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
        return FrozenList(as_list(given)) if ordered else given

    @field_validator("members", mode="before")
    @classmethod
    def _as_members(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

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
            raise ConfigurationError(
                f"{argument('embeddings')} needs {argument('method', 'calibrated')}; got {self.method!r}."
            )
        if self.method != "calibrated" and (self.model is None or set(self.members or ()) - {PROMPTS}):
            raise ConfigurationError(
                f"Members other than the prompts need {argument('method', 'calibrated')}; got {self.method!r}."
            )
        if self.tolerance and not self.ordered:
            raise ConfigurationError(
                f"{argument('tolerance')} counts steps on a scale, so it needs {argument('ordered', True)}."
            )
        if self.example_selector is not None and self.demonstrations is None:
            raise ConfigurationError("Pass an example selector through with_demonstrations(selector=...).")
        if not (self.instructions or isinstance(self._derived.ensemble.backend, NoModel)):
            raise ConfigurationError("instructions is missing. Write the question that the model should answer.")
        steps: list[Any] = [each.value for each in self._derived.ensemble.setup.labels]  # Checks labels and prior.
        if self.ordered and all(type(each) is int for each in steps) and sorted(steps) not in (steps, steps[::-1]):
            raise ConfigurationError(f"A scale's labels must be listed in order; got {steps}.")
        return self

    @property
    def _derived(self) -> _Derived:
        fields, private = tuple(self.__dict__.values()), cast(dict[str, Any], self.__pydantic_private__)
        last: _Derived | None = private["_last"]
        if last is None or not all(map(operator.is_, fields, last.fields)):
            private["_last"] = last = self._derive(fields)
        return last

    def _derive(self, fields: tuple[Any, ...]) -> _Derived:
        task, fit, prior = Task(parse_labels(self.labels)), self.state.fit, self.class_prior
        if isinstance(prior, Mapping):
            prior = task.by_label(prior, argument("class_prior"))
        setup = Setup(
            labels=task.labels,
            instructions=tuple(instruction.strip() for instruction in self.instructions),
            method=self.method,
            input_first=self.input_first,
            contextual_calibration=self.contextual_calibration,
            demonstrations=self.demonstrations,
            members=self.members and tuple(sorted(set(self.members))),
            ordered=self.ordered,
        )
        serving = Serving(
            max_prompts=self.max_prompts,
            class_prior=None if prior is None else check_class_prior(prior, len(task.labels)).round(12).tolist(),
            early_stop=self.early_stop,
            min_confidence=self.min_confidence,
            abstain_on=_label_indices(task, self.abstain_on),
            requires=self.requires,
            tolerance=self.tolerance,
        )
        wanted = self.members if self.method == "calibrated" else [PROMPTS]
        members = members_at_hand(Resources(self.model, self.embeddings), wanted)
        asks = PROMPTS in (wanted or [PROMPTS]) or any(each.traits.prompted for each in members.values())
        backend = self.model if self.model and asks else _NO_MODEL
        stale = [name for name, value in setup if fit and value != getattr(fit.setup, name)]
        if fit and sum(fit.label_counts) > 1 and "embeddings" in members.keys() - fit.members.keys():
            stale.append("embeddings")
        if stale and fit and fit.is_blank:  # Nothing was learnt, so nothing is lost.
            fit, stale = None, []
        ensemble = Ensemble(backend, self.cache, members, self.example_selector, setup, serving, fit)
        selector = self.example_selector
        watched = {"example selector": Recheck(partial(_sign, selector, ensemble.task))} if selector else {}
        return _Derived(fields, ensemble, "" if stale else classifier_name(ensemble), stale, watched)

    @property
    def ensemble(self) -> Ensemble:
        """The settings and the fit as they are now, if they still belong together."""
        derived = self._derived
        if derived.stale:
            raise ConfigurationError(
                f"The classifier's {' and '.join(derived.stale)} changed after fitting. Fit it again."
            )
        return derived.ensemble

    @property
    def weights(self) -> list[float]:
        """One weight for each prompt, in order; 0 for a prompt that is dropped."""
        ensemble = self.ensemble
        if not ensemble.uses_scores:
            return [0.0] * ensemble.n_prompts
        no_scores = np.empty((0, ensemble.n_prompts, len(ensemble.setup.labels)))
        combiner = ensemble.fit.combiner if ensemble.fit else fit_combiner(no_scores, [], self.method)
        return list(ensemble.serving.policy(combiner).weights)


def _label_indices(task: Task, given: Any) -> tuple[int, ...]:
    labels = (
        given if isinstance(given, list) else [] if given is None else [*given] if isinstance(given, Set) else [given]
    )
    indices = sorted({task.index(label, "abstain_on") for label in labels})
    if len(indices) == len(task.labels):
        raise ConfigurationError("abstain_on names every label, so nothing would be answered. Leave some out.")
    return tuple(indices)


def _sign(selector: BaseExampleSelector, task: Task) -> Signature:
    def picks(words: str) -> list[tuple[str, int]]:
        return [(example.text, example.label) for example in select(selector, words, task)]

    probes = tuple(probe(partial(picks, label.words), times=2) for label in task.labels[:_PROBED_LABELS])
    return Signature(settings=digest(visible_examples(selector)), code=type(selector).__name__, probes=probes)
