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
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

T = TypeVar("T")


class _Process:
    """What neither a fork nor a pickle can carry over."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.locals: WeakKeyDictionary[object, dict[Hashable, object]] = WeakKeyDictionary()


# A child keeps its parents' entries alive: collecting them would close the parents' connections.
_processes = [_Process()]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _processes.append(_Process()))


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    process = _processes[-1]
    with process.lock:
        if process.loop is None:
            process.loop = asyncio.new_event_loop()
            threading.Thread(target=process.loop.run_forever, name="bayespe", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, process.loop)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Wait for the work on this thread. Ctrl-C cancels it."""
    future = _submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


async def arun(work: Coroutine[Any, Any, T]) -> T:
    """Wait for the work on the caller's loop. Cancelling the caller cancels it."""
    return await asyncio.wrap_future(_submit(work))


def local(owner: object, make: Callable[..., T], *arguments: Hashable) -> T:
    """This process's `make(*arguments)` for the owner: made on first use, dropped with the owner."""
    made = _processes[-1].locals.setdefault(owner, {})
    key = (make, *arguments)
    if key not in made:
        made[key] = make(*arguments)
    return cast(T, made[key])


def at_exit(close: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `close` when this process ends, and not when a forked child does."""
    process = _processes[-1]
    atexit.register(lambda: process is _processes[-1] and run(close()))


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
