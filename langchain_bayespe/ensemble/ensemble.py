"""A classifier's settings and fit at one moment."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from langchain_core.example_selectors import BaseExampleSelector

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.connection import Scorer
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.none import NoModel
from langchain_bayespe.ensemble.members import PROMPTS
from langchain_bayespe.ensemble.members.base import Member, PromptedMember, TextMember
from langchain_bayespe.ensemble.members.words import Words
from langchain_bayespe.ensemble.prompter import Examples, Prompter
from langchain_bayespe.ensemble.recording import Recording
from langchain_bayespe.ensemble.state import Fit, Serving, Setup
from langchain_bayespe.errors import ConfigurationError, argument
from langchain_bayespe.prompts.demonstrations import select
from langchain_bayespe.prompts.variants import Variant, build_variants, count_variants
from langchain_bayespe.stats import Policy
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.features import Features, Vectors
from langchain_bayespe.task.labels import Label
from langchain_bayespe.task.task import Task

# Signatures from other hardware differ by less than this.
_SAME_SIGNATURE = 0.05


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The prompts and other members that answer a task. A call works from one, whatever other threads change."""

    backend: Backend
    cache: bool | Path
    members: Mapping[str, Member]
    selector: BaseExampleSelector | None
    setup: Setup
    serving: Serving
    fit: Fit | None

    @property
    def uses_scores(self) -> bool:
        """Whether the prompts' label scores are a member."""
        return not isinstance(self.backend, NoModel) and PROMPTS in (self.setup.members or (PROMPTS,))

    @property
    def n_prompts(self) -> int:
        """Without their scores, one is still asked if other members read its reply."""
        return count_variants(self.setup.instructions) if self.uses_scores else int(bool(self.prompted_members))

    @cached_property
    def text_members(self) -> dict[str, TextMember]:
        old = self.fit is not None and self.fit.model.reader == 1
        members = {name: each for name, each in self.members.items() if isinstance(each, TextMember)}
        return {name: each.as_in_format_1() if old else each for name, each in members.items()}

    @cached_property
    def prompted_members(self) -> dict[str, PromptedMember]:
        return {name: each for name, each in self.members.items() if isinstance(each, PromptedMember)}

    @cached_property
    def task(self) -> Task:
        sources = (self.fit, self.setup.demonstrations)
        fields = next((source.fields for source in sources if source and source.fields is not None), None)
        return Task(self.setup.labels, fields, self.serving.requires, self.setup.ordered, self.serving.tolerance)

    @cached_property
    def examples(self) -> Examples:
        selection = None if self.selector is None else partial(select, self.selector, task=self.task)
        return Examples(self.setup.demonstrations, selection)

    @cached_property
    def policy(self) -> Policy:
        """How the fit is served."""
        assert self.fit
        return self.serving.policy(self.fit.combiner)

    @cached_property
    def bias(self) -> Floats | None:
        return np.array(self.fit.bias) if self.fit and self.fit.bias else None

    @cached_property
    def with_blank_fit(self) -> "dict[ModelIdentity, Ensemble]":
        """Filled by `fitting.ready`, which would otherwise hash the setup on every call."""
        return {}

    def with_fit(self, fit: Fit | None) -> "Ensemble":
        return replace(self, fit=fit)

    async def variants(self) -> tuple[Variant, ...]:
        """The prompts: those of the fit, or else today's for this model."""
        if self.fit:
            return self.fit.variants
        if not self.n_prompts:
            return ()
        setup = self.setup
        use_codes = await (await self.backend.resolve()).needs_codes(tuple(label.words for label in setup.labels))
        variants = build_variants(setup.instructions, self.task, input_first=setup.input_first, use_codes=use_codes)
        return variants[: self.n_prompts]

    async def prompter(self, reads: Container[str] = ()) -> Prompter:
        """Reach the model, and check that it and the other members are those of the fit.

        `reads` names the members to get features for.
        """
        fitted, signatures = (self.fit.model, self.fit.members) if self.fit else (None, {})
        backend, scorer = await connect(self.backend, self.cache, fitted, self.members, signatures)
        members = {name: each for name, each in self.prompted_members.items() if name in reads}
        labels = len(self.setup.labels)
        return Prompter(
            scorer, await self.variants(), self.examples, backend.capacity, labels, members, self.uses_scores
        )

    async def record(self, texts: Sequence[str]) -> Recording:
        """What every prompt and every other member makes of rows to learn from."""
        recording = await (await self.prompter(self.members)).record(texts, readable=self.uses_scores)
        return replace(recording, members={**(await self.describe(texts) if texts else {}), **recording.members})

    async def locate(self, texts: Sequence[str]) -> Vectors:
        """For each text a point that lies near those of similar texts, from the member that tells that best."""
        best = max([*self.members.values(), Words()], key=lambda member: member.traits.judges_familiarity)
        if isinstance(best, TextMember):
            return await best.features(texts)
        prompter = await self.prompter([best.name])
        recording = await replace(prompter, variants=prompter.variants[:1]).record(texts, readable=False)
        return recording.members[best.name].rows

    async def describe(self, texts: Sequence[str]) -> dict[str, Features]:
        """The features that take no call to the language model."""
        return await describe(self.text_members, self.setup.labels, texts)


async def describe(
    members: Mapping[str, TextMember], labels: Sequence[Label], texts: Sequence[str]
) -> dict[str, Features]:
    """Each member's features of the texts, and of the labels' names."""
    names = [": ".join(filter(None, (label.words, label.description))) for label in labels]
    return {
        name: Features(await member.features(texts), await member.features(names), member.traits)
        for name, member in members.items()
    }


async def connect(
    backend: Backend,
    cache: bool | Path,
    fitted: ModelIdentity | None,
    members: Mapping[str, Member],
    signatures: Mapping[str, Sequence[float]],
) -> tuple[Backend, Scorer]:
    """Reach the model, and check that it and the other members are those of a fit."""
    backend = await backend.resolve(fitted)
    scorer = await backend.connection.scorer(cache, fitted)
    if fitted and (differences := fitted.differences(scorer.served)):
        raise ConfigurationError(
            f"This is not the model that the classifier was fitted with: its {'; its '.join(differences)}. "
            "Use the same model and settings, or fit again."
        )
    for name, signature in signatures.items():
        if name not in members or not _alike(signature, await members[name].signature()):
            raise ConfigurationError(
                f"The classifier was fitted with {name}, and these are missing or from another model. "
                f"Pass the same {argument(name)}, or fit again."
            )
    return backend, scorer


def _alike(first: Sequence[float], second: Sequence[float]) -> bool:
    if len(first) != len(second):
        return False
    return first == second or bool(
        np.linalg.norm(np.subtract(first, second)) <= _SAME_SIGNATURE * np.linalg.norm(first)
    )
