"""A connection to a server, which may be restarted with another model at the same address."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakMethod

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.cache import Cache
from langchain_bayespe.backends.connection import Connection
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.backends.remote.limiter import Limiter
from langchain_bayespe.errors import ModelUnavailableError
from langchain_bayespe.running import loop

# Asking a server for its model's name is nearly free. Probes take generations, and get a fortieth of its time.
_NAMED_SECONDS = 1.0
_PROBED_SECONDS = 60.0
_READINGS_A_PROBE = 40
_READINGS_WORTH_A_CHECK = 10
_MOST_UNCONFIRMED = 5000
_SETTLE_SECONDS = 2.0


class WatchedConnection(Connection):
    """A reading joins its cache only once a later check has found the same model, with no interruption between."""

    def __init__(
        self, backend: Backend, limiter: Limiter, is_renamed: "WeakMethod[Callable[[], Awaitable[bool]]]"
    ) -> None:
        super().__init__(backend)
        self._limiter, self._is_renamed = limiter, is_renamed
        self._unconfirmed: dict[tuple[Cache, str], Reading] = {}
        self._checked_at = self._good_until = self._name_good_until = -math.inf
        self._interruptions = 0
        self._saves_at_exit = False

    async def identity(self) -> ModelIdentity:
        interrupted = self._interruptions != self._limiter.interruptions
        if interrupted or time.monotonic() > self._good_until or len(self._unconfirmed) > _MOST_UNCONFIRMED:
            await self.work.join("identity", self._check)
        elif time.monotonic() > self._name_good_until:
            await self.work.join("name", self._check_name)
        return self.latest

    async def _check_name(self) -> None:
        if (is_renamed := self._is_renamed()) and await is_renamed():
            await self.work.join("identity", self._check)
        self._name_good_until = time.monotonic() + _NAMED_SECONDS

    def recall(self, cache: Cache, key: str) -> Reading | None:
        return cache.get(key) or self._unconfirmed.get((cache, key))

    def keep(self, cache: Cache | None, key: str, reading: Reading) -> None:
        if cache:
            self._unconfirmed[cache, key] = reading
            if cache.lasts and not self._saves_at_exit:  # For a run that Ctrl-C ends.
                self._saves_at_exit = True
                loop.at_exit(self._save_what_is_left)

    async def settle(self, readings: int, cache: Cache | None) -> None:
        if (cache and cache.lasts) or readings >= max(
            _READINGS_A_PROBE * len(self.latest.probes), _READINGS_WORTH_A_CHECK
        ):
            ended = time.monotonic()
            # A server that has gone away since takes none of its answers back.
            with suppress(ModelUnavailableError, TimeoutError):
                async with asyncio.timeout(_SETTLE_SECONDS + 10 * self._latency):
                    while self._checked_at < ended:
                        await self.work.join("identity", self._check)
                        await asyncio.sleep(0)  # A finished check is joined again until its other callers have left.

    async def _save_what_is_left(self) -> None:
        if self._unconfirmed:
            with suppress(Exception):
                await self.settle(_MOST_UNCONFIRMED, None)

    @property
    def _latency(self) -> float:
        return max(each.latency for each in self._limiter.replicas.values())

    async def _check(self) -> None:
        started, read_before = time.monotonic(), list(self._unconfirmed)
        try:
            identity = await self.backend.identify()
        except Exception:
            self._unconfirmed.clear()
            self._good_until = -math.inf
            raise
        same = self._identity is not None and not self._identity.differences(identity)
        if not same or self._interruptions != self._limiter.interruptions:
            self._unconfirmed.clear()
        # The first identity stays, so that probes are always held against the same answers.
        self._identity = self._identity if same else identity
        self._checked_at, self._interruptions = started, self._limiter.interruptions
        unloaded = min(each.unloaded_latency for each in self._limiter.replicas.values())
        probing = _READINGS_A_PROBE * len(identity.probes) * min(unloaded, time.monotonic() - started)
        self._good_until = time.monotonic() + (max(_PROBED_SECONDS, probing) if identity.probes else _NAMED_SECONDS)
        self._name_good_until = time.monotonic() + _NAMED_SECONDS
        for cache, key in read_before:
            if reading := self._unconfirmed.pop((cache, key), None):
                cache.put(key, reading)
