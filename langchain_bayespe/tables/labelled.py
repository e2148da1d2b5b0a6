"""A table's inputs and labels, for fitting and evaluating."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

from langchain_bayespe.errors import BayesPEError, InputError
from langchain_bayespe.tables.columns import TextColumns, label_columns, named_column, text_columns
from langchain_bayespe.tables.notes import note, some
from langchain_bayespe.tables.rows import Row
from langchain_bayespe.tables.source import Source, open_table
from langchain_bayespe.tables.table import Table
from langchain_bayespe.task.inputs import MAX_CHARS
from langchain_bayespe.task.labels import MAX_LABELS, Label, LabelValue, spelling_key

MAX_ROWS = 100_000
NO_LABELS = "(none)"
"""What stands in a cell where no tag applies, or a question has no answer."""
# doccano joins tags with a #, which may also end one.
_BETWEEN_TAGS = re.compile(r"[|;]|(?<=\S)#(?=\w)")

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})([.,]00?)?")
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[\s_]+(?=\d)")
_FEW_LABELS = 20
# Invisible characters, and a hyphen between letters.
_IGNORED = re.compile(r"[\u200b-\u200f\u2060\ufeff\xad]|(?<=[^\W\d])-(?=[^\W\d])")


@dataclass(frozen=True)
class Labelled:
    """The rows that have both a text and a label."""

    name: str
    numbers: list[int]
    inputs: list[str | dict[str, str]]

    answers: list[list[str]]
    """Each row's labels, as typed: one, unless they are tags."""

    groups: list[str]
    """Each row's thread or customer; empty where there is none."""

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Have the library's errors name rows as the file numbers them."""
        try:
            yield
        except BayesPEError as error:
            if error.row is not None:
                error.place = f"Row {self.numbers[error.row]} of {self.name}"
            raise

    def only(self, kept: list[bool]) -> "Labelled":
        """The rows that are marked as kept."""
        columns: list[Any] = [
            list(compress(each, kept)) for each in (self.numbers, self.inputs, self.answers, self.groups)
        ]
        return Labelled(self.name, *columns)

    def found_labels(self) -> list[list[LabelValue]]:
        """Each row's labels in their commonest spelling: all booleans, all integers, or else text."""
        spellings: dict[str, LabelValue] = {}
        counts = Counter(chain.from_iterable(self.answers))
        for answer in sorted(counts, key=lambda each: (-counts[each], not each.islower(), each)):
            spellings.setdefault(label_key(answer), answer)
        if len(spellings) > min(MAX_LABELS, max(_FEW_LABELS, counts.total() / 2)) or len(spellings) < 2:
            raise InputError(
                f"{self.name} has {len(spellings):,} different labels in {len(self.answers):,} rows: "
                f"{some(list(spellings.values()), 5)}. It takes 2 to {MAX_LABELS:,} that repeat; check --label-column."
            )
        if spellings.keys() == {"true", "false"}:
            spellings = {key: key == "true" for key in spellings}
        elif all(re.fullmatch(_WHOLE_NUMBER, key) for key in spellings):
            spellings = {key: int(key) for key in spellings}
        return [[spellings[label_key(answer)] for answer in answers] for answers in self.answers]

    def known_labels(self, labels: Sequence[Label], *, may_be_new: bool) -> list[list[LabelValue]]:
        """Each row's labels as a saved classifier has them, or as typed where they may be new ones."""
        known = by_spelling(labels)
        for number, answers in zip(self.numbers, self.answers, strict=True):
            if not may_be_new and (new := [answer for answer in answers if label_key(answer) not in known]):
                raise InputError(
                    f"Row {number} of {self.name} has the label {new[0]!r:.60}, which is not one of the "
                    f"classifier's: {some([str(label.value) for label in labels])}."
                )
        return [[known.get(label_key(answer), answer) for answer in answers] for answers in self.answers]


def by_spelling(labels: Sequence[Label]) -> dict[str, LabelValue]:
    return {label_key(spelling): label.value for label in labels for spelling in (label.words, str(label.value))}


def label_key(typed: str) -> str:
    """What all ways to type a label have in common."""
    key = spelling_key(_BETWEEN_DIGITS.sub("/", _IGNORED.sub("", unicodedata.normalize("NFKC", typed))))
    key = key.removesuffix(".") or key
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(key)) else key


def labels_in(cell: str, *, tags: bool) -> list[str]:
    """The labels in a cell, which a labelling tool may have written as a list or as `{"choices": [...]}`."""
    found: Any = cell
    if cell.lstrip().startswith(("[", "{")) and len(cell) < MAX_CHARS:
        for parse in (ast.literal_eval, json.loads):  # A data frame writes Python's lists.
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                found = parse(cell)
    found = found.get("choices", [found]) if isinstance(found, dict) else found
    if not isinstance(found, list | tuple):
        found = re.split(_BETWEEN_TAGS if _BETWEEN_TAGS.search(cell) else ",", cell) if tags else [cell]
        found = [each for each in found if not tags or label_key(each) != NO_LABELS]
    if not all(isinstance(each, str | int | float) for each in found):
        raise InputError(f"Its label is {cell!r:.80}. Name the field that holds the label alone with --label-column.")
    return [label for each in found if (label := " ".join(unicodedata.normalize("NFC", str(each)).split()))]


def read_labelled(source: Source, fields: Sequence[str] | None = None, *, tags: bool = False) -> Labelled:
    """Read all rows. `fields` are those of a saved classifier. With `tags`, a row has any number of labels."""
    with open_table(source, fields or ()) as table:
        texts = text_columns(table, source.text_column, fields)
        labels = label_columns(table, source.label_column, texts)
        rows, skipped, blank = Labelled(table.name, [], [], [], []), [], 0
        groups = named_column(table, source.group_column, "--group-column") if source.group_column else None
        header, label_above = [label_key(name) for name in table.columns], ""
        for row in _within_limits(table, texts):
            try:
                if row.problem:
                    raise InputError(row.problem)
                answers = list(dict.fromkeys(each for at in labels for each in labels_in(row.cells[at], tags=tags)))
                if len(answers) > 1 and not tags:
                    raise InputError(f"It has several labels, {some(answers)}. Keep one, or pass --tags.")
            except InputError as error:
                raise InputError(f"Row {row.number} of {table.name} can't be read. {error}") from None
            # Files that were joined end to end repeat their header.
            is_header = all(label_key(row.cells[at]) == header[at] for at in (*labels, *texts.by_field.values()))
            if row.inherited.issuperset(texts.by_field.values()) and row.cells[labels[0]] in ("", label_above):
                continue  # A text that is merged over several rows is one example.
            label_above = row.cells[labels[0]]
            if texts.are_empty(row) or not (answers or tags) or label_above.strip() in _SPREADSHEET_ERRORS or is_header:
                skipped.append(row.number)
            else:
                blank += not any(row.cells[at].strip() for at in labels)
                rows.numbers.append(row.number)
                rows.inputs.append(texts.read(row))
                rows.answers.append(answers)
                rows.groups.append("" if groups is None else row.cells[groups].casefold())
    if not rows.inputs:
        raise InputError(f"{table.name} has no row with both a text and a label.")
    if blank > len(rows.inputs) / 2:
        raise InputError(
            f"{blank:,} rows of {table.name} have an empty label. Remove those that are not labelled yet, and write "
            f"{NO_LABELS} where no tag applies."
        )
    if blank:
        note(f"Taking the {blank:,} rows with an empty label to have no tags. Remove any that are not labelled yet.")
    if len(texts.by_field) > 1 and not (source.text_column or fields):
        note(f"Taking {some(list(texts.by_field))} as named fields. For other columns, pass --text-column.")
    if skipped:
        note(f"Skipping the rows that lack a text or a label: {some(skipped)}.")
    return rows


def read_unlabelled(source: Source, fields: Sequence[str] | None = None) -> Labelled:
    """The rows that have a text."""
    with open_table(source, fields or ()) as table:
        texts = text_columns(table, source.text_column, fields)
        groups = named_column(table, source.group_column, "--group-column") if source.group_column else None
        rows = [row for row in _within_limits(table, texts) if not (row.problem or texts.are_empty(row))]
    named = ["" if groups is None else row.cells[groups].casefold() for row in rows]
    return Labelled(table.name, [row.number for row in rows], [*map(texts.read, rows)], [[] for _ in rows], named)


def _within_limits(table: Table, texts: TextColumns) -> Iterator[Row]:
    for count, row in enumerate(table, 1):
        if sum(len(row.cells[column]) for column in texts.by_field.values()) > MAX_CHARS:
            raise InputError(f"Row {row.number} of {table.name} is over the limit of {MAX_CHARS:,} characters.")
        if count > MAX_ROWS:
            raise InputError(f"{table.name} has over {MAX_ROWS:,} rows. Take a sample: a few thousand are enough.")
        yield row
