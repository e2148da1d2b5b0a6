"""A model on one HTTP server, or on several replicas of it."""

import asyncio
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

from langchain_bayespe.backends.identity import ModelIdentity, Probe
from langchain_bayespe.backends.remote.base import RemoteBackend
from langchain_bayespe.backends.remote.http import checked_url
from langchain_bayespe.backends.remote.tokens import Position, probabilities
from langchain_bayespe.errors import ConfigurationError, ModelError, RequestRefusedError, TransientError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running import loop

_REST_SECONDS = 2.0
_STRAGGLER_SECONDS = 1.0
_ENOUGH_CAPACITY = 4
# Saved files hold the answers to these, so they never change.
_PROBES = (
    'Is this review good, bad or mixed?\n"The soup was warm, and the waiter had a hat."',
    'Who should read this: sales, support or legal?\n"About the thing from Tuesday."',
    "Name one animal.",
)


@dataclass(eq=False, repr=False)
class ServerBackend(RemoteBackend):
    """Spreads requests over the replicas that were last seen to serve the model."""

    _SLOTS_OPTION: ClassVar[str] = "--parallel"

    _slots: dict[str, int] = field(default_factory=dict, init=False)
    _failed_at: dict[str, float] = field(default_factory=dict, init=False)

    def _serve_from(self, urls: str | Sequence[str]) -> None:
        self._urls = tuple(map(checked_url, [urls] if isinstance(urls, str) else urls))
        self._load: loop.PerProcess[tuple[Counter[str], dict[tuple[str, int], asyncio.Semaphore]]] = loop.PerProcess()
        if not self._urls:
            raise ConfigurationError("Give at least one server URL.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.address!r})"

    @property
    def address(self) -> str:
        return " ".join(self._urls)

    @property
    def capacity(self) -> int:
        total = sum(self._slots.values()) or super().capacity
        return min(total, self.max_concurrency or total)

    @abstractmethod
    async def _inspect(self, url: str) -> tuple[ModelIdentity, int | None]:
        """The model at this URL, and how many requests it takes at once if it tells."""

    @abstractmethod
    async def _next_tokens(self, url: str, prompt: Prompt, reply: str, labels: tuple[str, ...]) -> list[Position]:
        """`next_tokens`, from one replica."""

    @abstractmethod
    async def _write(self, url: str, request: str, max_tokens: int) -> str:
        """`write`, from one replica."""

    async def next_tokens(self, prompt: Prompt, reply: str, labels: tuple[str, ...]) -> list[Position]:
        async with self._replica() as url:
            return await self._next_tokens(url, prompt, reply, labels)

    async def write(self, request: str, max_tokens: int) -> str:
        async def send() -> str:
            async with self._replica() as url:
                return await self._write(url, request, max_tokens)

        await self.connection.identity()
        try:
            return await self._limiter.send(send)
        except (LookupError, TypeError) as error:
            raise ModelError(f"{self.address} wrote no text.") from error

    async def _probes(self, url: str) -> tuple[Probe, ...]:
        """How the model answers a few prompts that leave it a wide choice."""
        probes = []
        for question in _PROBES:  # One at a time, since the server may take no more.
            [first, *_] = await self._next_tokens(url, Prompt((question,), "Answer:"), "", ())
            probes.append(tuple(probabilities(first, first=False)[:5]))
        return tuple(probes)

    def advice(self, identity: ModelIdentity) -> list[str]:
        waits = f"Prompts will wait for each other. Start the server with a higher {self._SLOTS_OPTION}."
        return [waits] if self.capacity < _ENOUGH_CAPACITY else []

    async def identify(self) -> ModelIdentity:
        found = await self._inspect_all()
        (first, (identity, _)), *others = found.items()
        for url, (other, _) in others:
            if differences := identity.differences(other):
                raise ConfigurationError(
                    f"Replicas must serve one model, but {url} differs from {first}: {'; '.join(differences)}."
                )
        ceiling = super().capacity
        self._slots = {url: min(slots or ceiling, ceiling) for url, (_, slots) in found.items()}
        return identity

    async def _inspect_all(self) -> dict[str, tuple[ModelIdentity, int | None]]:
        """The replicas that answer. One that hangs doesn't hold up the rest."""

        async def inspect(url: str) -> tuple[ModelIdentity, int | None]:
            with self._others_may_answer():
                return await self._inspect(url)

        tasks = {url: asyncio.ensure_future(inspect(url)) for url in self._urls}
        try:
            for finished in asyncio.as_completed(tasks.values()):
                try:
                    await finished
                    break
                except TransientError as error:
                    unreachable = error
            else:
                raise unreachable
            done, _ = await asyncio.wait(tasks.values(), timeout=_STRAGGLER_SECONDS)
            return {
                url: task.result()
                for url, task in tasks.items()
                if task in done and not isinstance(task.exception(), TransientError)
            }
        except (LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"{self.address} doesn't answer as {type(self).__name__} expects.") from error
        finally:
            for task in tasks.values():
                task.cancel()

    @contextmanager
    def _others_may_answer(self) -> Iterator[None]:
        """Among replicas, a 404 is a proxy whose server is gone."""
        try:
            yield
        except RequestRefusedError as refusal:
            if refusal.status == 404 and len(self._urls) > 1:
                raise TransientError(str(refusal)) from None
            raise

    @asynccontextmanager
    async def _replica(self) -> AsyncIterator[str]:
        """The least busy replica, passing over any that failed a moment ago."""
        busy, rooms = self._load.get(lambda: (Counter(), {}))
        recently = time.monotonic() - _REST_SECONDS
        slots = self._slots
        url = min(slots, key=lambda url: (self._failed_at.get(url, recently) > recently, busy[url] / slots[url]))
        busy[url] += 1
        try:
            # The gate's limit is for all replicas together, which is too much for those that are left.
            async with rooms.setdefault((url, slots[url]), asyncio.Semaphore(slots[url])):
                with self._others_may_answer():
                    yield url
        except (TransientError, asyncio.CancelledError):  # A timeout, ours or the caller's, cancels.
            self._failed_at[url] = time.monotonic()
            raise
        finally:
            busy[url] -= 1
