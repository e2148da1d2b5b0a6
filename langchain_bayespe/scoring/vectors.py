"""Embeddings of inputs, fetched in batches as they are needed."""

import asyncio
from collections.abc import Sequence

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from langchain_bayespe.errors import ModelError

_CHUNK = 64
# Its embedding recognises an embedding model, which LangChain gives no common way to name.
_PROBE = "The quick brown fox was charged twice for one order."
_SAME_MODEL_DISTANCE = 0.05


async def embed(embeddings: Embeddings, texts: Sequence[str]) -> NDArray[np.float64]:
    """One row of numbers for each text."""
    vectors = np.array(await asyncio.to_thread(embeddings.embed_documents, list(texts)), dtype=np.float64)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise ModelError(f"{type(embeddings).__name__} did not return one finite vector for each text.")
    return vectors


async def signature(embeddings: Embeddings) -> tuple[float, ...]:
    """Numbers by which to recognise the embedding model later."""
    return tuple((await embed(embeddings, [_PROBE]))[0].tolist())


def same_model(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two signatures differ by no more than hardware does."""
    if len(first) != len(second):
        return False
    return bool(np.linalg.norm(np.subtract(first, second)) <= _SAME_MODEL_DISTANCE * np.linalg.norm(first))


class VectorFeed:
    """Hands out each row's vector once, holding only the chunks in use."""

    def __init__(self, embeddings: Embeddings, texts: Sequence[str]) -> None:
        self._embeddings = embeddings
        self._texts = texts
        self._ready: dict[int, NDArray[np.float64]] = {}
        self._turn = asyncio.Lock()
        self._singly_until = 0

    async def take(self, row: int) -> NDArray[np.float64]:
        """The row's vector, as an array of one row. Rows must be taken in order."""
        async with self._turn:
            if row not in self._ready and row >= self._singly_until:
                try:
                    vectors = await embed(self._embeddings, self._texts[row : row + _CHUNK])
                    self._ready.update(enumerate(vectors[:, None], start=row))
                except Exception:
                    self._singly_until = row + _CHUNK  # One text may be to blame, and must fail alone.
        return self._ready.pop(row) if row in self._ready else await embed(self._embeddings, [self._texts[row]])
