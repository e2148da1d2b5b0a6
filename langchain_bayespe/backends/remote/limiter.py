"""The one limiter and retry policy, which every request to a model passes."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from langchain_core.runnables.config import var_child_runnable_config
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from langchain_bayespe.backends.remote.health import Health
from langchain_bayespe.errors import ModelUnavailableError, TransientError
from langchain_bayespe.prompts.prompt import Prompt

T = TypeVar("T")

_MAX_ATTEMPTS = 12
_MAX_BACKOFF = 1.0
_IDENTIFY_TIMEOUT = 10.0


class Limiter:
    """One for each back end in each process."""

    def __init__(self, backend: Any) -> None:
        self._backend, self._health = backend, Health()
        self._limits: dict[tuple[str, int], asyncio.Semaphore] = {}

    @property
    def resumed_at(self) -> float:
        """When the model last answered after a gap long enough for a restart."""
        return self._health.resumed_at

    def _limit(self, name: str, size: int) -> asyncio.Semaphore:
        return self._limits.get((name, size)) or self._limits.setdefault((name, size), asyncio.Semaphore(size))

    async def _ping(self) -> None:
        if self._backend.rate_limiter:
            await self._backend.rate_limiter.aacquire()
        async with asyncio.timeout(min(self._backend.timeout, 5.0)):
            await self._backend.next_tokens(Prompt(("Hello",), "Answer:"), "", ())

    async def send(self, request: Callable[[], Awaitable[T]], *, identifying: bool = False) -> T:
        """Send a request when there is room for it, and repeat it while that is worthwhile."""
        backend, health = self._backend, self._health
        asked = (var_child_runnable_config.get() or {}).get("max_concurrency")
        callers_limit = self._limit("caller", asked) if asked else nullcontext()
        arrived, ends = time.monotonic(), 0.0

        async def attempt() -> T:
            nonlocal ends
            queued = time.monotonic()
            if backend.rate_limiter:
                await backend.rate_limiter.aacquire()
            started = time.monotonic()
            ends += started - queued  # Waiting for our own limiter is not the server's fault.
            seconds = min(_IDENTIFY_TIMEOUT if identifying else math.inf, backend.timeout, ends - started)
            try:
                async with asyncio.timeout(seconds):
                    result = await request()
            except TimeoutError:
                silence = TransientError(f"{backend.__repr__()} gave no answer in {seconds:.3g} s")
                health.fail(started, silence, timed_out=True)
                raise silence from None
            except TransientError as error:
                health.fail(started, error)
                raise
            health.succeed()
            return result

        def give_up(state: RetryCallState) -> bool:
            worn_out = state.attempt_number >= _MAX_ATTEMPTS and not _failure(state).busy
            return health.seems_down or worn_out or time.monotonic() + state.upcoming_sleep >= ends

        # The place is kept between attempts, so a struggling server gets fewer requests, not more.
        async with callers_limit, self._limit("all", backend.capacity):
            if health.outage_at > arrived:
                raise _unavailable(f"{backend.__repr__()} stopped answering", outage=True)
            ends = time.monotonic() + backend.deadline
            try:
                return await _with_retries(attempt, give_up)
            except TransientError as error:
                outage = identifying or (health.seems_down and await health.is_down(self._ping))
                raise _unavailable(error, outage=outage) from None


async def _with_retries(attempt: Callable[[], Awaitable[T]], give_up: Callable[[RetryCallState], bool]) -> T:
    # Setting tenacity up costs a fifth of a request's CPU time, so it waits for the first failure.
    try:
        return await attempt()
    except TransientError as error:
        first_failure = [error]

    async def again() -> T:
        if first_failure:
            raise first_failure.pop()
        return await attempt()

    retrying = AsyncRetrying(retry=retry_if_exception_type(TransientError), wait=_backoff, stop=give_up, reraise=True)
    return await retrying(again)


def _unavailable(last_failure: object, *, outage: bool) -> ModelUnavailableError:
    error = ModelUnavailableError(f"The model is unavailable. The last failure: {last_failure}")
    error.outage = outage
    return error


def _failure(state: RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _backoff(state: RetryCallState) -> float:
    ceiling = min(0.025 * 2 ** min(state.attempt_number, 10), _MAX_BACKOFF)
    return _failure(state).wait + random.uniform(0, ceiling)
