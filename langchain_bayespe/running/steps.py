"""Logic written once for sync and async callers.

It is a generator that yields each call it needs and is sent the result. `drive` makes the calls
blocking, and `adrive` awaits them.
"""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from langchain_core.runnables import Runnable, RunnableConfig

from langchain_bayespe.errors import InputError, at_row
from langchain_bayespe.running import loop
from langchain_bayespe.running.lists import as_list

T = TypeVar("T")
Input = TypeVar("Input")
Output = TypeVar("Output")


class Call(NamedTuple):
    """One call, in both forms."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]]


class Emit(NamedTuple):
    """Something for the caller of a stream."""

    value: Any


Steps = Generator[Call, Any, T]
StreamSteps = Generator[Call | Emit, Any, None]


def call(target: object, method: str, *args: Any, **kwargs: Any) -> Steps[Any]:
    """Call a method, or its async twin that LangChain names with an `a` in front."""
    forms = (partial(getattr(target, name), *args, **kwargs) for name in (method, f"a{method}"))
    return (yield Call(*forms))


def on_loop(work: Coroutine[Any, Any, T]) -> Steps[T]:
    """Run a coroutine on the library's loop."""
    return cast(T, (yield Call(partial(loop.run, work), partial(loop.arun, work))))


def on_thread(work: Callable[[], T]) -> Steps[T]:
    """Run blocking work without holding up an async caller's loop."""
    return cast(T, (yield Call(work, partial(asyncio.to_thread, work))))


def drive(steps: Steps[T]) -> T:
    """Run the steps on this thread."""
    result = None
    with closing(steps):
        while True:
            try:
                pending = steps.send(result)
            except StopIteration as done:
                return cast(T, done.value)
            result = pending.blocking()


async def adrive(steps: Steps[T]) -> T:
    """Run the steps on the caller's loop."""
    result = None
    with closing(steps):
        while True:
            try:
                pending = steps.send(result)
            except StopIteration as done:
                return cast(T, done.value)
            result = await pending.awaitable()


def stream(steps: StreamSteps) -> Iterator[Any]:
    """Run the steps on this thread, and yield what they emit."""
    result = None
    with closing(steps), suppress(StopIteration):
        while True:
            pending = steps.send(result)
            result = (yield pending.value) if isinstance(pending, Emit) else pending.blocking()


async def astream(steps: StreamSteps) -> AsyncIterator[Any]:
    """Run the steps on the caller's loop, and yield what they emit."""
    result = None
    with closing(steps), suppress(StopIteration):
        while True:
            pending = steps.send(result)
            result = (yield pending.value) if isinstance(pending, Emit) else await pending.awaitable()


def batch_rows(
    runnable: Runnable[Any, T],
    inputs: Mapping[int, Any],
    configs: Sequence[RunnableConfig],
    failures: dict[int, Any],
) -> Steps[dict[int, T]]:
    """Run some rows of a batch. Returns the results by row, and puts the rows that fail in `failures`."""
    if not inputs:
        return {}
    results = yield from call(
        runnable, "batch", [*inputs.values()], [configs[row] for row in inputs], return_exceptions=True
    )
    by_row = dict(zip(inputs, _unless_interrupted(results), strict=True))
    failures.update({row: result for row, result in by_row.items() if isinstance(result, Exception)})
    return {row: result for row, result in by_row.items() if not isinstance(result, Exception)}


def map_rows(work: Callable[[Any], T], inputs: Mapping[int, Any], failures: dict[int, Any]) -> dict[int, T]:
    """The same for a plain function that may refuse an input."""
    results = {}
    for row, input_ in inputs.items():
        try:
            results[row] = work(input_)
        except InputError as error:
            failures[row] = error
    return results


def all_or_raise(results: Sequence[T | Exception]) -> list[T]:
    """The results, unless one of them is a failure."""
    for result in results:
        if isinstance(result, Exception):
            raise result
    return cast(list[T], results)


def in_order(results: Mapping[int, T | Exception]) -> list[T]:
    """The results by row, unless one is a failure, which is raised and names its row."""
    for row, result in sorted(results.items(), key=lambda item: item[0]):
        if isinstance(result, Exception):
            raise at_row(result, row)
    return cast(list[T], [results[row] for row in sorted(results)])


class StepRunnable(Runnable[Input, Output]):
    """A Runnable whose four entry points all run `_steps`."""

    @abstractmethod
    def _steps(self, inputs: list[Input], configs: list[RunnableConfig]) -> Steps[list[Output | Exception]]:
        """Handle a batch, returning each input's failure in its place."""

    def _one(self, input_: Input, config: RunnableConfig) -> Output:
        return all_or_raise(drive(self._steps([input_], [config])))[0]

    async def _aone(self, input_: Input, config: RunnableConfig) -> Output:
        return all_or_raise(await adrive(self._steps([input_], [config])))[0]

    def _many(self, inputs: list[Input], config: list[RunnableConfig]) -> list[Output | Exception]:
        return drive(self._steps(inputs, config))

    async def _amany(self, inputs: list[Input], config: list[RunnableConfig]) -> list[Output | Exception]:
        return await adrive(self._steps(inputs, config))

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        """Handle one input.

        Example:
            ```python
            triage.invoke("I was charged twice")
            ```

        Args:
            input: One input.
            config: LangChain's config: callbacks, tags, `max_concurrency` and so on.
            kwargs: Not used.

        Returns:
            Its result.
        """
        return self._call_with_config(cast(Any, self._one), input, config, **kwargs)

    async def ainvoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        """Handle one input without blocking the caller's loop.

        Example:
            ```python
            await triage.ainvoke("I was charged twice")
            ```

        Args:
            input: One input.
            config: LangChain's config: callbacks, tags, `max_concurrency` and so on.
            kwargs: Not used.

        Returns:
            Its result.
        """
        return await self._acall_with_config(cast(Any, self._aone), input, config, **kwargs)

    def batch(
        self,
        inputs: list[Input],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Output]:
        """Handle many inputs at once, keeping their order.

        Example:
            ```python
            triage.batch(texts, return_exceptions=True)
            ```

        Args:
            inputs: A list, a series or a data frame.
            config: LangChain's config: callbacks, tags, `max_concurrency` and so on.
            return_exceptions: Put an input's error in its place, rather than raise it.
            kwargs: Not used.

        Returns:
            A result for each input.
        """
        results = self._batch_with_config(
            cast(Any, self._many), as_list(inputs), config, return_exceptions=return_exceptions, **kwargs
        )
        return _unless_interrupted(results)

    async def abatch(
        self,
        inputs: list[Input],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Output]:
        """Handle many inputs at once without blocking the caller's loop.

        Example:
            ```python
            await triage.abatch(texts, return_exceptions=True)
            ```

        Args:
            inputs: A list, a series or a data frame.
            config: LangChain's config: callbacks, tags, `max_concurrency` and so on.
            return_exceptions: Put an input's error in its place, rather than raise it.
            kwargs: Not used.

        Returns:
            A result for each input.
        """
        results = await self._abatch_with_config(
            cast(Any, self._amany), as_list(inputs), config, return_exceptions=return_exceptions, **kwargs
        )
        return _unless_interrupted(results)


def _unless_interrupted(results: list[T]) -> list[T]:
    # With return_exceptions, LangChain hands back Ctrl-C and cancellation as if they were results.
    if results and isinstance(results[0], BaseException) and not isinstance(results[0], Exception):
        raise results[0]
    return results
