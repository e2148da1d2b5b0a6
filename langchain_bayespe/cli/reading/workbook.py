"""Excel workbooks."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, BinaryIO
from zipfile import ZipFile

import openpyxl
from openpyxl.utils import column_index_from_string
from openpyxl.utils.escape import unescape

from langchain_bayespe.cli.reading.rows import Row
from langchain_bayespe.errors import InputError

MAX_MEGABYTES = 50
MAX_UNPACKED_MEGABYTES = 500

_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


def read_sheets(name: str, sample: bytes, rest: BinaryIO) -> dict[str, Iterator[Row]]:
    """The rows of each visible sheet, by its name. A formula gives its last saved value."""
    content = sample + rest.read(MAX_MEGABYTES * 10**6)
    with _as_workbook(name):
        if len(content) > MAX_MEGABYTES * 10**6 or _unpacked_size(content) > MAX_UNPACKED_MEGABYTES * 10**6:
            raise InputError(
                f"{name} is over {MAX_MEGABYTES} MB, or {MAX_UNPACKED_MEGABYTES} unpacked. Save it as CSV."
            )
        # Its warnings are about styles and extensions, none of which is used.
        warnings.filterwarnings("ignore", module="openpyxl")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return {sheet.title: _rows(name, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}


def _unpacked_size(content: bytes) -> int:
    return sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist())


def _rows(name: str, sheet: Any) -> Iterator[Row]:
    with _as_workbook(name):
        sheet.reset_dimensions()  # Some programs declare a wrong size.
        merges = _merges(sheet)
        spanning: dict[int, tuple[int, str]] = {}
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = dict(enumerate(map(_cell, values)))
            spanning = {column: (last, text) for column, (last, text) in spanning.items() if last >= number}
            # A row that holds nothing else only makes the one above it taller.
            inherited = {column: text for column, (_, text) in spanning.items()} if any(cells.values()) else {}
            cells |= inherited
            spanning |= {column: (last, cells.get(column, "")) for column, last in merges.get(number, ())}
            width = max(cells, default=-1) + 1
            yield Row(number, [cells.get(column, "") for column in range(width)], inherited=frozenset(inherited))


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column and last row of each merged cell."""
    merges = defaultdict(list)
    with sheet._get_source() as source:  # openpyxl lists merges only when it holds every cell in memory.
        rest = b""
        while chunk := source.read(2**20):
            whole_tags, _, rest = (rest + chunk).rpartition(b">")
            for column, first, last in _MERGE.findall(whole_tags):
                merges[int(first)].append((column_index_from_string(column.decode()) - 1, int(last)))
    return merges


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else unescape(str(value))


@contextmanager
def _as_workbook(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} can't be read as a workbook ({error}). Save it as .xlsx without a password, or as CSV."
        ) from None
