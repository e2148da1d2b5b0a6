"""Predictions as CSV that is safe to open in a spreadsheet."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.tables.names import name_key
from langchain_bayespe.tables.rows import Row
from langchain_bayespe.tables.table import Table
from langchain_bayespe.tables.writing import csv_line


class Layout:
    """A line is the input's cells, then the results, then the classifier's stamp.

    The results hold no line break and the stamp comes last, which is how a finished line is recognised.
    """

    def __init__(self, table: Table, classifier: Certifiable[Any, Any], stamp: str, *, probabilities: bool) -> None:
        self._keys = (
            ["labels", "confidence", "abstain_reason"]
            if classifier.tags
            else ["label", "confidence", "abstain_reason", "candidates"]
        )
        self._keys += ["expected"] * classifier.task.ordered
        self._probabilities_of = (classifier.tags or classifier.task).values if probabilities else []
        self._width = table.width
        added, columns = [*self._keys, *(f"p_{each}" for each in self._probabilities_of)], table.columns[: table.width]
        self.mark = codecs.BOM_UTF8 * table.wants_bom
        self.header = csv_line([*columns, *_unused([*added, "error", "classifier"], columns)]) + b"\n"
        self.line_end = f",{stamp}\n".encode()

    def line_start(self, row: Row, *, mentions: bool = True) -> bytes:
        """The part of the row's line that comes from the input."""
        return csv_line([*row.cells[: self._width], ""], mentions=mentions)

    def line(self, row: Row, answer: Mapping[str, Any] | Exception) -> bytes:
        """The row's whole line."""
        if isinstance(answer, Exception):
            results = [*[None] * (len(self._keys) + len(self._probabilities_of)), f"Row {row.number}: {answer}"]
        else:
            results = [*map(answer.get, self._keys), *map(answer["probabilities"].get, self._probabilities_of), None]
        return (
            self.line_start(row) + csv_line(" ".join(_as_cell(each).splitlines()) for each in results) + self.line_end
        )


def _as_cell(value: Any) -> str:
    if isinstance(value, list):
        return " | ".join(map(str, value))
    return "" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)


def _unused(names: list[str], columns: Sequence[str]) -> list[str]:
    taken = set(map(name_key, columns))
    unused = []
    for name in names:
        while name_key(name) in taken:
            name = f"predicted_{name}"
        unused.append(name)
    return unused
