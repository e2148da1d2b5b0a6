"""The one limiter and retry policy, which every request to a model passes."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TypeVar

from langchain_core.runnables.config import var_child_runnable_config
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from langchain_bayespe import runtime
from langchain_bayespe.backends.base import RemoteBackend
from langchain_bayespe.errors import ModelUnavailableError, TransientError

T = TypeVar("T")

_MAX_ATTEMPTS = 12
_MAX_BACKOFF = 1.0
_OUTAGE_FAILURES = 9
_OUTAGE_SECONDS = 2.0
_FORGET_SECONDS = 5.0


class _Health:
    """Tells scattered failures from an outage: a run of them, over some time, with no success."""

    def __init__(self) -> None:
        self.succeeded_at = self.failed_at = self.failing_since = -float("inf")
        self.failures = 0

    def succeed(self) -> None:
        self.succeeded_at, self.failures = time.monotonic(), 0

    def fail(self, started: float, *, weight: int = 1, excused: float = 0.0) -> None:
        if started < self.succeeded_at:
            return  # The server answered someone while this attempt ran.
        if not self.failures or started > self.failed_at + _FORGET_SECONDS:
            self.failures, self.failing_since = 0, started + excused
        self.failures += weight
        self.failed_at = time.monotonic() + excused

    @property
    def is_down(self) -> bool:
        return self.failures >= _OUTAGE_FAILURES and time.monotonic() - self.failing_since >= _OUTAGE_SECONDS


async def through_gate(backend: RemoteBackend, send: Callable[[], Awaitable[T]], *, timeout: float = 0) -> T:
    """Send a request when there is room for it, and repeat it while that is worthwhile."""
    asked = (var_child_runnable_config.get() or {}).get("max_concurrency")
    callers_limit = runtime.local(backend, _callers_limit, asked) if asked else nullcontext()
    health = runtime.local(backend, _Health)
    ends = 0.0

    async def attempt() -> T:
        nonlocal ends
        queued = time.monotonic()
        if backend.rate_limiter:
            await backend.rate_limiter.aacquire()
        started = time.monotonic()
        ends += started - queued  # Waiting for our own limiter is not the server's fault.
        seconds = min(timeout or backend.timeout, backend.timeout, ends - started)
        try:
            async with asyncio.timeout(seconds):
                result = await send()
        except TimeoutError:
            health.fail(started, weight=3)  # A wait this long says more than a quick refusal.
            raise TransientError(f"{backend!r} gave no answer in {seconds:.3g} s") from None
        except TransientError as error:
            health.fail(started, excused=error.wait)
            raise
        health.succeed()
        return result

    def give_up(state: RetryCallState) -> bool:
        worn_out = state.attempt_number >= _MAX_ATTEMPTS and not _failure(state).busy
        return health.is_down or worn_out or time.monotonic() + state.upcoming_sleep >= ends

    # The place is kept between attempts, so a struggling server gets fewer requests, not more.
    async with callers_limit, runtime.local(backend, asyncio.Semaphore, backend.capacity):
        ends = time.monotonic() + backend.deadline
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransientError), wait=_backoff, stop=give_up, reraise=True
        )
        try:
            return await retrying(attempt)
        except TransientError as error:
            raise ModelUnavailableError(f"The model is unavailable. The last failure: {error}") from None


def _callers_limit(limit: int) -> asyncio.Semaphore:
    return asyncio.Semaphore(limit)


def _failure(state: RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _backoff(state: RetryCallState) -> float:
    ceiling = min(0.025 * 2 ** min(state.attempt_number, 10), _MAX_BACKOFF)
    return _failure(state).wait + random.uniform(0, ceiling)
