"""Retrieving, checking, generating and checking again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig

from langchain_bayespe.claims.check import Assessment, ClaimCheck
from langchain_bayespe.claims.splitting import Span, split_answer, without
from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.guards.passages import Shrink, Verdict, best_verdicts, halves, narrowed
from langchain_bayespe.guards.rag.questions import Asked, Question, answer_in, as_documents, with_answer
from langchain_bayespe.guards.rag.turn import RAGResult, Reason, Rightness, Support, Turn
from langchain_bayespe.running.steps import Steps, batch_rows, map_rows, on_loop
from langchain_bayespe.running.streams import ambient, off_stream
from langchain_bayespe.task.answers import Gate

OnUnsupported = Literal["abstain", "drop"]
Turns = dict[int, Turn]


@dataclass(frozen=True)
class Pipeline:
    """A guard at one moment. Each step takes a batch's turns by row, and puts the rows that fail in `failures`."""

    retriever: Runnable[Any, Any]
    chain: Runnable[Any, Any]
    rewriter: Runnable[Any, Any] | None
    answerable: BayesPEClassifier
    supported: ClaimCheck | BayesPEClassifier
    on_unsupported: OnUnsupported
    message: str
    gate: Gate
    rightness: Rightness | None

    checks_decide: bool
    """Whether each check's own threshold applies. After a fit on gold answers, they only give evidence."""

    as_in_format_1: bool
    """Such a certificate was earned without titles, and with the chain reading no more than the checks could."""

    def run(
        self, inputs: Sequence[Question], configs: Sequence[RunnableConfig], failures: dict[int, Any]
    ) -> Steps[Turns]:
        turns = yield from self.retrieve(inputs, configs, failures)
        return (yield from self.answer(turns, configs, failures))

    def retrieve(
        self, inputs: Sequence[Question], configs: Sequence[RunnableConfig], failures: dict[int, Any]
    ) -> Steps[Turns]:
        turns = {
            row: Turn(each, each.in_context)
            for row, each in map_rows(Asked.parse, dict(enumerate(inputs)), failures).items()
        }
        if self.rewriter:
            requests = {row: turn.asked.rewriting_request for row, turn in turns.items() if turn.asked.history}
            for row, written in (yield from _unstreamed(self.rewriter, requests, configs, failures)).items():
                if text := split_answer(answer_in(written))[0].strip():
                    turns[row] = Turn(turns[row].asked._replace(question=text), text)
        queries = {row: turn.query for row, turn in turns.items() if row not in failures}
        own = [turns[row].asked.for_retriever(config) if row in turns else config for row, config in enumerate(configs)]
        found = map_rows(as_documents, (yield from batch_rows(self.retriever, queries, own, failures)), failures)
        if self.as_in_format_1:
            found = {row: [_untitled(each) for each in passages] for row, passages in found.items()}
        return {row: replace(turns[row], passages=passages) for row, passages in found.items()}

    def answer(self, turns: Turns, configs: Sequence[RunnableConfig], failures: dict[int, Any]) -> Steps[Turns]:
        worthwhile = yield from self.check_passages(turns, configs, failures)
        requests = {row: turn.asked.for_chain(turn.passages) for row, turn in worthwhile.items()}
        for row, answer in (yield from _unstreamed(self.chain, requests, configs, failures)).items():
            turns[row].answer = answer
        yield from self.check_answers({row: turns[row] for row in requests if row not in failures}, configs, failures)
        return {row: turn for row, turn in turns.items() if row not in failures}

    def check_passages(self, turns: Turns, configs: Sequence[RunnableConfig], failures: dict[int, Any]) -> Steps[Turns]:
        """Returns the turns that are worth generating an answer for."""
        jobs = {row: (turn.passages, {"question": turn.query}) for row, turn in turns.items() if turn.passages}
        verdicts = yield from best_verdicts(self.answerable, jobs, configs, failures, self._shrink)
        for row, verdict in verdicts.items():
            turns[row].answerable = verdict
            if self.as_in_format_1:
                turns[row].passages = verdict.passages
        return {
            row: turns[row]
            for row, verdict in verdicts.items()
            if not self.checks_decide or (verdict.passed and self.gate.accepts(0, verdict.probability))
        }

    def check_answers(self, turns: Turns, configs: Sequence[RunnableConfig], failures: dict[int, Any]) -> Steps[None]:
        texts = map_rows(lambda turn: split_answer(answer_in(turn.answer))[0].strip(), turns, failures)
        rows, configs = [row for row, text in texts.items() if text], [*map(off_stream, configs)]
        for row in texts.keys() - rows:
            turns[row].support = Support(0.0, "unsupported")
        if isinstance(self.supported, BayesPEClassifier):
            jobs = {row: (turns[row].passages, {"question": turns[row].query, "answer": texts[row]}) for row in rows}
            for row, verdict in (
                yield from best_verdicts(self.supported, jobs, configs, failures, self._shrink)
            ).items():
                turns[row].support = Support(
                    verdict.probability, _objection(verdict, "unsupported"), verdict.prediction["calls"]
                )
        elif rows:
            found = yield from on_loop(
                self.supported.assess([case_of(turns[row]) for row in rows], [configs[row] for row in rows])
            )
            for row, each in zip(rows, found, strict=True):
                if isinstance(each, Exception):
                    failures[row] = each
                else:
                    turns[row].support = self.support(turns[row], each)

    def support(self, turn: Turn, found: Assessment) -> Support:
        own, chances = self.supported.gate, [claim["probability"] for claim in found.claims]
        drops = self.on_unsupported == "drop" and isinstance(answer_in(turn.answer), str)
        kept = own.accepts([0] * len(chances), chances).tolist() if drops else [True] * len(chances)
        probability = found.confidence([claim for claim, is_kept in zip(found.claims, kept, strict=True) if is_kept])
        passes = any(kept) if drops else own.accepts(0, probability)
        objection: Reason | None = "unreadable" if not found.readable else None if passes else "unsupported"
        return Support(probability, objection, found.calls, found.claims, kept, found.evidence)

    def verdict(self, turn: Turn) -> tuple[Reason | None, float]:
        """Why it abstains, if it does, and its confidence."""
        if turn.answerable is None:
            return "no_documents", 0.0
        first, second = _objection(turn.answerable, "unanswerable"), turn.support
        if second is None:
            return first or "unanswerable", turn.answerable.probability
        lowest = min(turn.answerable.probability, second.probability)
        if self.checks_decide or not second.probability:
            return second.objection or (None if self.gate.accepts(0, lowest) else "unsupported"), lowest
        for own in ("unreadable", "unfamiliar"):
            if own in (first, second.objection):
                return own, lowest
        confidence = self.rightness.of(turn) if self.rightness else lowest
        doubt: Reason = "unsupported" if lowest == second.probability else "unanswerable"
        return None if self.gate.accepts(0, confidence) else doubt, confidence

    def result(self, turn: Turn) -> RAGResult:
        reason, confidence = self.verdict(turn)
        answer, claims = (None, []) if reason or not turn.support else (turn.answer, turn.support.claims)
        if claims and turn.support and not all(turn.support.kept):
            spans = [Span(claim["start"], claim["end"]) for claim in claims]
            answer = with_answer(answer, without(answer_in(answer), spans, [not kept for kept in turn.support.kept]))
        cited = {id(claim["source"]): claim["source"] for claim in turn.shown if claims}
        return RAGResult(
            answer=answer,
            output=self.message if reason else split_answer(answer_in(answer))[0].strip(),
            abstain_reason=reason,
            confidence=confidence,
            claims=claims,
            citations=[source for source in cited.values() if isinstance(source, Document)],
            sources=turn.passages,
            fallback_output=None,
        )

    @property
    def _shrink(self) -> Shrink:
        return halves if self.as_in_format_1 else narrowed


def case_of(turn: Turn) -> dict[str, Any]:
    """What a claim check is given."""
    return {"question": turn.query, "context": turn.passages, "answer": answer_in(turn.answer)}


def _objection(verdict: Verdict, otherwise: Reason) -> Reason | None:
    own = verdict.prediction["abstain_reason"]
    return None if verdict.passed else own if own in ("unreadable", "unfamiliar") else otherwise


def _untitled(document: Document) -> Document:
    return document.model_copy(
        update={"metadata": {key: each for key, each in document.metadata.items() if key != "title"}}
    )


def _unstreamed(
    runnable: Runnable[Any, Any], inputs: Mapping[int, Any], configs: Sequence[RunnableConfig], failures: dict[int, Any]
) -> Steps[dict[int, Any]]:
    """Its tokens reach no stream, since they have not been checked."""
    muted = [*map(off_stream, configs)]
    with ambient(None):
        return (yield from batch_rows(runnable, inputs, muted, failures))
