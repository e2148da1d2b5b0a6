"""Readings already paid for: in memory up to a bound, and on disk on request."""

import json
import sqlite3
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from cachetools import LRUCache

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.errors import ConfigurationError, StorageError, is_full_disk
from langchain_bayespe.values import digest

# Renamed whenever scores are read in a new way, so that old ones are not served.
_TABLE = "readings_2"

_MEMORY_BYTES = 32 * 2**20
_ENTRY_BYTES = 600
_SCORE_BYTES = 32
_TOKEN_BYTES = 150


class Cache(ABC):
    """Readings by key."""

    lasts: ClassVar[bool] = False
    """Whether it outlives the process."""

    @abstractmethod
    def get(self, key: str) -> Reading | None: ...

    @abstractmethod
    def put(self, key: str, reading: Reading) -> None: ...

    @abstractmethod
    def _probes(self, model: str) -> list[str]:
        """As JSON, how each model that has gone by this name answered the probes."""

    @abstractmethod
    def _add_probes(self, model: str, probes: str) -> None: ...

    def model_key(self, model: str, identity: ModelIdentity) -> str:
        """Tells apart models with one name by their probes, which are too noisy to be hashed as they come."""
        if not identity.probes:
            return model
        probes = next((each for each in self._probes(model) if identity.answers_like(json.loads(each))), None)
        if probes is None:
            self._add_probes(model, probes := json.dumps(identity.probes))
        return digest(model, probes)


class MemoryCache(Cache):
    """Drops the least recently used readings."""

    def __init__(self) -> None:
        self._readings: LRUCache[str, Reading] = LRUCache(_MEMORY_BYTES, getsizeof=_size)
        self._models: dict[str, list[str]] = {}

    def _probes(self, model: str) -> list[str]:
        return self._models.get(model, [])

    def _add_probes(self, model: str, probes: str) -> None:
        self._models.setdefault(model, []).append(probes)

    def get(self, key: str) -> Reading | None:
        return self._readings.get(key)

    def put(self, key: str, reading: Reading) -> None:
        self._readings[key] = reading


def _size(reading: Reading) -> int:
    features = len(reading.hidden_states) + _TOKEN_BYTES * len(reading.top_tokens)
    numbers = sum(map(len, (reading.scores, reading.bounds, *reading.likelihoods)))
    return _ENTRY_BYTES + _SCORE_BYTES * numbers + features


class DiskCache(Cache):
    """An SQLite file that keeps each reading as it arrives. Prompts are stored only as hashes."""

    lasts = True

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, isolation_level=None, timeout=30, check_same_thread=False)
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                f"CREATE TABLE IF NOT EXISTS {_TABLE} (key TEXT PRIMARY KEY, reading TEXT, states BLOB);"
                "CREATE TABLE IF NOT EXISTS models (model TEXT, probes TEXT)"
            )
        except (OSError, sqlite3.Error) as error:
            if is_full_disk(error):
                raise self._unwritable(error) from error
            raise ConfigurationError(f"{path} can't be the score cache ({error}). Name a new file.") from error

    def _probes(self, model: str) -> list[str]:
        return [row[0] for row in self._database.execute("SELECT probes FROM models WHERE model = ?", (model,))]

    def _add_probes(self, model: str, probes: str) -> None:
        self._write("INSERT INTO models VALUES (?, ?)", (model, probes))

    def get(self, key: str) -> Reading | None:
        row = self._database.execute(f"SELECT reading, states FROM {_TABLE} WHERE key = ?", (key,)).fetchone()
        if row is None:
            return None
        scores, mass, said, calls, bounds, top, *likelihoods = json.loads(row[0])
        return Reading(
            tuple(scores),
            mass,
            said,
            calls,
            bounds=tuple(bounds),
            hidden_states=row[1],
            top_tokens=(*map(tuple, top),),
            likelihoods=(*map(tuple, likelihoods),),
        )

    def put(self, key: str, reading: Reading) -> None:
        stored = json.dumps(
            [
                reading.scores,
                reading.mass,
                reading.said,
                reading.calls,
                reading.bounds,
                reading.top_tokens,
                *reading.likelihoods,
            ]
        )
        self._write(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?)", (key, stored, reading.hidden_states))

    def _write(self, statement: str, values: tuple[str | bytes, ...]) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: Exception) -> StorageError:
        return StorageError(
            f"Can't write the score cache {self._path} ({error}). Free some space, or name another file."
        )
