"""Answers to many rows, and the one place where a threshold is applied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from langchain_bayespe.stats.arrays import Flags, Floats, Indices
from langchain_bayespe.task.task import NO_LABEL, Task

# Where the two ends of a scale are about as likely, the answer is its middle.
_TOWARD_THE_MEAN = 0.05


class Gate(NamedTuple):
    """What a certificate or `min_confidence` lets through."""

    thresholds: tuple[float, ...]
    """The confidence from which each label is accepted."""

    candidate_cutoff: float | None = None
    """The probability from which a label joins a shortlist."""

    abstention_cutoff: float | None = None
    """The same for an abstention, whose truth is far more often an unlikely label."""

    refuses_unfamiliar: bool = False

    abstain_on: tuple[int, ...] = ()
    """The labels that are never accepted."""

    def accepts(self, choice: ArrayLike, confidence: ArrayLike) -> Flags:
        """For one answer or an array of them."""
        # NO_LABEL is -1, and so meets the last threshold.
        thresholds = np.array((*self.thresholds, np.inf))
        thresholds[list(self.abstain_on)] = np.inf
        return np.asarray(np.greater_equal(confidence, thresholds[np.asarray(choice, dtype=np.intp)]))


@dataclass(frozen=True)
class Answers:
    """What certifying, evaluating and monitoring read. Each array has one entry a row."""

    probabilities: Floats
    """[rows, labels]. For free text: that the answer is right, and that it is wrong."""

    choice: Indices
    """The label answered, or `NO_LABEL` where there is no answer."""

    confidence: Floats
    calls: Indices

    familiar: Flags
    """Whether the input is like those that were fitted on."""

    values: NDArray[np.object_] | None = None
    """What was answered, where that is no label: a text, or a list of tags."""

    tolerance: int = 0
    """How many steps of a scale an answer may be off and still be right."""

    def __len__(self) -> int:
        return len(self.choice)

    @classmethod
    def of(cls, probabilities: Floats, calls: Indices, readable: Flags, familiar: Flags | None = None) -> Self:
        """Answer with the likeliest label, wherever the model's reply could be read."""
        choice = np.where(readable, probabilities.argmax(axis=1), NO_LABEL)
        return cls(
            probabilities,
            choice,
            probabilities.max(axis=1),
            calls,
            np.ones_like(readable) if familiar is None else familiar,
        )

    @classmethod
    def read(
        cls, results: Sequence[Mapping[str, Any]], labels: Sequence[Any], values: Iterable[Any] | None = None
    ) -> Self:
        """From what `batch` returned. A result without a `label` has the labels right and wrong."""
        shares = [
            [each["probabilities"][label] for label in labels]
            if "label" in each
            else [each["confidence"], 1 - each["confidence"]]
            for each in results
        ]
        index = {label: place for place, label in enumerate(labels)}
        choice = [NO_LABEL if each["abstain_reason"] else index[each.get("label", labels[0])] for each in results]
        return cls(
            np.array(shares, dtype=np.float64).reshape(-1, len(labels)),
            np.array(choice, dtype=np.intp),
            np.array([each["confidence"] for each in results], dtype=np.float64),
            np.array([each.get("calls", 0) for each in results], dtype=np.intp),
            np.array([each["abstain_reason"] != "unfamiliar" for each in results], dtype=bool),
            None if values is None else np.fromiter(values, dtype=object),
        )

    @property
    def answered(self) -> Flags:
        return np.not_equal(self.choice, NO_LABEL)

    def only_familiar(self) -> "Answers":
        """With no answer to an unfamiliar input, as under any threshold."""
        return replace(self, choice=np.where(self.familiar, self.choice, NO_LABEL))

    def correct(self, y: Indices) -> Flags:
        return np.asarray(self.answered & (y != NO_LABEL) & (abs(self.choice - y) <= self.tolerance))

    def decided_for(self, task: Task) -> "Answers":
        """On a scale, with the median for an answer, and the probability within the tolerance for its confidence."""
        if not task.ordered:
            return self
        places = np.arange(len(task.labels))
        distances = abs(places[:, None] - places)
        choice = (self.probabilities @ (distances + _TOWARD_THE_MEAN * distances**2)).argmin(axis=1)
        confidence = (self.probabilities * (distances[choice] <= task.tolerance)).sum(axis=1).clip(max=1)
        return replace(
            self, choice=np.where(self.answered, choice, NO_LABEL), confidence=confidence, tolerance=task.tolerance
        )

    def with_known_truth(self, y: Indices) -> tuple[Floats, Indices]:
        """The probabilities and the truth, of the rows whose truth is one of the labels."""
        return self.probabilities[y != NO_LABEL], y[y != NO_LABEL]

    def in_order_of(self, own: Task, other: Task) -> "Answers":
        """With the labels in the order that another task has them."""
        columns = np.array([own.values.index(label) for label in other.values])
        choice = np.where(self.answered, columns.argsort()[self.choice], NO_LABEL)
        return replace(self, probabilities=self.probabilities[:, columns], choice=choice)

    def take(self, rows: Indices | list[int]) -> "Answers":
        return replace(self, **{name: each[rows] for name, each in self._arrays.items()})

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}

    @classmethod
    def concatenate(cls, parts: Sequence["Answers"]) -> "Answers":
        arrays: dict[str, Any] = {
            name: np.concatenate([part._arrays[name] for part in parts]) for name in parts[0]._arrays
        }
        return replace(parts[0], **arrays)
