"""What inputs with a similar meaning were labelled."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from langchain_core.embeddings import Embeddings

from langchain_bayespe.ensemble.members.base import Member, Resources
from langchain_bayespe.errors import ModelError
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.stats.arrays import Floats

# Its embedding recognises an embedding model, which LangChain gives no common way to name.
_PROBE = "The quick brown fox was charged twice for one order."


class EmbeddingsMember(Member):
    """Any LangChain `Embeddings`."""

    name = "embeddings"

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        self._probe = Recheck(partial(_embed, embeddings, [_PROBE]))

    @classmethod
    def at_hand(cls, resources: Resources) -> Self | None:
        return None if resources.embeddings is None else cls(resources.embeddings)

    async def features(self, texts: Sequence[str]) -> Floats:
        return await asyncio.to_thread(_embed, self._embeddings, texts)

    async def signature(self) -> tuple[float, ...]:
        return tuple((await self._probe.aresult())[0].tolist())


def _embed(embeddings: Embeddings, texts: Sequence[str]) -> Floats:
    vectors = np.array(embeddings.embed_documents(list(texts)), dtype=np.float64)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise ModelError(f"{type(embeddings).__name__} did not return one finite vector for each text.")
    return vectors
