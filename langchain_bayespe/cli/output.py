"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from langchain_bayespe.cli.reading.names import name_key
from langchain_bayespe.cli.reading.rows import Row
from langchain_bayespe.task.labels import LabelValue
from langchain_bayespe.task.prediction import Prediction

_FORMULA = re.compile(r"[\t\r]|[\s\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?[0-9.,]*[0-9]([eE][+-]?[0-9]+)?")


class Layout:
    """A line is the input's cells, then the results, then the classifier's stamp.

    The results hold no line break and the stamp comes last, which is how a finished line is recognised.
    """

    def __init__(self, columns: Sequence[str], stamp: str, probabilities_of: Sequence[LabelValue] = ()) -> None:
        added = ["label", "confidence", "abstain_reason", "candidates", *(f"p_{each}" for each in probabilities_of)]
        self._blanks = [""] * len(added)
        self._probabilities_of = probabilities_of
        self.header = _join([*columns, *_unused([*added, "error", "classifier"], columns)]) + b"\n"
        self.line_end = f",{stamp}\n".encode()

    def line_start(self, row: Row) -> bytes:
        """The part of the row's line that comes from the input."""
        return _join([*row.cells, ""])

    def line(self, row: Row, answer: Prediction | Exception) -> bytes:
        """The row's whole line."""
        if isinstance(answer, Exception):
            results = [*self._blanks, f"Row {row.number}: {answer}"]
        else:
            results = [
                "" if answer["label"] is None else str(answer["label"]),
                f"{answer['confidence']:.6f}",
                answer["abstain_reason"] or "",
                " | ".join(map(str, answer["candidates"])),
                *(f"{answer['probabilities'][label]:.6f}" for label in self._probabilities_of),
                "",
            ]
        return self.line_start(row) + _join(" ".join(cell.splitlines()) for cell in results) + self.line_end


def _unused(names: list[str], columns: Sequence[str]) -> list[str]:
    taken = set(map(name_key, columns))
    unused = []
    for name in names:
        while name_key(name) in taken:
            name = f"predicted_{name}"
        unused.append(name)
    return unused


def _join(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    # The default line end is what makes the writer quote both kinds of break.
    csv.writer(line).writerow(map(_as_text, cells))
    return line.getvalue().removesuffix("\r\n").encode(errors="replace")


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
