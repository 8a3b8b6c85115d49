"""Collections: a project's stores of records by key."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from issuary._local.db.entries import AFTER_ALL_TEXT, Pages, StoredEntry, first_page, key_bytes, key_text, now_ms

TYPES = ("s", "cs", "vs", "vcs")

_CACHED_TYPES = ("cs", "vcs")
_CACHED_MS = 30 * 86_400_000
_ID = "(SELECT id FROM collections WHERE project = ? AND type = ? AND name = ?)"


class Collection(NamedTuple):
    """The full name of a collection. It exists from its first write."""

    project: int
    type: str
    name: str


class KeyRange(NamedTuple):
    """The keys from `low` up to, but without, `high`."""

    low: bytes = b""
    high: bytes = AFTER_ALL_TEXT

    @classmethod
    def only(cls, key: str) -> "KeyRange":
        return cls(key_bytes(key), key_bytes(key) + b"\0")

    @classmethod
    def with_prefix(cls, prefix: str) -> "KeyRange":
        return cls(key_bytes(prefix), key_bytes(prefix) + AFTER_ALL_TEXT)


class Collections:
    """The collections of all projects. A record is stored without its `_key`, and only in its latest version."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def of(self, project: int) -> list[Collection]:
        query = "SELECT project, type, name FROM collections WHERE project = ? ORDER BY name, type"
        return [Collection(*row) for row in self._sql.execute(query, (project,))]

    def put(self, collection: Collection, lines: Iterable[tuple[str, bytes]]) -> None:
        """Store the lines. Each replaces any record with its key."""
        with self._sql:
            self._sql.execute("INSERT OR IGNORE INTO collections (project, type, name) VALUES (?, ?, ?)", collection)
            (number,) = self._sql.execute(f"SELECT {_ID}", collection).fetchone()
            ts = now_ms()
            rows = ((number, key_bytes(key), ts, line) for key, line in lines)
            self._sql.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", rows)

    def pages(self, collection: Collection, keys: KeyRange) -> Pages:
        """The records in the order of their keys, without those of a cached store that have expired."""
        oldest = now_ms() - _CACHED_MS if collection.type in _CACHED_TYPES else 0
        query = f"SELECT key, ts, line FROM records WHERE collection = {_ID} AND key >= ? AND key < ? ORDER BY key"
        low = keys.low
        while rows := first_page(self._sql.execute(query, (*collection, low, keys.high))):
            yield [StoredEntry(key_text(key), ts, line) for key, ts, line in rows if ts >= oldest]
            low = rows[-1][0] + b"\0"

    def delete(self, collection: Collection, keys: Iterable[str]) -> None:
        with self._sql:
            rows = ((*collection, key_bytes(key)) for key in keys)
            self._sql.executemany(f"DELETE FROM records WHERE collection = {_ID} AND key = ?", rows)

    def drop(self, project: int, name: str) -> None:
        """Delete the collections of every type that have this name, as Scrapy Cloud does."""
        named = "FROM collections WHERE project = ? AND name = ?"
        with self._sql:
            self._sql.execute(f"DELETE FROM records WHERE collection IN (SELECT id {named})", (project, name))
            self._sql.execute(f"DELETE {named}", (project, name))
