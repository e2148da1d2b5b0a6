"""What every back end offers.

All coroutines here run on the library's one event loop, so a back end needs no locks of its own.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.rate_limiters import BaseRateLimiter, InMemoryRateLimiter

from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.values import Value

_SECONDS = ("timeout", "deadline")
_LIMITER_SETTINGS = ("requests_per_second", "check_every_n_seconds", "max_bucket_size")


class ModelIdentity(Value):
    """Everything known about a model that changes its scores."""

    name: str
    revision: str | None = None
    """`None` where the back end doesn't tell."""
    precision: str | None = None
    """`None` where the back end doesn't tell."""
    weights: str | None = None
    """A hash of the weights, where they are at hand. They may have been changed in memory."""
    top_tokens: int | None = None
    """The cap on listed tokens; `None` where there is none."""
    samples: int | None = None
    """Replies drawn for each prompt, for a model that gives no log-probabilities."""
    continues: bool = True
    """Whether the model can be given the start of its reply."""

    def differences(self, other: "ModelIdentity") -> list[str]:
        """How the other model is known to differ from this one."""
        if other is self:
            return []
        untold = {
            name for name in ("revision", "precision", "weights") if not (getattr(self, name) and getattr(other, name))
        }
        # Revisions name the weights already, whichever library version hashed them.
        ignored = untold if "revision" in untold else untold | {"weights"}
        return [
            f"{field} is {theirs!r}, not {ours!r}"
            for (field, ours), (_, theirs) in zip(self, other, strict=True)
            if ours != theirs and field not in ignored
        ]


@dataclass(frozen=True, slots=True)
class Reading:
    """What one prompt says about one input."""

    scores: tuple[float, ...]
    """A finite natural-log probability for each label, not renormalised."""

    mass: float
    """The probability that the model was seen to put on any label."""

    said: str
    """The model's likeliest reply, as far as it was read, to show when it names no label."""

    calls: int = 1
    """The requests that it took."""

    said_probability: float = 0.0
    """The probability of `said`, from an exact back end that can read on after it."""


class Position(NamedTuple):
    """One place in a reply, as a server reported it."""

    token: str
    top: list[tuple[str, float | None]]
    """The likeliest tokens, with their log-probabilities."""


class Backend(ABC):
    """A model that can be asked for label probabilities."""

    @abstractmethod
    async def identify(self) -> ModelIdentity:
        """Load or contact the model, and say which it is."""


class ExactBackend(Backend):
    """A model in this process, which gives the probability of any text."""

    @abstractmethod
    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        """Score each label, as written, as the continuation of the prompt."""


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

    @property
    @abstractmethod
    def address(self) -> str:
        """Where requests go, without credentials. It tells apart models that share a name."""

    @abstractmethod
    async def next_tokens(self, prompt: Prompt, reply: str, labels: tuple[str, ...]) -> list[Position]:
        """The positions that follow the prefill and `reply`: one, or several if it can't continue."""

    async def sample(self, prompt: Prompt) -> str:
        """One sampled reply, from a model whose identity has `samples`."""
        raise NotImplementedError

    async def spells(self, label: str) -> bool:
        """Whether the label's tokens are whole characters, so that they can be read as text."""
        return label.isascii()
