"""What every back end offers.

All coroutines here run on the library's one event loop, so a back end needs no locks of its own.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

from langchain_bayespe.backends.connection import Connection
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.loop import PerProcess


class Backend(ABC):
    """A model that can be asked for label probabilities."""

    @abstractmethod
    async def identify(self) -> ModelIdentity:
        """Load or contact the model, and say which it is."""

    @abstractmethod
    async def score(self, prompt: Prompt, labels: tuple[str, ...], identity: ModelIdentity) -> Reading:
        """Score each label as the answer to the prompt."""

    async def can_echo(self) -> bool:
        """Whether it tells how likely a given reply is."""
        return False

    async def echo(self, prompt: Prompt, identity: ModelIdentity) -> Reading:
        """The likelihood of the prompt's `spans`."""
        raise ConfigurationError(f"{self!r} doesn't tell how likely a given reply is.")

    async def write(self, request: str, max_tokens: int) -> str:
        """The model's likeliest reply to a request, as free text."""
        raise ConfigurationError(f"{self!r} can't write text.")

    async def needs_codes(self, labels: tuple[str, ...]) -> bool:
        """Whether the model's replies can't tell these labels apart, so that it must answer in codes."""
        return False

    async def resolve(self, fitted: ModelIdentity | None = None) -> "Backend":
        """The back end that does the work: this one, or one that suits what is really at its address and the fit."""
        return self

    traces_itself: ClassVar[bool] = False
    """Whether its calls reach LangChain's callbacks without our help."""

    @property
    def offers(self) -> str | None:
        """The field of `Reading` that it fills for a prompt `with_features`."""
        return None

    @property
    def capacity(self) -> int | None:
        """The most requests to have in flight; `None` for a model in this process, which batches what is waiting."""
        return None

    @property
    def address(self) -> str:
        """Where requests go, without credentials. It tells apart models that share a name."""
        return ""

    def facts(self, identity: ModelIdentity) -> dict[str, str]:
        """What `bayespe check` shows beside the identity."""
        return {"Capacity": f"up to {self.capacity} requests at once" if self.capacity else "batched in process"}

    def advice(self, identity: ModelIdentity) -> list[str]:
        """What `bayespe check` suggests changing."""
        return []

    @property
    def connection(self) -> Connection:
        """What this process knows of the model, and keeps for it."""
        return self._connections.get(self._connect)

    @cached_property
    def _connections(self) -> PerProcess[Connection]:
        return PerProcess()

    def _connect(self) -> Connection:
        return Connection(self)
