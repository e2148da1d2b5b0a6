"""Carrying on with an output file, which is its own record of what is done."""

import codecs
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from langchain_bayespe.cli.output import Layout
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.tables.rows import Row


def resume(file: BinaryIO, layout: Layout, rows: Iterator[Row]) -> tuple[int, Iterator[Row]]:
    """Check each finished line against its row, and cut off a torn one. Returns their count and the rows left."""

    def refusal(reason: str) -> ConfigurationError:
        return ConfigurationError(f"Won't write to {file.name}: {reason}. Delete it, or name another --out.")

    file.seek(0)
    if not (start := file.read(len(codecs.BOM_UTF8))):
        file.write(layout.mark)
    elif start != codecs.BOM_UTF8:
        file.seek(0)
    header = file.read(len(layout.header))
    if not layout.header.startswith(header):
        raise refusal("it exists, and has other columns than this output")
    file.write(layout.header[len(header) :])
    done = 0
    for row in rows:
        end = file.tell()
        for expected in (layout.line_start(row, mentions=each) for each in (True, False)):  # Format 1 escaped those.
            file.seek(end)
            if expected.startswith(file.read(len(expected))):
                break
        else:
            raise refusal(f"it is the output for another input, which differs at row {row.number}")
        results = file.readline()
        if not results.endswith(b"\n"):
            file.truncate(end)
            file.seek(end)
            return done, chain([row], rows)
        if not results.endswith(layout.line_end):
            raise refusal("it is the output of another classifier, or of another --text-column")
        done += 1
    if file.read(1):
        raise refusal("it is the output for another input, which had more rows")
    return done, rows
