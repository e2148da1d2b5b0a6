"""The one event loop that all model traffic runs on.

Callers on any thread or loop hand their work to it. That is why limits and connections are shared,
and why sync and async calls run the same code.
"""

import asyncio
import atexit
import os
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class PerProcess(Generic[T]):
    """What each process must make for itself, since neither a fork nor a pickle can carry it over."""

    def __init__(self) -> None:
        # A child keeps its parents' entries alive: collecting them would close the parents' connections.
        self._made: dict[int, T] = {}

    def get(self, make: Callable[[], T]) -> T:
        """This process's value, made on first use."""
        process = os.getpid()
        return self._made[process] if process in self._made else self._made.setdefault(process, make())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PerProcess, ()


class _LoopThread:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="bayespe", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop)


_threads: PerProcess[_LoopThread] = PerProcess()


def run(work: Coroutine[Any, Any, T]) -> T:
    """Wait for the work on this thread. Ctrl-C cancels it."""
    future = _threads.get(_LoopThread).submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


async def arun(work: Coroutine[Any, Any, T]) -> T:
    """Wait for the work on the caller's loop. Cancelling the caller cancels it."""
    return await asyncio.wrap_future(_threads.get(_LoopThread).submit(work))


def at_exit(close: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `close` when this process ends, and not when a forked child does."""
    process = os.getpid()
    atexit.register(lambda: process == os.getpid() and run(close()))


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Await everything at once; the first failure cancels the rest."""
    work = list(work)
    if len(work) == 1:
        return [await work[0]]
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class SharedWork:
    """Lets callers who want the same thing at the same time wait for one piece of work."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Future[Any]] = {}
        self._waiting: Counter[Hashable] = Counter()

    async def join(self, key: Hashable, start: Callable[[], Awaitable[T]]) -> T:
        """Start the work unless it is under way. It is cancelled when nobody waits for it."""
        if key not in self._tasks:
            self._tasks[key] = asyncio.ensure_future(start())
        self._waiting[key] += 1
        try:
            return cast(T, await asyncio.shield(self._tasks[key]))
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key]
                self._tasks.pop(key).cancel()
