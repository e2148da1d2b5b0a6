"""The errors that this library raises."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

spelling: ContextVar[Callable[[str, object], str] | None] = ContextVar("spelling", default=None)
"""How an interface other than Python's writes an argument and its value."""


def argument(name: str, value: object = ...) -> str:
    """An argument for a message, as the user would write it."""
    if spell := spelling.get():
        return spell(name, value)
    return f"{name}=" + (
        ""
        if value is ...
        else f'"{value}"'
        if isinstance(value, str)
        else f"{value:g}"
        if isinstance(value, float)
        else repr(value)
    )


class BayesPEError(Exception):
    """The base of every error that this library raises."""

    row: int | None = None
    """The position of the row that it is about, among those that were passed."""

    place = ""
    """What the message calls that row, if not by its position."""

    def __str__(self) -> str:
        return super().__str__() if self.row is None else f"{self.place or f'Row {self.row}'}: {super().__str__()}"


def at_row(error: Exception, row: int) -> Exception:
    """The error, naming its row if it is one of this library's."""
    if isinstance(error, BayesPEError):
        error.row = row
    return error


@contextmanager
def renumbering(positions: Sequence[int]) -> Iterator[None]:
    """Have an error about one of some rows name it by its position among all."""
    try:
        yield
    except BayesPEError as error:
        if error.row is not None:
            error.row = positions[error.row]
        raise


class ConfigurationError(BayesPEError, ValueError):
    """An argument or a combination of arguments cannot work."""


class MissingExtraError(BayesPEError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class InputError(BayesPEError, ValueError):
    """An input or a labelled row cannot be used."""


class InputTooLongError(InputError):
    """A prompt is longer than the model takes. Nothing is ever cut silently."""


class ModelError(BayesPEError):
    """The model refused a request, or replied with something that is no probability."""


class RequestRefusedError(ModelError):
    """The server rejected a request, and would reject it again."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class TransientError(ModelError):
    """One attempt at a request failed, and is worth repeating. Back ends raise it; callers never see it."""

    def __init__(self, message: str, *, busy: bool = False, wait: float = 0.0, unreachable: bool = False) -> None:
        super().__init__(message)
        self.busy = busy
        """Whether the server is full, and so alive."""
        self.wait = wait
        self.unreachable = unreachable


class ModelUnavailableError(ModelError):
    """The model could not be reached, or kept failing. Trying later may work."""

    outage = False
    """Whether nothing at all was answered for a whole deadline, so that no input is to blame."""


class CertificationError(BayesPEError):
    """The error target cannot be certified on these rows."""

    fitted: Any = None
    """From `fit(max_error=...)`: a copy with the new fit, which has no certificate for it."""


class StorageError(BayesPEError, OSError):
    """A file or the score cache could not be written, as on a full disk."""


def is_full_disk(error: BaseException) -> bool:
    """Whether the system or SQLite ran out of room."""
    no_room = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return no_room or getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))


class LoadError(BayesPEError):
    """A saved file is damaged, too new, or was fitted with another model."""
