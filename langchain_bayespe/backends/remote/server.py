"""A model on one HTTP server, or on several replicas of it."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar
from weakref import WeakMethod

from pydantic import SecretStr

from langchain_bayespe.backends.connection import Connection
from langchain_bayespe.backends.identity import ModelIdentity, Probe
from langchain_bayespe.backends.remote import masks
from langchain_bayespe.backends.remote.base import RemoteBackend
from langchain_bayespe.backends.remote.http import as_secret, checked_url, request_json
from langchain_bayespe.backends.remote.limiter import Request
from langchain_bayespe.backends.remote.tokens import Question, Reply, probabilities
from langchain_bayespe.backends.remote.watch import WatchedConnection
from langchain_bayespe.errors import (
    BayesPEError,
    ConfigurationError,
    ModelError,
    ModelUnavailableError,
    RequestRefusedError,
    TransientError,
)
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.values import digest

T = TypeVar("T")

_STRAGGLER_SECONDS = 1.0
_ENOUGH_CAPACITY = 4
_MASK_ATTEMPTS = 5
_BRIEF_ATTEMPTS = 3
# Saved files hold the answers to these, so they never change.
PROBES = tuple(
    Prompt((question,), "Answer:")
    for question in (
        'Is this review good, bad or mixed?\n"The soup was warm, and the waiter had a hat."',
        'Who should read this: sales, support or legal?\n"About the thing from Tuesday."',
        "Name one animal.",
    )
)


@dataclass(kw_only=True, eq=False, repr=False)
class ServerBackend(RemoteBackend):
    """A subclass says how one replica is identified and asked. What a server can do is found by trying it."""

    headers: Mapping[str, Any] | None = None
    extra_body: Mapping[str, Any] | None = None
    _SHARED_ARGS = f"""{RemoteBackend._SHARED_ARGS}
        headers: Sent with every request, and kept as secret as a key.
        extra_body: More fields for every generation request. A saved classifier needs the same ones."""
    _SLOTS_OPTION: ClassVar[str] = "--parallel"

    def _serve_from(self, urls: str | Sequence[str]) -> None:
        self._urls = tuple(map(checked_url, [urls] if isinstance(urls, str) else urls))
        if not self._urls:
            raise ConfigurationError("Give at least one server URL.")
        given = {
            name: value if isinstance(value, SecretStr) else str(value) for name, value in (self.headers or {}).items()
        }
        self.headers = {name: secret for name, value in given.items() if (secret := as_secret(value))}
        self._abilities: dict[str, tuple[tuple[ModelIdentity, int], ModelIdentity]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.address!r})"

    @property
    def address(self) -> str:
        return " ".join(self._urls)

    @property
    def roots(self) -> list[str]:
        """The replicas' URLs without the `/v1` of OpenAI's routes."""
        return [url.removesuffix("/v1") for url in self._urls]

    @property
    def _replica_urls(self) -> Sequence[str]:
        return self._urls

    @property
    def _shared_settings(self) -> dict[str, Any]:
        """For another class that takes over this address."""
        return self._limit_settings | {"headers": self._headers(self._urls[0]), "extra_body": self.extra_body}

    def _connect(self) -> Connection:
        return WatchedConnection(self, self.limiter, WeakMethod(self.is_renamed))

    @abstractmethod
    async def _describe(self, url: str) -> tuple[ModelIdentity, int | None]:
        """The model as this replica names it, and its slots if it tells. Asked often, so it is cheap."""

    @abstractmethod
    async def _try_out(self, url: str, described: ModelIdentity) -> ModelIdentity:
        """The same, with what the replica can do. It is asked again after an interruption."""

    @abstractmethod
    async def _write(self, url: str, question: Question, max_tokens: int) -> str:
        """One attempt at `write`."""

    def _needs_probes(self, identity: ModelIdentity) -> bool:
        return not identity.revision

    def _key(self, url: str) -> SecretStr | None:
        return None

    def _headers(self, url: str) -> dict[str, SecretStr]:
        headers = dict(self.headers or {})
        if (key := self._key(url)) and "authorization" not in map(str.lower, headers):
            headers["Authorization"] = SecretStr(f"Bearer {key.get_secret_value()}")
        return headers

    async def _post(self, url: str, route: str, body: Any = None) -> tuple[Any, Mapping[str, str]]:
        """One attempt. A route that starts with `//` is at the server's root."""
        address = url.removesuffix("/v1") + route[1:] if route.startswith("//") else url + route
        return await request_json(address, self._headers(url), body)

    async def _look_up(self, url: str, route: str, body: Any = None) -> Any:
        """Ask one replica about itself."""
        return (await self.limiter.send(partial(self._post, route=route, body=body), to=url, generates=False))[0]

    async def _try(self, url: str, question: Question) -> Reply:
        return await self.limiter.send(partial(self.next_tokens, question=question), to=url)

    async def _send(self, request: Request[T]) -> T:
        return await self.limiter.send(request if len(self._urls) == 1 else partial(others_may_answer, request))

    async def _ping(self, url: str) -> object:
        return await others_may_answer(super()._ping, url)

    async def write(self, request: str, max_tokens: int) -> str:
        question = Question(await self.connection.identity(), Prompt((request,), ""))
        try:
            return await self._send(partial(self._write, question=question, max_tokens=max_tokens))
        except (LookupError, TypeError) as error:
            raise ModelError(f"{self.address} wrote no text.") from error

    async def identify(self) -> ModelIdentity:
        found = await self._ask_replicas(self._inspect)
        (first, identity), *others = found.items()
        for url, other in others:
            if differences := identity.differences(other) or other.differences(identity):
                raise ConfigurationError(
                    f"Replicas must serve one model, but {url} differs from {first}: {'; '.join(differences)}."
                )
        for url in set(self._urls) - set(found):
            self.limiter.take_down(url)
        return identity

    async def _inspect(self, url: str) -> ModelIdentity:
        described, slots = await self._describe(url)
        replica, circumstances = self.limiter.replicas[url], (described, self.limiter.interruptions)
        replica.ceiling = min(slots, self.max_concurrency or slots) if slots else replica.ceiling
        if self._abilities.get(url, (None,))[0] != circumstances:
            options = digest(sorted(self.extra_body.items())) if self.extra_body else ""
            plain = described.model_copy(update={"options": options, "reader": self._reader})
            self._abilities[url] = circumstances, await self._try_out(url, plain)
        identity = self._abilities[url][1]
        if self._reader == 1 or not self._needs_probes(identity):
            return identity
        return identity.model_copy(
            update={"probes": tuple([await self._probe(url, identity, each) for each in PROBES])}
        )

    async def _probe(self, url: str, identity: ModelIdentity, prompt: Prompt) -> Probe:
        # Without the template that we apply, which is the user's to choose and says nothing of the weights.
        bare = identity.model_copy(update={"template": (("", "\n\n"),)})
        positions, _ = await self._try(url, Question(bare, prompt))
        return tuple(probabilities(positions[0], first=False)[:5]) if positions else ()

    async def _can_mask(self, url: str, identity: ModelIdentity) -> bool:
        plain = Question(identity, Prompt(("Hello",), ""))

        async def attempt(url: str) -> bool | None:
            try:
                positions, _ = await self.next_tokens(url, plain._replace(mask=masks.PROBE.regex))
                return masks.PROBE.is_honoured(probabilities(positions[0], first=False))
            except TransientError as error:
                if error.busy:
                    raise
                return None
            except ModelError:
                return False

        # A server that keeps failing on a mask, and answers without one in between, is not down.
        for _ in range(_MASK_ATTEMPTS):
            if (works := await self.limiter.send(attempt, to=url)) is not None:
                return works
            await self._try(url, plain)
        return False

    async def _ask_replicas(self, ask: Callable[[str], Awaitable[T]]) -> dict[str, T]:
        """The answers of those that give one. A replica that is down or hangs doesn't hold up the rest."""
        urls = [url for url in self._urls if not self.limiter.replicas[url].is_down] or self._urls
        tasks, started = {url: asyncio.ensure_future(ask(url)) for url in urls}, time.monotonic()
        try:
            pending = set(tasks.values())
            while pending and not any(task.done() and not task.exception() for task in tasks.values()):
                _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if pending:
                await asyncio.wait(pending, timeout=max(_STRAGGLER_SECONDS, time.monotonic() - started))
            done = {url: task for url, task in tasks.items() if task.done()}
            found = {url: task.result() for url, task in done.items() if not _is_absence(task.exception())}
            return found or {url: task.result() for url, task in done.items()}
        except (LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"{self.address} doesn't answer as {type(self).__name__} expects.") from error
        finally:
            for task in tasks.values():
                task.cancel()

    async def ask_any(self, route: str, body: Any = None) -> Any:
        """What some replica says about itself."""
        return next(iter((await self._ask_replicas(partial(self._look_up, route=route, body=body))).values()))

    async def ask_briefly(self, route: str) -> Any:
        """The same, for a route that may never work. It raises `TransientError` after a few attempts."""
        for url in self._urls * _BRIEF_ATTEMPTS:
            with suppress(TransientError, TimeoutError):
                async with asyncio.timeout(self.timeout / _BRIEF_ATTEMPTS):
                    return (await self._post(url, route))[0]
        raise TransientError(f"{self.address} didn't answer on {route}")

    async def is_renamed(self) -> bool:
        """Whether a replica names its model otherwise than when it was last identified."""
        found = await self._ask_replicas(self._describe)
        return any(url in self._abilities and each != self._abilities[url][0][0] for url, (each, _) in found.items())

    def facts(self, identity: ModelIdentity) -> dict[str, str]:
        masking = "works, so labels that the cap hides are recovered" if identity.masks else "not used"
        return {"Server": type(self).__name__, "Masking": masking} | super().facts(identity)

    def advice(self, identity: ModelIdentity) -> list[str]:
        waits = f"Prompts will wait for each other. Start the server with a higher {self._SLOTS_OPTION}."
        return [waits] if self.capacity < _ENOUGH_CAPACITY else []


def is_not_found(error: BaseException | None) -> bool:
    """Whether the server has no such route."""
    return isinstance(error, RequestRefusedError) and error.status in (404, 405)


def _is_absence(error: BaseException | None) -> bool:
    return isinstance(error, ModelUnavailableError) or is_not_found(error)


async def others_may_answer(request: Request[T], url: str) -> T:
    """Among replicas, a 404 is a proxy whose server is gone."""
    try:
        return await request(url)
    except BayesPEError as error:
        raise (TransientError(str(error)) if is_not_found(error) else error) from None
