"""The review queue's SQLite file."""

import json
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from filelock import FileLock
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langchain_core.prompt_values import PromptValue

from langchain_bayespe.errors import LoadError, StorageError
from langchain_bayespe.running.loop import PerProcess
from langchain_bayespe.task.inputs import as_mapping
from langchain_bayespe.task.labels import plain

Origin = Literal["random", "abstained", "suggested", "given"]

_APPLICATION, _VERSION = 0x42504551, 1
_SCHEMA = (
    """CREATE TABLE rows (
        id INTEGER PRIMARY KEY AUTOINCREMENT, input TEXT NOT NULL, origin TEXT NOT NULL, suggestion TEXT, version TEXT,
        grouped_by TEXT, created REAL NOT NULL, label TEXT, handed_out INTEGER NOT NULL DEFAULT 0,
        in_sheet TEXT
    )""",
    "CREATE INDEX open_rows ON rows (origin = 'random', id) WHERE label IS NULL",
    "CREATE TABLE attempts (number INTEGER PRIMARY KEY, question TEXT UNIQUE, last_row INTEGER, version TEXT)",
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {_VERSION}",
)
_COLUMNS = "input, origin, suggestion, version, grouped_by, created, label"
_DOCUMENT, _MESSAGE = "__document__", "__message__"


class Review(NamedTuple):
    """One row of a `ReviewQueue`.

    Example:
        ```python
        [(review.id, review.input) for review in queue.pending()]
        ```

    Attributes:
        id: What `resolve` and `delete` take.
        input: As it was passed.
        origin: `"random"` rows were drawn before their answer was known, and only they can certify.
        suggestion: What would have been answered. A random row has none, so that nothing sways its reviewer.
        version: What answered it.
        group: Its thread or customer, if it has one.
        created: In seconds since 1970.
        label: Its true answer, once it is resolved.
        resolved: Whether it is.
    """

    id: int
    input: Any

    origin: Origin
    suggestion: Any
    version: str | None
    group: str | None

    created: float
    label: Any
    resolved: bool


class Store:
    """One connection for each process, which its threads take turns on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connections: PerProcess[tuple[sqlite3.Connection, threading.RLock]] = PerProcess()
        self.name: str = self.setting("name")
        """Tells its spreadsheets from another queue's."""

    def _connect(self) -> tuple[sqlite3.Connection, threading.RLock]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600)  # It holds users' text.
        database = sqlite3.connect(self.path, isolation_level=None, timeout=60, check_same_thread=False)
        with FileLock(f"{self.path}.lock"):  # Changing the journal mode doesn't wait its turn.
            found = tuple(
                database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
            )
            if found != (_APPLICATION, _VERSION) and database.execute("SELECT 1 FROM sqlite_master").fetchone():
                problem = (
                    "is from a newer release. Upgrade"
                    if found[0] == _APPLICATION
                    else "is no review queue. Name another file"
                )
                raise LoadError(f"{self.path} {problem}.")
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
            if not any(found):
                name = f"INSERT INTO settings VALUES ('name', '\"q{secrets.token_hex(2)}\"')"
                database.executescript(";".join(["BEGIN", *_SCHEMA, name, "COMMIT"]))
        return database, threading.RLock()

    @contextmanager
    def _turn(self) -> Iterator[sqlite3.Connection]:
        try:
            database, lock = self._connections.get(self._connect)
            with lock:
                yield database
        except (sqlite3.OperationalError, OSError) as error:
            raise StorageError(
                f"Can't use the review queue {self.path} ({error}). Check its folder and the free space."
            ) from error
        except sqlite3.DatabaseError as error:
            raise LoadError(
                f"{self.path} is damaged or is no review queue ({error}). Restore it, or name another file."
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of it is written, or none."""
        with self._turn() as database:
            if database.in_transaction:
                yield database
                return
            database.execute("BEGIN IMMEDIATE")
            with database:
                yield database

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self._turn() as database:
            return database.execute(statement, values).fetchall()

    def rows(self, where: str = "1", *values: Any) -> list[Review]:
        found = self.query(
            f"SELECT id, {_COLUMNS} FROM rows WHERE {where}",
            *values,
        )
        return [
            Review(
                key,
                decode(given),
                origin,
                decode(suggestion),
                version,
                group,
                created,
                decode(label),
                label is not None,
            )
            for key, given, origin, suggestion, version, group, created, label in found
        ]

    def add(
        self, rows: Iterable[tuple[Any, Origin, Any, str | None, str | None]], labels: Sequence[Any] = ()
    ) -> list[int]:
        """Each row is an input, its origin, a suggestion, a version and a group. Returns their ids."""
        statement = f"INSERT INTO rows ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        encoded = [
            (
                encode(given),
                origin,
                encode(suggestion),
                version,
                group,
                time.time(),
                encode(labels[row]) if labels else None,
            )
            for row, (given, origin, suggestion, version, group) in enumerate(rows)
        ]
        with self.transaction() as database:
            return [database.execute(statement, each).lastrowid or 0 for each in encoded]

    def setting(self, name: str, default: Any = None) -> Any:
        return next(
            (decode(value) for (value,) in self.query("SELECT value FROM settings WHERE name = ?", name)), default
        )

    def set(self, name: str, value: Any) -> None:
        self.query("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, encode(value))


def encode(value: Any) -> str:
    return json.dumps(value, default=_as_json, skipkeys=True)


def decode(text: str | None) -> Any:
    return None if text is None else json.loads(text, object_hook=_from_json)


def _as_json(value: Any) -> Any:
    match value:
        case Document():
            return {_DOCUMENT: {"page_content": value.page_content, "metadata": value.metadata}}
        case BaseMessage():
            return {_MESSAGE: message_to_dict(value)}
        case PromptValue():
            return value.to_messages()
        case np.ndarray() | set() | frozenset():
            return list(value)
    simpler = plain(as_mapping(value))
    return dict(simpler) if isinstance(simpler, Mapping) else str(value) if simpler is value else simpler


def _from_json(fields: dict[str, Any]) -> Any:
    with suppress(LookupError, TypeError, ValueError):  # A user's own mapping may have such a key.
        if fields.keys() == {_DOCUMENT}:
            return Document(**fields[_DOCUMENT])
        if fields.keys() == {_MESSAGE}:
            return messages_from_dict([fields[_MESSAGE]])[0]
    return fields
