"""Labelled rows: what each is, where it comes from, and which others it is related to."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from langchain_bayespe.errors import InputError
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.inputs import text_id
from langchain_bayespe.task.labels import plain
from langchain_bayespe.task.relations import Relations, relate
from langchain_bayespe.values import digest

Origin = Literal["random", "selected"]

_COLUMNS = ("originals", "inputs", "texts", "targets", "groups", "origins", "positions")


@dataclass(frozen=True, eq=False)
class Rows:
    """Made by `Task.rows`. Each list has one entry a row."""

    originals: list[Any]
    """As the user gave them."""

    inputs: list[Any]
    """What a row is known by, where that is less: a guard's question, without the rest of its input."""

    texts: list[str]

    targets: list[Any]
    """What makes an answer right: the true label's index, or for free text a function that judges it."""

    groups: list[str]
    """A hash of the thread or customer that the user named; empty where there is none."""

    origins: list[Origin]
    """Whether a row is a random draw from traffic, or was selected as an example or for labelling."""

    positions: list[int]
    """Where each stood among the rows that were passed."""

    fields: tuple[str, ...] | None
    """The inputs' named fields: empty for plain texts, and `None` if there are no rows."""

    whole: "Rows | None" = field(default=None, repr=False)
    """The rows that were passed, if these are a part of them."""

    groups_are_runs: bool = False
    """Whether each group is one run of an agent, with its steps in order."""

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def y(self) -> Indices:
        """The true labels, where the targets are labels."""
        return np.array([each if isinstance(each, int | np.integer) else 0 for each in self.targets], dtype=np.intp)

    @cached_property
    def ids(self) -> list[str]:
        return [text_id(text) for text in self.texts]

    @cached_property
    def relations(self) -> Relations:
        """Found among all the rows that were passed, so that a part agrees with the rest."""
        if self.whole is None:
            return relate(self.inputs, self.texts, self.ids, self.groups, groups_are_runs=self.groups_are_runs)
        return Relations._make(column[self.positions] for column in self.whole.relations)

    def take(self, rows: Iterable[int]) -> Self:
        """Only these rows."""
        rows = list(rows)
        columns: dict[str, Any] = {name: [*map(getattr(self, name).__getitem__, rows)] for name in _COLUMNS}
        return replace(self, **columns, whole=self if self.whole is None else self.whole)

    def first_of_each_text(self) -> list[int]:
        """The rows that repeat no earlier one."""
        return sorted({key: row for row, key in reversed(list(enumerate(self.ids)))}.values())


def parse_groups(groups: Iterable[Any] | None, rows: int) -> list[str]:
    """Each row's group as a hash, or empty where it has none."""
    names = [None] * rows if groups is None else [plain(name) for name in as_list(groups)]
    if len(names) != rows:
        raise InputError(f"There are {rows} inputs but {len(names)} groups. Give one an input, or None for no group.")
    # A data frame turns a column of whole numbers into floats once one is missing.
    texts = (f"{name:.0f}" if isinstance(name, float) and name.is_integer() else str(name).strip() for name in names)
    return ["" if text in ("", "None", "nan", "<NA>") else digest(text)[:16] for text in texts]
