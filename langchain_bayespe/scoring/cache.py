"""Readings already paid for: in memory up to a bound, and on disk on request."""

import json
import sqlite3
from pathlib import Path

from cachetools import LRUCache

from langchain_bayespe.backends.base import Reading
from langchain_bayespe.errors import ConfigurationError

# Renamed whenever scores are read in a new way, so that old ones are not served.
_TABLE = "readings_1"

_MEMORY_BYTES = 32 * 2**20
_ENTRY_BYTES = 600
_SCORE_BYTES = 32


class MemoryCache:
    """Drops the least recently used readings."""

    def __init__(self) -> None:
        self._readings: LRUCache[str, Reading] = LRUCache(
            _MEMORY_BYTES, getsizeof=lambda reading: _ENTRY_BYTES + _SCORE_BYTES * len(reading.scores)
        )

    def get(self, key: str) -> Reading | None:
        return self._readings.get(key)

    def put(self, key: str, reading: Reading) -> None:
        self._readings[key] = reading

    def drop(self, key: str) -> None:
        self._readings.pop(key, None)


class DiskCache:
    """An SQLite file that keeps each reading as it arrives. Prompts are stored only as hashes."""

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, isolation_level=None, timeout=30, check_same_thread=False)
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                f"CREATE TABLE IF NOT EXISTS {_TABLE} (key TEXT PRIMARY KEY, reading TEXT) WITHOUT ROWID"
            )
        except (OSError, sqlite3.Error) as error:
            raise ConfigurationError(f"{path} can't be the score cache ({error}). Name a new file.") from error

    def get(self, key: str) -> Reading | None:
        row = self._database.execute(f"SELECT reading FROM {_TABLE} WHERE key = ?", (key,)).fetchone()
        if row is None:
            return None
        scores, *rest = json.loads(row[0])
        return Reading(tuple(scores), *rest)

    def put(self, key: str, reading: Reading) -> None:
        stored = json.dumps([reading.scores, reading.mass, reading.said, reading.calls])
        self._database.execute(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?)", (key, stored))

    def drop(self, key: str) -> None:
        self._database.execute(f"DELETE FROM {_TABLE} WHERE key = ?", (key,))
