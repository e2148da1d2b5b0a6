"""What a member beside the prompts is fitted on, and how the pool treats it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.stacking import Belief

Vectors = NDArray[np.floating[Any]]
"""[rows, dimensions], in any precision, since there may be many. Only a row's direction counts."""

_BLOCK = 2000


class Traits(NamedTuple):
    """The defaults suit embeddings."""

    prior: Belief = Belief(0.5, 1.0)
    """On the member's coefficient in the pool."""

    penalty: float = 2.0

    standardised: bool = False
    """Whether its dimensions vary on scales that mean nothing."""

    prompted: bool = False
    """Whether its features come with the reply to the first prompt."""

    knows_meaning: bool = True
    """Whether it may answer before any prompt without being taught, and for a label that it has seen no row of."""

    judges_familiarity: int = 0
    """Above 0 if it can tell unfamiliar inputs. The highest at hand does."""

    surely_familiar: float = 1.0
    """A cosine from which an input is familiar, however alike the fitting rows were."""


class Features(NamedTuple):
    """What one member is fitted on."""

    rows: Vectors

    labels: Vectors | None = None
    """The features of each label's name."""

    traits: Traits = Traits()


def unit_length(vectors: Vectors) -> Floats:
    array = np.asarray(vectors, dtype=np.float64)
    lengths: Floats = np.sqrt(np.einsum("nd,nd->n", array, array))
    return array / np.maximum(lengths, np.finfo(float).tiny)[:, None]


def compact(array: Floats) -> Floats:
    """Rounded to 16 bits, in which a file then holds it."""
    return array.astype(np.float16).astype(np.float64)


def blocks_of(y: Indices) -> list[Indices]:
    """The rows, dealt by label into blocks that are small enough to solve exactly."""
    by_label, count = np.argsort(y, kind="stable"), -(-len(y) // _BLOCK)
    return [by_label[start::count] for start in range(count)]
