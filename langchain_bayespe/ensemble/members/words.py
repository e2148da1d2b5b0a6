"""What inputs with the same words were labelled."""

import asyncio
from collections.abc import Sequence
from typing import Self

import numpy as np

from langchain_bayespe.ensemble.members.base import Resources, TextMember
from langchain_bayespe.stats.features import Traits, Vectors
from langchain_bayespe.stats.stacking import Belief
from langchain_bayespe.task.sketches import gram_hashes

# Saved fits depend on these.
_GRAMS = (2, 3, 4)
_DIMENSIONS = 4096

_TEXTS_AT_ONCE = 64
# Less text than this is counted sooner than a thread is woken.
_QUICK_CHARS = 20_000


class Words(TextMember):
    """Counts of runs of two to four characters, which suit any script. They are hashed, so a fit keeps no word."""

    name = "words"
    traits = Traits(
        Belief(0.3, 0.4),
        penalty=1.0,
        standardised=True,
        knows_meaning=False,
        judges_familiarity=1,
        surely_familiar=0.25,
    )

    @classmethod
    def at_hand(cls, resources: Resources) -> Self:
        return cls()

    async def features(self, texts: Sequence[str]) -> Vectors:
        return _count(texts) if sum(map(len, texts)) < _QUICK_CHARS else await asyncio.to_thread(_count, texts)


def _count(texts: Sequence[str]) -> Vectors:
    features = np.zeros((len(texts), _DIMENSIONS), dtype=np.float16)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = [f" {' '.join(text.casefold().split())} ".ljust(4) for text in texts[start : start + _TEXTS_AT_ONCE]]
        grams = (gram_hashes(chunk, size) for size in _GRAMS)
        cells = [(start + rows) * _DIMENSIONS + hashes % _DIMENSIONS for hashes, rows in grams]
        filled, counts = np.unique(np.concatenate(cells), return_counts=True)
        features.flat[filled] = np.log1p(counts)
    return features
