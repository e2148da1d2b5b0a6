"""The `bayespe` command: it reads files and prints. A command's libraries load only when it runs."""

import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from langchain_bayespe.cli.arguments import KEY_VARIABLE, parse
from langchain_bayespe.cli.console import Exit, note
from langchain_bayespe.errors import BayesPEError, CertificationError, ModelUnavailableError

__all__ = ["main"]

# The library's advice names Python arguments.
_AS_OPTIONS = {
    r"\bmax_error=": "--max-error ",
    r"\bmethod=": "--method ",
    r"\bclass_prior\b": "--class-prior",
    r"\bembeddings=": "--embeddings",
    r"Pass model=": "Pass --model-name",
    r"Pass the key as an argument": f"Put the key in {KEY_VARIABLE}",
    r"Pass a key that it accepts": f"Set {KEY_VARIABLE} to a key that it accepts",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        args = parse(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            status: Exit = import_module(f"{__name__}.{args.command}").run(args)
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
    except BayesPEError as error:
        return _fail(Exit.USER_ERROR, str(error), error)
    except OSError as error:
        return _fail(Exit.USER_ERROR, f"{error.filename}: {error.strerror}." if error.filename else str(error), error)


def _fail(status: Exit, message: str, error: BaseException) -> Exit:
    for argument, option in _AS_OPTIONS.items():
        message = re.sub(argument, option, message)
    note("\n".join([f"bayespe: {message}", *getattr(error, "__notes__", ())]))
    return status
