"""Rows under a header."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from statistics import median_low

from langchain_bayespe.errors import InputError
from langchain_bayespe.tables.names import USUAL_NAMES, name_key
from langchain_bayespe.tables.notes import note
from langchain_bayespe.tables.rows import HEAD_ROWS, MAX_COLUMNS, Row

_MAX_ROWS_ABOVE_HEADER = 20


@dataclass
class Table:
    """A file's rows, each as wide as its header. Only the first are held in memory."""

    name: str
    columns: list[str]
    head: list[Row]
    rest: Iterator[Row]

    width: int | None = None
    """How many of the columns are the file's own, where nested fields follow them."""

    wants_bom: bool = False
    """Whether it came in a form that Excel reads, which UTF-8 without a byte order mark is not."""

    def __iter__(self) -> Iterator[Row]:
        return chain(self.head, self.rest)

    def sample(self, column: int) -> list[str]:
        """The column's first values that aren't empty."""
        return [value for row in self.head if (value := row.cells[column].strip())]


def with_columns(name: str, columns: list[str], rows: Iterator[Row], delimiter: str | None = None) -> Table:
    """The table of rows whose header is known."""
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"{name} has {len(columns):,} columns; the limit is {MAX_COLUMNS:,}.")
    fitted = (_to_width(row, len(columns), delimiter) for row in rows)
    return Table(name, columns, list(islice(fitted, HEAD_ROWS)), fitted)


def under_header(
    name: str, rows: Iterator[Row], *, header_row: int | None, wanted: Sequence[str], delimiter: str | None = None
) -> Table:
    """The table that starts at its header. Empty rows are dropped, and so is a title."""
    rows = (row for row in rows if (row.filled or row.problem) and row.number >= (header_row or 0))
    head = list(islice(rows, HEAD_ROWS))
    if not head and header_row:
        raise InputError(f"{name} has nothing from row {header_row} on. Check --header-row.")
    if not head:
        return with_columns(name, [], rows)
    if header_row == 0:
        columns = [str(column + 1) for column in range(max(len(row.cells) for row in head))]
        return with_columns(name, columns, chain(head, rows), delimiter)
    position = 0 if header_row else _find_header(name, head, wanted)
    header, body = head[position], list(dropwhile(lambda row: row.inherited, head[position + 1 :]))
    if header.problem:
        raise InputError(f"Row {header.number} of {name}, the header, can't be read. {header.problem}")
    if position:
        note(f"Taking row {header.number} of {name} as the header. If it isn't, pass --header-row.")
    # A cell past the header is an unnamed column in a workbook, but an unquoted delimiter in a text file.
    width = len(header.cells) if delimiter else max(map(_extent, [header, *body]))
    return with_columns(name, _padded(header.cells, width), chain(body, rows), delimiter)


def _find_header(name: str, head: list[Row], wanted: Sequence[str]) -> int:
    """The widest row that names a known column and could follow a title; or else the first of full width."""
    known = USUAL_NAMES.union(map(name_key, wanted))
    named = [
        position
        for position, row in enumerate(head[:_MAX_ROWS_ABOVE_HEADER])
        if known.intersection(map(name_key, row.cells))
        and _starts_afresh(row, head[:position])
        and not _is_title(row, head[position + 1 :], wanted)
    ]
    if named:
        best = max(named, key=lambda position: head[position].filled)
        names = known.intersection(map(name_key, head[best].cells))
        plainly_a_header = len(names) > 1 or names & {"text", *map(name_key, wanted)}
        if not plainly_a_header and sum(row.filled >= head[best].filled for row in head[:best]) > 1:
            raise InputError(
                f"Can't tell whether row {head[0].number} or row {head[best].number} of {name} is the header. "
                "Pass --header-row."
            )
        return best
    usual_width = median_low(map(_extent, head))
    return next(position for position, row in enumerate(head) if _extent(row) >= usual_width)


def _is_title(row: Row, below: list[Row], wanted: Sequence[str]) -> bool:
    """Whether a lone word such as "Feedback" stands over a wider table, and not over one column."""
    lone = row.filled == 1 and name_key("".join(row.cells)) not in ("text", *map(name_key, wanted))
    return lone and len({len(each.cells) for each in below}) == 1 and below[0].filled > 1


def _starts_afresh(row: Row, above: list[Row]) -> bool:
    if not above or row.number > above[-1].number + 1:
        return True
    return row.filled > above[-1].filled and all(row.filled > each.filled for each in above)


def _extent(row: Row) -> int:
    return max((column + 1 for column, cell in enumerate(row.cells) if cell.strip()), default=0)


def _padded(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def _to_width(row: Row, width: int, delimiter: str | None) -> Row:
    if len(row.cells) == width:
        return row
    if _extent(row) <= width:
        return row._replace(cells=_padded(row.cells, width))
    if width == 1 and delimiter:  # With one column, nothing needs separating.
        return row._replace(cells=[delimiter.join(row.cells)])
    advice = f"Quote any cell that holds {delimiter!r}" if delimiter else "Name every column"
    cells = [*row.cells[: width - 1], (delimiter or " ").join(row.cells[width - 1 :])]  # Nothing of it is lost.
    return Row(row.number, cells, row.problem or f"It has {_extent(row)} cells, and the header {width}. {advice}.")
