"""From an answer to its claims: sentences, list items, blocks of code, or the fields of a structured answer."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import sentencex  # type: ignore[import-untyped]
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from langchain_bayespe.errors import InputError
from langchain_bayespe.task.inputs import as_mapping

_MAX_DEPTH = 8
_CODE_OR_LINE = re.compile(r"^[ \t]*(?P<fence>```|~~~)(?s:.*?)(?:\n[ \t]*(?P=fence)|\Z)|^.+", re.MULTILINE)
_LIST_MARKER = re.compile(r"\s*(?:(?:[-*+•>]|#{1,6}|\d{1,2}[.)])\s+(?=\S))*")
_LETTER, _SIGN = re.compile(r"[^\W\d_]"), re.compile(r"\w")


class Span(NamedTuple):
    """Where a claim stands in its answer's text."""

    start: int
    end: int

    field: str = ""
    """The name that the claim starts with, in a structured answer. Only its value has to be in the passages."""

    @property
    def stated_from(self) -> int:
        return self.start + (len(self.field) + len(": ") if self.field else 0)


def split_answer(answer: Any) -> tuple[str, list[Span]]:
    """The answer as text, and its claims. A blank answer has none."""
    if isinstance(answer, BaseMessage):
        answer = str(answer.text)
    elif isinstance(answer, Document):
        answer = answer.page_content
    if not isinstance(_as_plain(answer), Mapping | list | tuple):
        text = "" if answer is None else str(answer)
        whole = Span(len(text) - len(text.lstrip()), len(text.rstrip()))
        return text, sentences(text) or [whole] * bool(text.strip())
    lines, spans, start = [], [], 0
    for name, value in _fields(answer, "", _MAX_DEPTH):
        lines.append(line := f"{name}: {value}" if name else value)
        spans.append(Span(start, start + len(line), name))
        start += len(line) + 1
    return "\n".join(lines), spans


def sentences(text: str) -> list[Span]:
    """No sentence crosses a line's end, and none includes its list marker."""
    spans, text = [], text.encode(errors="replace").decode()  # The splitter takes no lone surrogate.
    for block in _CODE_OR_LINE.finditer(text):
        marker = _LIST_MARKER.match(text, block.start(), block.end())
        assert marker
        start = end = marker.end()
        for piece in [] if block["fence"] else sentencex.segment("en", text[start : block.end()]):
            end = text.index(piece.strip(), end) + len(piece.strip())
            if _LETTER.search(piece):  # A bare "2." belongs to what follows.
                spans.append((start, end))
                start = end
        if _SIGN.search(text, start, block.end()):
            spans.append((start, block.end()))
    return [Span(end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip())) for start, end in spans]


def without(text: str, spans: list[Span], dropped: list[bool]) -> str:
    """The text less some claims, and less the list markers that they leave empty."""
    kept, position = [], 0
    for span in (span for span, is_dropped in zip(spans, dropped, strict=True) if is_dropped):
        kept.append(text[position : span.start] + "\0")
        position = len(text) - len(text[span.end :].lstrip(" \t"))
    lines = "".join([*kept, text[position:]]).split("\n")
    left = [line for line in lines if "\0" not in line or line[_marker_end(line) :].strip("\0 \t\r")]
    return re.sub(
        r"\n{3,}", "\n\n", "\n".join(line.replace("\0", "").rstrip() if "\0" in line else line for line in left)
    ).strip()


def _marker_end(line: str) -> int:
    return marker.end() if (marker := _LIST_MARKER.match(line)) else 0


def _as_plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return as_mapping(value)


def _fields(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    if not depth:
        raise InputError(f"The answer is nested more than {_MAX_DEPTH} deep. Flatten it.")
    value = _as_plain(value)
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _fields(each, f"{name}.{key}" if name else str(key), depth - 1)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _fields(each, name, depth - 1)
    elif value is not None and str(value).strip():
        yield name, str(value).strip()
