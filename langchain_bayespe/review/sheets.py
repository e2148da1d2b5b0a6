"""A queue's rows as a spreadsheet to fill in, and back."""

import codecs
import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.review.store import Review
from langchain_bayespe.storage.file import write_atomically
from langchain_bayespe.tables.columns import named_column
from langchain_bayespe.tables.labelled import NO_LABELS, by_spelling, label_key, labels_in
from langchain_bayespe.tables.notes import some
from langchain_bayespe.tables.source import Source, open_table
from langchain_bayespe.tables.writing import csv_line, workbook
from langchain_bayespe.task.inputs import to_text
from langchain_bayespe.task.labels import Label


def write_sheet(path: Path, queue: str, reviews: Sequence[Review], labels: Sequence[Label], *, several: bool) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise ConfigurationError(f"A sheet is written as .xlsx or .csv; got {path.name}.")
    rows = [["id", "label", "suggestion", "text"]]
    rows += [[f"{queue}-{each.id}", "", _as_cell(each.suggestion), _shown(each.input)] for each in reviews]
    if path.suffix.lower() == ".csv":
        return write_atomically(path, codecs.BOM_UTF8 + b"".join(csv_line(row) + b"\r\n" for row in rows))
    choices = [*(str(label.value) for label in labels), *[NO_LABELS] * several]
    write_atomically(path, workbook(rows, choices, only_choices=not several))


def read_sheet(
    path: Path,
    queue: str,
    labels: Sequence[Label],
    renamed: Mapping[str, Any],
    unsuggested: Container[int],
    *,
    several: bool,
) -> dict[int, Any]:
    """The labels that were filled in, by row. With no labels to choose from, any is taken."""
    known, found = by_spelling(labels) | dict(renamed), dict[int, Any]()
    with open_table(Source(str(path)), ("id", "label", "suggestion")) as table:
        ids, answers = (named_column(table, name, "the sheet as it was handed out") for name in ("id", "label"))
        hints = [place for place, name in enumerate(table.columns) if name == "suggestion"]
        for row in table:
            where, key = (
                f"Row {row.number} of {path}",
                re.fullmatch(rf"{queue}-(\d{{1,18}})", row.cells[ids].strip().lower()),
            )
            if row.problem:
                raise InputError(f"{where} can't be read. {row.problem}")
            if not (cell := row.cells[answers].strip()):
                if key and int(key[1]) in unsuggested and any(row.cells[each].strip() for each in hints):
                    raise InputError(f"{where} has a label under 'suggestion'. Move it to the column 'label'.")
                continue
            if not key:
                raise InputError(f"{where} has the id {row.cells[ids]!r:.40}, which is not from this queue.")
            typed = cell.split("|") if several else [cell]
            if several and labels and not all(label_key(each) in known for each in typed):
                typed = labels_in(cell, tags=True)
            typed = [" ".join(each.split()) for each in typed if label_key(each) != NO_LABELS or not several]
            if labels and (unknown := [each for each in typed if label_key(each) not in known]):
                raise InputError(
                    f"{where} has the label {unknown[0]!r:.60}, which is not one of: "
                    f"{some([each.value for each in labels], 30)}. Correct it, or add that label."
                )
            values = [known.setdefault(label_key(each), each) for each in typed]
            if found.setdefault(int(key[1]), answer := values if several else values[0]) != answer:
                raise InputError(f"{where} repeats an id with another label. Keep one of the two rows.")
    return found


def _shown(given: Any) -> str:
    return given if isinstance(given, str) else to_text(given)


def _as_cell(answer: Any) -> str:
    return (
        "" if answer is None else " | ".join(map(str, answer)) or NO_LABELS if isinstance(answer, list) else str(answer)
    )
