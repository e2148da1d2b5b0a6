"""What a command tells its user: results, notes and an exit status."""

import logging
import re
import sys
from enum import IntEnum
from typing import TextIO

from langchain_bayespe.cli.arguments import KEY_VARIABLE

# Messages quote files and servers, whose control codes a terminal would act on.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Exit(IntEnum):
    """A command's exit status."""

    OK = 0
    NOT_MET = 1
    USER_ERROR = 2
    OUTAGE = 3
    NO_ROOM = 4
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class Log:
    """Takes a progress bar, and notes each state of it on a line of its own."""

    def write(self, bar: str) -> None:
        if bar.strip():
            note(bar.strip())


def show(text: object = "") -> None:
    """Print a result."""
    _print(str(text), sys.stdout)


def note(text: str) -> None:
    """Tell the user something that is no part of the result."""
    _print(text, sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(_CONTROL.sub("?", text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def as_option(name: str, value: object) -> str:
    """One of the library's arguments, as a message writes it for the command line."""
    if name in ("api_key", "token"):
        return KEY_VARIABLE
    option = "--model-name" if name == "model" else f"--{name.replace('_', '-')}"
    return option if value is ... or value is True else f"{option} {'none' if value is False else value}"


class Notes(logging.Handler):
    """Prints what the readers of tables have guessed."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
