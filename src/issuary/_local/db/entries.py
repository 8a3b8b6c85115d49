"""What streams, collections and the activity have in common: JSON lines, each with a key and a time."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from issuary import _clock

AFTER_ALL_TEXT = b"\xff"
"""A byte that sorts after every key, as UTF-8 never has it."""

_PAGE_ROWS = 1000
_PAGE_BYTES = 256 << 10


class StoredEntry(NamedTuple):
    """One stored line."""

    key: str
    ts: int
    """When it was written, in milliseconds."""
    line: bytes


Pages = Iterator[list[StoredEntry]]
"""Entries in pages. Each page is quick to make and leaves no query open, so the server can serve others between."""


def now_ms() -> int:
    return int(_clock.now() * 1000)


def key_bytes(key: str) -> bytes:
    """A key as it is stored. Bytes sort as their text does, and SQLite's text cannot hold all that JSON's can."""
    return key.encode(errors="surrogatepass")


def key_text(key: bytes) -> str:
    return key.decode(errors="surrogatepass")


def first_page(cursor: sqlite3.Cursor) -> list[Any]:
    """As many rows of the query as make a page. Their last column is the one that can be large."""
    rows, size = [], 0
    with closing(cursor):
        for row in cursor:
            rows.append(row)
            size += len(row[-1])
            if len(rows) >= _PAGE_ROWS or size >= _PAGE_BYTES:
                break
    return rows
