"""What the models said about some rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.errors import InputError
from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.censoring import Censoring
from langchain_bayespe.stats.features import Features

MAX_SCORES = 100_000_000


@dataclass
class Recording:
    """Fitting, evaluating and serving all work on these arrays."""

    scores: Floats
    """[rows, prompts, labels]."""

    masses: Floats
    """[rows, prompts]: the probability on any label."""

    calls: Indices
    """[rows, prompts]."""

    members: Mapping[str, Features] = field(default_factory=dict)

    bounds: Floats | None = None
    """[rows, prompts, labels], as `Reading.bounds`, once a cap has hidden some label."""

    @classmethod
    def empty(cls, rows: int, prompts: int, labels: int) -> Self:
        if rows * prompts * labels > MAX_SCORES:
            raise InputError(
                f"{rows:,} rows, {prompts} prompts and {labels:,} labels make more than {MAX_SCORES:,} scores, too "
                f"many to hold. Use at most {MAX_SCORES // (prompts * labels):,} rows, or fewer prompts."
            )
        return cls(np.zeros((rows, prompts, labels)), np.zeros((rows, prompts)), np.zeros((rows, prompts), np.intp))

    def write(self, row: int, prompts: Sequence[int], readings: Sequence[Reading]) -> None:
        for prompt, reading in zip(prompts, readings, strict=True):
            self.scores[row, prompt] = reading.scores
            self.masses[row, prompt], self.calls[row, prompt] = reading.mass, reading.calls
            if reading.bounds:
                self.bounds = np.full_like(self.scores, np.nan) if self.bounds is None else self.bounds
                self.bounds[row, prompt] = reading.bounds

    def take(self, rows: Indices) -> "Recording":
        members = {name: each._replace(rows=each.rows[rows]) for name, each in self.members.items()}
        bounds = None if self.bounds is None else self.bounds[rows]
        return Recording(self.scores[rows], self.masses[rows], self.calls[rows], members, bounds)

    def followed_by(self, more: "Recording") -> "Recording":
        parts = (self, more)
        bounds = [np.full_like(each.scores, np.nan) if each.bounds is None else each.bounds for each in parts]
        return Recording(
            np.concatenate([each.scores for each in parts]),
            np.concatenate([each.masses for each in parts]),
            np.concatenate([each.calls for each in parts]),
            joined(self.members, more.members),
            None if self.bounds is more.bounds else np.concatenate(bounds),
        )

    def filled(self, censoring: Censoring | None) -> "Recording":
        """With the hidden scores as a fit expects them."""
        if censoring is None or self.bounds is None:
            return self
        return replace(self, scores=censoring.fill(self.scores, self.bounds))

    def without(self, bias: Floats | None) -> "Recording":
        """With a bias [prompts, labels] taken off the scores."""
        return self if bias is None else replace(self, scores=self.scores - bias)


def joined(first: Mapping[str, Features], second: Mapping[str, Features]) -> dict[str, Features]:
    """The rows of both, for each member of the second."""
    return {name: each._replace(rows=np.concatenate([first[name].rows, each.rows])) for name, each in second.items()}
