"""Handing on an answer's sentences as they pass."""

from collections.abc import AsyncIterator, Generator, Iterator
from functools import cached_property
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from langchain_bayespe.claims.check import Assessment, ClaimCheck
from langchain_bayespe.claims.splitting import sentences
from langchain_bayespe.guards.rag.pipeline import Pipeline, case_of
from langchain_bayespe.guards.rag.questions import Question, answer_in
from langchain_bayespe.guards.rag.turn import RAGResult, Turn
from langchain_bayespe.running.steps import Call, Emit, StreamSteps, all_or_raise, on_loop
from langchain_bayespe.running.streams import ambient, off_stream

_END = object()


def sentence_steps(
    pipeline: Pipeline, question: Question, config: RunnableConfig
) -> Generator[Call | Emit, Any, RAGResult]:
    """Emits each sentence that passes, for as long as the answer so far does, and returns the result."""
    failures: dict[int, Any] = {}
    turns = yield from pipeline.retrieve([question], [config], failures)
    emitted: set[int] = set()
    if (yield from pipeline.check_passages(turns, [config], failures)):
        yield from _generate(pipeline, turns[0], config, emitted)
        yield from pipeline.check_answers(turns, [config], failures)
    all_or_raise([*failures.values()])
    yield from _emit(pipeline, turns[0], emitted)
    return pipeline.result(turns[0])


def _generate(pipeline: Pipeline, turn: Turn, config: RunnableConfig, emitted: set[int]) -> StreamSteps:
    config, check = off_stream(config), pipeline.supported
    chunks = _Chunks(pipeline.chain, turn.asked.for_chain(turn.passages), config)
    so_far: Assessment | None = None
    while (chunk := (yield Call(chunks.next, chunks.anext))) is not _END:
        turn.answer = _joined(turn.answer, chunk)
        if not (isinstance(check, ClaimCheck) and isinstance(text := answer_in(turn.answer), str)):
            continue
        done, finished = len(so_far.claims) if so_far else 0, sentences(text)[:-1]  # The last may go on.
        if (whole := len(finished)) > done and not _is_open(text[: finished[-1].end]):
            [more] = all_or_raise((yield from on_loop(check.assess([case_of(turn)], [config], slice(done, whole)))))
            so_far = so_far.followed_by(more) if so_far else more
            turn.support = pipeline.support(turn, so_far)
            yield from _emit(pipeline, turn, emitted)


def _emit(pipeline: Pipeline, turn: Turn, emitted: set[int]) -> StreamSteps:
    for claim in () if pipeline.verdict(turn)[0] else turn.shown:
        if claim["end"] > max(emitted, default=0):
            emitted.add(claim["end"])
            yield Emit({"sentence": claim})


def _is_open(text: str) -> bool:
    """Whether its last line ends inside quotes or brackets, whose sentences become one claim once those close."""
    line = text.rpartition("\n")[2]
    pairs = zip("([“«「《", ")]”»」》", strict=True)
    return line.count('"') % 2 == 1 or any(line.count(opening) > line.count(closing) for opening, closing in pairs)


def _joined(so_far: Any, chunk: Any) -> Any:
    """Texts and messages come in pieces. A parser of structured answers gives the whole so far each time."""
    return (
        so_far + chunk if so_far is not None and hasattr(so_far, "__add__") and not isinstance(so_far, list) else chunk
    )


class _Chunks:
    """A chain's stream, for a blocking or an async caller."""

    def __init__(self, chain: Runnable[Any, Any], request: dict[str, Any], config: RunnableConfig) -> None:
        self._chain, self._arguments = chain, (request, config)

    @cached_property
    def _blocking(self) -> Iterator[Any]:
        return iter(self._chain.stream(*self._arguments))

    @cached_property
    def _awaitable(self) -> AsyncIterator[Any]:
        return aiter(self._chain.astream(*self._arguments))

    def next(self) -> Any:
        with ambient(None):
            return next(self._blocking, _END)

    async def anext(self) -> Any:
        with ambient(None):
            return await anext(self._awaitable, _END)
