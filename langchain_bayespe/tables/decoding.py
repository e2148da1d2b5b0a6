"""Bytes as lines of text, without reading further ahead than a sample."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import chardet

from langchain_bayespe.errors import InputError
from langchain_bayespe.tables.notes import note

SAMPLE_BYTES = 200_000
MAX_LINE_CHARS = 16_000_000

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
    if not encoding:
        found = chardet.detect(
            sample, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(sample) + 1, compat_names=False
        )
        encoding = "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])
        if not encoding.startswith("utf"):
            note(f"Reading {name} as {encoding}, which is a guess. If letters come out wrong, pass --encoding.")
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
