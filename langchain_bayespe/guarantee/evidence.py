"""How answers did on labelled rows, as a certificate and an audit count it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from langchain_bayespe.stats.arrays import Flags, Floats, Indices
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL


@dataclass(frozen=True)
class Evidence:
    """One entry for each thing that a user gets: an answer, or a whole run of an agent."""

    choice: Indices
    confidence: Floats
    correct: Flags

    clusters: Indices
    """Entries with the same number are one draw from traffic."""

    leaked: Flags
    """Whether a relative of the row had a say in the answers."""

    @classmethod
    def of(cls, answers: Answers, y: Indices, rows: Rows, leaked: Flags) -> Self:
        """A run is wrong if any step with its last step's verdict is.

        Whether a user gets the last step after an earlier one was doubted depends on the middleware. So a wrong run
        counts whenever its last step passes, and a right one only if all its steps do.
        """
        answers, runs = answers.only_familiar(), rows.relations.runs
        order = np.lexsort((rows.relations.depths, runs))
        _, starts, run_of, steps = np.unique(runs[order], return_index=True, return_inverse=True, return_counts=True)
        lasts = order[starts + steps - 1]
        agrees = answers.choice[order] == answers.choice[lasts][run_of]
        correct = np.logical_and.reduceat(answers.correct(y)[order] | ~agrees, starts)
        return cls(
            choice=np.where(np.logical_and.reduceat(agrees, starts) | ~correct, answers.choice[lasts], NO_LABEL),
            confidence=np.where(
                correct, np.minimum.reduceat(answers.confidence[order], starts), answers.confidence[lasts]
            ),
            correct=correct,
            clusters=rows.relations.clusters[lasts],
            leaked=np.logical_or.reduceat(leaked[order], starts),
        )

    def __len__(self) -> int:
        return len(self.choice)

    def take(self, kept: Flags) -> "Evidence":
        return Evidence(*(values[kept] for values in vars(self).values()))

    def naming(self, label: int | None) -> "Evidence":
        """The entries that answer this label, or all of them for `None`."""
        return self if label is None else self.take(self.choice == label)
