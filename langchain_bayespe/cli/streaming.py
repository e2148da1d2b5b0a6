"""Any number of rows through a classifier, in order and in constant memory."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from anyio.from_thread import start_blocking_portal
from langchain_core.runnables import Runnable

from langchain_bayespe.errors import InputError, RequestRefusedError
from langchain_bayespe.running.bulk import bar_options
from langchain_bayespe.tables.columns import TextColumns
from langchain_bayespe.tables.rows import Row

Result = tuple[Row, dict[str, Any] | Exception]

_CHUNK_ROWS = 64


def classify_rows(
    classifier: Runnable[Any, Any],
    capacity: int,
    rows: Iterable[Row],
    texts: TextColumns,
    *,
    has_answered: bool = False,
) -> Generator[Result, None, None]:
    """Each row with its prediction, or with its own fault. Any other failure is raised after the rows before it."""
    with closing(_answered_chunks(classifier, capacity, rows, texts)) as chunks:
        for results in chunks:
            # A refusal is the row's own fault only if the server takes other rows.
            answered = not all(isinstance(answer, Exception) for _, answer in results)
            has_answered = answered or (has_answered and len(results) < _CHUNK_ROWS)
            for row, answer in results:
                refused_alone = isinstance(answer, RequestRefusedError) and answer.status in (400, 422) and has_answered
                if isinstance(answer, Exception) and not (isinstance(answer, InputError) or refused_alone):
                    answer.add_note(f"Stopped at row {row.number}.")
                    raise answer
                yield row, answer


def _answered_chunks(
    classifier: Runnable[Any, Any], capacity: int, rows: Iterable[Row], texts: TextColumns
) -> Generator[list[Result], None, None]:
    # Later chunks are under way while the first one drains, so the model never waits.
    ahead = 2 + 2 * capacity // _CHUNK_ROWS
    pending: deque[Future[list[Result]]] = deque()
    with start_blocking_portal() as portal:
        for chunk in _chunks(rows):
            pending.append(portal.start_task_soon(_classify, classifier, chunk, texts))
            while pending and (len(pending) > ahead or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _chunks(rows: Iterable[Row]) -> Iterator[list[Row] | InputError]:
    """A failure to read comes last, so that the rows before it are still answered."""
    chunk: list[Row] = []
    try:
        for row in rows:
            chunk.append(row)
            if len(chunk) == _CHUNK_ROWS:
                yield chunk
                chunk = []
        yield chunk
    except InputError as error:
        yield chunk
        yield error


async def _classify(classifier: Runnable[Any, Any], chunk: list[Row] | InputError, texts: TextColumns) -> list[Result]:
    if isinstance(chunk, InputError):
        raise chunk
    bar_options.set(None)
    inputs: list[Any] = [texts.read(row) for row in chunk if not row.problem]
    answers = iter(await classifier.abatch(inputs, return_exceptions=True))
    return [(row, InputError(row.problem) if row.problem else next(answers)) for row in chunk]
