"""What inputs with a similar meaning were labelled."""

import asyncio
import copy
import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from langchain_core.embeddings import Embeddings

from langchain_bayespe.ensemble.members.base import Resources, TextMember
from langchain_bayespe.errors import ModelError
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.features import Traits, unit_length

# Its embedding recognises an embedding model, which LangChain gives no common way to name.
_PROBE = "The quick brown fox was charged twice for one order."
# Small embedding models read 256 tokens and drop the rest without a word. This many bytes of prose fit, in any script.
_PIECE_BYTES = 700
_SPACE = re.compile(r"\s")
_LONGEST_WORD = 30


class EmbeddingsMember(TextMember):
    """Any LangChain `Embeddings`. A long text gets the mean of its pieces."""

    name = "embeddings"
    needs = "embeddings"
    traits = Traits(judges_familiarity=3)

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        self._embed = _embed_in_pieces
        self._probe = Recheck(partial(_embed, embeddings, [_PROBE]))

    @classmethod
    def at_hand(cls, resources: Resources) -> Self | None:
        return None if resources.embeddings is None else cls(resources.embeddings)

    async def features(self, texts: Sequence[str]) -> Floats:
        return await asyncio.to_thread(self._embed, self._embeddings, texts)

    async def signature(self) -> tuple[float, ...]:
        return tuple((await self._probe.aresult())[0].tolist())

    def as_in_format_1(self) -> Self:
        twin = copy.copy(self)
        twin._embed = _embed
        return twin


def _embed_in_pieces(embeddings: Embeddings, texts: Sequence[str]) -> Floats:
    pieces = [_pieces(text) for text in texts]
    vectors = unit_length(_embed(embeddings, [piece for each in pieces for piece in each]))
    counts = np.array([len(each) for each in pieces])
    return np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None]  # type: ignore[no-any-return]


def _pieces(text: str) -> list[str]:
    """Of about equal length, cut at spaces where there are any."""
    count = -(-len(text.encode()) // _PIECE_BYTES)
    marks = (len(text) * piece // count for piece in range(1, count))
    cuts = [space.end() if (space := _SPACE.search(text, mark, mark + _LONGEST_WORD)) else mark for mark in marks]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def _embed(embeddings: Embeddings, texts: Sequence[str]) -> Floats:
    vectors = np.array(embeddings.embed_documents(list(texts)), dtype=np.float64)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise ModelError(f"{type(embeddings).__name__} did not return one finite vector for each text.")
    return vectors
