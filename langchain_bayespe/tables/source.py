"""From a file to a table, whatever the format."""

import codecs
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from langchain_bayespe.errors import InputError
from langchain_bayespe.tables.decoding import SAMPLE_BYTES, read_lines
from langchain_bayespe.tables.delimited import read_delimited
from langchain_bayespe.tables.names import USUAL_NAMES, name_key
from langchain_bayespe.tables.notes import note, some
from langchain_bayespe.tables.records import array_items, one_a_line, parquet_rows, read_records
from langchain_bayespe.tables.rows import HEAD_ROWS, Row
from langchain_bayespe.tables.table import Table, under_header

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


class Source(NamedTuple):
    """A file, and what settles any doubt about it. The names are those of the command line's options."""

    data: str
    text_column: Sequence[str] | None = None
    label_column: str | None = None
    group_column: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    delimiter: str | None = None

    @classmethod
    def of(cls, options: object) -> Self:
        return cls._make(getattr(options, name, None) for name in cls._fields)


@contextmanager
def open_table(source: Source, fields: Sequence[str] = ()) -> Iterator[Table]:
    """The table in the file. `fields` are column names to expect, besides those that the source names."""
    piped = source.data == "-"
    wanted = [*fields, *(source.text_column or ()), *filter(None, [source.label_column])]
    with nullcontext(sys.stdin.buffer) if piped else Path(source.data).open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
        table = _read("standard input" if piped else source.data, sample, file, source, wanted)
        if not table.columns:
            raise InputError(f"{table.name} is empty.")
        table.wants_bom = sample.startswith((*_BOMS, *_WORKBOOK_STARTS))
        yield table


def _read(name: str, sample: bytes, file: BinaryIO, source: Source, wanted: list[str]) -> Table:
    if sample.startswith(_WORKBOOK_STARTS):
        from langchain_bayespe.tables.workbook import read_sheets

        return _choose_sheet(name, read_sheets(name, sample, file), source, wanted)
    if source.sheet:
        raise InputError(f"{name} is not a workbook, so it has no sheets. Leave --sheet out.")
    if sample.startswith(b"PAR1\x15"):
        return read_records(name, parquet_rows(name, file))
    lines = read_lines(name, sample, file, source.encoding)
    head = list(islice(lines, HEAD_ROWS))
    start, lines = "".join(head).lstrip(), chain(head, lines)
    if not start:
        raise InputError(f"{name} is empty.")
    if _JSON_START.match(start) or name.lower().endswith(_JSON_SUFFIXES):
        return read_records(name, array_items(name, lines) if start.startswith("[") else one_a_line(lines))
    rows, delimiter = read_delimited(name, lines, source.delimiter)
    return under_header(name, rows, header_row=source.header_row, wanted=wanted, delimiter=delimiter)


def _choose_sheet(name: str, sheets: dict[str, Iterator[Row]], source: Source, wanted: list[str]) -> Table:
    tables = [
        under_header(f"{name} (sheet {title})", rows, header_row=source.header_row, wanted=wanted)
        for title, rows in sheets.items()
        if not source.sheet or name_key(title) == name_key(source.sheet)
    ]
    known = set(map(name_key, wanted)) or USUAL_NAMES
    filled = [table for table in tables if table.head]
    likely = [table for table in filled if known.intersection(map(name_key, table.columns))] or filled or tables[:1]
    if len(likely) != 1:
        raise InputError(f"Choose a sheet of {name} with --sheet: {some(list(sheets))}.")
    if len(filled) > 1:
        note(f"Reading {likely[0].name}. For another, pass --sheet.")
    return likely[0]
