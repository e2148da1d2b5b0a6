"""Looking again at what can change behind our back, at a small and steady cost."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_TIME_SHARE = 0.02
_LONGEST_PAUSE = 60.0


class Recheck(Generic[T]):
    """The latest result of a check, which is repeated as often as 2% of the time allows and at least once a minute."""

    def __init__(self, check: Callable[[], T]) -> None:
        self._check = check
        self._latest: tuple[T, float] | None = None

    @property
    def due(self) -> bool:
        """Whether `result` would run the check, which may block."""
        return self._latest is None or time.monotonic() >= self._latest[1]

    def result(self, *, fresh: bool = False) -> T:
        if self._latest is None or self.due or fresh:
            started = time.monotonic()
            found = self._check()
            pause = min((time.monotonic() - started) / _MOST_TIME_SHARE, _LONGEST_PAUSE)
            self._latest = found, time.monotonic() + pause
        return self._latest[0]

    async def aresult(self) -> T:
        return await asyncio.to_thread(self.result) if self._latest is None or self.due else self._latest[0]

    def __reduce__(self) -> tuple[type, tuple[Callable[[], T]]]:
        return Recheck, (self._check,)  # Another process has another clock.
