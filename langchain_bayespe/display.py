"""Results as text, HTML and JSON."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

from langchain_bayespe.values import Value

_COLUMNS = 88


class Result(Value):
    """Plain data that shows its `str` at a prompt or in a notebook."""

    def to_dict(self) -> dict[str, Any]:
        """Convert it to lists, dicts, strings, finite numbers and `None`.

        Example:
            ```python
            figures = result.to_dict()
            ```

        Returns:
            A dict with every attribute.
        """
        return self.model_dump(mode="json")

    def to_json(self) -> str:
        """Convert it to strict JSON.

        Example:
            ```python
            Path("result.json").write_text(result.to_json())
            ```

        Returns:
            The text.
        """
        return self.model_dump_json(indent=2)

    def __repr__(self) -> str:
        return str(self)


class Markup(str):
    """HTML that this package wrote. Any other string is text."""


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """An element, with its text and attributes escaped. Write `class` as `class_`."""
    opening = name + "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    if name in ("img", "meta"):
        return Markup(f"<{opening}>")
    inner = "".join(child if isinstance(child, Markup) else escape(child) for child in children)
    return Markup(f"<{opening}>{inner}</{name}>")


class Table(NamedTuple):
    """Cells under a header. The first column names the row."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)

    def html(self) -> Markup:
        head = tag("tr", *(tag("th", name) for name in self.header))
        body = (tag("tr", *(tag("td", cell, dir="auto") for cell in row)) for row in self.rows)
        return tag("table", tag("thead", head), tag("tbody", *body))


def wrap(paragraph: str) -> str:
    """The paragraph in lines that fit a terminal."""
    return textwrap.fill(paragraph, _COLUMNS, break_on_hyphens=False)


def percent(share: float) -> str:
    """A target or a level, exactly: 5%, 0.25%."""
    return f"{share * 100:.4g}%"


def number(value: float | None) -> str:
    """A figure in a table, or a dash where it is undefined."""
    return "-" if value is None else f"{value:.3f}"
