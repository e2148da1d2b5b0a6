"""The `bayespe` command: it reads files and prints. A command's libraries load only when it runs."""

import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextvars import copy_context
from importlib import import_module
from typing import Any

from langchain_bayespe.cli.arguments import parse
from langchain_bayespe.cli.console import Exit, Log, Notes, as_option, note
from langchain_bayespe.errors import (
    BayesPEError,
    CertificationError,
    ModelUnavailableError,
    StorageError,
    is_full_disk,
    spelling,
)
from langchain_bayespe.tables.notes import LOGGER

__all__ = ["main"]

_LOG_SECONDS = 30


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        args = parse(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            status: Exit = copy_context().run(_run, args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as interrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C ends the clean-up without a traceback.
        return _fail(Exit.INTERRUPTED, "Interrupted.", interrupt)
    except BrokenPipeError:
        # Python flushes standard output once more on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.CLOSED_PIPE
    except CertificationError as error:
        return _fail(Exit.NOT_MET, str(error), error)
    except ModelUnavailableError as error:
        return _fail(Exit.OUTAGE, str(error), error)
    except StorageError as error:
        return _fail(Exit.NO_ROOM, str(error), error)
    except BayesPEError as error:
        return _fail(Exit.USER_ERROR, str(error), error)
    except OSError as error:
        if is_full_disk(error):
            return _fail(Exit.NO_ROOM, f"{error.strerror}. Free some space, and run the command again.", error)
        return _fail(Exit.USER_ERROR, f"{error.filename}: {error.strerror}." if error.filename else str(error), error)


def _run(args: Namespace) -> Any:
    from langchain_bayespe.running.bulk import ON_TERMINALS, bar_options

    spelling.set(as_option)
    LOGGER.handlers, LOGGER.propagate = [Notes()], False
    LOGGER.setLevel("INFO")
    if not sys.stderr.isatty():
        pace = {"delay": _LOG_SECONDS, "mininterval": _LOG_SECONDS, "maxinterval": _LOG_SECONDS}
        bar_options.set({**ON_TERMINALS, **pace, "disable": False, "file": Log(), "ncols": 0})
    return import_module(f"{__name__}.{args.command}").run(args)


def _fail(status: Exit, message: str, error: BaseException) -> Exit:
    note("\n".join([f"bayespe: {message}", *getattr(error, "__notes__", ())]))
    return status
