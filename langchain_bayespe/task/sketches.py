"""MinHash sketches, by which near copies of a text are found in linear time and without keeping the text."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from langchain_bayespe.stats.arrays import Indices

Sketches = NDArray[np.uint8]

# Saved files hold sketches, so how they are made is a part of the format.
SIZE = 64
_GRAM = 4
_MULTIPLIERS = np.array([pow(2654435769, power + 1, 2**32) for power in range(SIZE)], dtype=np.uint32)

# Near copies share this much of their character 4-grams.
_SIMILAR = 0.7
_TEXTS_AT_ONCE = 256


def sketch(texts: Sequence[str]) -> Sketches:
    """[texts, SIZE]. Two sketches agree in about the share of 4-grams that their texts have in common."""
    sketches = np.empty((len(texts), SIZE), dtype=np.uint8)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = slice(start, start + _TEXTS_AT_ONCE)
        hashes, rows = gram_hashes([f" {text} ".ljust(_GRAM) for text in texts[chunk]], _GRAM)
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        for place, multiplier in enumerate(_MULTIPLIERS):
            sketches[chunk, place] = np.minimum.reduceat(hashes * multiplier, firsts) % 251
    return sketches


def gram_hashes(texts: list[str], size: int) -> tuple[NDArray[np.uint32], Indices]:
    """The hash of each run of this many characters, and the text that it is in. No text may be shorter."""
    characters = np.frombuffer("".join(texts).encode("utf-32-le"), dtype=np.uint32)
    rows = np.repeat(np.arange(len(texts)), [len(text) - size + 1 for text in texts])
    starts = np.arange(len(rows)) + (size - 1) * rows
    hashes = np.zeros(len(starts), dtype=np.uint32)
    for offset in range(size):
        hashes = (hashes ^ characters[starts + offset]) * _MULTIPLIERS[offset]
        hashes ^= hashes >> 15
    return hashes, rows


def similar_pairs(sketches: Sketches) -> tuple[Indices, Indices]:
    """Enough pairs of near copies, each as an earlier and a later row, to link every family of them.

    Only rows that agree in a whole band of four places are compared, each with the first such row and the previous.
    """
    found = [np.empty((2, 0), dtype=np.intp)]
    for band in np.ascontiguousarray(sketches).view(np.uint32).T:
        order = np.argsort(band, kind="stable")
        firsts = np.searchsorted(band[order], band[order])
        later = np.flatnonzero(firsts < np.arange(len(order)))
        pairs = order[np.stack([np.append(firsts[later], later - 1), np.tile(later, 2)])]
        found.append(pairs[:, np.count_nonzero(sketches[pairs[0]] == sketches[pairs[1]], axis=1) >= _SIMILAR * SIZE])
    earlier, later = np.concatenate(found, axis=1)
    return earlier, later


def copies_among(known: Sketches, new: Sketches) -> Indices:
    """For each new sketch, the place of a known one that it nearly copies, or -1."""
    earlier, later = similar_pairs(np.concatenate([known, new]))
    across = (earlier < len(known)) & (later >= len(known))
    places = np.full(len(new), -1, dtype=np.intp)
    places[later[across] - len(known)] = earlier[across]
    return places
