"""JSON Lines, and one JSON array of objects."""

import json
import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from langchain_bayespe.cli.console import note, some
from langchain_bayespe.cli.reading.rows import HEAD_ROWS, Row
from langchain_bayespe.errors import InputError

MAX_ARRAY_CHARS = 50_000_000


def read_records(name: str, lines: Iterator[str], *, array: bool) -> tuple[list[str], Iterator[Row]]:
    """The keys of the first records, and each record as a row of them."""
    records = enumerate(_items(name, lines), 1) if array else _one_a_line(lines)
    head = list(islice(records, HEAD_ROWS))
    keys = list({key: None for _, record in head if isinstance(record, dict) for key in record})
    if not keys:
        raise InputError(f'{name} must hold one JSON object a line, such as {{"text": "..."}}, or an array of them.')

    def rows() -> Iterator[Row]:
        warned = False
        for number, record in chain(head, records):
            if not isinstance(record, dict):
                yield Row(number, [], "It is not a JSON object on one line.")
                continue
            if not warned and (late := sorted(record.keys() - keys)):
                note(f"Keys that the first {HEAD_ROWS} rows lack are left out, such as {some(late)} in row {number}.")
                warned = True
            yield Row(number, [_cell(record.get(key)) for key in keys])

    return keys, rows()


def _one_a_line(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, json.loads(line, strict=False)
            except (ValueError, RecursionError):
                yield number, None


def _items(name: str, lines: Iterator[str]) -> list[Any]:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_ARRAY_CHARS:
            raise InputError(f"{name} is a JSON array of over {MAX_ARRAY_CHARS:,} characters. Save it as JSON Lines.")
    try:
        return list(json.loads("".join(parts), strict=False))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from None


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
