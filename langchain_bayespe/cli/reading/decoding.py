"""Bytes as lines of text, without reading further ahead than a sample."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import chardet

from langchain_bayespe.cli.console import note
from langchain_bayespe.errors import InputError

SAMPLE_BYTES = 200_000
MAX_LINE_CHARS = 16_000_000

# What editors and Excel write. Rarer encodings would win wrongly on a file with few accents.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp932", "gb18030", "cp949", "big5"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")


class _Replay(io.RawIOBase):
    """A stream with its sample put back, since a pipe can't be rewound."""

    def __init__(self, sample: bytes, rest: BinaryIO) -> None:
        self._sample, self._rest = io.BytesIO(sample), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._sample.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)


def read_lines(name: str, sample: bytes, rest: BinaryIO, encoding: str | None) -> Iterator[str]:
    """The lines, with their ends."""
    sample += rest.readline(SAMPLE_BYTES)  # Half a character would pass for another encoding.
    encoding = encoding or _detect(name, sample)
    advice = f"is not {encoding} text. Save the file as UTF-8, or name its --encoding (often windows-1252)."
    try:
        text = io.TextIOWrapper(io.BufferedReader(_Replay(sample, rest)), encoding, "surrogateescape", newline="")
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARS), ""), 1):
            if len(line) == MAX_LINE_CHARS:
                raise InputError(f"Line {number} of {name} is over the limit of {MAX_LINE_CHARS:,} characters.")
            if _UNDECODED.search(line):
                raise InputError(f"Line {number} of {name} {advice}")
            yield line.removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"--encoding {encoding} is no text encoding. Try utf-8 or windows-1252.") from None
    except UnicodeError:
        raise InputError(f"{name} {advice}") from None


def _detect(name: str, sample: bytes) -> str:
    found = chardet.detect(
        sample, max_bytes=2 * SAMPLE_BYTES, include_encodings=_ENCODINGS, prefer_superset=False, compat_names=False
    )["encoding"]
    if found in (None, "ascii"):
        return "utf-8"
    if not str(found).startswith("utf"):
        note(f"Reading {name} as {found}, which is a guess. If letters come out wrong, pass --encoding.")
    return str(found)
