"""Many inputs at once: a bounded window, progress, and failures kept apart."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, TypeVar

from langchain_bayespe.errors import ModelUnavailableError, at_row
from langchain_bayespe.running.loop import together

T = TypeVar("T")

_PROGRESS_FROM = 8
ON_TERMINALS = MappingProxyType({"desc": "Classifying", "disable": None, "delay": 1, "leave": False})

# The options of a batch's bar; `None` from a caller that draws one bar over many batches.
bar_options: ContextVar[Mapping[str, Any] | None] = ContextVar("bar_options", default=ON_TERMINALS)


async def for_each(
    count: int, work: Callable[[int], Awaitable[T]], *, window: int, stop_on_error: bool = False
) -> list[T | Exception]:
    """`work(row)` or its failure, for every row. After an outage, the rows left share that failure.

    With `stop_on_error`, the first failure is raised instead, naming its row.
    """
    results: dict[int, T | Exception] = {}
    rows = iter(range(count))
    advance, finish = _progress(count)

    async def worker() -> None:
        for row in rows:
            try:
                results[row] = await work(row)
            except Exception as error:
                if stop_on_error:
                    at_row(error, row)
                if stop_on_error or (isinstance(error, ModelUnavailableError) and error.outage):
                    raise
                results[row] = error
            advance()
            await asyncio.sleep(0)  # Cached rows never wait, and must not keep the loop to themselves.

    try:
        await together(worker() for _ in range(min(window, count)))
    except Exception as error:
        if stop_on_error:
            raise
        return [results.get(row, error) for row in range(count)]
    finally:
        finish()
    return [results[row] for row in range(count)]


def _progress(count: int) -> tuple[Callable[[], object], Callable[[], object]]:
    if count < _PROGRESS_FROM or not (options := bar_options.get()):
        return lambda: None, lambda: None
    from tqdm import tqdm

    bar = tqdm(total=count, unit="input", **options)
    return bar.update, bar.close
