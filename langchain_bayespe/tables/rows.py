"""What every format is read into."""

from typing import NamedTuple

MAX_COLUMNS = 2000
# Enough to tell a table's header and the kinds of its columns.
HEAD_ROWS = 200


class Row(NamedTuple):
    """One row of a file."""

    number: int
    """As a spreadsheet counts: from 1, with the header and empty rows."""

    cells: list[str]

    problem: str = ""
    """Why the row can't be used."""

    inherited: frozenset[int] = frozenset()
    """The columns whose cell is merged with the one above."""

    @property
    def filled(self) -> int:
        """How many cells hold something."""
        return sum(bool(cell.strip()) for cell in self.cells)
