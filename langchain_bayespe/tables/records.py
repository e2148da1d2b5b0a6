"""JSON Lines, one JSON array of objects, and Parquet."""

import json
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from langchain_bayespe.errors import InputError
from langchain_bayespe.extras import needs_extra
from langchain_bayespe.tables.rows import MAX_COLUMNS, Row
from langchain_bayespe.tables.table import Table, with_columns

MAX_ARRAY_CHARS = 50_000_000
_MAX_DEPTH = 6

Records = Iterable[tuple[int, Any]]


def read_records(name: str, records: Records) -> Table:
    """Every key is a column. A nested field can be named too, as `data.text`, though it is not written back."""
    keys: dict[str, None] = {}
    paths: dict[str, None] = {}
    spool = tempfile.TemporaryFile()  # noqa: SIM115 (its rows close it)
    # A key may first come in the last record, and memory must not grow with the rows.
    for number, record in records:
        nested: dict[str, list[Any]] = {}
        if isinstance(record, dict):
            keys.update(dict.fromkeys(record))
            for key, value in record.items():
                _gather(value, key, nested, _MAX_DEPTH)
            paths.update(dict.fromkeys(nested) if len(paths) < MAX_COLUMNS else {})
        cells = (
            isinstance(record, dict)
            and {path: each[0] if len(each) == 1 else each for path, each in nested.items()} | record
        )
        pickle.dump((number, cells and {key: _cell(value) for key, value in cells.items()}), spool)
    if not keys:
        raise InputError(f'{name} must hold one JSON object a line, such as {{"text": "..."}}, or an array of them.')
    columns = [*keys | paths][: max(len(keys), MAX_COLUMNS)]
    table = with_columns(name, columns, _rows(spool, columns))
    table.width = len(keys)
    return table


def one_a_line(lines: Iterator[str]) -> Records:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, json.loads(line, strict=False)
            except (ValueError, RecursionError):
                yield number, None


def array_items(name: str, lines: Iterator[str]) -> Records:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_ARRAY_CHARS:
            raise InputError(f"{name} is a JSON array of over {MAX_ARRAY_CHARS:,} characters. Save it as JSON Lines.")
    try:
        return enumerate(json.loads("".join(parts), strict=False), 1)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from None


def parquet_rows(name: str, file: IO[bytes]) -> Records:
    with needs_extra("parquet"):
        from pyarrow import ArrowException, parquet  # type: ignore[import-untyped]
    try:
        yield from enumerate(
            (row for batch in parquet.ParquetFile(file).iter_batches(1024) for row in batch.to_pylist()), 1
        )
    except (ArrowException, OSError) as error:
        raise InputError(f"{name} can't be read as Parquet ({error}). Name a whole file, not a pipe.") from None


def _gather(value: Any, path: str, found: dict[str, list[Any]], depth: int) -> None:
    if isinstance(value, dict) and depth:
        for key, each in value.items():
            _gather(each, f"{path}.{key}", found, depth - 1)
    elif isinstance(value, list) and depth:
        for each in value:
            _gather(each, path, found, depth - 1)
    elif depth < _MAX_DEPTH and "." in path and value is not None:
        found.setdefault(path, []).append(value)


def _rows(spool: IO[bytes], columns: list[str]) -> Iterator[Row]:
    with spool, suppress(EOFError):
        spool.seek(0)
        while True:
            number, cells = pickle.load(spool)
            yield (
                Row(number, [], "It is not a JSON object on one line.")
                if cells is False
                else Row(number, [cells.get(each, "") for each in columns])
            )


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list | bool) else str(value)
