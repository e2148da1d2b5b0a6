"""What every back end offers.

All coroutines here run on the library's one event loop, so a back end needs no locks of its own.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from langchain_bayespe.prompts.prompt import Prompt


class ModelIdentity(BaseModel):
    """Everything known about a model that changes its scores. `None` where the back end can't tell."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    revision: str | None = None
    precision: str | None = None
    top_tokens: int | None = None
    """The cap on listed tokens."""
    samples: int | None = None
    """Replies drawn for each prompt, for a model that gives no log-probabilities."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What one prompt says about one input."""

    scores: tuple[float, ...]
    """A finite natural-log probability for each label, not renormalised."""

    mass: float
    """The probability that the model was seen to put on any label."""

    said: str
    """The model's likeliest reply, as far as it was read, to show when it names no label."""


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
