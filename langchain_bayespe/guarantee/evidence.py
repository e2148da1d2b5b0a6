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
        """A run passes if all its steps do, with one verdict, and is wrong if any step is."""
        order = np.argsort(rows.relations.runs, kind="stable")
        starts = np.unique(rows.relations.runs[order], return_index=True)[1]

        def over_steps(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
            return combine.reduceat(values[order], starts)

        choice = over_steps(np.minimum, answers.choice)
        return cls(
            choice=np.where(choice == over_steps(np.maximum, answers.choice), choice, NO_LABEL),
            confidence=over_steps(np.minimum, answers.confidence),
            correct=over_steps(np.logical_and, answers.correct(y)),
            clusters=rows.relations.clusters[order[starts]],
            leaked=over_steps(np.logical_or, leaked),
        )

    def __len__(self) -> int:
        return len(self.choice)

    def take(self, kept: Flags) -> "Evidence":
        return Evidence(*(values[kept] for values in vars(self).values()))

    def naming(self, label: int | None) -> "Evidence":
        """The entries that answer this label, or all of them for `None`."""
        return self if label is None else self.take(self.choice == label)
