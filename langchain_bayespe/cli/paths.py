"""Checks on the files that a command will write, made before any model is paid."""

import os
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from langchain_bayespe.errors import ConfigurationError, is_full_disk

_TABLES = (".csv", ".tsv", ".jsonl", ".xlsx", ".xls")


def check_outputs(args: Namespace) -> None:
    """Refuse an output that can't be written, or that is another of the command's files."""
    taken = [
        Path(path) for path in (getattr(args, name, None) for name in ("data", "file", "old", "unlabelled")) if path
    ]
    for option in ("cache", "out", "report", "queue", "to-label"):
        if path := getattr(args, option.replace("-", "_"), None):
            if any(_same(path, other) for other in taken) or (args.data == "-" and _is_standard_input(path)):
                raise ConfigurationError(f"--{option} {path} would overwrite an input. Name another file.")
            if path.suffix.lower() in _TABLES and option != "to-label" and (option, args.command) != ("out", "predict"):
                raise ConfigurationError(f"--{option} {path} is named like a table, and would be none. Name another.")
            _check_writable(path, option)
            taken.append(path)


def _same(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


def _is_standard_input(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    return False


def _check_writable(path: Path, option: str) -> None:
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise ConfigurationError(f"--{option} {path} is not a file that can be written. Name another.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        if is_full_disk(error):
            raise
        raise ConfigurationError(f"Can't write --{option} {path}: {error.strerror}. Check its folder.") from None
