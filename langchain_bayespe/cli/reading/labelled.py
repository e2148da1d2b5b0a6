"""A table's inputs and labels, for fitting and evaluating."""

import re
import unicodedata
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

from langchain_bayespe.cli.console import note, some
from langchain_bayespe.cli.reading.columns import label_column, named_column, text_columns
from langchain_bayespe.cli.reading.source import open_table
from langchain_bayespe.errors import BayesPEError, InputError
from langchain_bayespe.task.inputs import MAX_CHARS, field_names
from langchain_bayespe.task.labels import MAX_LABELS, Label, LabelValue, spelling_key

MAX_ROWS = 100_000

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})([.,]0+)?")
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
_FEW_LABELS = 20
# Invisible characters, and a hyphen between letters.
_IGNORED = re.compile(r"[\u200b-\u200f\u2060\ufeff\xad]|(?<=[^\W\d])-(?=[^\W\d])")


@dataclass(frozen=True)
class Labelled:
    """The rows that have both a text and a label."""

    name: str
    numbers: list[int]
    inputs: list[str | dict[str, str]]

    answers: list[str]
    """Each row's label, as typed."""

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

    def found_labels(self) -> list[LabelValue]:
        """Each row's label in its commonest spelling: all booleans, all integers, or else text."""
        spellings: dict[str, str] = {}
        counts = Counter(self.answers)
        for answer in sorted(counts, key=lambda each: (-counts[each], not each.islower(), each)):
            spellings.setdefault(label_key(answer), answer)
        if len(spellings) > min(MAX_LABELS, max(_FEW_LABELS, len(self.answers) / 2)) or len(spellings) < 2:
            raise InputError(
                f"{self.name} has {len(spellings):,} different labels in {len(self.answers):,} rows: "
                f"{some(list(spellings.values()), 5)}. It takes 2 to {MAX_LABELS:,} that repeat; check --label-column."
            )
        keys = [label_key(answer) for answer in self.answers]
        if spellings.keys() == {"true", "false"}:
            return [key == "true" for key in keys]
        if all(re.fullmatch(_WHOLE_NUMBER, key) for key in spellings):
            return [int(key) for key in keys]
        return [spellings[key] for key in keys]

    def known_labels(self, labels: Sequence[Label], *, may_be_new: bool) -> list[LabelValue]:
        """Each row's label as one of a saved classifier's, or as typed if it may be a new one."""
        known = {label_key(spelling): label.value for label in labels for spelling in (label.words, str(label.value))}
        for number, answer in zip(self.numbers, self.answers, strict=True):
            if label_key(answer) not in known and not may_be_new:
                raise InputError(
                    f"Row {number} of {self.name} has the label {answer!r:.60}, which is not one of the "
                    f"classifier's: {some([str(label.value) for label in labels])}."
                )
        return [known.get(label_key(answer), answer) for answer in self.answers]


def label_key(typed: str) -> str:
    """What all ways to type a label have in common."""
    key = spelling_key(_IGNORED.sub("", unicodedata.normalize("NFKC", typed)))
    key = key.removesuffix(".") or key
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(key)) else key


def read_labelled(args: Namespace, fields: Sequence[str] | None = None) -> Labelled:
    """Read all of DATA. `fields` are those of a saved classifier."""
    with open_table(args, fields or ()) as table:
        texts = text_columns(table, args.text_column, fields)
        labels = label_column(table, args.label_column, texts)
        rows, skipped = Labelled(table.name, [], [], [], []), []
        groups = named_column(table, args.group_column, "--group-column") if args.group_column else None
        header, label_above = [label_key(name) for name in table.columns], ""
        for count, row in enumerate(table, 1):
            if row.problem:
                raise InputError(f"Row {row.number} of {table.name} can't be read. {row.problem}")
            if sum(len(row.cells[column]) for column in texts.by_field.values()) > MAX_CHARS:
                raise InputError(f"Row {row.number} of {table.name} is over the limit of {MAX_CHARS:,} characters.")
            if count > MAX_ROWS:
                raise InputError(f"{table.name} has over {MAX_ROWS:,} rows. Take a sample: a few hundred are enough.")
            answer = " ".join(unicodedata.normalize("NFC", row.cells[labels]).split())
            # Files that were joined end to end repeat their header.
            is_header = all(label_key(row.cells[at]) == header[at] for at in (labels, *texts.by_field.values()))
            if row.inherited.issuperset(texts.by_field.values()) and row.cells[labels] in ("", label_above):
                continue  # A text that is merged over several rows is one example.
            label_above = row.cells[labels]
            if texts.are_empty(row) or not answer or answer in _SPREADSHEET_ERRORS or is_header:
                skipped.append(row.number)
            else:
                rows.numbers.append(row.number)
                rows.inputs.append(texts.read(row))
                rows.answers.append(answer)
                rows.groups.append("" if groups is None else row.cells[groups].casefold())
    if not rows.inputs:
        raise InputError(f"{table.name} has no row with both a text and a label.")
    if len(texts.by_field) > 1 and not (args.text_column or fields):
        note(f"Taking {some(list(texts.by_field))} as named fields. For other columns, pass --text-column.")
    if skipped:
        note(f"Skipping the rows that lack a text or a label: {some(skipped)}.")
    return rows


def read_unlabelled(args: Namespace, labelled: Labelled) -> list[str | dict[str, str]]:
    """The texts of --unlabelled. Only --text-column applies to it, of the options for reading DATA."""
    fields = field_names(labelled.inputs[0])
    own = Namespace(**vars(args) | dict.fromkeys(("sheet", "header_row", "encoding", "delimiter")))
    own.data = args.unlabelled
    with open_table(own, fields) as table:
        texts = text_columns(table, args.text_column, fields)
        inputs = [texts.read(row) for row in islice(table, MAX_ROWS + 1) if not (row.problem or texts.are_empty(row))]
    if len(inputs) > MAX_ROWS:
        raise InputError(f"{table.name} has over {MAX_ROWS:,} rows. Take a sample: a few thousand are enough.")
    return inputs
