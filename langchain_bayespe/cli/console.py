"""What a command tells its user: results, notes and an exit status."""

import re
import sys
from enum import IntEnum
from typing import TextIO

from langchain_bayespe.cli.arguments import KEY_VARIABLE

# The library's advice names Python arguments.
_AS_OPTIONS = {
    r"\bmax_error=": "--max-error ",
    r"\bmax_error\b": "--max-error",
    r"\b(method|strategy|members|unlabelled)=": r"--\1 ",
    r", or lower folds": "",
    r"\bclass_prior\b": "--class-prior",
    r"\bembeddings=": "--embeddings",
    r"([Pp]ass) model=": r"\1 --model-name",
    r"chat_template= with that file, or False": "--chat-template with that file, or with none",
    r"chat_template=": "--chat-template",
    r"Pass the key as an argument": f"Put the key in {KEY_VARIABLE}",
    r"Pass a key that it accepts": f"Set {KEY_VARIABLE} to a key that it accepts",
}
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


def as_options(advice: str) -> str:
    """The library's advice, for a user of the command line."""
    for argument, option in _AS_OPTIONS.items():
        advice = re.sub(argument, option, advice)
    return advice


def some(items: list[str] | list[int], limit: int = 12) -> str:
    """The first few items, for a message."""
    listed = ", ".join(f"{item!r:.60}" for item in items[:limit])
    return listed if len(items) <= limit else f"{listed} and {len(items) - limit:,} more"
