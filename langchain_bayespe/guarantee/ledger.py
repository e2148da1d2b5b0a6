"""Which rows have been used for what. The guarantee needs rows that had no say in what they certify."""

import base64
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.stats.arrays import Flags
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.sketches import SIZE, copies_among
from langchain_bayespe.values import Value

# Two sets of rows count as the same once they share this much of the smaller.
_SAME_ROWS = 0.25


class Try(Value):
    """A set of rows, and each question that they were asked to certify."""

    rows: frozenset[str]
    questions: tuple[str, ...]


class Trace(NamedTuple):
    """What a row's relatives are recognised by."""

    sketch: str
    parent: str
    group: str


class Leakage(NamedTuple):
    """How some rows stand to those that had a say. Frequent messages recur by nature, and are not counted."""

    same: Flags
    """The row itself had a say, or a check of the same question did."""

    related: Flags
    """Those, and the near copies, siblings and members of the same groups."""

    refused: list[int]
    """The rows that show this to be no new sample: the same rows that don't recur, or all related ones if most are."""


class Ledger(Value):
    """Rows are known by their ids. No text is kept."""

    selected: frozenset[str] = frozenset()
    """Rows that shaped the prompts, or that the library picked for labelling."""

    fitted: frozenset[str] = frozenset()
    """Rows of the present fit."""

    unlabelled: frozenset[str] = frozenset()
    """Inputs that the present fit was taught on. It knows them better than new ones."""

    tries: tuple[Try, ...] = ()

    joint_tries: tuple[Try, ...] = ()
    """Those of the cascades and guards that the classifier is a part of."""

    joint_certificates: tuple[tuple[str, Certificate], ...] = ()
    """What those earned, oldest first, each with the classifier's place in it."""

    traces: dict[str, Trace] = Field(default_factory=dict, repr=False)

    @classmethod
    def joint(cls, parts: Sequence["Ledger"]) -> "Ledger":
        """The ledger of a cascade or guard. Rows that set a part's threshold had a say in it too."""
        return cls.model_construct(
            selected=frozenset[str]().union(*(part.selected | part.tried for part in parts)),
            fitted=frozenset[str]().union(*(part.fitted for part in parts)),
            unlabelled=frozenset[str]().union(*(part.unlabelled for part in parts)),
            tries=tuple(dict.fromkeys(each for part in parts for each in part.joint_tries)),
            traces={row: trace for part in parts for row, trace in part.traces.items()},
        )

    @property
    def used(self) -> frozenset[str]:
        """The rows that had a say."""
        return self.selected | self.fitted | self.unlabelled

    @property
    def tried(self) -> frozenset[str]:
        """The rows that a certificate was sought on."""
        return frozenset[str]().union(*(each.rows for each in self.tries))

    @property
    def labelled(self) -> frozenset[str]:
        """The rows, and the questions behind them, that were fitted or certified on."""
        return self.tried.union(self.fitted, (self.traces[row].parent for row in self.fitted if row in self.traces))

    def with_origins(self, rows: Rows) -> Rows:
        """The rows, with those marked that were selected before."""
        return replace(rows, origins=["selected" if row in self.selected else "random" for row in rows.ids])

    def with_selected(self, rows: Rows) -> Self:
        """With these rows barred from certifying for good."""
        return self._with(rows, selected=self.selected.union(rows.ids))

    def with_fitted(self, rows: Rows) -> Self:
        return self._with(rows, fitted=frozenset(rows.ids), unlabelled=frozenset())

    def with_unlabelled(self, rows: Rows) -> Self:
        return self._with(rows, unlabelled=frozenset(rows.ids))

    def with_tries(self, tries: tuple[Try, ...], rows: Rows, *, joint: bool) -> Self:
        return self._with(rows, **{"joint_tries" if joint else "tries": tries})

    def _with(self, rows: Rows, **entries: Any) -> Self:
        relations = rows.relations
        sketches = (base64.b64encode(each.tobytes()).decode() for each in relations.sketches)
        traces = self.traces | dict(
            zip(rows.ids, map(Trace, sketches, relations.parents.tolist(), rows.groups), strict=True)
        )
        ledger = self.model_copy(update=entries)
        listed = ledger.used.union(ledger.tried, *(each.rows for each in ledger.joint_tries))
        return ledger.model_copy(update={"traces": {row: trace for row, trace in traces.items() if row in listed}})

    def count_try(self, rows: Rows, question: str) -> tuple[tuple[Try, ...], int, int]:
        """The tries with one more; how many other questions these rows were asked before this one; and in all."""
        distinct = frozenset(self._known_as(rows, self.tried))
        same = [
            each for each in self.tries if len(each.rows & distinct) > _SAME_ROWS * min(len(each.rows), len(distinct))
        ]
        questions = list(dict.fromkeys([*(asked for each in same for asked in each.questions), question]))
        merged = Try(rows=frozenset(rows.ids).union(*(each.rows for each in same)), questions=tuple(questions))
        return (*(each for each in self.tries if each not in same), merged), questions.index(question), len(questions)

    def leakage(self, rows: Rows, among: frozenset[str] | None = None) -> Leakage:
        """How the rows stand to those that had a say, or to those in `among`."""
        used = self.used if among is None else among
        traces = [self.traces[row] for row in used if row in self.traces]
        known = used.union(trace.parent for trace in traces) - {""}
        rare = ~rows.relations.frequent
        same = _among(rows.ids, known) & rare
        copied = _among(self._known_as(rows, used), used) | _among(rows.relations.parents.tolist(), known)
        related = same | (copied & rare) | _among(rows.groups, {trace.group for trace in traces} - {""})
        copies = Counter(rows.ids)
        lone = same & np.array([copies[row] == 1 for row in rows.ids], dtype=bool)
        refused = related if related.sum() > rare.sum() / 2 and related.sum() > len(rows) / 4 else lone
        return Leakage(same, related, [rows.positions[row] for row in np.flatnonzero(refused)])

    def _known_as(self, rows: Rows, among: frozenset[str]) -> list[str]:
        """Each row's id, or else that of the row among these which it nearly copies."""
        if not (traced := [row for row in self.traces if row in among]):
            return rows.ids
        packed = b"".join(base64.b64decode(self.traces[row].sketch) for row in traced)
        places = copies_among(np.frombuffer(packed, dtype=np.uint8).reshape(-1, SIZE), rows.relations.sketches)
        return [
            own if own in among or place < 0 else traced[place]
            for own, place in zip(rows.ids, places.tolist(), strict=True)
        ]


def _among(keys: Iterable[str], known: Collection[str]) -> Flags:
    return np.array([key in known for key in keys], dtype=bool)
