"""The Runnable that wraps a retriever and an answer chain."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self, cast, get_args

import numpy as np
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langchain_core.runnables.base import coerce_to_runnable

from langchain_bayespe.backends.adapters import as_backend
from langchain_bayespe.claims.check import ClaimCheck
from langchain_bayespe.claims.passages import Passages
from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.ensemble.serving import LABELLED
from langchain_bayespe.errors import ConfigurationError, InputError, renumbering
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.composite import Composite, for_each_part
from langchain_bayespe.guarantee.ledger import Ledger
from langchain_bayespe.guarantee.signatures import Signature, describe
from langchain_bayespe.guards.checks import answerable_check
from langchain_bayespe.guards.passages import require_yes_or_no
from langchain_bayespe.guards.rag.fitting import fit_checks, verdicts_to_fit
from langchain_bayespe.guards.rag.gold import judges
from langchain_bayespe.guards.rag.pipeline import OnUnsupported, Pipeline
from langchain_bayespe.guards.rag.probes import ChainSigner, sign_retriever
from langchain_bayespe.guards.rag.questions import Asked, Question, answer_in
from langchain_bayespe.guards.rag.streaming import sentence_steps
from langchain_bayespe.guards.rag.turn import RAGResult, Rightness, Turn
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.running.steps import (
    Emit,
    Steps,
    StreamSteps,
    all_or_raise,
    astream,
    drive,
    in_order,
    map_rows,
    on_thread,
    stream,
)
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.stats.stored import KEEP_ARRAYS
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL, RIGHT_OR_WRONG, Task
from langchain_bayespe.values import digest

_LIKELIER_RIGHT = 0.5
_I_DONT_KNOW = "I don't know."


class RAGGuard(Composite[Question, RAGResult, Any]):
    """Checks that the documents can answer before generating, and each claim of the answer afterwards.

    It takes a question, a mapping with a `question` or `messages`, or a chat's messages. A failing retriever, chain or
    model raises; an outage is never taken for an abstention.

    Example:
        ```python
        guard = RAGGuard(retriever=retriever, answer_chain=prompt | llm, model=checker, min_confidence=0.5)
        guard.invoke("How long do refunds take?")["output"]  # the answer, or "I don't know."
        ```

    Args:
        retriever: From the question's text to documents. The input's other keys are in its `configurable`.
        answer_chain: From `{"question", "context", "documents"}`, a chat's `history` and the input's other keys to a
            string, a message, a mapping with an `answer`, or a structured answer.
        model: The model for the ready checks.
        min_confidence: Their threshold.
        embeddings: One more member for the ready claim check.
        answerable: Your own first check, a classifier with the labels `True` and `False` and a threshold.
        supported: Your own second check, a `ClaimCheck` or such a classifier.
        on_unsupported: `"abstain"`, or `"drop"` to leave out the sentences that fail and keep the rest.
        rewriter: A LangChain model that rewrites a follow-up question to stand alone. Without one, the retriever and
            the checks get the user's last three messages.
        on_abstain: Gets the original input when the guard abstains.
        message: The `output` when it abstains, unless `on_abstain` returns a text or a message.
        certificate: One that `certify` issued earlier for these checks, this retriever and this chain.
    """

    _KIND = "guard"

    def __init__(
        self,
        *,
        retriever: Any,
        answer_chain: Any,
        model: Any = None,
        min_confidence: float | None = None,
        embeddings: Any = None,
        answerable: BayesPEClassifier | None = None,
        supported: ClaimCheck | BayesPEClassifier | None = None,
        on_unsupported: OnUnsupported = "abstain",
        rewriter: Any = None,
        on_abstain: Any = None,
        message: str = _I_DONT_KNOW,
        certificate: Certificate | None = None,
    ) -> None:
        if answerable and supported:
            if any(each is not None for each in (model, min_confidence, embeddings)):
                raise ConfigurationError(
                    "model, min_confidence and embeddings are for the ready checks, and you gave both checks."
                )
        else:
            model = as_backend(model)
            answerable = answerable or answerable_check(model, min_confidence=min_confidence)
            supported = supported or ClaimCheck(model, embeddings=embeddings, min_confidence=min_confidence)
        if on_unsupported not in get_args(OnUnsupported) or (
            on_unsupported == "drop" and not isinstance(supported, ClaimCheck)
        ):
            raise ConfigurationError(
                f'on_unsupported takes "abstain", or "drop" with a ClaimCheck; got {on_unsupported!r}.'
            )
        self._on_unsupported, self._message = on_unsupported, message
        self._retriever, self._answer_chain = coerce_to_runnable(retriever), coerce_to_runnable(answer_chain)
        self._rewriter: Runnable[Any, Any] | None = None if rewriter is None else coerce_to_runnable(rewriter)
        self._chain_signer = ChainSigner(self._answer_chain)
        self._signers = {
            "retriever": Recheck(partial(sign_retriever, self._retriever)),
            "answer chain": Recheck(self._chain_signer),
            **({"rewriter": Recheck(partial(describe, self._rewriter))} if self._rewriter else {}),
        }
        self._generated: dict[str, Any] = {}
        self._rightness: Rightness | None = None
        super().__init__((answerable, supported), on_abstain, certificate)

    @property
    def answerable(self) -> BayesPEClassifier:
        """The check before generating."""
        return cast(BayesPEClassifier, self._parts[0])

    @property
    def supported(self) -> ClaimCheck | BayesPEClassifier:
        """The check after generating."""
        return cast(ClaimCheck | BayesPEClassifier, self._parts[1])

    def stream_sentences(self, input: Question, config: RunnableConfig | None = None) -> Iterator[dict[str, Any]]:
        """Generate an answer, and hand on each sentence as soon as it has passed.

        A later sentence can still make the guard abstain. The certificate covers only answers whose result stands.

        Example:
            ```python
            for event in guard.stream_sentences("How long do refunds take?"):
                print(event["sentence"]["text"] if "sentence" in event else event["result"]["abstain_reason"])
            ```

        Args:
            input: As for `invoke`.
            config: As for `invoke`.

        Returns:
            `{"sentence": claim}` for each, and at the end `{"result": ...}` with what `invoke` gives.
        """
        return stream(self._copy()._sentences(input, ensure_config(config)))

    def astream_sentences(self, input: Question, config: RunnableConfig | None = None) -> AsyncIterator[dict[str, Any]]:
        """Do what `stream_sentences` does, for `async for`.

        Example:
            ```python
            events = [event async for event in guard.astream_sentences("How long do refunds take?")]
            ```

        Args:
            input: As for `invoke`.
            config: As for `invoke`.

        Returns:
            The same events.
        """
        return astream(self._copy()._sentences(input, ensure_config(config)))

    def fit(
        self,
        questions: Iterable[Question],
        gold_answers: Any = None,
        answers: Iterable[tuple[str, bool] | None] | None = None,
        *,
        answerable: Iterable[bool] | None = None,
        max_error: float | None = None,
        confidence_level: float = 0.9,
        seed: int = 0,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Learn from questions with gold answers how likely an answer is to be right, in place.

        An answer is right if it holds a gold answer's words, whatever their case and punctuation. If anything fails,
        the guard stays as it was.

        Example:
            ```python
            guard.fit(["How long do refunds take?", "Who is the CEO?", ...], ["five days", None, ...])
            ```

        Args:
            questions: About 100 questions, some of which the guard gets wrong.
            gold_answers: For each a text, a list of texts, or `None` if the documents don't answer it. Or a function
                that, given a question and an answer, says whether it is right. Booleans are taken as `answerable`.
            answers: With `answerable`, to fit the second check: for each question an answer and whether the documents
                support it, or `None`.
            answerable: To fit the first check instead: whether the retrieved documents answer each question.
            max_error: With gold answers, also certify, on a random three quarters that are then not fitted on.
            confidence_level: As in `certify`.
            seed: Decides which questions are fitted on and which are held out.
            groups: Each question's thread or customer, whose other questions then can't certify.

        Returns:
            The guard itself.
        """
        if not (gold_answers is None or callable(gold_answers)):
            gold_answers = as_list(gold_answers)
            if answerable is None and all(isinstance(each, bool | np.bool_) for each in gold_answers):
                gold_answers, answerable = None, gold_answers
        if answerable is None and answers is None and gold_answers is not None:
            return self._fit(self.parse_rows(questions, gold_answers, groups), max_error, confidence_level, seed)
        if answerable is None or gold_answers is not None or max_error is not None:
            raise ConfigurationError(
                "Pass gold answers, with or without max_error; or answerable, with or without answers."
            )
        rows = self.parse_rows(questions, None, groups)
        verdicts = verdicts_to_fit(answerable, answers, len(rows))
        fitted = self._with_parts(
            fit_checks(self._parts, self._retrieve(rows, self._pipeline(self.floor)), verdicts, rows.groups)
        )
        fitted._rightness = None
        self._adopt(fitted)
        return self

    def certify(
        self,
        questions: Iterable[Question],
        is_right: Any,
        *,
        max_error: float,
        confidence_level: float = 0.9,
        groups: Iterable[Any] | None = None,
    ) -> Certificate:
        """Bound the share of wrong answers among those that the guard gives, as they are after any dropping.

        The answers are kept in memory, so that another try on the same questions generates none again.

        Example:
            ```python
            print(guard.certify(other_questions, other_gold_answers, max_error=0.1))
            ```

        Args:
            questions: Drawn at random from real traffic, and not used for fitting.
            is_right: Their gold answers or a function, as `fit` takes them.
            max_error: The bound.
            confidence_level: The probability that it holds.
            groups: Each question's thread or customer. The questions of a group count as one draw from traffic.

        Returns:
            The certificate, which is also kept as `.certificate`.

        Raises:
            CertificationError: The questions were used before, or no threshold qualifies.
        """
        return self._certify(
            self.parse_rows(questions, () if is_right is None else is_right, groups), max_error, confidence_level
        )

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        retriever: Any,
        answer_chain: Any,
        model: Any,
        embeddings: Any = None,
        selector: Any = None,
        rewriter: Any = None,
        on_abstain: Any = None,
        message: str = _I_DONT_KNOW,
        cache: bool | str | PathLike[str] = True,
    ) -> Self:
        """Open a saved guard, given the live objects that it was built with.

        Example:
            ```python
            guard = RAGGuard.load("guard.json", retriever=retriever, answer_chain=chain, model=checker)
            ```

        Args:
            path: What `save` wrote.
            retriever: As before. If the guard is certified, it is asked three questions to check that.
            answer_chain: Likewise, with up to six.
            model: The checks' model, or a list with each one's.
            embeddings: Likewise, where the checks use them.
            selector: Likewise, where the checks pick their examples with one.
            rewriter: As before, if there was one.
            on_abstain: Gets the original input when the guard abstains.
            message: The `output` when it abstains.
            cache: As for a classifier.

        Returns:
            The guard, with its fit and its certificate.

        Raises:
            LoadError: The file is damaged or too new, or one of the live objects is a different one.
        """

        def restore(stored: dict[str, Any]) -> Any:
            first, second = stored["parts"]
            live = for_each_part(2, model=model, embeddings=embeddings, selector=selector, cache=cache)
            if stored["rewrites"] != (rewriter is not None):
                raise ConfigurationError(
                    f"It was saved {'with' if stored['rewrites'] else 'without'} a rewriter. Do the same."
                )
            guard = cls(
                retriever=retriever,
                answer_chain=answer_chain,
                answerable=BayesPEClassifier.restore(first, **live[0]),
                supported=(ClaimCheck if "learnt" in second else BayesPEClassifier).restore(second, **live[1]),
                on_unsupported=stored["on_unsupported"],
                rewriter=rewriter,
                on_abstain=on_abstain,
                message=message,
            )
            guard._rightness = stored["rightness"] and Rightness.model_validate(stored["rightness"])
            return guard._restored(stored)

        return cls._load(path, cls._KIND, restore)

    # Serving

    def _pipeline(self, gate: Gate) -> Pipeline:
        if self._rightness and self._rightness.checks != super()._policy:
            raise ConfigurationError(
                "The guard's checks have changed since it was fitted on gold answers. Fit it again."
            )
        return Pipeline(
            self._retriever,
            self._answer_chain,
            self._rewriter,
            self.answerable,
            self.supported,
            self._on_unsupported,
            self._message,
            gate,
            self._rightness,
            checks_decide=self._rightness is None,
            as_in_format_1=bool(self._issued and not self._issued.signatures),
        )

    def _decide(
        self, inputs: Sequence[Question], configs: Sequence[RunnableConfig], gate: Gate
    ) -> Steps[dict[int, Any]]:
        pipeline, failures = self._pipeline(gate), dict[int, Any]()
        turns = yield from pipeline.run(inputs, configs, failures)
        return failures | {row: pipeline.result(turn) for row, turn in turns.items()}

    def _sentences(self, question: Question, config: RunnableConfig) -> StreamSteps:
        self._check_parts()
        pipeline = self._pipeline((yield from on_thread(lambda: self.gate)))
        results = {0: (yield from sentence_steps(pipeline, question, config))}
        yield from self._fall_back([question], [config], results)
        yield Emit({"result": {**all_or_raise([results[0]])[0], "version": self.version}})

    def _fell_back(self, output: Any) -> dict[str, Any]:
        return super()._fell_back(output) | (
            {"output": answer_in(output)} if isinstance(output, str | BaseMessage) else {}
        )

    def answer_of(self, result: Mapping[str, Any]) -> Any:
        return None if result["abstain_reason"] else result["output"]

    @property
    def InputType(self) -> Any:  # noqa: N802
        return Question

    @property
    def OutputType(self) -> Any:  # noqa: N802
        return RAGResult

    def _check_parts(self) -> None:
        for check in self._parts:
            require_yes_or_no(check, "RAGGuard")
            check.require_threshold("RAGGuard")

    def _for_agent(self, result: Any) -> Any:
        """An agent would repeat the sentences that were dropped."""
        return result | {"claims": [each for each in result["claims"] if each["text"] in result["output"]]}

    def _tool_description(self) -> str:
        return "Answers a question from the documents, with its sources, or gives no answer if they don't support one."

    # What `Certifiable` builds on

    @property
    def task(self) -> Task:
        return RIGHT_OR_WRONG

    @property
    def ledger(self) -> Ledger:
        return Ledger.joint([part.ledger for part in (*self._parts, self._rightness) if part])

    @property
    def _policy(self) -> str:
        own = (self._on_unsupported == "drop", self._rewriter is not None, self._rightness and self._rightness.id)
        return digest(super()._policy, *own) if any(own) else super()._policy

    @property
    def _floor(self) -> float | None:
        own = self.supported.min_confidence
        return (_LIKELIER_RIGHT if own is None else own) if self._rightness else None

    @property
    def _watched(self) -> Mapping[str, Recheck[Signature]]:
        return {**super()._watched, **self._signers}

    def _adopt(self, copy: Self) -> None:
        super()._adopt(copy)
        self._rightness = copy._rightness

    def _stored(self) -> tuple[str, dict[str, Any]]:
        kind, stored = super()._stored()
        rightness = self._rightness and self._rightness.model_dump(context=KEEP_ARRAYS)
        return kind, stored | {
            "on_unsupported": self._on_unsupported,
            "rewrites": bool(self._rewriter),
            "rightness": rightness,
        }

    def parse_rows(
        self, inputs: Iterable[Any], truths: Any, groups: Iterable[Any] | None = None, *, new_labels: bool = False
    ) -> Rows:
        """Rows are known by their question alone, whatever else an input holds. A row's target is its judge."""
        questions, failures = as_list(inputs), dict[int, Any]()
        asked = in_order(map_rows(Asked.parse, dict(enumerate(questions)), failures) | failures)
        rows = RIGHT_OR_WRONG.rows([each.in_context for each in asked], None, groups)
        targets = [None] * len(rows) if truths is None else judges(truths, len(rows))
        return self.ledger.with_origins(replace(rows, originals=questions, targets=list(targets)))

    def answer_rows(self, rows: Rows) -> tuple[Answers, Indices]:
        pipeline = self._pipeline(self.floor)
        return _judge(rows, pipeline, _answer(self._retrieve(rows, pipeline), pipeline))

    def _sign_anew(self) -> dict[str, Signature]:
        self._chain_signer.forget()
        return super()._sign_anew()

    def _answer_to_certify(self, rows: Rows) -> tuple[Answers, Indices]:
        pipeline = self._remembering(self._pipeline(self.floor))
        turns = self._retrieve(rows, pipeline)
        # A file of format 1 knows a check's rows by their whole text, and not by their question.
        self._refuse_used(
            RIGHT_OR_WRONG.rows({"context": Passages(each.passages).text, "question": each.query} for each in turns)
        )
        return _judge(rows, pipeline, _answer(turns, pipeline))

    def fitted_copy(self, rows: Rows) -> Self:
        twin = self._pinned_copy()
        twin._rightness = None
        twin._chain_signer.forget()
        pipeline = replace(twin._remembering(twin._pipeline(Gate((0.0, 0.0)))), checks_decide=False)
        with renumbering(rows.positions):
            turns = _answer(twin._retrieve(rows, pipeline), pipeline)
        answers, y = _judge(rows, pipeline, turns)
        if not (answered := np.flatnonzero(answers.answered).tolist()):
            raise InputError("No question got both documents and an answer, so there is nothing to fit on.")
        right = (y[answered] == 0).tolist()
        checks = super(RAGGuard, twin)._policy
        twin._rightness = Rightness.fit([turns[row] for row in answered], right, checks, Ledger().with_fitted(rows))
        return twin

    def _retrieve(self, rows: Rows, pipeline: Pipeline) -> list[Turn]:
        failures: dict[int, Any] = {}
        return in_order(drive(pipeline.retrieve(rows.originals, [{}] * len(rows), failures)) | failures)

    def _remembering(self, pipeline: Pipeline) -> Pipeline:
        """One that generates nothing twice, for a new fit or certificate."""

        def once(runnable: Runnable[Any, Any], name: str) -> Runnable[Any, Any]:
            signature = digest(self._signers[name].result(fresh=True))

            def generate(request: Any, config: RunnableConfig) -> Any:
                if (key := digest(signature, request)) not in self._generated:
                    self._generated[key] = runnable.invoke(request, config)
                return self._generated[key]

            return RunnableLambda(generate)

        rewriter = pipeline.rewriter and once(pipeline.rewriter, "rewriter")
        return replace(pipeline, chain=once(pipeline.chain, "answer chain"), rewriter=rewriter, as_in_format_1=False)


def _answer(turns: list[Turn], pipeline: Pipeline) -> list[Turn]:
    failures: dict[int, Any] = {}
    return in_order(drive(pipeline.answer(dict(enumerate(turns)), [LABELLED] * len(turns), failures)) | failures)


def _judge(rows: Rows, pipeline: Pipeline, turns: list[Turn]) -> tuple[Answers, Indices]:
    """The truth is 0 for a right answer and 1 for a wrong one. Where there is no answer, it is unknown."""
    results = [{**pipeline.result(turn), "calls": turn.calls} for turn in turns]
    y = [
        NO_LABEL if result["abstain_reason"] or not is_right else not is_right(question, result["answer"])
        for question, is_right, result in zip(rows.originals, rows.targets, results, strict=True)
    ]
    return Answers.read(results, RIGHT_OR_WRONG.values, (each["output"] for each in results)), np.array(
        y, dtype=np.intp
    )
