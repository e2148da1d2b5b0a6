"""What one process knows of a back end and keeps for it: its identity, its caches and the work under way."""

import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast
from weakref import proxy

from cachetools import LRUCache

from langchain_bayespe.backends.cache import Cache, DiskCache, MemoryCache
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.errors import ModelError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.loop import SharedWork
from langchain_bayespe.values import digest

T = TypeVar("T")

# A server can be restarted with another model at the same address.
_RECHECK_SECONDS = 60.0
_KEPT_RESULTS = 64


class _Model(Protocol):
    @property
    def address(self) -> str: ...
    async def identify(self) -> ModelIdentity: ...
    async def score(self, prompt: Prompt, labels: tuple[str, ...], identity: ModelIdentity) -> Reading: ...


class Connection:
    """Made by `Backend.connection`."""

    def __init__(self, backend: _Model) -> None:
        self.backend: _Model = proxy(backend)  # So that dropping a back end frees its model at once.
        self.work = SharedWork()
        self.unconfirmed: list[tuple[Cache, str]] = []
        """What was cached since the identity was checked, and may so have come from another model."""
        self._kind = type(backend).__name__
        self._identity: ModelIdentity | None = None
        self._checked_at = 0.0
        self._caches: dict[bool | Path, Cache] = {}
        self._kept: LRUCache[Hashable, Any] = LRUCache(_KEPT_RESULTS)

    async def identity(self) -> ModelIdentity:
        """Load or contact the model, unless that was done a moment ago and it has not been away since."""
        if self._identity is None or self._checked_at < self._stale_before():
            return await self.work.join("identity", self._check)
        return self._identity

    def _stale_before(self) -> float:
        return time.monotonic() - _RECHECK_SECONDS

    async def _identify(self) -> ModelIdentity:
        return await self.backend.identify()

    async def _check(self) -> ModelIdentity:
        identity = await self._identify()
        if self._identity is None or self._identity.differences(identity):
            for cache, key in self.unconfirmed:
                cache.drop(key)
            self._identity = identity
        self._checked_at, self.unconfirmed = time.monotonic(), []
        return self._identity

    async def once(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """A result that is made once for all callers, and kept while it is among the last few used."""
        if key not in self._kept:
            self._kept[key] = await self.work.join(key, make)
        return cast(T, self._kept[key])

    async def scorer(self, cache: bool | Path) -> "Scorer":
        """A scorer for the model that the back end now serves."""
        identity = await self.identity()
        if not cache:
            return Scorer(self, identity, None, "")
        if cache not in self._caches:
            self._caches[cache] = DiskCache(cache) if isinstance(cache, Path) else MemoryCache()
        # A revision names the weights already, wherever they are served.
        named = identity.model_dump(exclude={"probes", "weights"} if identity.revision else {"probes"})
        model = digest(self._kind, "" if identity.revision else self.backend.address, named)
        return Scorer(self, identity, self._caches[cache], self._caches[cache].model_key(model, identity))


class Scorer:
    """Reads prompts from one identified model, through the cache."""

    def __init__(self, connection: Connection, identity: ModelIdentity, cache: Cache | None, model_key: str) -> None:
        self.identity = identity
        self._connection, self._cache, self._model_key = connection, cache, model_key

    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        """Each label's score as the answer to the prompt."""
        if self._cache is None:
            return await self._fresh(prompt, labels, "")
        key = digest(self._model_key, labels, prompt.turns, prompt.prefill)
        fresh = partial(self._fresh, prompt, labels, key)
        return self._cache.get(key) or await self._connection.work.join((self._cache, key), fresh)

    async def _fresh(self, prompt: Prompt, labels: tuple[str, ...], key: str) -> Reading:
        connection = self._connection
        reading = await connection.backend.score(prompt, labels, self.identity)
        if changes := self.identity.differences(await connection.identity()):
            raise ModelError(f"The server changed its model during the call: its {'; its '.join(changes)}.")
        if self._cache is not None:
            self._cache.put(key, reading)
            connection.unconfirmed.append((self._cache, key))
        return reading
