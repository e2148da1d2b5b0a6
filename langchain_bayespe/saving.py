"""The file that a classifier is saved in: versioned JSON, with no address or credential."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import ValidationError

from langchain_bayespe.errors import LoadError
from langchain_bayespe.state import Serving, Setup, State
from langchain_bayespe.values import Value, explain

FORMAT = "langchain-bayespe"
VERSION = 1
MAX_BYTES = 256 * 2**20


class Saved(Value):
    """All of a classifier but its live objects."""

    name: str | None
    setup: Setup
    serving: Serving
    state: State

    embeddings_only_pick: bool = False
    """Whether the embeddings that `load` is given serve to pick examples, and are no member of the ensemble."""


def write(path: Path, saved: Saved) -> None:
    """Save the classifier, so that a crash leaves either the old file or the new one."""
    content = saved.model_dump(mode="json")
    document = {"format": FORMAT, "version": VERSION, "checksum": _checksum(content), "classifier": content}
    write_atomically(path, json.dumps(document, ensure_ascii=False))


def write_atomically(path: Path, text: str) -> None:
    """Replace the file in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> Saved:
    """Open a saved classifier, or say why it can't be."""
    damaged = f"{path} is damaged or is not a saved classifier"
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LoadError(f"{path} is over {MAX_BYTES // 2**20} MB, so it is not a saved classifier.")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise LoadError(f"Can't open {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{damaged} ({error}). Restore it, or fit again.") from None
    match document:
        case {"format": "langchain-bayespe", "version": int(version)} if version > VERSION:
            raise LoadError(
                f"{path} has format version {version}, which is newer than this release reads ({VERSION}). "
                "Upgrade langchain-bayespe."
            )
        case {"format": "langchain-bayespe", "version": 1, "checksum": checksum, "classifier": content}:
            if checksum != _checksum(content):
                raise LoadError(f"{path} is damaged or was edited: its checksum differs. Restore it, or fit again.")
            try:
                return Saved.model_validate(content)
            except ValidationError as error:
                raise LoadError(f"{damaged} ({explain(error)}). Restore it, or fit again.") from None
    raise LoadError(f"{damaged}. Pass a file that BayesPEClassifier.save wrote.")


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
