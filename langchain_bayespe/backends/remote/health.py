"""Telling an outage from scattered failures, and from inputs that a server fails on."""

import math
import time
from collections.abc import Awaitable, Callable

from langchain_bayespe.errors import BayesPEError, TransientError
from langchain_bayespe.running import loop

_OUTAGE_FAILURES = 9
_OUTAGE_SECONDS = 2.0
_FORGET_SECONDS = 5.0
_RESTART_SECONDS = 0.5


class Health:
    """A back end's latest run of failures with no success."""

    def __init__(self) -> None:
        self._succeeded_at = self._failed_at = self._failing_since = -math.inf
        self._failures = 0
        self._probes = loop.SharedWork()
        self.outage_at = -math.inf
        """When an outage was last confirmed."""
        self.resumed_at = -math.inf
        """When it last answered after a gap long enough for a restart."""

    def succeed(self) -> None:
        now = time.monotonic()
        if self._failures and now - self._failing_since >= _RESTART_SECONDS:
            self.resumed_at = now
        self._succeeded_at, self._failures = now, 0

    def fail(self, started: float, error: TransientError, *, timed_out: bool = False) -> None:
        if started < self._succeeded_at:
            return  # The server answered someone while this attempt ran.
        if not self._failures or started > self._failed_at + _FORGET_SECONDS:
            self._failures, self._failing_since = 0, started + (error.wait if error.busy else 0)
        # A long wait, suffered or announced, says more than a quick refusal.
        self._failures += 3 if timed_out else 1 if error.busy else 1 + int(error.wait)
        self._failed_at = time.monotonic() + error.wait

    @property
    def seems_down(self) -> bool:
        return self._failures >= _OUTAGE_FAILURES and time.monotonic() - self._failing_since >= _OUTAGE_SECONDS

    async def is_down(self, ping: Callable[[], Awaitable[object]]) -> bool:
        """Whether a trivial request fails too. If it doesn't, the failed requests were to blame."""
        return await self._probes.join(None, lambda: self._probe(ping))

    async def _probe(self, ping: Callable[[], Awaitable[object]]) -> bool:
        started = time.monotonic()
        try:
            await ping()
        except (TransientError, TimeoutError):
            if self._succeeded_at < started:
                self.outage_at = time.monotonic()
                return True
        except BayesPEError:
            pass  # A refusal is an answer.
        self.succeed()
        return False
