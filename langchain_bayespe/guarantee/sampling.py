"""Which of the rows to fit on, and which stand for traffic."""

from collections.abc import Sequence

import numpy as np

from langchain_bayespe.errors import CertificationError, argument
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.stats.certificates import resample_to_prior
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import Task


def split_rows(rows: Rows, seed: int, count: int | None = None) -> tuple[Rows, Rows]:
    """Random rows to fit on, and the rest. `count` is by default a quarter, and 50 where there are enough.

    A higher count keeps the rows of a lower one. Rows that belong together stay on one side, and those that are no
    random draw go to the first.
    """
    check_whole("seed", seed, 0)
    clusters = rows.relations.clusters
    turns = np.random.default_rng(seed).permutation(len(set(clusters.tolist()))).argsort()
    shuffled = np.argsort(turns[clusters], kind="stable")
    count = count or max(len(rows) // 4, min(50, len(rows) // 3))
    selected = np.array([origin != "random" for origin in rows.origins], dtype=bool) & ~rows.relations.frequent
    fitting = np.isin(clusters[shuffled], np.append(clusters[shuffled[:count]], clusters[selected]))
    return rows.take(shuffled[fitting]), rows.take(shuffled[~fitting])


def like_traffic(rows: Rows, task: Task, label_mix: Sequence[float] | None) -> Rows:
    """A subsample with the label mix of real traffic, where that is given. An agent's runs are kept whole."""
    if label_mix is None or len(set(rows.relations.runs.tolist())) < len(rows):
        return rows
    present = set(rows.targets)
    if missing := [label for index, label in enumerate(task.values) if index not in present]:
        raise CertificationError(
            f"{argument('class_prior')} expects the labels {missing}, but no held-out row has them. Add some."
        )
    # A truth that is none of the labels has no share in the mix, and keeps the share that it has among the rows.
    known, new = np.flatnonzero(rows.y >= 0), np.flatnonzero(rows.y < 0)
    sample = known[resample_to_prior(rows.y[known], label_mix)]
    return rows.take([*sample, *new[: -(-len(new) * len(sample) // len(known))]])
