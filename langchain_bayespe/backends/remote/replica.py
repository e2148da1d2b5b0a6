"""How many requests one server should have in flight, learnt from its latency and its refusals."""

import math
import random
from collections import deque

from langchain_bayespe.errors import TransientError

# Few enough for one slow worker, and enough for all the prompts of an input.
_FIRST_LIMIT = 8
_FAILURES_UNTIL_DOWN = 5
_BACK_OFF = 0.9
_LONGEST_PAUSE = 0.25
_HARMLESS_SECONDS = 1.0


class Replica:
    """It has no clock of its own: each method is told the time."""

    def __init__(self, url: str, ceiling: int) -> None:
        self.url = url
        self.ceiling = ceiling
        self.limit: float = _FIRST_LIMIT
        self.in_flight = 0
        self.latency = 0.0
        """A running mean."""
        self.unloaded_latency = math.inf
        self.paused_until = 0.0
        self.failures = 0
        """Since its last answer."""
        self._refusals = 0
        self._was_refused = False
        self._answers: deque[tuple[float, float]] = deque([(-math.inf, -math.inf)], maxlen=256)

    @property
    def is_down(self) -> bool:
        return self.failures >= _FAILURES_UNTIL_DOWN

    @property
    def answered_at(self) -> float:
        return self._answers[-1][1]

    def has_room(self, now: float) -> bool:
        return self.in_flight + 1 <= min(self.limit, self.ceiling) and now >= self.paused_until and not self.is_down

    def cost(self) -> tuple[bool, float]:
        """The replica with the lowest gets the next request."""
        return self.failures > 0, (self.in_flight + 1) * (self.latency + 0.01)

    def queue_moved_at(self, sent: float) -> float:
        """When it last answered a request from before this one, which may until then have been waiting its turn."""
        return max((answered for earlier, answered in self._answers if earlier <= sent), default=-math.inf)

    def answered(self, sent: float, now: float, load: int, timeout: float) -> None:
        """`load` is how many were in flight when the request was sent."""
        seconds = now - sent
        self._answers.append((sent, now))
        self.failures = self._refusals = 0
        self.latency += (seconds - self.latency) / (4 if self.latency else 1)
        # With next to no queue, a slow answer shows long prompts, which fewer requests would not speed up.
        self.unloaded_latency = seconds if load <= 2 else min(self.unloaded_latency, seconds)
        # A queue that is nearly a timeout long would shut other jobs out.
        longest = max(timeout / 3, min(2.5 * self.unloaded_latency, 0.6 * timeout))
        if seconds > max(longest, 1.1 * self.unloaded_latency):
            self.limit = max(min(self.limit, load * longest / seconds), 1)
        elif seconds < min(max(3 * self.unloaded_latency, _HARMLESS_SECONDS), longest) and load >= self.limit / 2:
            self.limit = min(self.limit + (1 / self.limit if self._was_refused else 1), max(self.ceiling, _FIRST_LIMIT))

    def failed(self, error: TransientError, sent: float, now: float) -> None:
        if error.busy:
            # Leaving a little room is what lets another job in.
            self.limit = max(min(self.limit, _BACK_OFF * (self.in_flight - 1)), 1)
            self._was_refused, self._refusals = True, self._refusals + 1
        elif sent >= self.answered_at:  # Otherwise it has answered someone since.
            self.failures += 1
        # With others in flight, their answers pace the next request.
        alone = error.busy and self.in_flight <= 1
        pause = min(0.005 * 2 ** min(self._refusals, 10), _LONGEST_PAUSE, self.latency / 4 or 1) if alone else 0
        self.paused_until = max(self.paused_until, now + error.wait + random.uniform(0, pause))

    def probed(self, seconds: float) -> None:
        """One that is slow to be tried out starts with few requests, as other jobs may be about to fill it too."""
        if not self.latency and seconds > _HARMLESS_SECONDS:
            self.limit = min(self.limit, 2)

    def timed_out(self) -> None:
        """A server that queues without refusing, shared with other jobs, shows its overload in no other way."""
        self.limit = max(self.limit / 2, 1)

    def abandoned(self, seconds: float) -> None:
        """A caller gave up waiting. That is no failure, but the answer would have taken at least this long."""
        self.latency = max(self.latency, seconds)

    def take_down(self) -> None:
        self.failures = _FAILURES_UNTIL_DOWN

    def revive(self) -> None:
        self.failures, self._was_refused = 0, False
