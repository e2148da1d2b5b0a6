"""The one queue and retry policy, which every request to a model passes.

Its only clock is the event loop's, so a test can drive it with a loop whose time is its own.
"""

import asyncio
import math
import random
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

from langchain_core.rate_limiters import BaseRateLimiter
from langchain_core.runnables.config import var_child_runnable_config
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from langchain_bayespe.backends.remote.replica import Replica
from langchain_bayespe.errors import ModelUnavailableError, TransientError

T = TypeVar("T")

Request = Callable[[str], Awaitable[T]]
"""Given a replica's URL, makes one attempt."""

_MOST_IN_FLIGHT = 256
_MAX_ATTEMPTS = 12
_MAX_BACKOFF = 1.0
_TIMEOUTS_A_DEADLINE = 4
_SHORTEST_DEADLINE = 5.0
# An address where nothing has ever answered is more likely wrong than starting up.
_FIRST_CONTACT_SECONDS = 2.0


class Limits(NamedTuple):
    """As on `RemoteBackend`."""

    timeout: float = 30.0
    deadline: float | None = None
    max_concurrency: int | None = None
    rate_limiter: BaseRateLimiter | None = None


class Limiter:
    """Hands each request to a replica that has room. One that keeps failing is only pinged, until it answers."""

    def __init__(self, urls: Sequence[str], limits: Limits, ping: Request[object]) -> None:
        self.replicas = {url: Replica(url, limits.max_concurrency or _MOST_IN_FLIGHT) for url in urls}
        self.interruptions = 0
        """How often a replica has gone missing or come back, and so may have been restarted."""
        self._limits, self._ping = limits, ping
        self._waiting: deque[asyncio.Future[Replica]] = deque()
        self._callers_limits: dict[int, asyncio.Semaphore] = {}
        self._pings: dict[Replica, asyncio.Task[None]] = {}
        self._alarm: asyncio.TimerHandle | None = None
        self._active = 0
        self._reached = False
        self._failing_since = math.inf
        self._last_failure: TransientError | None = None

    @property
    def capacity(self) -> int:
        """The most requests that it would ever have in flight."""
        return min(sum(each.ceiling for each in self.replicas.values()), self._limits.max_concurrency or 2**31)

    @property
    def deadline(self) -> float:
        if self._limits.deadline:
            return self._limits.deadline
        if not self._reached and self._last_failure and self._last_failure.unreachable:
            return _FIRST_CONTACT_SECONDS
        return max(_TIMEOUTS_A_DEADLINE * self._limits.timeout, _SHORTEST_DEADLINE)

    async def send(self, request: Request[T], *, to: str | None = None, generates: bool = True) -> T:
        """Send a request when there is room for it, and repeat it while that is worthwhile.

        One that is addressed `to` a replica is about the server itself, and doesn't queue. If it `generates`
        nothing, it isn't put to the rate limiter either.
        """
        clock, started, retried = asyncio.get_running_loop().time, math.inf, False

        async def attempt() -> T:
            nonlocal started, retried
            queued = clock()
            replica = self.replicas[to] if to is not None else self._take_room() or await self._wait(first=retried)
            try:
                if generates and self._limits.rate_limiter:
                    await self._limits.rate_limiter.aacquire()
                sent, retried = clock(), True
                started = min(started + sent - queued, sent)  # Waiting for our own limits is not the server's fault.
                return await self._attempt(request, replica, started, queued=to is None)
            finally:
                if to is None:
                    self._release(replica)

        def give_up(state: RetryCallState) -> bool:
            answered_at = max(each.answered_at for each in self.replicas.values())
            # A full server is alive, so a refusal counts only while nobody's request is answered.
            since = max(started, answered_at) if _failure(state).busy else started
            failures.append(not _failure(state).busy and to is None)
            return sum(failures) >= _MAX_ATTEMPTS or clock() + state.upcoming_sleep >= since + self.deadline

        failures: list[bool] = []
        if not self._active:
            self._failing_since = math.inf
        self._active += 1
        try:
            async with self._callers_limit() if to is None else nullcontext():
                return await _with_retries(attempt, give_up, queued=to is None)
        except TransientError as error:
            raise _unavailable(error, outage=to is not None) from None
        finally:
            self._active -= 1

    def _callers_limit(self) -> "asyncio.Semaphore | nullcontext[None]":
        if not (asked := (var_child_runnable_config.get() or {}).get("max_concurrency")):
            return nullcontext()
        return self._callers_limits.get(asked) or self._callers_limits.setdefault(asked, asyncio.Semaphore(asked))

    async def _attempt(self, request: Request[T], replica: Replica, started: float, *, queued: bool) -> T:
        loop, timeout = asyncio.get_running_loop(), self._limits.timeout
        sent, load = loop.time(), replica.in_flight

        alarm: asyncio.TimerHandle

        def check_patience() -> None:
            nonlocal alarm
            # Time spent behind our own earlier requests doesn't count.
            turn = max(sent, replica.queue_moved_at(sent))
            if (ends := min(turn + timeout, started + turn - sent + self.deadline)) > loop.time():
                alarm = loop.call_at(ends, check_patience)
            else:
                patience.reschedule(ends)

        alarm = loop.call_at(min(sent + timeout, started + self.deadline), check_patience)
        try:
            async with asyncio.timeout(None) as patience:
                result = await request(replica.url)
        except (TimeoutError, TransientError) as error:
            silence = f"{replica.url} gave no answer in {loop.time() - sent:.3g} s"
            self._last_failure = failure = error if isinstance(error, TransientError) else TransientError(silence)
            self._reached |= not failure.unreachable
            if queued:
                self._failing_since = min(
                    self._failing_since, max(sent, *(each.answered_at for each in self.replicas.values()))
                )
                replica.failed(failure, sent, loop.time())
                if isinstance(error, TimeoutError):
                    replica.timed_out()
            raise failure from None
        except asyncio.CancelledError:
            replica.abandoned(loop.time() - sent)
            raise
        finally:
            alarm.cancel()
        self._reached = True
        if queued:
            self._failing_since = math.inf
            replica.answered(sent, loop.time(), load, timeout)
        else:
            replica.probed(loop.time() - sent)
        return result

    def _take_room(self) -> Replica | None:
        return None if self._waiting else self._roomiest()

    def _roomiest(self) -> Replica | None:
        now, replicas = asyncio.get_running_loop().time(), self.replicas.values()
        most = self._limits.max_concurrency
        if most and sum(each.in_flight for each in replicas) >= most:
            return None
        if replica := min((each for each in replicas if each.has_room(now)), key=Replica.cost, default=None):
            replica.in_flight += 1
        return replica

    async def _wait(self, *, first: bool) -> Replica:
        turn: asyncio.Future[Replica] = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)(turn)
        self._dispatch()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self._release(turn.result())
            raise

    def _release(self, replica: Replica) -> None:
        replica.in_flight -= 1
        self._dispatch()

    def _dispatch(self) -> None:
        """Let waiting requests in, ping what is down, and end the wait of all if nothing has worked for a deadline."""
        loop = asyncio.get_running_loop()
        now, replicas = loop.time(), self.replicas.values()
        if self._waiting and all(each.is_down for each in replicas):
            self._failing_since = min(self._failing_since, now)
        outage = now >= self._failing_since + self.deadline
        while self._waiting:
            if (turn := self._waiting[0]).done():
                self._waiting.popleft()
            elif outage:
                turn.set_exception(_unavailable(self._last_failure, outage=True))
            elif replica := self._roomiest():
                turn.set_result(replica)
            else:
                break
        for each in replicas:
            if each.is_down and each not in self._pings and now >= each.paused_until:
                self._pings[each] = loop.create_task(self._try_reviving(each))
        wake = min(
            (self._failing_since + self.deadline, *(each.paused_until for each in replicas if each.paused_until > now))
        )
        if self._waiting and wake < math.inf:
            if self._alarm:
                self._alarm.cancel()
            self._alarm = loop.call_at(wake, self._dispatch)

    async def _try_reviving(self, replica: Replica) -> None:
        clock = asyncio.get_running_loop().time
        try:
            if self._limits.rate_limiter:
                await self._limits.rate_limiter.aacquire()
            await self._attempt(self._ping, replica, clock(), queued=False)
        except Exception as error:  # A refusal is an answer too.
            if isinstance(error, TransientError) and not error.busy:
                replica.failures += 1
                replica.paused_until = clock() + error.wait + _jittered(replica.failures)
                return
        finally:
            del self._pings[replica]
            asyncio.get_running_loop().call_soon(self._dispatch_if_needed)
        replica.revive()
        self.interruptions += 1
        self._failing_since = math.inf

    def _dispatch_if_needed(self) -> None:
        if self._waiting:
            self._dispatch()

    def take_down(self, url: str) -> None:
        """Send no more to a replica until it answers a ping."""
        self.interruptions += not self.replicas[url].is_down
        self.replicas[url].take_down()


async def _with_retries(
    attempt: Callable[[], Awaitable[T]], give_up: Callable[[RetryCallState], bool], *, queued: bool
) -> T:
    # Setting tenacity up costs a fifth of a request's CPU time, so it waits for the first failure.
    try:
        return await attempt()
    except TransientError as error:
        first_failure = [error]

    async def again() -> T:
        if first_failure:
            raise first_failure.pop()
        return await attempt()

    def backoff(state: RetryCallState) -> float:
        failure = _failure(state)
        if failure.busy:  # In the queue, its replica paces it.
            return failure.wait + (0 if queued else random.uniform(0, 0.1))
        return failure.wait + _jittered(state.attempt_number)

    retrying = AsyncRetrying(retry=retry_if_exception_type(TransientError), wait=backoff, stop=give_up, reraise=True)
    return await retrying(again)


def _jittered(failures: int) -> float:
    return random.uniform(0, min(0.025 * 2 ** min(failures, 10), _MAX_BACKOFF))


def _unavailable(last_failure: object, *, outage: bool) -> ModelUnavailableError:
    error = ModelUnavailableError(f"The model is unavailable. The last failure: {last_failure}")
    error.outage = outage
    return error


def _failure(state: RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error
