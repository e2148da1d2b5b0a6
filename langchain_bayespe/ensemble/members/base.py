"""What every member beside the prompts offers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

from langchain_core.embeddings import Embeddings

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.stacking import Belief

_CHUNK = 64


class Resources(NamedTuple):
    """The live objects that a classifier was given."""

    backend: Backend
    embeddings: Embeddings | None


class Member(ABC):
    """Turns inputs into features. The pool fits a ridge regression on them, and learns how far to trust it."""

    name: ClassVar[str]

    prior: ClassVar[Belief] = Belief(0.5, 1.0)
    """On its coefficient in the pool."""

    @classmethod
    @abstractmethod
    def at_hand(cls, resources: Resources) -> Self | None:
        """The member, if these resources allow it."""

    @abstractmethod
    async def features(self, texts: Sequence[str]) -> Floats:
        """[texts, dimensions]."""

    async def signature(self) -> tuple[float, ...]:
        """Numbers that a fit keeps, by which to notice that the features have come to mean something else."""
        return ()


class FeatureFeed:
    """Hands out each row's features once, computing them in chunks and holding only those in use."""

    def __init__(self, member: Member, texts: Sequence[str]) -> None:
        self._member = member
        self._texts = texts
        self._ready: dict[int, Floats] = {}
        self._turn = asyncio.Lock()
        self._singly_until = 0

    async def take(self, row: int) -> Floats:
        """The row's features, as an array of one row. Rows must be taken in order."""
        async with self._turn:
            if row not in self._ready and row >= self._singly_until:
                try:
                    vectors = await self._member.features(self._texts[row : row + _CHUNK])
                    self._ready.update(enumerate(vectors[:, None], start=row))
                except Exception:
                    self._singly_until = row + _CHUNK  # One text may be to blame, and must fail alone.
        return self._ready.pop(row) if row in self._ready else await self._member.features([self._texts[row]])
