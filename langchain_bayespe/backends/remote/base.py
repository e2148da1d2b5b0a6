"""What all models behind requests have in common."""

import copy
import inspect
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakMethod

from langchain_core.rate_limiters import BaseRateLimiter, InMemoryRateLimiter

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading, Usage, tokens_of_spans
from langchain_bayespe.backends.remote.limiter import Limiter, Limits, Request
from langchain_bayespe.backends.remote.samples import count_votes, read_sample
from langchain_bayespe.backends.remote.tokens import Question, Reply
from langchain_bayespe.backends.remote.top_tokens import read_top_tokens
from langchain_bayespe.errors import ConfigurationError, ModelError, RequestRefusedError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.loop import PerProcess, together
from langchain_bayespe.task.labels import start_alike

T = TypeVar("T")

_LIMITER_SETTINGS = ("requests_per_second", "check_every_n_seconds", "max_bucket_size")


@dataclass(kw_only=True, eq=False, repr=False)
class RemoteBackend(Backend):
    """A model behind requests, which lists its likeliest tokens."""

    timeout: float = 30.0
    deadline: float | None = None
    max_concurrency: int | None = None
    rate_limiter: BaseRateLimiter | None = None

    _SHARED_ARGS: ClassVar[str] = """
        timeout: Seconds that one attempt at a request may take, not counting its wait behind your earlier requests.
        deadline: Seconds that a request may take with all its retries: by default four timeouts.
        max_concurrency: The most requests in flight across all callers. Below it, their number adapts to the server.
        rate_limiter: A LangChain rate limiter, asked before every attempt."""

    def __init_subclass__(cls) -> None:
        """So that `help` shows the arguments that a public back end inherits. Its docstring ends with its own."""
        if cls.__doc__ and "Args:" in cls.__doc__:
            cls.__doc__ = inspect.cleandoc(cls.__doc__).rstrip() + cls._SHARED_ARGS.replace("\n    ", "\n")

    def __post_init__(self) -> None:
        for name, above in {"timeout": 0, "deadline": 0, "max_concurrency": 0, "top_tokens": 1}.items():
            limit = getattr(self, name, None)
            if not (limit > above if isinstance(limit, int | float) else limit is None and name != "timeout"):
                raise ConfigurationError(f"{name} must be a number above {above}; got {limit!r}.")
        self._reader = 2
        self._limiters: PerProcess[Limiter] = PerProcess()
        self._resolved: dict[int, RemoteBackend | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        # LangChain's limiter holds a lock, so its settings travel instead.
        state = vars(self) | {"_resolved": {reader: None for reader, found in self._resolved.items() if found is None}}
        if type(self.rate_limiter) is InMemoryRateLimiter:
            state["rate_limiter"] = {name: getattr(self.rate_limiter, name) for name in _LIMITER_SETTINGS}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["rate_limiter"], dict):
            self.rate_limiter = InMemoryRateLimiter(**state["rate_limiter"])

    @property
    def offers(self) -> str | None:
        return "top_tokens"

    @property
    def capacity(self) -> int:
        return self.limiter.capacity

    @property
    def limiter(self) -> Limiter:
        """This process's."""
        return self._limiters.get(self._new_limiter)

    def _new_limiter(self) -> Limiter:
        limits = Limits(self.timeout, self.deadline, self.max_concurrency, self.rate_limiter)
        ping = WeakMethod(self._ping)
        return Limiter(self._replica_urls, limits, lambda url: ping()(url))  # type: ignore[misc]

    @property
    def _replica_urls(self) -> Sequence[str]:
        return [repr(self)]

    @property
    def _limit_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Limits._fields}

    async def resolve(self, fitted: ModelIdentity | None = None) -> "RemoteBackend":
        reader = fitted.reader if fitted else self._reader
        if reader not in self._resolved:
            found = (
                await self.connection.work.join("resolve", self._recognise)
                if reader == self._reader
                else self._with_reader(reader)
            )
            self._resolved[reader] = None if found is self else found
        return self._resolved[reader] or self

    async def _recognise(self) -> "RemoteBackend":
        """The back end for the kind of server that is really there."""
        return self

    def _with_reader(self, reader: int) -> Self:
        """A twin for a fit of format 1, which is asked and read just as it was then."""
        twin = copy.copy(self)
        twin._reader, twin._resolved, twin._limiters = reader, {reader: None}, PerProcess()
        twin.rate_limiter = self.rate_limiter
        vars(twin).pop("_connections", None)
        return twin

    @abstractmethod
    async def next_tokens(self, url: str, question: Question) -> Reply:
        """One attempt at the positions that follow: one, or several if the reply can't be continued."""

    async def sample(self, url: str, prompt: Prompt) -> str:
        """One attempt at a sampled reply, from a model whose identity has `samples`."""
        raise NotImplementedError

    async def spells(self, label: str) -> bool:
        """Whether the label's tokens are whole characters, so that they can be read as text."""
        return label.isascii()

    async def _ping(self, url: str) -> object:
        prompt, identity = Prompt(("Hello",), "Answer:"), self.connection.latest
        return await (
            self.sample(url, prompt) if identity.samples else self.next_tokens(url, Question(identity, prompt))
        )

    async def _send(self, request: Request[T]) -> T:
        return await self.limiter.send(request)

    async def score(self, prompt: Prompt, labels: tuple[str, ...], identity: ModelIdentity) -> Reading:
        if identity.samples:
            replies = await together(self._send(partial(self.sample, prompt=prompt)) for _ in range(identity.samples))
            return count_votes([read_sample(reply, labels, identity.reader) for reply in replies])
        return await read_top_tokens(
            lambda question: self._send(partial(self.next_tokens, question=question)),
            Question(identity, prompt, labels),
        )

    async def can_echo(self) -> bool:
        async def try_out() -> bool:
            with suppress(RequestRefusedError):
                return identity.continues and bool(await self._send(partial(self.read_back, question=hello)))
            return False

        identity = await self.connection.identity()
        hello = Question(identity, Prompt(("Hello",), "Hello there"))
        return await self.connection.once(("can echo", identity), try_out)

    async def echo(self, prompt: Prompt, identity: ModelIdentity) -> Reading:
        if not (tokens := await self._send(partial(self.read_back, question=Question(identity, prompt)))):
            raise ModelError(
                "The server no longer gives the log-probabilities of a prompt, which the member 'likelihood' needs. "
                "Start TGI with --enable-prefill-logprobs, or fit again."
            )
        spans = tokens_of_spans([end for end, _ in tokens], prompt.spans)
        likelihoods = tuple(tuple(tokens[place][1] for place in span) for span in spans)
        return Reading((), 1.0, "", usage=Usage(len(tokens), 1), likelihoods=likelihoods)

    async def read_back(self, url: str, question: Question) -> list[tuple[int, float]]:
        """One attempt at each prompt token's end, counted from the prefill's start, and its log-probability."""
        return []

    async def needs_codes(self, labels: tuple[str, ...]) -> bool:
        foreign = [label for label in labels if not label.isascii()]
        if not (foreign or start_alike(labels)) or (identity := await self.connection.identity()).samples:
            return False
        if not identity.continues and start_alike(labels):
            return True
        return not all(await together(map(self.spells, foreign)))
