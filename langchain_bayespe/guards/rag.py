"""A RAG chain that says "I don't know"."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.base import coerce_to_runnable
from typing_extensions import TypedDict

from langchain_bayespe.backends.adapters import as_backend
from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.ensemble.serving import LABELLED
from langchain_bayespe.errors import ConfigurationError, InputError, at_row
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.composite import Composite, for_each_part
from langchain_bayespe.guarantee.signatures import Signature
from langchain_bayespe.guards.checks import answerable_check, support_check
from langchain_bayespe.guards.passages import Verdict, answer_text, best_verdicts, chain_request, join, with_text
from langchain_bayespe.guards.probes import ChainSigner, sign_retriever
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.running.steps import Steps, batch_rows, drive, in_order
from langchain_bayespe.running.streams import ambient, off_stream
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.labels import parse_labels
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL, Task
from langchain_bayespe.values import digest

Question = str | Mapping[str, Any]
Reason = Literal["no_documents", "unanswerable", "unsupported", "unreadable", "unfamiliar"]

# An answer is right or wrong, and the guard only ever says that it is right.
_TASK = Task(parse_labels([True, False]))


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


class RAGGuard(Composite[Question, RAGResult, BayesPEClassifier]):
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

    _KIND = "guard"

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
        self._chain_signer = ChainSigner(self._answer_chain)
        self._signers = {
            "retriever": Recheck(partial(sign_retriever, self._retriever)),
            "answer chain": Recheck(self._chain_signer),
        }
        self._generated: dict[str, Any] = {}
        super().__init__((answerable, supported), on_abstain, certificate)

    @property
    def answerable(self) -> BayesPEClassifier:
        """The check before generating."""
        return self._parts[0]

    @property
    def supported(self) -> BayesPEClassifier:
        """The check after generating."""
        return self._parts[1]

    def fit(
        self,
        questions: Iterable[Question],
        answerable: Iterable[bool],
        answers: Iterable[tuple[str, bool] | None] | None = None,
        *,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Fit the checks on what the retriever finds, in place. If anything fails, neither changes.

        Args:
            questions: About 50 questions.
            answerable: Whether the retrieved documents answer each.
            answers: To fit the second check too: for each question an answer and whether the documents
                support it, or `None`.
            groups: Each question's thread or customer, whose other questions then can't certify.

        Returns:
            The guard itself.
        """
        questions = as_list(questions)
        rows = _rows(questions, as_list(answerable), groups)
        pairs = [None] * len(rows) if answers is None else _answers_to_fit(answers, len(rows))
        targets = [(_TASK.values[target], pair) for target, pair in zip(rows.targets, pairs, strict=True)]
        return self._fit(replace(rows, targets=targets), None, 0.9, 0)

    def certify(
        self,
        questions: Iterable[Question],
        is_right: Callable[[Any, Any], bool],
        *,
        max_error: float,
        confidence_level: float = 0.9,
        groups: Iterable[Any] | None = None,
    ) -> Certificate:
        """Bound the share of wrong answers among those that the whole guard lets through.

        The answers are kept in memory, so that another try on the same questions generates none again.

        Args:
            questions: Drawn at random from real traffic, and not used for fitting.
            is_right: Given a question as passed and the chain's answer, says whether the answer is right.
            max_error: The bound.
            confidence_level: The probability that it holds.
            groups: Each question's thread or customer. The questions of a group count as one draw from traffic.

        Returns:
            The certificate, which is also kept as `.certificate`.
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
        on_abstain: Any = None,
        cache: bool | str | PathLike[str] = True,
    ) -> Self:
        """Open a saved guard, given the live objects that it was built with.

        Args:
            path: What `save` wrote.
            retriever: As before. If the guard is certified, it is asked three questions to check that.
            answer_chain: Likewise, with up to six.
            model: The checks' model, or a list with each one's.
            embeddings: Likewise, where the checks use them.
            selector: Likewise, where the checks pick their examples with one.
            on_abstain: Gets the original input when the guard abstains.
            cache: As for a classifier.

        Raises:
            LoadError: The file is damaged or too new, or one of the live objects is a different one.
        """

        def restore(stored: dict[str, Any]) -> Any:
            live = for_each_part(2, model=model, embeddings=embeddings, selector=selector, cache=cache)
            first, second = (
                BayesPEClassifier.restore(part, **own) for part, own in zip(stored["parts"], live, strict=True)
            )
            guard = cls(
                retriever=retriever,
                answer_chain=answer_chain,
                answerable=first,
                supported=second,
                on_abstain=on_abstain,
            )
            return guard._restored(stored)

        return cls._load(path, cls._KIND, restore)

    @property
    def task(self) -> Task:
        return _TASK

    @property
    def _watched(self) -> Mapping[str, Recheck[Signature]]:
        return {**super()._watched, **self._signers}

    def _tool_description(self) -> str:
        return "Answers a question from the documents, with its sources, or gives no answer if they don't support one."

    def _check_parts(self) -> None:
        for check in self._parts:
            if sorted(map(repr, check.task.values)) != ["False", "True"]:
                raise ConfigurationError(f"A guard's check needs the labels True and False; got {check.labels}.")
            check.require_threshold("RAGGuard")

    def parse_rows(
        self, inputs: Iterable[Any], truths: Any, groups: Iterable[Any] | None = None, *, new_labels: bool = False
    ) -> Rows:
        if truths is not None and (not callable(truths) or inspect.iscoroutinefunction(truths)):
            raise ConfigurationError("is_right must be a plain function from a question and an answer to a boolean.")
        rows = _rows(as_list(inputs), None, groups)
        return self.ledger.with_origins(replace(rows, targets=[truths] * len(rows)))

    def answer_rows(self, rows: Rows) -> tuple[Answers, Indices]:
        return self._judge(rows, self._retrieve_all(rows), self._answer_chain)

    def _sign_anew(self) -> dict[str, Signature]:
        self._chain_signer.forget()
        return super()._sign_anew()

    def _answer_to_certify(self, rows: Rows) -> tuple[Answers, Indices]:
        found = self._retrieve_all(rows)
        # A file of format 1 knows a check's rows by their whole text, and not by their question.
        checked = [
            {"context": join(documents), "question": _question(each)}
            for documents, each in zip(found, rows.inputs, strict=True)
        ]
        self._refuse_used(_TASK.rows(checked))
        chain = digest(self._signers["answer chain"].result())

        def generate_once(request: dict[str, Any], config: RunnableConfig) -> Any:
            if (key := digest(chain, request)) not in self._generated:
                self._generated[key] = self._answer_chain.invoke(request, config)
            return self._generated[key]

        return self._judge(rows, found, RunnableLambda(generate_once))

    def _judge(self, rows: Rows, found: list[list[Document]], chain: Runnable[Any, Any]) -> tuple[Answers, Indices]:
        """The truth is 0 for a right answer and 1 for a wrong one. Where there is no answer, it is unknown."""
        calls = np.zeros(len(rows), dtype=np.intp)
        steps = self._answer(rows.inputs, dict(enumerate(found)), [LABELLED] * len(rows), self.floor, chain, calls)
        results = in_order(drive(steps))
        y = [
            NO_LABEL if result["abstain_reason"] or not is_right else not _judged(is_right, question, result["answer"])
            for question, is_right, result in zip(rows.inputs, rows.targets, results, strict=True)
        ]
        return replace(Answers.read(results, _TASK.values), calls=calls), np.array(y, dtype=np.intp)

    def fitted_copy(self, rows: Rows) -> Self:
        first, second = [], []
        for question, documents, (answerable, pair), group in zip(
            map(_question, rows.inputs), self._retrieve_all(rows), rows.targets, rows.groups, strict=True
        ):
            if documents:
                first.append((documents, {"question": question}, answerable, group))
                second += [(documents, {"question": question, "answer": pair[0]}, pair[1], group)] if pair else []
        has_answers = any(pair for _, pair in rows.targets)
        supported = _fitted(self.supported, second) if has_answers else self.supported.model_copy()
        return self._with_parts([_fitted(self.answerable, first), supported])

    def _decide(
        self, inputs: Sequence[Question], configs: Sequence[RunnableConfig], gate: Gate
    ) -> Steps[dict[int, Any]]:
        failures: dict[int, Any] = {}
        found = yield from self._retrieve(inputs, configs, failures)
        calls = np.zeros(len(inputs), dtype=np.intp)
        return failures | (yield from self._answer(inputs, found, configs, gate, self._answer_chain, calls))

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

    def _retrieve_all(self, rows: Rows) -> list[list[Document]]:
        failures: dict[int, Any] = {}
        return in_order(drive(self._retrieve(rows.inputs, [{}] * len(rows), failures)) | failures)

    def _answer(
        self,
        inputs: Sequence[Question],
        found: dict[int, list[Document]],
        configs: Sequence[RunnableConfig],
        gate: Gate,
        chain: Runnable[Any, Any],
        calls: Indices,
    ) -> Steps[dict[int, Any]]:
        """Check, generate and check again. Each row's requests to the checks' model are added to `calls`."""
        results: dict[int, Any] = {row: _result("no_documents", 0.0, []) for row in found if not found[row]}

        def passing(verdicts: dict[int, Verdict], reason: Reason, earlier: dict[int, Verdict]) -> dict[int, Verdict]:
            confidences = [min(each.probability, earlier.get(row, each).probability) for row, each in verdicts.items()]
            passes = gate.accepts([0 if each.passed else NO_LABEL for each in verdicts.values()], confidences)
            for (row, verdict), confidence, passed in zip(verdicts.items(), confidences, passes, strict=True):
                own = verdict.prediction["abstain_reason"]
                why: Reason = own if own in ("unreadable", "unfamiliar") else reason
                results[row] = _result(None if passed else why, confidence, verdict.passages)
                calls[row] += verdict.prediction["calls"]
            return {row: verdict for row, verdict in verdicts.items() if not results[row]["abstain_reason"]}

        asked = {row: {"question": _question(inputs[row])} for row in found if found[row]}
        jobs = {row: (found[row], fields) for row, fields in asked.items()}
        before = passing((yield from best_verdicts(self.answerable, jobs, configs, results)), "unanswerable", {})

        requests = {row: chain_request(_keys(inputs[row]), verdict.passages) for row, verdict in before.items()}
        unstreamed = [off_stream(config) for config in configs]
        with ambient(None):
            answers = yield from batch_rows(chain, requests, unstreamed, results)

        jobs = {}
        for row, answer in answers.items():
            if text := answer_text(answer):
                jobs[row] = before[row].passages, asked[row] | {"answer": text}
            else:
                results[row] = _result("unsupported", 0.0, before[row].passages)
        for row in passing(
            (yield from best_verdicts(self.supported, jobs, unstreamed, results)), "unsupported", before
        ):
            results[row]["answer"] = answers[row]
        return results


def _rows(questions: list[Question], labels: list[Any] | None, groups: Iterable[Any] | None) -> Rows:
    """Rows are known by their question alone, whatever else an input holds."""
    texts = []
    for row, question in enumerate(questions):
        try:
            texts.append(_question(question))
        except InputError as error:
            raise at_row(error, row) from None
    return replace(_TASK.rows(texts, labels, groups), inputs=questions)


def _fitted(check: BayesPEClassifier, rows: list[tuple[list[Document], dict[str, str], Any, str]]) -> BayesPEClassifier:
    """A copy of the check, fitted on the part of each context that it would be served."""
    if not rows:
        raise InputError("No question has both documents and a label to fit on.")
    documents, fields, labels, groups = map(list, zip(*rows, strict=True))
    failures: dict[int, Any] = {}
    jobs = dict(enumerate(zip(documents, fields, strict=True)))
    ungated = check.model_copy().drop_certificate()
    best = in_order(drive(best_verdicts(ungated, jobs, [{}] * len(rows), failures)) | failures)
    inputs = [{"context": join(verdict.passages), **asked} for verdict, asked in zip(best, fields, strict=True)]
    return check.fitted_copy(replace(Task(check.task.labels).rows(inputs, labels), groups=groups))


def _keys(input_: Question) -> dict[str, Any]:
    return dict(input_) if isinstance(input_, Mapping) else {"question": input_}


def _question(input_: Question) -> str:
    question = _keys(input_).get("question")
    if not isinstance(question, str) or not question.strip():
        raise InputError('RAGGuard takes a question as non-empty text, alone or under the key "question".')
    return question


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
