"""The file that whatever can be certified is saved in: versioned JSON, with no address or credential."""

import glob
import hashlib
import json
import os
import shutil
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, cast
from uuid import uuid4

from pydantic import TypeAdapter

from langchain_bayespe.errors import ConfigurationError, LoadError, StorageError, is_full_disk
from langchain_bayespe.storage import format_1, format_2

FORMAT = "langchain-bayespe"
VERSION = 2
MAX_BYTES = 2**30
_STALE_SECONDS = 60


def write(path: Path, kind: str, content: dict[str, Any]) -> None:
    """Save it, so that a crash leaves either the old file or the new one."""
    stored = _schema(kind).dump_python(_schema(kind).validate_python(content), mode="json")
    text = json.dumps({"format": FORMAT, "version": VERSION, "checksum": _checksum(stored), kind: stored})
    if len(text) > MAX_BYTES:
        raise ConfigurationError(
            f"The file would be over {MAX_BYTES // 2**20:,} MB, which load refuses. Use fewer prompts or examples."
        )
    write_atomically(path, text)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file in one step. Neither a failure nor a kill leaves a draft behind for good."""
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _write_draft(draft, content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        kind = StorageError if is_full_disk(error) else type(error)
        raise kind(f"Can't write {path}: {error.strerror or error}. Any earlier file is as it was.") from error
    finally:
        draft.unlink(missing_ok=True)
    for stale in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"):
        with suppress(OSError):
            if stale.stat().st_mtime < time.time() - _STALE_SECONDS:
                stale.unlink()


def _write_draft(draft: Path, content: bytes) -> None:
    def write_to(file: BinaryIO) -> None:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())

    # On Linux it gets its name only once it is whole.
    with suppress(AttributeError, OSError), ExitStack() as stack:
        stack.callback(os.close, folder := os.open(draft.parent, os.O_RDONLY))
        write_to(file := stack.enter_context(os.fdopen(os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")))
        return os.link(f"/proc/self/fd/{file.fileno()}", draft.name, dst_dir_fd=folder)
    with draft.open("wb") as file:
        write_to(file)


def kind_of(path: Path) -> str | None:
    """What a file holds, going by its start."""
    with suppress(OSError), path.open("rb") as file:
        return next((kind for kind in format_2.KINDS if f'"{kind}": {{'.encode() in file.peek(200)[:200]), None)
    return None


def read(path: Path, kind: str) -> Any:
    """What the file holds, in today's format. Content that doesn't fit it raises a `ValueError`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LoadError(f"{path} is over {MAX_BYTES // 2**20:,} MB, so it is not a saved {kind}.")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise LoadError(f"Can't open {path}: {error.strerror}.") from error
    except RecursionError:
        raise ValueError("it is nested too deep") from None
    match document:
        case {"format": "langchain-bayespe", "version": int(version)} if version > VERSION:
            raise LoadError(
                f"{path} has format version {version}, which is newer than this release reads ({VERSION}). "
                "Upgrade langchain-bayespe."
            )
        case {"format": "langchain-bayespe", "version": 1 | 2 as version, "checksum": checksum, **rest} if (
            len(rest) == 1
        ):
            found, content = cast(dict[str, Any], rest).popitem()
            if checksum != _checksum(content):
                raise LoadError(f"{path} is damaged or was edited: its checksum differs. Restore it, or fit again.")
            if found != kind:
                raise LoadError(f"{path} holds a {found}, not a {kind}. Open it with the load of that class.")
            try:
                return _schema(kind).validate_python(format_1.migrate(content) if version == 1 else content)
            except (LookupError, TypeError):
                raise ValueError("it lacks some of its parts") from None
    raise ValueError("save did not write it")


def write_tries(path: Path, tries: list[dict[str, Any]]) -> None:
    """Keep the tries of a run that saves no classifier."""
    schema = TypeAdapter(format_2.Tries)
    write_atomically(path, schema.dump_json(schema.validate_python({"tries": tries})).decode())


def read_tries(path: Path) -> list[format_2.Try]:
    """What `write_tries` kept, if anything."""
    try:
        return TypeAdapter(format_2.Tries).validate_json(path.read_bytes())["tries"] if path.exists() else []
    except ValueError:
        raise LoadError(f"{path} is damaged. Delete it.") from None


@cache
def _schema(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(format_2.KINDS[kind])


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
