"""Which columns hold the text and the labels."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from langchain_bayespe.errors import InputError
from langchain_bayespe.tables.names import FIELD_NAMES, LABEL_NAMES, TEXT_NAMES, name_key
from langchain_bayespe.tables.notes import note, some
from langchain_bayespe.tables.rows import Row
from langchain_bayespe.tables.table import Table

_MAX_NAME_WORDS = 3


@dataclass(frozen=True)
class TextColumns:
    """The position of each field of an input. A single one is plain text."""

    by_field: dict[str, int]

    def read(self, row: Row) -> str | dict[str, str]:
        """The row as a classifier's input."""
        texts = {field: _as_typed(row.cells[column]) for field, column in self.by_field.items()}
        return texts if len(texts) > 1 else "".join(texts.values())

    def are_empty(self, row: Row) -> bool:
        return not any(row.cells[column].strip() for column in self.by_field.values())


def text_columns(table: Table, given: Sequence[str] | None, fields: Sequence[str] | None = None) -> TextColumns:
    """The columns to classify. `fields` are a saved classifier's: empty if it takes plain text."""
    if given and fields is not None and len(given) != max(len(fields), 1):
        takes = f"the fields {some(list(fields))}" if fields else "one text"
        raise InputError(f"The classifier takes {takes}, but --text-column names {len(given)}.")
    if given and fields and set(map(name_key, given)) == set(map(name_key, fields)):
        given = fields
    names = given or fields or (_usual_fields(table) if fields is None else ())
    columns = [named_column(table, name, "--text-column") for name in names] or [_text_column(table)]
    keys = fields or [table.columns[column].strip().lower() for column in columns]
    return TextColumns(dict(zip(keys, columns, strict=True)))


def label_columns(table: Table, given: str | None, texts: TextColumns) -> list[int]:
    """The column of true labels, or all those that share its name, as in an export of Jira."""

    def suits(column: int) -> bool:
        return column not in texts.by_field.values() and _repeats(table.sample(column))

    if not given and _called(table, ["abstainreason"]) and not _called(table, ["predictedlabel"]):
        raise InputError(
            f"{table.name} holds the output of predict, whose 'label' is the classifier's own answer. "
            f"Name the column of true labels with --label-column. {_choices(table)}"
        )
    named = _called(table, [name_key(given)] if given else LABEL_NAMES[0])
    if len(named) < 2 or len({table.columns[column] for column in named}) > 1:
        named = [
            named_column(table, given, "--label-column")
            if given
            else _find(table, LABEL_NAMES, suits, "--label-column")
        ]
    if named[0] in texts.by_field.values():
        raise InputError(f"{table.columns[named[0]]!r} can't be both the text and the label. {_choices(table)}")
    return named


def _text_column(table: Table) -> int:
    def is_prose(column: int) -> bool:
        return _is_prose(table.sample(column))

    found = _find(table, TEXT_NAMES, is_prose, "--text-column")
    prose = [found, *filter(is_prose, range(len(table.columns)))]
    fullest = max(prose, key=lambda column: sum(map(len, table.sample(column))))
    if fullest != found and name_key(table.columns[found]) not in TEXT_NAMES[0]:
        raise InputError(
            f"{table.columns[found]!r} is named like the text of {table.name}, but {table.columns[fullest]!r} "
            f"holds more. Pass --text-column. {_choices(table)}"
        )
    return found


def _as_typed(text: str) -> str:
    """Without the separate accents of macOS and the no-break spaces of web pages, which tokenize as other words."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _usual_fields(table: Table) -> Sequence[str]:
    present = set(map(name_key, table.columns))
    return () if "text" in present else next((names for names in FIELD_NAMES if present.issuperset(names)), ())


def named_column(table: Table, name: str, option: str) -> int:
    """The one column with this name, which `option` gave."""
    columns = [column for column, each in enumerate(table.columns) if each == name] or _called(table, [name_key(name)])
    if not columns and (nth := re.fullmatch(r"(.*)#([1-9]\d{0,3})", name)):
        columns = _called(table, [name_key(nth[1])])[int(nth[2]) - 1 : int(nth[2])]
    if len(columns) != 1:
        how_many = f"more than one column (name one as '{name}#2')" if columns else "no column"
        raise InputError(f"{table.name} has {how_many} called {name!r} (see {option}). {_choices(table)}")
    return columns[0]


def _called(table: Table, keys: Sequence[str]) -> list[int]:
    """By their own name, or else by the last part of a nested field's."""
    whole = [column for column, name in enumerate(table.columns) if name_key(name) in keys]
    nested = range(table.width or len(table.columns), len(table.columns))
    return whole or [column for column in nested if name_key(table.columns[column].rpartition(".")[2]) in keys]


def _find(table: Table, tiers: Sequence[Sequence[str]], suits: Callable[[int], bool], option: str) -> int:
    """The one column with the plainest name, or else the one that suits."""
    named = next(filter(None, (_called(table, tier) for tier in tiers)), [])
    columns = named or [column for column in range(len(table.columns)) if suits(column)]
    if len(columns) != 1:
        raise InputError(f"Can't tell which column of {table.name} to use. Pass {option}. {_choices(table)}")
    [column] = columns
    name = table.columns[column].strip()
    if not named and _could_be_data(name, table.sample(column)):
        raise InputError(
            f"{table.name} starts with {name!r:.80}, which may be data and not a column's name. "
            f"Pass {option} if it is a name, or --header-row 0 if there is no header."
        )
    if name_key(name) not in tiers[0]:
        note(f"Taking {name!r} as {option}.")
    return column


def _could_be_data(name: str, values: list[str]) -> bool:
    return len(name.split()) > _MAX_NAME_WORDS or name.endswith((".", "?", "!")) or name in values


def _is_prose(values: list[str]) -> bool:
    # Some scripts put no spaces between words.
    wordy = [value for value in values if (" " in value or not value.isascii()) and any(map(str.isalpha, value))]
    return len({value for value in wordy if not value.startswith(('{"', '[{"'))}) > len(values) / 2


def _repeats(values: list[str]) -> bool:
    # The first rows of a sorted file may show only one label.
    return 0 < len(set(map(name_key, values))) <= len(values) / 2


def _choices(table: Table) -> str:
    return f"The columns are {some(table.columns, 30)}."
