"""Whether an input is like the rows that were fitted on."""

from typing import Self

import numpy as np

from langchain_bayespe.stats.arrays import Flags, Indices
from langchain_bayespe.stats.features import Vectors, compact, unit_length
from langchain_bayespe.stats.stored import Array, Stored

_FEWEST_ROWS = 10
# One input in this many, of those like the fitting rows, is taken for unfamiliar.
_ONE_IN = 50
_ROUNDING = 1e-3


class Familiarity(Stored):
    """An input is familiar if its cosine to the centre of some label reaches a cutoff."""

    centres: Array
    """[dimensions, labels with rows]."""
    cutoff: float

    @classmethod
    def fit(cls, vectors: Vectors, y: Indices, surely_familiar: float) -> Self | None:
        """The cutoff is a low quantile of what the rows themselves reach, when each is left out of its centre."""
        if len(y) < _FEWEST_ROWS:
            return None
        rows, own = unit_length(vectors), y[:, None] == np.unique(y)
        sums = own.T @ rows
        products, itself = rows @ sums.T, own * (rows**2).sum(axis=1, keepdims=True)
        squares = (sums**2).sum(axis=1) - 2 * own * products + itself
        cosines = np.sort(((products - itself) / np.sqrt(np.maximum(squares, 1e-9))).max(axis=1))
        cutoff = cosines[max((len(y) + 1) // _ONE_IN - 1, 0)]
        # The lowest of few rows lies above that quantile.
        cutoff -= max(1 - (len(y) + 1) / _ONE_IN, 0) * (np.median(cosines) - cutoff)
        return cls(centres=compact(unit_length(sums).T), cutoff=min(cutoff - _ROUNDING, surely_familiar))

    def knows(self, vectors: Vectors) -> Flags:
        return np.asarray((unit_length(vectors) @ self.centres).max(axis=1) >= self.cutoff)
