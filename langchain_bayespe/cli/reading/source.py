"""From DATA to a table, whatever the format."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from langchain_bayespe.cli.console import note, some
from langchain_bayespe.cli.reading.decoding import SAMPLE_BYTES, read_lines
from langchain_bayespe.cli.reading.delimited import read_delimited
from langchain_bayespe.cli.reading.names import USUAL_NAMES, name_key
from langchain_bayespe.cli.reading.records import read_records
from langchain_bayespe.cli.reading.rows import HEAD_ROWS, Row
from langchain_bayespe.cli.reading.table import Table, under_header, with_columns
from langchain_bayespe.errors import InputError

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


@contextmanager
def open_table(args: Namespace, fields: Sequence[str] = ()) -> Iterator[Table]:
    """The table in DATA. `fields` are column names to expect, besides those in the options."""
    piped = args.data == "-"
    wanted = [*fields, *(args.text_column or ()), *filter(None, [getattr(args, "label_column", None)])]
    with nullcontext(sys.stdin.buffer) if piped else Path(args.data).open("rb") as file:
        table = _read("standard input" if piped else args.data, file, args, wanted)
        if not table.columns:
            raise InputError(f"{table.name} is empty.")
        yield table


def _read(name: str, file: BinaryIO, args: Namespace, wanted: list[str]) -> Table:
    sample = file.read(SAMPLE_BYTES)
    if sample.startswith(_WORKBOOK_STARTS):
        from langchain_bayespe.cli.reading.workbook import read_sheets

        return _choose_sheet(name, read_sheets(name, sample, file), args, wanted)
    if args.sheet:
        raise InputError(f"{name} is not a workbook, so it has no sheets. Leave --sheet out.")
    lines = read_lines(name, sample, file, args.encoding)
    head = list(islice(lines, HEAD_ROWS))
    start, lines = "".join(head).lstrip(), chain(head, lines)
    if not start:
        raise InputError(f"{name} is empty.")
    if _JSON_START.match(start) or name.lower().endswith(_JSON_SUFFIXES):
        return with_columns(name, *read_records(name, lines, array=start.startswith("[")))
    rows, delimiter = read_delimited(name, lines, args.delimiter)
    return under_header(name, rows, header_row=args.header_row, wanted=wanted, delimiter=delimiter)


def _choose_sheet(name: str, sheets: dict[str, Iterator[Row]], args: Namespace, wanted: list[str]) -> Table:
    tables = [
        under_header(f"{name} (sheet {title})", rows, header_row=args.header_row, wanted=wanted)
        for title, rows in sheets.items()
        if not args.sheet or name_key(title) == name_key(args.sheet)
    ]
    known = set(map(name_key, wanted)) or USUAL_NAMES
    filled = [table for table in tables if table.head]
    likely = [table for table in filled if known.intersection(map(name_key, table.columns))] or filled or tables[:1]
    if len(likely) != 1:
        raise InputError(f"Choose a sheet of {name} with --sheet: {some(list(sheets))}.")
    if len(filled) > 1:
        note(f"Reading {likely[0].name}. For another, pass --sheet.")
    return likely[0]
