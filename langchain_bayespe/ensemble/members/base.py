"""What every member beside the prompts offers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

from langchain_core.embeddings import Embeddings

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.stats.features import Traits, Vectors

_CHUNK = 64


class Resources(NamedTuple):
    """The live objects that a classifier was given."""

    backend: Backend | None
    embeddings: Embeddings | None


class Member(ABC):
    """Gives an input's features. The pool fits a ridge regression on them, and learns how far to trust it."""

    name: ClassVar[str]
    traits: ClassVar[Traits]

    needs: ClassVar[str] = ""
    """What the user must pass to have it."""

    @classmethod
    @abstractmethod
    def at_hand(cls, resources: Resources) -> Self | None:
        """The member, if these resources allow it."""

    async def signature(self) -> tuple[float, ...]:
        """Numbers that a fit keeps, by which to notice that the features have come to mean something else."""
        return ()


class TextMember(Member):
    """Its features come from the whole text, with no call to the language model."""

    @abstractmethod
    async def features(self, texts: Sequence[str]) -> Vectors: ...

    def as_in_format_1(self) -> Self:
        """The member as a certificate of that format was earned with."""
        return self


class PromptedMember(Member):
    """Its features come with the reply to the first prompt. It is named after the field of `Reading` that it reads."""

    @classmethod
    def at_hand(cls, resources: Resources) -> Self | None:
        return cls() if resources.backend and resources.backend.offers == cls.name else None

    @abstractmethod
    def features(self, reading: Reading) -> Vectors:
        """One row."""


class FeatureFeed:
    """Hands out each row's features once, computing them in chunks and holding only those in use."""

    def __init__(self, member: TextMember, texts: Sequence[str]) -> None:
        self._member = member
        self._texts = texts
        self._ready: dict[int, Vectors] = {}
        self._turn = asyncio.Lock()
        self._singly_until = 0

    async def take(self, row: int) -> Vectors:
        """The row's features, as an array of one row. Rows must be taken in order."""
        async with self._turn:
            if row not in self._ready and row >= self._singly_until:
                try:
                    vectors = await self._member.features(self._texts[row : row + _CHUNK])
                    self._ready.update(enumerate(vectors[:, None], start=row))
                except Exception:
                    self._singly_until = row + _CHUNK  # One text may be to blame, and must fail alone.
        return self._ready.pop(row) if row in self._ready else await self._member.features([self._texts[row]])
