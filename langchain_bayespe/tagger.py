"""The Runnable that gives an input any number of labels."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, NotRequired, Self, get_args

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableConfig
from typing_extensions import TypedDict

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.reading import READABLE_MASS, Reading
from langchain_bayespe.ensemble.ensemble import describe
from langchain_bayespe.ensemble.members.base import FeatureFeed, PromptedMember, TextMember
from langchain_bayespe.ensemble.prompter import Prompter
from langchain_bayespe.errors import ConfigurationError, InputError, argument
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.learner import Learner
from langchain_bayespe.prompts.variants import Variant, build_variants
from langchain_bayespe.running import loop
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.steps import Steps, map_rows, on_loop
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.tags import TagPool, fit_tag_pool, with_checks
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.inputs import ClassifierInput
from langchain_bayespe.task.labels import Label, parse_labels, relabel
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL, RIGHT_OR_WRONG, Task

Errors = Literal["exact", "missed"]

_CUTOFFS = {"exact": 0.5, "missed": 0.1}
_IN_WORDS = {"exact": "not exactly right", "missed": "missing a label"}
# Enough to learn whether the checks are worth their calls.
_CHECKED_ROWS = 60


class TagPrediction(TypedDict):
    """What a `BayesPETagger` returns.

    Example:
        ```python
        tagger.invoke("Refund me now!")["labels"]
        ```

    Attributes:
        labels: The labels that apply, likeliest first, which may be none; `None` when abstaining.
        probabilities: Each label's own probability, likeliest first. They don't add up to one.
        confidence: The probability that the set is exactly right, or with `errors="missed"` that it lacks no label.
        abstain_reason: Why there is no answer, as for a classifier.
        calls: The requests that it takes, whether or not they were cached.
        version: Names the fit, the settings and the threshold that answered.
    """

    labels: list[Any] | None
    probabilities: dict[Any, float]
    confidence: float
    abstain_reason: Literal["low_confidence", "unfamiliar", "unreadable"] | None

    calls: int
    version: NotRequired[str]


class BayesPETagger(Learner[ClassifierInput, TagPrediction, TagPool]):
    """Gives each input any number of labels, with a confidence in the whole set.

    It asks one prompt about all labels, and then at most five about single ones, however many labels there are.

    Example:
        ```python
        tagger = BayesPETagger(model=model, labels=["refund", "bug", "urgent"], instructions="What is this about?")
        tagger.fit(texts, [["refund", "urgent"], [], ...]).invoke("Refund me now!")["labels"]
        ```

    Args:
        model: Any model that a classifier takes, or `None` for words and embeddings alone.
        labels: The labels, or `{label: description}`.
        instructions: The question that the labels answer.
        embeddings: LangChain `Embeddings`, as one more member.
        members: What a fit learns from, as for a classifier.
        errors: What makes an answer wrong: `"exact"` for any missing or extra label, or `"missed"` for a missing one.
        cutoff: The probability from which a label is given: by default 0.5, and 0.1 where only missed ones count.
        min_confidence: A threshold set by hand. For a promise, `certify` instead.
        cache: Keep the model's scores in memory (`True`), in an SQLite file at this path, or not at all.
        name: What traces call it.
    """

    _KIND = "tagger"
    _POOL = TagPool
    _MEMBERS = ("prompts", "hidden_states", "top_tokens", "words", "embeddings")

    def __init__(
        self,
        model: Any,
        labels: Any,
        instructions: str = "",
        *,
        embeddings: Embeddings | None = None,
        members: Iterable[str] | None = None,
        errors: Errors = "exact",
        cutoff: float | None = None,
        min_confidence: float | None = None,
        cache: bool | str | PathLike[str] = True,
        name: str | None = None,
    ) -> None:
        if not isinstance(instructions, str) or not (instructions.strip() or model is None):
            raise ConfigurationError(f"{argument('instructions')} takes the one question that the labels answer.")
        if cutoff is not None:
            check_share("cutoff", cutoff)
        self._tags, self._instructions = Task(parse_labels(labels)), instructions.strip()
        super().__init__(
            model,
            embeddings,
            members,
            cache,
            name,
            min_confidence=min_confidence,
            cutoff=cutoff,
            errors=_checked(errors),
        )

    @property
    def labels(self) -> list[Any]:
        """The labels, in their order."""
        return list(self._tags.values)

    def fit(
        self,
        inputs: Iterable[ClassifierInput],
        label_lists: Iterable[Iterable[Any]],
        *,
        max_error: float | None = None,
        confidence_level: float = 0.9,
        seed: int = 0,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Learn the labels from examples, in place. Each label should be in about five rows or more.

        Example:
            ```python
            tagger.fit(texts, [["refund", "urgent"], [], ...])
            ```

        Args:
            inputs: The rows' inputs.
            label_lists: All the labels of each, which may be none.
            max_error: Also certify, on a random three quarters that are then not fitted on.
            confidence_level: As in `certify`.
            seed: Decides which rows are fitted on and which are held out.
            groups: Each row's thread or customer. A group is never split between fitting and certifying.

        Returns:
            The tagger itself.
        """
        rows = self._rows(RIGHT_OR_WRONG, inputs, as_list(label_lists), groups, new_labels=False)
        return self._fit(rows, max_error, confidence_level, seed)

    def certify(
        self,
        inputs: Iterable[ClassifierInput],
        label_lists: Iterable[Iterable[Any]],
        *,
        max_error: float,
        errors: Errors | None = None,
        confidence_level: float = 0.9,
        groups: Iterable[Any] | None = None,
    ) -> Certificate:
        """Set the threshold so that at most `max_error` of the accepted sets are wrong.

        Example:
            ```python
            print(tagger.certify(other_texts, other_label_lists, max_error=0.1, errors="missed"))
            ```

        Args:
            inputs: Rows drawn at random from real traffic, and not used for fitting.
            label_lists: All the labels of each.
            max_error: The bound.
            errors: `"exact"` or `"missed"`, which becomes the tagger's setting.
            confidence_level: The probability, over the draw of the rows, that the promise holds.
            groups: Each row's thread or customer. The rows of a group count as one draw from traffic.

        Returns:
            The certificate, which is also kept as `.certificate`.

        Raises:
            CertificationError: The rows were used before, or no threshold qualifies.
        """
        serving = {} if errors is None else {"errors": _checked(errors)}
        return self._certify(
            self.parse_rows(inputs, as_list(label_lists), groups), max_error, confidence_level, **serving
        )

    # Answering

    def _respond(self, inputs: list[ClassifierInput], configs: list[RunnableConfig], gate: Gate) -> Steps[list[Any]]:
        results: dict[int, Any] = {}
        if texts := map_rows(self.task.text, dict(enumerate(inputs)), results):
            found = yield from on_loop(self._tag([*texts.values()], gate, [configs[row] for row in texts]))
            results.update(zip(texts, found, strict=True))
        return [results[row] for row in range(len(inputs))]

    async def _tag(self, texts: Sequence[str], gate: Gate, configs: Sequence[RunnableConfig] = ()) -> list[Any]:
        try:
            binding, pool, _ = await self._ready()
            prompter = self._reading(await self._prompter(binding), pool.members, scores=bool(pool.choice_weight))
        except Exception as error:
            if not configs:
                raise
            return [error] * len(texts)
        feeds = {name: FeatureFeed(each, texts) for name, each in self._text_members(pool.members).items()}

        async def one(row: int) -> TagPrediction:
            features = dict(zip(feeds, await loop.together(feed.take(row) for feed in feeds.values()), strict=True))
            first = await prompter.ask(texts[row], [0] * bool(pool.choice_weight or prompter.members))
            choice = np.array([first[0].scores]) if pool.choice_weight else np.zeros((1, 1))
            [logits] = pool.logits(choice, features | (prompter.features(first[0]) if first else {}))
            checks, readings = await _check(prompter, texts[row], pool.to_check(logits), len(logits))
            familiar = all(judge.knows(features[name])[0] for name, judge in pool.familiarity)
            readable = bool(pool.ridges) or max((each.mass for each in readings or first), default=1) >= READABLE_MASS
            calls = sum(each.calls for each in (*first, *readings))
            return self._prediction(pool, pool.probabilities(logits, checks), gate, calls, familiar, readable)

        return await self._for_each(prompter, range(len(texts)), one, configs)

    def _prediction(
        self, pool: TagPool, chances: Floats, gate: Gate, calls: int, familiar: bool, readable: bool
    ) -> TagPrediction:
        given = chances >= self._cutoff
        right = np.where(given, chances if self._state.serving["errors"] == "exact" else 1, 1 - chances)
        confidence, ranked = float(right.prod() ** pool.sharpness), np.argsort(-chances, kind="stable").tolist()
        reason: Any = None if gate.accepts(0, confidence) else "low_confidence"
        reason = "unreadable" if not readable else "unfamiliar" if gate.refuses_unfamiliar and not familiar else reason
        return TagPrediction(
            labels=None if reason else [self._tags.values[tag] for tag in ranked if given[tag]],
            probabilities={self._tags.values[tag]: float(chances[tag]) for tag in ranked},
            confidence=confidence,
            abstain_reason=reason,
            calls=calls,
        )

    @property
    def _cutoff(self) -> float:
        return float(self._state.serving["cutoff"] or _CUTOFFS[self._state.serving["errors"]])

    def _text_members(self, names: Iterable[str]) -> dict[str, TextMember]:
        return {name: each for name in sorted(names) if isinstance(each := self._members.get(name), TextMember)}

    def _reading(self, prompter: Prompter, names: Iterable[str], *, scores: bool) -> Prompter:
        """One that gives these members' features. Unless its scores count, the listing prompt reads only two labels."""
        members = {name: each for name in names if isinstance(each := self._members.get(name), PromptedMember)}
        listing = [
            each if scores else each.model_copy(update={"answers": each.answers[:2]}) for each in prompter.variants[:1]
        ]
        return replace(
            prompter,
            members=members,
            n_labels=len(self._tags.labels) if scores else 2,
            variants=[*listing, *prompter.variants[1:]],
        )

    def answer_of(self, result: Mapping[str, Any]) -> Any:
        return [label for label, chance in result["probabilities"].items() if chance >= self._cutoff]

    def answer_rows(self, rows: Rows) -> tuple[Answers, Indices]:
        results = loop.run(self._tag(rows.texts, Gate((0.0, 0.0), refuses_unfamiliar=True)))
        given, exact = [*map(self.answer_of, results)], self._state.serving["errors"] == "exact"
        y = [
            NO_LABEL if truth is None else not (truth == set(own) if exact else truth <= set(own))
            for own, truth in zip(given, rows.targets, strict=True)
        ]
        return Answers.read(results, RIGHT_OR_WRONG.values, given), np.array(y, dtype=np.intp)

    # What `Learner` builds on

    @property
    def task(self) -> Task:
        return (
            replace(RIGHT_OR_WRONG, fields=self._state.learnt.binding.fields) if self._state.learnt else RIGHT_OR_WRONG
        )

    @property
    def tags(self) -> Task:
        return self._tags

    @property
    def _settings(self) -> dict[str, Any]:
        return super()._settings | {
            "labels": [each.model_dump() for each in self._tags.labels],
            "instructions": self._instructions,
        }

    @classmethod
    def _arguments(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"labels": [Label(**each) for each in settings["labels"]]}

    @property
    def InputType(self) -> Any:  # noqa: N802
        return ClassifierInput

    @property
    def OutputType(self) -> Any:  # noqa: N802
        return TagPrediction

    def _tool_description(self) -> str:
        return f"{self._instructions} Gives any of {', '.join(map(str, self.labels))}, or no list if unsure.".strip()

    def _certificate_details(self, answers: Answers, y: Indices, certificate: Certificate) -> dict[str, Any]:
        return {"errors": _IN_WORDS[self._state.serving["errors"]]}

    def _with_labels(self, renamed: Mapping[Any, Any], added: Mapping[Any, str]) -> Self:
        twin = self._copy()
        twin._tags, twin._state = Task(relabel(self._tags.labels, renamed, added)[0]), self._state._replace(learnt=None)
        return twin

    def parse_rows(
        self, inputs: Iterable[Any], truths: Any, groups: Iterable[Any] | None = None, *, new_labels: bool = False
    ) -> Rows:
        """A row's target is the set of its labels."""
        return self._rows(self.task, inputs, truths, groups, new_labels=new_labels)

    def _rows(
        self, task: Task, inputs: Iterable[Any], truths: Any, groups: Iterable[Any] | None, *, new_labels: bool
    ) -> Rows:
        rows = self.ledger.with_origins(task.rows(inputs, None, groups))
        if truths is None:
            return replace(rows, targets=[None] * len(rows))
        if len(truths := as_list(truths)) != len(rows):
            raise InputError(f"There are {len(rows)} inputs but {len(truths)} lists of labels. Give one an input.")
        targets = []
        for row, labels in enumerate(truths):
            if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable):
                raise InputError(f"Row {row} has {labels!r:.60} for its labels. Give a list, which may be empty.")
            found = ((self._tags.index_at(label, row, may_be_new=new_labels), label) for label in labels)
            targets.append(
                frozenset(label if index == NO_LABEL else self._tags.values[index] for index, label in found)
            )
        return replace(rows, targets=targets)

    async def _variants(self, backend: Backend) -> tuple[Variant, ...]:
        """One that lists all labels, and then one for each."""
        use_codes = await backend.needs_codes(tuple(label.words for label in self._tags.labels))
        questions = [
            f"{self._instructions}\nDoes this label apply? {': '.join(filter(None, (label.words, label.description)))}"
            for label in self._tags.labels
        ]
        return (
            build_variants([self._instructions], self._tags, input_first=False, use_codes=use_codes)[0],
            *(build_variants([each], RIGHT_OR_WRONG, input_first=True, use_codes=False)[0] for each in questions),
        )

    def _unfitted_pool(self, members: list[str]) -> TagPool:
        if "prompts" not in members:
            raise ConfigurationError(
                "Without prompts, a tagger knows only what it is fitted on. Fit it on labelled rows."
            )
        return TagPool.unfitted(len(self._tags.labels))

    async def _fitted_pool(self, prompter: Prompter, members: list[str], rows: Rows) -> TagPool:
        asks = "prompts" in members
        prompter = self._reading(prompter, members, scores=asks)
        listing = replace(prompter, variants=prompter.variants[: asks or bool(prompter.members)])
        recording = await listing.record(rows.texts, readable=False)
        features = {**await describe(self._text_members(members), self._tags.labels, rows.texts), **recording.members}
        truth = np.array([[label in own for label in self._tags.values] for own in rows.targets])
        pool, sample, logits = await asyncio.to_thread(
            fit_tag_pool, recording.scores[:, 0] if asks else None, features, truth
        )
        if not asks:
            return pool
        checking, tried = pool.model_copy(update={"check_weight": 1}), np.argsort(sample)[:_CHECKED_ROWS]
        found = await self._for_each(
            prompter,
            tried.tolist(),
            lambda at: _check(prompter, rows.texts[sample[at]], checking.to_check(logits[at]), truth.shape[1]),
        )
        return with_checks(pool, logits[tried], np.array([checks for checks, _ in found]), truth[sample[tried]])


async def _check(prompter: Prompter, text: str, tags: list[int], count: int) -> tuple[Floats, list[Reading]]:
    """The log-odds of a yes for these tags, and NaN for the others."""
    checks, readings = np.full(count, np.nan), await prompter.ask(text, [tag + 1 for tag in tags])
    checks[tags] = [each.scores[0] - each.scores[1] for each in readings]
    return checks, readings


def _checked(errors: Errors) -> Errors:
    if errors not in get_args(Errors):
        raise ConfigurationError(f"{argument('errors')} takes one of {get_args(Errors)}; got {errors!r}.")
    return errors
