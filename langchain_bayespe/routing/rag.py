"""A RAG chain that says "I don't know"."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from typing_extensions import TypedDict

from langchain_bayespe.backends.adapters import as_backend
from langchain_bayespe.certification import Certificate, Evidence
from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.prompts.inputs import as_list, fingerprint, to_text, to_texts
from langchain_bayespe.prompts.rows import Rows
from langchain_bayespe.routing.checks import answerable_check, support_check
from langchain_bayespe.routing.gates import CertifiedAsAWhole, require_threshold
from langchain_bayespe.routing.passages import Verdict, best_verdicts, join, with_text
from langchain_bayespe.state import State
from langchain_bayespe.steps import StepRunnable, Steps, all_or_raise, batch_rows, drive
from langchain_bayespe.streams import ambient, off_stream

Question = str | Mapping[str, Any]
Reason = Literal["no_documents", "unanswerable", "unsupported", "unreadable"]


class RAGResult(TypedDict):
    """What a `RAGGuard` returns."""

    answer: Any
    """The answer chain's output once it has passed both checks; otherwise `None`."""

    abstain_reason: Reason | None

    confidence: float
    """The lowest probability of a yes among the checks that ran; 0 with no documents."""

    sources: list[Document]
    """The documents that were checked: all that were retrieved, or the best part if they were too long."""

    fallback_output: Any
    """What `on_abstain` returned, if it ran."""


class RAGGuard(StepRunnable[Question, RAGResult], CertifiedAsAWhole):
    """Checks that the documents can answer before generating, and that they support the answer afterwards.

    Example:
        ```python
        guard = RAGGuard(retriever=retriever, answer_chain=prompt | llm, model=checker, min_confidence=0.7)
        guard.invoke("How long do refunds take?")["answer"]  # None when it doesn't know
        ```

    Args:
        retriever: From the question's text to documents.
        answer_chain: From `{"question", "context", "documents"}` and the input's other keys to a string,
            a message or a mapping with an `answer`. Its tokens are never streamed, since the answer may be withdrawn.
        model: The model for the ready checks.
        min_confidence: Their threshold.
        answerable: Your own check in place of the ready one, with labels `True` and `False` and a threshold.
        supported: Likewise for the second check.
        on_abstain: Gets the original input when the guard abstains.
        certificate: One that `certify` issued earlier for these checks, this retriever and this chain.

    A failing retriever, chain or model raises; an outage is never taken for an abstention.
    """

    def __init__(
        self,
        *,
        retriever: Any,
        answer_chain: Any,
        model: Any = None,
        min_confidence: float | None = None,
        answerable: BayesPEClassifier | None = None,
        supported: BayesPEClassifier | None = None,
        on_abstain: Any = None,
        certificate: Certificate | None = None,
    ) -> None:
        if answerable and supported:
            if model is not None or min_confidence is not None:
                raise ConfigurationError("model and min_confidence are for the ready checks, and you gave both checks.")
        else:
            model = as_backend(model)
            answerable = answerable or answerable_check(model, min_confidence=min_confidence)
            supported = supported or support_check(model, min_confidence=min_confidence)
        self._retriever, self._answer_chain = coerce_to_runnable(retriever), coerce_to_runnable(answer_chain)
        self._answerable, self._supported = answerable, supported
        self._on_abstain = None if on_abstain is None else coerce_to_runnable(on_abstain)
        CertifiedAsAWhole.__init__(self, (answerable, supported), certificate)
        self._check()

    @property
    def answerable(self) -> BayesPEClassifier:
        """The check before generating."""
        return self._answerable

    @property
    def supported(self) -> BayesPEClassifier:
        """The check after generating."""
        return self._supported

    def _check(self) -> None:
        for check in self._parts:
            if sorted(map(repr, check.snapshot().label_values)) != ["False", "True"]:
                raise ConfigurationError(f"A guard's check needs the labels True and False; got {check.labels}.")
            require_threshold(check, "RAGGuard")

    def _retrieve(
        self, inputs: Sequence[Question], configs: Sequence[RunnableConfig], failures: dict[int, Any]
    ) -> Steps[dict[int, list[Document]]]:
        questions = {}
        for row, input_ in enumerate(inputs):
            try:
                questions[row] = _question(input_)
            except InputError as error:
                failures[row] = error
        found = yield from batch_rows(self._retriever, questions, configs, failures)
        passages = {}
        for row, retrieved in found.items():
            try:
                passages[row] = with_text(retrieved)
            except InputError as error:
                failures[row] = error
        return passages

    def _answer(
        self,
        inputs: Sequence[Question],
        found: dict[int, list[Document]],
        configs: Sequence[RunnableConfig],
        threshold: float,
    ) -> Steps[dict[int, Any]]:
        results: dict[int, Any] = {row: _result("no_documents", 0.0, []) for row in found if not found[row]}

        def passing(verdicts: dict[int, Verdict], reason: Reason, earlier: dict[int, Verdict]) -> dict[int, Verdict]:
            for row, verdict in verdicts.items():
                confidence = min(verdict.probability, earlier.get(row, verdict).probability)
                why = "unreadable" if verdict.prediction["abstain_reason"] == "unreadable" else reason
                passed = verdict.passed and confidence >= threshold
                results[row] = _result(None if passed else why, confidence, verdict.passages)
            return {row: verdict for row, verdict in verdicts.items() if not results[row]["abstain_reason"]}

        asked = {row: {"question": _question(inputs[row])} for row in found if found[row]}
        jobs = {row: (found[row], fields) for row, fields in asked.items()}
        before = passing((yield from best_verdicts(self._answerable, jobs, configs, results)), "unanswerable", {})

        requests = {
            row: _keys(inputs[row]) | asked[row] | {"context": join(verdict.passages), "documents": verdict.passages}
            for row, verdict in before.items()
        }
        unstreamed = [off_stream(config) for config in configs]
        with ambient(None):
            answers = yield from batch_rows(self._answer_chain, requests, unstreamed, results)

        jobs = {}
        for row, answer in answers.items():
            if text := _answer_text(answer):
                jobs[row] = before[row].passages, asked[row] | {"answer": text}
            else:
                results[row] = _result("unsupported", 0.0, before[row].passages)
        for row in passing(
            (yield from best_verdicts(self._supported, jobs, unstreamed, results)), "unsupported", before
        ):
            results[row]["answer"] = answers[row]
        return results

    def _steps(self, inputs: list[Question], configs: list[RunnableConfig]) -> Steps[list[Any]]:
        self._check()
        threshold = self._threshold()
        results: dict[int, Any] = {}
        found = yield from self._retrieve(inputs, configs, results)
        results |= yield from self._answer(inputs, found, configs, threshold)
        if self._on_abstain:
            refused = {
                row: inputs[row] for row, each in results.items() if isinstance(each, dict) and each["abstain_reason"]
            }
            for row, output in (yield from batch_rows(self._on_abstain, refused, configs, results)).items():
                results[row]["fallback_output"] = output
        return [results[row] for row in range(len(inputs))]

    def _retrieve_all(self, questions: Sequence[Question]) -> dict[int, list[Document]]:
        failures: dict[int, Exception] = {}
        found = drive(self._retrieve(questions, [{}] * len(questions), failures))
        all_or_raise([*failures.values()])
        return found

    def fit(
        self,
        questions: Iterable[Question],
        answerable: Iterable[bool],
        answers: Iterable[tuple[str, bool] | None] | None = None,
    ) -> Self:
        """Fit the checks on what the retriever finds, in place.

        Args:
            questions: About 50 questions.
            answerable: Whether the retrieved documents answer each.
            answers: To fit the second check too: for each question an answer and whether the documents
                support it, or `None`.
        """
        questions = as_list(questions)
        rows = Rows.parse(map(_question, questions), answerable, self._answerable.snapshot().ensemble.setup.labels)
        judged = None if answers is None else _answers_to_fit(answers, len(questions))
        found = {row: documents for row, documents in self._retrieve_all(questions).items() if documents}
        labels = self._answerable.snapshot().label_values
        asked = {row: {"question": _question(questions[row])} for row in found}
        states = [_fitted(self._answerable, [(found[row], asked[row], labels[rows.y[row]]) for row in found])]
        if judged is not None:
            pairs = {row: pair for row in found if (pair := judged[row])}
            support = [(found[row], asked[row] | {"answer": text}, holds) for row, (text, holds) in pairs.items()]
            states.append(_fitted(self._supported, support))
        for check, state in zip(self._parts, states, strict=False):  # Only now, so that a failure changes neither.
            check.state = state.noting(fitted=state.ledger.fitted.union(rows.fingerprints))
        return self

    def certify(
        self,
        questions: Iterable[Question],
        is_right: Callable[[Any, Any], bool],
        *,
        max_error: float,
        confidence_level: float = 0.9,
    ) -> Certificate:
        """Bound the share of wrong answers among those that the whole guard lets through.

        Args:
            questions: Drawn at random from real traffic, and not used for fitting.
            is_right: Given a question as passed and the chain's answer, says whether the answer is right.
            max_error: The bound.
            confidence_level: The probability that it holds.
        """
        self._check()
        if not callable(is_right) or inspect.iscoroutinefunction(is_right):
            raise ConfigurationError("is_right must be a plain function from a question and an answer to a boolean.")
        questions = as_list(questions)
        rows = [fingerprint(text) for text in to_texts([*map(_question, questions)], None)]
        self._refuse_used(rows)
        self._check_target(max_error, confidence_level, len(rows))
        found = self._retrieve_all(questions)
        self._refuse_used(
            [
                fingerprint(to_text({"context": join(found[row]), "question": _question(each)}))
                for row, each in enumerate(questions)
            ]
        )
        by_row = drive(self._answer(questions, found, [{}] * len(rows), 0.0))
        results = all_or_raise([by_row[row] for row in range(len(rows))])
        answered = np.array([-1 if result["abstain_reason"] else 0 for result in results])
        correct = [
            not each["abstain_reason"] and _judged(is_right, question, each["answer"])
            for question, each in zip(questions, results, strict=True)
        ]
        evidence = Evidence(np.array([result["confidence"] for result in results]), np.array(correct), answered)
        return self._certify(rows, evidence, max_error, confidence_level)


def _fitted(check: BayesPEClassifier, rows: list[tuple[list[Document], dict[str, str], Any]]) -> State:
    """The check's state after a fit on the part of each context that it would be served."""
    if not rows:
        raise InputError("No question has both documents and a label to fit on.")
    failures: dict[int, Exception] = {}
    jobs = {row: (documents, fields) for row, (documents, fields, _) in enumerate(rows)}
    best = drive(best_verdicts(check, jobs, [{}] * len(rows), failures))
    all_or_raise([*failures.values()])
    inputs = [{"context": join(best[row].passages), **jobs[row][1]} for row in jobs]
    return check.model_copy().fit(inputs, [label for *_, label in rows]).state


def _keys(input_: Question) -> dict[str, Any]:
    return dict(input_) if isinstance(input_, Mapping) else {"question": input_}


def _question(input_: Question) -> str:
    question = _keys(input_).get("question")
    if not isinstance(question, str) or not question.strip():
        raise InputError('RAGGuard takes a question as non-empty text, alone or under the key "question".')
    return question


def _answer_text(answer: Any) -> str:
    if isinstance(answer, Mapping):
        answer = answer.get("answer", answer)
    return str(getattr(answer, "text", answer or "")).strip()


def _judged(is_right: Callable[[Any, Any], bool], question: Question, answer: Any) -> bool:
    verdict = is_right(question, answer)
    if not isinstance(verdict, bool | np.bool_):
        raise ConfigurationError(f"is_right must return True or False; it returned {verdict!r:.80}.")
    return bool(verdict)


def _answers_to_fit(answers: Iterable[tuple[str, bool] | None], questions: int) -> list[tuple[str, bool] | None]:
    pairs = as_list(answers)
    if len(pairs) != questions:
        raise InputError(f"There are {questions} questions but {len(pairs)} answers. Give None where there is none.")
    for row, pair in enumerate(pairs):
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"Answer {row} is {pair!r:.80}. Give (the answer, whether it is supported), or None.")
    return pairs


def _result(reason: Reason | None, confidence: float, sources: list[Document]) -> RAGResult:
    return RAGResult(answer=None, abstain_reason=reason, confidence=confidence, sources=sources, fallback_output=None)
