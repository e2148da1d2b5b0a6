"""Cross-validation that keeps related rows together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from langchain_bayespe.errors import InputError
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL

FOLDS = 5


class Fold(NamedTuple):
    fitting: Indices
    """In random order, so that any start of it is a random sample."""
    held_out: Indices


def split(rows: Rows, folds: int, seed: int) -> list[Fold]:
    """Deal the clusters of rows out label by label, so that every fold gets about the same mix."""
    _, first_rows, cluster_of_row = np.unique(rows.relations.clusters, return_index=True, return_inverse=True)
    if len(first_rows) < folds:
        raise InputError(
            f"{folds} folds need at least {folds} different inputs; got {len(first_rows)}. "
            "Label more rows (a few hundred give a useful picture)."
        )
    rng = np.random.default_rng(seed)
    dealing_order = np.lexsort((rng.random(len(first_rows)), rows.y[first_rows]))
    fold_of_row = (np.argsort(dealing_order) % folds)[cluster_of_row]
    return [
        Fold(
            rng.permutation(np.flatnonzero((fold_of_row != fold) & (rows.y != NO_LABEL))),
            np.flatnonzero(fold_of_row == fold),
        )
        for fold in range(folds)
    ]


def join(folds: Sequence[Fold], parts: Sequence[Answers]) -> Answers:
    """Each fold's answers to its held-out rows, back in the rows' order."""
    order = np.argsort(np.concatenate([fold.held_out for fold in folds]))
    return Answers.concatenate(parts).take(order)
