"""The Runnable that checks an answer's claims."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any, Literal, NamedTuple, NotRequired, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableConfig
from typing_extensions import TypedDict

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.reading import READABLE_MASS
from langchain_bayespe.claims.asking import ask
from langchain_bayespe.claims.case import Case
from langchain_bayespe.claims.members import BIAS, PRIORS, weigh
from langchain_bayespe.ensemble.prompter import Prompter
from langchain_bayespe.errors import ConfigurationError, InputError, at_row
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.learner import Learner
from langchain_bayespe.prompts.variants import Variant, build_variants
from langchain_bayespe.running import loop
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.steps import Steps, on_loop
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.stats.claims import ClaimEvidence, ClaimPool, ClaimTruth, fit_claim_pool
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL, RIGHT_OR_WRONG, Task

_INSTRUCTIONS = ("Does the context support this answer?", "Can we conclude from the context that the answer is true?")
_TASK = replace(RIGHT_OR_WRONG, fields=("question", "context", "answer"))
_LIKELIER_THAN_NOT = 0.5


class Claim(TypedDict):
    """One sentence, list item, block of code or field of an answer.

    Example:
        ```python
        [claim["text"] for claim in check.invoke(case)["claims"] if claim["probability"] < 0.5]
        ```

    Attributes:
        text: The claim.
        start: Where it starts in the answer. A structured answer is counted as lines of `name: value`.
        end: Where it ends.
        probability: That the passages support it.
        source: The passage that is closest to it, as it was given; `None` if the claim is probably unsupported.
    """

    text: str

    start: int
    end: int

    probability: float
    source: str | Document | None


class ClaimResult(TypedDict):
    """What a `ClaimCheck` returns.

    Example:
        ```python
        check.invoke(case)["supported"]
        ```

    Attributes:
        supported: Whether `confidence` reaches the certificate's threshold, or `min_confidence`, or else one half.
        confidence: The probability that every claim is supported.
        claims: Each `Claim`, in order.
        abstain_reason: Why it is not passed. `"unreadable"`: the model said neither yes nor no, and nothing else of it
            was read.
        calls: The requests that it takes, whether or not they were cached.
        version: Names the fit, the settings and the threshold that answered.
    """

    supported: bool
    confidence: float
    claims: list[Claim]

    abstain_reason: Literal["unsupported", "unreadable"] | None
    calls: int
    version: NotRequired[str]


class Assessment(NamedTuple):
    """A result before any threshold, and what it rests on."""

    claims: list[Claim]
    pool: ClaimPool
    evidence: ClaimEvidence
    readable: bool
    calls: int

    def confidence(self, claims: Sequence[Claim]) -> float:
        """That these of its claims are all supported."""
        return self.pool.confidence([claim["probability"] for claim in claims]) if claims else 0.0

    def followed_by(self, more: "Assessment") -> "Assessment":
        evidence = ClaimEvidence.concatenate([self.evidence, more.evidence])
        return Assessment(
            self.claims + more.claims, self.pool, evidence, self.readable and more.readable, self.calls + more.calls
        )


class ClaimCheck(Learner[Mapping[str, Any], ClaimResult, ClaimPool]):
    """Splits an answer into claims, and says how likely each is to be supported by the passages.

    It takes `{"question", "context", "answer"}`. The context is a text, or a list of texts or Documents. The answer is
    a text, a message, a mapping or a pydantic object. It works unfitted, and is calibrated by `fit`.

    Example:
        ```python
        check = ClaimCheck(model=model)
        result = check.invoke({"question": "How long?", "context": "Refunds take five days.", "answer": "Two years."})
        result["supported"], result["claims"][0]["probability"]
        ```

    Args:
        model: Any model that a classifier takes, or `None` for words and embeddings alone.
        embeddings: LangChain `Embeddings`, as one more member.
        members: What it learns from, of `"prompts"`, `"words"`, `"embeddings"`, `"likelihood"` and `"hidden_states"`.
            By default all that are at hand.
        min_confidence: A threshold set by hand. For a promise, `certify` instead.
        cache: Keep the model's scores in memory (`True`), in an SQLite file at this path, or not at all.
        name: What traces call it.
    """

    _KIND = "claim check"
    _POOL = ClaimPool
    _MEMBERS = ("prompts", "words", "embeddings", "likelihood", "hidden_states")

    def __init__(
        self,
        model: Any,
        *,
        embeddings: Embeddings | None = None,
        members: Iterable[str] | None = None,
        min_confidence: float | None = None,
        cache: bool | str | PathLike[str] = True,
        name: str | None = None,
    ) -> None:
        super().__init__(model, embeddings, members, cache, name, min_confidence=min_confidence)

    def fit(
        self,
        inputs: Iterable[Mapping[str, Any]],
        y: Iterable[Any],
        *,
        max_error: float | None = None,
        confidence_level: float = 0.9,
        seed: int = 0,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Learn how far to trust each member, in place. About 50 answers are enough, a third of them unsupported.

        Example:
            ```python
            check.fit(cases, [True, False, [(25, 60)], ...])
            ```

        Args:
            inputs: The answers, each with its question and context.
            y: For each answer, whether it is supported; or its unsupported `(start, end)` spans, which teach more;
                or, for a structured answer, the names of its unsupported fields. An empty list means supported.
            max_error: Also certify, on a random three quarters that are then not fitted on.
            confidence_level: As in `certify`.
            seed: Decides which rows are fitted on and which are held out.
            groups: Each row's thread or customer. A group is never split between fitting and certifying.

        Returns:
            The check itself.
        """
        return self._fit(self.parse_rows(inputs, as_list(y), groups), max_error, confidence_level, seed)

    def certify(
        self,
        inputs: Iterable[Mapping[str, Any]],
        y: Iterable[Any],
        *,
        max_error: float,
        confidence_level: float = 0.9,
        groups: Iterable[Any] | None = None,
    ) -> Certificate:
        """Set the threshold so that at most `max_error` of the answers that pass hold an unsupported claim.

        An answer counts once, however many claims it has.

        Example:
            ```python
            print(check.certify(other_cases, other_verdicts, max_error=0.1))
            ```

        Args:
            inputs: Answers drawn at random from real traffic, and not used for fitting.
            y: As in `fit`.
            max_error: The bound.
            confidence_level: The probability, over the draw of the rows, that it holds.
            groups: Each row's thread or customer. The rows of a group count as one draw from traffic.

        Returns:
            The certificate, which is also kept as `.certificate`.

        Raises:
            CertificationError: The rows were used before, or no threshold qualifies.
        """
        return self._certify(self.parse_rows(inputs, as_list(y), groups), max_error, confidence_level)

    @property
    def task(self) -> Task:
        return _TASK

    @property
    def passing_gate(self) -> Gate:
        return self.gate if self.has_threshold else Gate((_LIKELIER_THAN_NOT,) * 2)

    def answer_of(self, result: Mapping[str, Any]) -> Any:
        return result["supported"]

    def _tool_arguments(self) -> dict[str, Any]:
        return {"question": str, "context": str | list[str], "answer": str}

    @property
    def InputType(self) -> Any:  # noqa: N802
        return dict[str, Any]

    @property
    def OutputType(self) -> Any:  # noqa: N802
        return ClaimResult

    def _tool_description(self) -> str:
        return "Says whether the context supports each claim of an answer to a question."

    def parse_rows(
        self, inputs: Iterable[Any], truths: Any, groups: Iterable[Any] | None = None, *, new_labels: bool = False
    ) -> Rows:
        """A row's target is, for each claim, 1 if it is supported, 0 if not, and NaN if that is unknown."""
        inputs = as_list(inputs)
        known, truths = truths is not None, [True] * len(inputs) if truths is None else as_list(truths)
        if len(truths) != len(inputs):
            raise InputError(f"There are {len(inputs)} inputs but {len(truths)} verdicts. Give one an input.")
        shown, targets = [], []
        for row, (given, truth) in enumerate(zip(inputs, truths, strict=True)):
            try:
                case = Case.parse(given)
                targets.append(_claim_labels(case, truth) if known else None)
            except InputError as error:
                raise at_row(error, row) from None
            shown.append({"question": case.question, "context": case.passages.text, "answer": case.answer})
        return self.ledger.with_origins(replace(_TASK.rows(shown, None, groups), originals=inputs, targets=targets))

    def answer_rows(self, rows: Rows) -> tuple[Answers, Indices]:
        found = loop.run(self.assess(rows.originals))
        results = [_result(each, Gate((0.0, 0.0))) for each in found]
        y = [NO_LABEL if each is None else each != [1] * len(each) for each in rows.targets]
        return Answers.read(results, _TASK.values), np.array(y, dtype=np.intp)

    def _respond(self, inputs: list[Mapping[str, Any]], configs: list[RunnableConfig], gate: Gate) -> Steps[list[Any]]:
        found = yield from on_loop(self.assess(inputs, configs))
        gate = gate if self.has_threshold else self.passing_gate
        return [each if isinstance(each, Exception) else _result(each, gate) for each in found]

    async def assess(
        self, inputs: Sequence[Mapping[str, Any]], configs: Sequence[RunnableConfig] = (), claims: slice = slice(None)
    ) -> list[Any]:
        """Each input's `Assessment` of these of its claims. With configs, an input's failure is in its place."""
        try:
            binding, pool, _ = await self._ready()
            if not pool.members:
                raise ConfigurationError(
                    'Hidden states alone need a fit on ten answers or more, of both kinds. Fit it, or add "words".'
                )
            prompter = await self._prompter(binding)
        except Exception as error:
            if not configs:
                raise
            return [error] * len(inputs)

        async def one(given: Mapping[str, Any]) -> Assessment:
            case = Case.parse(given)
            case = replace(case, spans=case.spans[claims])
            evidence, readable, calls = await self._evidence(prompter, case, pool.members)
            found = [
                Claim(
                    text=text,
                    start=span.start,
                    end=span.end,
                    probability=chance,
                    source=case.passages.closest(text, case.question) if chance >= _LIKELIER_THAN_NOT else None,
                )
                for text, span, chance in zip(
                    case.claims, case.spans, pool.probabilities(evidence).tolist(), strict=True
                )
            ]
            return Assessment(found, pool, evidence, readable, calls)

        return await self._for_each(prompter, inputs, one, configs)

    async def _evidence(self, prompter: Prompter, case: Case, members: list[str]) -> tuple[ClaimEvidence, bool, int]:
        said, calls = await ask(prompter, case, members)
        masses = [max((each.mass for each in claim.verdicts), default=1) for claim in said]
        readable = "likelihood" in members or min(masses) >= READABLE_MASS
        return await weigh(case, said, members, self._members), readable, calls

    async def _variants(self, backend: Backend) -> tuple[Variant, ...]:
        return build_variants(_INSTRUCTIONS, _TASK, input_first=True, use_codes=False)

    def _unfitted_pool(self, members: list[str]) -> ClaimPool:
        return ClaimPool.unfitted({name: PRIORS[name] for name in members if name in PRIORS}, BIAS)

    async def _fitted_pool(self, prompter: Prompter, members: list[str], rows: Rows) -> ClaimPool:
        found = await self._for_each(
            prompter, rows.originals, lambda each: self._evidence(prompter, Case.parse(each), members)
        )
        truth = ClaimTruth(
            np.repeat(np.arange(len(rows)), [len(each) for each in rows.targets]),
            np.array([each == [1] * len(each) for each in rows.targets]),
            np.concatenate(rows.targets).astype(np.float64),
        )
        evidence = ClaimEvidence.concatenate([each for each, _, _ in found])
        return await asyncio.to_thread(fit_claim_pool, evidence, truth, PRIORS, BIAS, ["prompts"])


def _result(found: Assessment, gate: Gate) -> ClaimResult:
    confidence = found.confidence(found.claims)
    supported = found.readable and bool(gate.accepts(0, confidence))
    return ClaimResult(
        supported=supported,
        confidence=confidence,
        claims=found.claims,
        abstain_reason=None if supported else "unsupported" if found.readable else "unreadable",
        calls=found.calls,
    )


def _claim_labels(case: Case, truth: Any) -> list[float]:
    if isinstance(truth, str | Integral | np.bool_):
        return [np.nan if _TASK.index(truth, "It") else 1] * len(case.spans)
    labels: list[float] = [1] * len(case.spans)
    for wrong in truth if isinstance(truth, Iterable) else [truth]:
        match wrong.tolist() if isinstance(wrong, np.ndarray) else wrong:
            case str(name) if hit := [place for place, span in enumerate(case.spans) if span.field == name]:
                pass
            case (Integral() as start, Integral() as end) | {
                "start": Integral() as start,
                "end": Integral() as end,
            } if 0 <= int(start) < int(end) <= len(case.answer):
                # A span that only touches the space between claims counts against the next one.
                after = [place for place, span in enumerate(case.spans) if span.end > int(start)] or [len(labels) - 1]
                hit = [place for place in after if case.spans[place].start < int(end)] or after[:1]
            case _:
                raise InputError(
                    f"{wrong!r:.60} is no span of the answer, which has {len(case.answer)} characters, and no field of "
                    "it. Give True, False, or a list of (start, end)."
                )
        for place in hit:
            labels[place] = 0
    return labels
