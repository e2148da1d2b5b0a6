"""Excel workbooks."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import mode
from typing import BinaryIO
from zipfile import ZipFile

import openpyxl
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from langchain_bayespe.errors import InputError
from langchain_bayespe.tables.rows import HEAD_ROWS, Row

MAX_MEGABYTES = 50
MAX_UNPACKED_MEGABYTES = 500
ZIP_START = b"PK\x03\x04"

_PADDED = re.compile(r"0[0\\\- ]*0")


def read_sheets(name: str, sample: bytes, rest: BinaryIO) -> dict[str, Iterator[Row]]:
    """The rows of each visible sheet, by its name. A formula gives its last saved value."""
    content = sample + rest.read(MAX_MEGABYTES * 10**6)
    with _as_workbook(name):
        unpacked = (
            sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist())
            if content.startswith(ZIP_START)
            else 0
        )
        if len(content) > MAX_MEGABYTES * 10**6 or unpacked > MAX_UNPACKED_MEGABYTES * 10**6:
            raise InputError(
                f"{name} is over {MAX_MEGABYTES} MB, or {MAX_UNPACKED_MEGABYTES} unpacked. Save it as CSV."
            )
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    shown = (
        each.name
        for each in book.sheets_metadata
        if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    )
    return {title: _rows(name, book, title, content) for title in shown}


def _rows(name: str, book: CalamineWorkbook, title: str, content: bytes) -> Iterator[Row]:
    with _as_workbook(name):
        sheet, merges = book.get_sheet_by_name(title, load_merged_cells=True), defaultdict(list)
        for (first, column), (last, _) in sheet.merged_cell_ranges:
            merges[first + 1].append((column, last + 1))
        digits = _zero_padded_columns(content, title) if content.startswith(ZIP_START) else {}
        spanning: dict[int, tuple[int, str]] = {}
        for number, values in enumerate(sheet.to_python(skip_empty_area=False), 1):
            cells = [_cell(value, digits.get(column, 0)) for column, value in enumerate(values)]
            spanning = {column: (last, text) for column, (last, text) in spanning.items() if last >= number}
            # A row that holds nothing else only makes the one above it taller.
            inherited = {column: text for column, (_, text) in spanning.items()} if any(cells) else {}
            cells = [inherited.get(column, cell) for column, cell in enumerate(cells)]
            spanning |= {column: (last, cells[column]) for column, last in merges[number] if column < len(cells)}
            yield Row(number, cells, inherited=frozenset(inherited))


def _zero_padded_columns(content: bytes, title: str) -> dict[int, int]:
    """How many digits a column shows, as one of postcodes does. Only this reader tells a cell's format."""
    with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
        rows = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[title].iter_rows(max_row=HEAD_ROWS)
        formats = defaultdict(list)
        for column, cell in (pair for row in rows for pair in enumerate(row) if isinstance(pair[1].value, int | float)):
            formats[column].append(cell.number_format or "")
    usual = {column: mode(each) for column, each in formats.items()}
    return {column: shown.count("0") for column, shown in usual.items() if _PADDED.fullmatch(shown)}


def _cell(value: object, digits: int) -> str:
    return (
        f"{value:0{digits}.0f}" if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else str(value)
    )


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
