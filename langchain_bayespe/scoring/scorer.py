"""Prompts in, readings out, whatever the back end."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from langchain_bayespe import runtime
from langchain_bayespe.backends.base import Backend, ExactBackend, ModelIdentity, Reading, RemoteBackend
from langchain_bayespe.errors import ConfigurationError, ModelError
from langchain_bayespe.prompts.labels import start_alike
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.scoring.cache import DiskCache, MemoryCache
from langchain_bayespe.scoring.exact import read_exact
from langchain_bayespe.scoring.gate import through_gate
from langchain_bayespe.scoring.health import Health
from langchain_bayespe.scoring.samples import count_votes, read_sample
from langchain_bayespe.scoring.top_tokens import read_top_tokens
from langchain_bayespe.values import digest

# A server can be restarted with another model at the same address.
_RECHECK_SECONDS = 60.0


@dataclass
class _Known:
    """What this process has learnt about a back end."""

    identity: ModelIdentity | None = None
    checked_at: float = 0.0
    unconfirmed: list[tuple[MemoryCache | DiskCache, str]] = field(default_factory=list)
    """What was cached from a server since then, and may so have come from another model."""
    work: runtime.SharedWork = field(default_factory=runtime.SharedWork)


async def _identity(backend: Backend) -> ModelIdentity:
    """Load or contact the model, unless that was done a moment ago and it has not been away since."""
    known = runtime.local(backend, _Known)

    async def check() -> ModelIdentity:
        if isinstance(backend, RemoteBackend):
            identity = await through_gate(backend, backend.identify, identifying=True)
        else:
            identity = await backend.identify()
        if identity != known.identity:
            for cache, key in known.unconfirmed:
                cache.drop(key)
        known.identity, known.checked_at, known.unconfirmed = identity, time.monotonic(), []
        return identity

    stale_before = max(time.monotonic() - _RECHECK_SECONDS, runtime.local(backend, Health).resumed_at)
    if known.identity is None or known.checked_at < stale_before:
        return await known.work.join("identity", check)
    return known.identity


class Scorer:
    """Reads prompts from one identified model, through the cache."""

    def __init__(self, backend: Backend, identity: ModelIdentity, cache: bool | Path) -> None:
        self.backend = backend
        self.identity = identity
        self._known = runtime.local(backend, _Known)
        self._cache: MemoryCache | DiskCache | None = None
        if isinstance(cache, Path):
            self._cache = runtime.local(backend, DiskCache, cache)
        elif cache:
            self._cache = runtime.local(backend, MemoryCache)
        address = backend.address if isinstance(backend, RemoteBackend) and not identity.revision else ""
        # A revision names the weights already.
        facts = (fact for fact in identity if fact[0] != "weights" or not identity.revision)
        self._model_key = digest(type(backend).__name__, address, *facts)

    @classmethod
    async def connect(cls, backend: Backend, cache: bool | Path) -> Self:
        """A scorer for the model that the back end now serves."""
        return cls(backend, await _identity(backend), cache)

    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        """Each label's score as the answer to the prompt."""
        backend = self.backend
        key = digest(self._model_key, labels, prompt.turns, prompt.prefill)
        if isinstance(backend, ExactBackend):
            return await self._cached(key, partial(read_exact, backend, prompt, labels))
        if isinstance(backend, RemoteBackend) and self.identity.samples:

            async def sample() -> Reading:
                return read_sample(await through_gate(backend, partial(backend.sample, prompt)), labels)

            samples = (self._cached(f"{key}/{number}", sample) for number in range(self.identity.samples))
            return count_votes(await runtime.together(samples))
        if isinstance(backend, RemoteBackend):
            walk = partial(
                read_top_tokens,
                lambda reply: through_gate(backend, partial(backend.next_tokens, prompt, reply, labels)),
                labels,
                lead=prompt.label_lead,
                model=self.identity,
            )
            return await self._cached(key, walk)
        raise ConfigurationError(f"{backend!r} must extend ExactBackend or RemoteBackend.")

    async def _cached(self, key: str, read: Callable[[], Awaitable[Reading]]) -> Reading:
        if self._cache is None:
            return await self._fresh(key, read)
        return self._cache.get(key) or await self._known.work.join((self._cache, key), partial(self._fresh, key, read))

    async def _fresh(self, key: str, read: Callable[[], Awaitable[Reading]]) -> Reading:
        reading, remote = await read(), isinstance(self.backend, RemoteBackend)
        if remote and (changes := self.identity.differences(await _identity(self.backend))):
            raise ModelError(f"{self.backend!r} changed its model during the call: its {'; its '.join(changes)}.")
        if self._cache is not None:
            self._cache.put(key, reading)
            if remote:
                self._known.unconfirmed.append((self._cache, key))
        return reading


async def needs_codes(backend: Backend, labels: tuple[str, ...]) -> bool:
    """Whether the model's replies can't tell these labels apart, so that it must answer in codes."""
    foreign = [label for label in labels if not label.isascii()]
    if not isinstance(backend, RemoteBackend) or not (foreign or start_alike(labels)):
        return False
    identity = await _identity(backend)
    if identity.samples:
        return False
    if not identity.continues and start_alike(labels):
        return True
    return not all(await runtime.together(through_gate(backend, partial(backend.spells, each)) for each in foreign))
