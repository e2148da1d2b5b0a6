"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, count, islice

import clevercsv

from langchain_bayespe.cli.reading.decoding import MAX_LINE_CHARS
from langchain_bayespe.cli.reading.rows import Row
from langchain_bayespe.errors import InputError

_SAMPLE_LINES = 100
_SAMPLE_CHARS = 20_000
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
    # Many programs write TSV with no quoting, so that a text may start with a quote.
    bare = delimiter == "\t" and '"' in sample and dialect is not None and dialect.quotechar != '"'
    csv.field_size_limit(MAX_LINE_CHARS)
    reader = csv.reader(
        chain(head, lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
        skipinitialspace=f"{delimiter} " in head[0],
        strict=True,
    )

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
                yield Row(number, [], problem)

    return rows(), delimiter
