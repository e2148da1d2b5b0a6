"""What one process knows of a back end and keeps for it: its identity, its caches and the work under way."""

from collections.abc import Awaitable, Callable, Hashable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar, cast
from weakref import proxy

from cachetools import LRUCache
from langchain_core.runnables.config import var_child_runnable_config

from langchain_bayespe.backends.cache import Cache, DiskCache, MemoryCache
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.backends.tracing import anyone_listens, traced
from langchain_bayespe.errors import ModelError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.loop import SharedWork
from langchain_bayespe.values import digest

T = TypeVar("T")

_KEPT_RESULTS = 64


class _Model(Protocol):
    traces_itself: ClassVar[bool]

    @property
    def address(self) -> str: ...
    async def identify(self) -> ModelIdentity: ...
    async def score(self, prompt: Prompt, labels: tuple[str, ...], identity: ModelIdentity) -> Reading: ...
    async def echo(self, prompt: Prompt, identity: ModelIdentity) -> Reading: ...


class Connection:
    """Made by `Backend.connection`. This one is to a model that can't change; a server's checks for that."""

    def __init__(self, backend: _Model) -> None:
        self.backend: _Model = proxy(backend)  # So that dropping a back end frees its model at once.
        self.kind = type(backend).__name__
        self.work = SharedWork()
        self._identity: ModelIdentity | None = None
        self._caches: dict[bool | Path, Cache] = {}
        self._model_keys: LRUCache[tuple[Cache, ModelIdentity], str] = LRUCache(_KEPT_RESULTS)
        self._kept: LRUCache[Hashable, Any] = LRUCache(_KEPT_RESULTS)

    async def identity(self) -> ModelIdentity:
        """Load or contact the model, unless it is known."""
        self._identity = self._identity or await self.work.join("identity", self.backend.identify)
        return self._identity

    @property
    def latest(self) -> ModelIdentity:
        """The identity as it was last found."""
        assert self._identity
        return self._identity

    def recall(self, cache: Cache, key: str) -> Reading | None:
        return cache.get(key)

    def keep(self, cache: Cache | None, key: str, reading: Reading) -> None:
        """Take note of a new reading, and cache it if there is a cache."""
        if cache:
            cache.put(key, reading)

    async def settle(self, readings: int, cache: Cache | None) -> None:
        """At the end of a call that made so many new readings."""

    async def once(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """A result that is made once for all callers, and kept while it is among the last few used."""
        if key not in self._kept:
            self._kept[key] = await self.work.join(key, make)
        return cast(T, self._kept[key])

    async def scorer(self, cache: bool | Path, fitted: ModelIdentity | None = None) -> "Scorer":
        """A scorer for the model that the back end now serves, which reads it as it was read for a fit."""
        served = await self.identity()
        identity = served.read_as(fitted)
        if not cache:
            return Scorer(self, served, identity, None, "")
        if cache not in self._caches:
            self._caches[cache] = DiskCache(cache) if isinstance(cache, Path) else MemoryCache()
        store = self._caches[cache]
        if (key := self._model_keys.get((store, identity))) is None:
            # A revision names the weights already, wherever they are served.
            named = identity.model_dump(exclude={"probes", "weights"} if identity.revision else {"probes"})
            model = digest(self.kind, "" if identity.revision else self.backend.address, named)
            key = self._model_keys[store, identity] = store.model_key(model, identity)
        return Scorer(self, served, identity, store, key)


class Scorer:
    """Reads prompts from one identified model, through the cache. Bulk work goes inside `async with`."""

    def __init__(
        self,
        connection: Connection,
        served: ModelIdentity,
        identity: ModelIdentity,
        cache: Cache | None,
        model_key: str,
    ) -> None:
        self.served, self.identity = served, identity
        self._connection, self._cache, self._model_key = connection, cache, model_key
        self._new_readings = 0

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        readings, self._new_readings = self._new_readings, 0
        if readings and isinstance(error, Exception | None):
            await self._connection.settle(readings, self._cache)
            if error is None:
                self._require(self._connection.latest)

    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        """Each label's score as the answer to the prompt."""
        if self._cache is None:
            return await self._fresh(prompt, labels, "")
        key = digest(self._model_key, labels, prompt.turns, prompt.prefill, prompt.place, *prompt.spans)
        connection, fresh = self._connection, partial(self._fresh, prompt, labels, key)
        if (known := connection.recall(self._cache, key)) and known.has_features >= prompt.with_features:
            return known
        return await connection.work.join((self._cache, key, prompt.with_features), fresh)

    async def _fresh(self, prompt: Prompt, labels: tuple[str, ...], key: str) -> Reading:
        connection = self._connection
        backend = connection.backend
        read = partial(backend.echo, prompt) if prompt.spans else partial(backend.score, prompt, labels)
        if self._is_traced() and not backend.traces_itself:
            reading = await traced(partial(read, self.identity), prompt, connection.kind, self.identity.name)
        else:
            reading = await read(self.identity)
        self._require(await connection.identity())
        connection.keep(self._cache, key, reading)
        self._new_readings += 1
        return reading

    def _is_traced(self) -> bool:
        callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
        return bool(getattr(callbacks, "handlers", callbacks)) or self._context_listens

    @cached_property
    def _context_listens(self) -> bool:
        return anyone_listens()

    def _require(self, now: ModelIdentity) -> None:
        if changes := self.served.differences(now):
            raise ModelError(f"The server changed its model during the call: its {'; its '.join(changes)}.")
