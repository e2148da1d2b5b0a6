"""What all models behind requests have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from langchain_core.rate_limiters import BaseRateLimiter, InMemoryRateLimiter

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.connection import Connection
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.backends.remote.limiter import Limiter
from langchain_bayespe.backends.remote.samples import count_votes, read_sample
from langchain_bayespe.backends.remote.tokens import Position
from langchain_bayespe.backends.remote.top_tokens import read_top_tokens
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.loop import together
from langchain_bayespe.task.labels import start_alike

_SECONDS = ("timeout", "deadline")
_LIMITER_SETTINGS = ("requests_per_second", "check_every_n_seconds", "max_bucket_size")


class RemoteConnection(Connection):
    """A connection whose requests all pass one limiter."""

    def __init__(self, backend: "RemoteBackend") -> None:
        super().__init__(backend)
        self.limiter = Limiter(self.backend)

    def _stale_before(self) -> float:
        return max(super()._stale_before(), self.limiter.resumed_at)

    async def _identify(self) -> ModelIdentity:
        return await self.limiter.send(self.backend.identify, identifying=True)


@dataclass(kw_only=True, eq=False, repr=False)
class RemoteBackend(Backend):
    """A model behind requests, which lists its likeliest tokens."""

    timeout: float = 30.0
    """Seconds that one attempt at a request may take."""

    deadline: float = 120.0
    """Seconds that a request may take with all its retries."""

    max_concurrency: int | None = None
    """Requests in flight across all callers: by default 64 a server, and never more than it takes."""

    rate_limiter: BaseRateLimiter | None = None
    """Asked before every attempt."""

    def __post_init__(self) -> None:
        for name, above in {"timeout": 0, "deadline": 0, "max_concurrency": 0, "top_tokens": 1}.items():
            limit = getattr(self, name, None)
            if not (limit > above if isinstance(limit, int | float) else limit is None and name not in _SECONDS):
                raise ConfigurationError(f"{name} must be a number above {above}; got {limit!r}.")

    def __getstate__(self) -> dict[str, Any]:
        # LangChain's limiter holds a lock, so its settings travel instead.
        if type(self.rate_limiter) is InMemoryRateLimiter:
            return vars(self) | {"rate_limiter": {name: getattr(self.rate_limiter, name) for name in _LIMITER_SETTINGS}}
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["rate_limiter"], dict):
            self.rate_limiter = InMemoryRateLimiter(**state["rate_limiter"])

    @property
    def capacity(self) -> int:
        """The most requests to have in flight."""
        return self.max_concurrency or 64

    def _connect(self) -> Connection:
        return RemoteConnection(self)

    @property
    def _limiter(self) -> Limiter:
        return cast(RemoteConnection, self.connection).limiter

    async def score(self, prompt: Prompt, labels: tuple[str, ...], identity: ModelIdentity) -> Reading:
        send = self._limiter.send
        if identity.samples:
            replies = await together(send(partial(self.sample, prompt)) for _ in range(identity.samples))
            return count_votes([read_sample(reply, labels) for reply in replies])
        return await read_top_tokens(
            lambda reply: send(partial(self.next_tokens, prompt, reply, labels)),
            labels,
            lead=prompt.label_lead,
            model=identity,
        )

    async def needs_codes(self, labels: tuple[str, ...]) -> bool:
        foreign = [label for label in labels if not label.isascii()]
        if not (foreign or start_alike(labels)) or (identity := await self.connection.identity()).samples:
            return False
        if not identity.continues and start_alike(labels):
            return True
        return not all(await together(self._limiter.send(partial(self.spells, label)) for label in foreign))

    @abstractmethod
    async def next_tokens(self, prompt: Prompt, reply: str, labels: tuple[str, ...]) -> list[Position]:
        """The positions that follow the prefill and `reply`: one, or several if it can't continue."""

    async def sample(self, prompt: Prompt) -> str:
        """One sampled reply, from a model whose identity has `samples`."""
        raise NotImplementedError

    async def spells(self, label: str) -> bool:
        """Whether the label's tokens are whole characters, so that they can be read as text."""
        return label.isascii()
