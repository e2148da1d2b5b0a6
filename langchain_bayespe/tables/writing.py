"""Cells that a spreadsheet shows and never runs."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"[\t\r]|[\s\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?[0-9.,]*[0-9]([eE][+-]?[0-9]+)?")
# After an @, it takes a function's bracket, a program's bar or a link to another file to do anything.
_MENTION = re.compile(r"@(?=\w)(?![^|\[\\]*[|\[\\])(?!.*\w\s*\()", re.DOTALL)
_MAX_CELL_CHARS = 32_000


def csv_line(cells: Iterable[str], *, mentions: bool = True) -> bytes:
    """Without its end. A cell that would run gets an apostrophe; unless `mentions`, so does a harmless `@name`."""
    line = io.StringIO()
    # The default line end is what makes the writer quote both kinds of break.
    csv.writer(line).writerow(
        f"'{cell}"
        if _FORMULA.match(cell) and not (_NUMBER.fullmatch(cell) or (mentions and _MENTION.match(cell)))
        else cell
        for cell in cells
    )
    return line.getvalue().removesuffix("\r\n").encode(errors="replace")


def workbook(rows: Sequence[Sequence[str]], choices: Sequence[str], *, only_choices: bool) -> bytes:
    """A sheet of text cells, whose second column has a drop-down."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet, listed = book.worksheets[0], book.create_sheet("choices")
    sheet.title, sheet.freeze_panes, listed.sheet_state = "rows", "A2", "hidden"
    for target, lines in ((sheet, rows), (listed, [[choice] for choice in choices])):
        for row, cells in enumerate(lines, 1):
            for column, text in enumerate(cells, 1):
                shown = text if len(text) <= _MAX_CELL_CHARS else f"{text[:_MAX_CELL_CHARS]} [...]"
                cell = target.cell(row, column, ILLEGAL_CHARACTERS_RE.sub(" ", shown) or None)
                cell.data_type, cell.number_format = "s", "@"
                cell.font, cell.alignment = Font(bold=row == 1), Alignment(wrap_text=True, vertical="top")
    for letter, width in zip("ABCDEF", (12, 22, 22, 90, 60, 60), strict=True):
        sheet.column_dimensions[letter].width = width
    if choices:
        menu = DataValidation(
            "list", f"choices!$A$1:$A${len(choices)}", showErrorMessage=only_choices, errorStyle="warning"
        )
        menu.add(f"B2:B{max(len(rows), 2)}")
        sheet.add_data_validation(menu)
    book.save(content := io.BytesIO())
    return content.getvalue()
