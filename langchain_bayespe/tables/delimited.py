"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, count, islice, pairwise
from statistics import multimode

import clevercsv

from langchain_bayespe.errors import InputError
from langchain_bayespe.tables.decoding import MAX_LINE_CHARS
from langchain_bayespe.tables.rows import Row

_SAMPLE_LINES = 100
_SAMPLE_CHARS = 20_000
_WELL_QUOTED = re.compile(r'(?!").*|"(?:[^"]|"")*+"', re.DOTALL)
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?\s*', re.IGNORECASE)


def read_delimited(name: str, lines: Iterator[str], delimiter: str | None) -> tuple[Iterator[Row], str]:
    """The rows, and what separates their cells."""
    head = list(islice(lines, _SAMPLE_LINES))
    if declared := _SEP_LINE.fullmatch(head[0]):
        delimiter, head[0] = delimiter or declared[1], "\n"
    sample = "".join(head)[:_SAMPLE_CHARS].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=[delimiter] if delimiter else list(",;\t|"))
    if dialect is None and delimiter is None:
        raise InputError(f"Can't tell what separates the cells of {name}. Pass --delimiter.")
    delimiter = delimiter or (dialect and dialect.delimiter) or ","
    csv.field_size_limit(MAX_LINE_CHARS)
    lines, last = chain(head, lines), [""]
    if delimiter == "\t":
        lines = _quoting_bare_lines(lines, max(multimode(line.count("\t") for line in head if line.strip())))

    def last_read(line: str) -> str:
        last[0] = line
        return line

    padded = f"{delimiter} " in head[0]
    reader = csv.reader(map(last_read, lines), delimiter=delimiter, skipinitialspace=padded, strict=True)

    def rows() -> Iterator[Row]:
        for number in count(1):
            first_line = reader.line_num + 1
            try:
                yield Row(number, next(reader))
            except StopIteration:
                return
            except csv.Error:
                problem = 'It has a stray or unclosed quote. Inside a quoted cell, write " as "".'
                if reader.line_num > first_line:  # The quote has swallowed other rows.
                    raise InputError(f"Row {number} of {name} can't be read. {problem}") from None
                yield Row(number, last[0].rstrip("\r\n").split(delimiter), problem)

    return rows(), delimiter


def _quoting_bare_lines(lines: Iterator[str], tabs: int) -> Iterator[str]:
    """Many programs write TSV with no quoting. A line with all its tabs, before another such line, is a whole row."""
    inside_quotes = False
    for line, following in pairwise(chain(lines, [""])):
        is_whole = tabs and line.count("\t") == tabs and (following.count("\t") == tabs or not following)
        cells = line.rstrip("\r\n").split("\t")
        if is_whole and not inside_quotes and not all(map(_WELL_QUOTED.fullmatch, cells)):
            yield "\t".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"
        else:
            inside_quotes ^= line.count('"') % 2 == 1 and (inside_quotes or any(cell.startswith('"') for cell in cells))
            yield line
