"""The fingerprints that each slot of a frontier has seen.

They come in no order, so putting each straight into a large table would rewrite a page of the file for each. New ones
are therefore appended to `fingerprint_log`, which is durable, and looked up in memory. Once they make a full
generation, later writes move them to `fingerprints` bit by bit, in order, several to a page.
"""

import sqlite3
from collections.abc import Iterable, Iterator

import msgspec

from issuary._local.db.entries import AFTER_ALL_TEXT, first_page, key_bytes, key_text

GENERATION_BYTES = 64 << 20
"""The size of a full generation. At most two are in memory: one that fills, and one that is being moved."""

_OVERHEAD_BYTES = 100
_LEAST_MOVED = 5000
_LOOKED_UP_AT_ONCE = 500
_CACHE_KIB = 16_000

Fdata = dict[bytes, bytes]
"""By key, the JSON that was sent along with a fingerprint, which is empty for none."""


def slot_key(slot: int, fingerprint: str = "") -> bytes:
    return b"%d/%b" % (slot, key_bytes(fingerprint))


class SeenFingerprints:
    """The fingerprints of all slots. Only one may be open on a database, as it keeps the log's content in memory."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        sql.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._filling: Fdata = {}
        self._filled_bytes = 0
        self._generation = 0
        self._moving: Fdata = {}
        self._moving_keys: list[bytes] = []
        """The keys of `_moving` that are still to be moved, in descending order, so that the next ones are last."""
        for generation, logged in sql.execute("SELECT generation, fingerprints FROM fingerprint_log"):
            self._filling.update(msgspec.msgpack.decode(logged))
            self._generation = max(self._generation, generation)
        self._move_all()

    def unseen(self, keys: Iterable[bytes]) -> set[bytes]:
        candidates = sorted(key for key in keys if key not in self._filling and key not in self._moving)
        unseen = set(candidates)
        for first in range(0, len(candidates), _LOOKED_UP_AT_ONCE):
            some = candidates[first : first + _LOOKED_UP_AT_ONCE]
            query = f"SELECT key FROM fingerprints WHERE key IN ({','.join('?' * len(some))})"
            unseen.difference_update(key for (key,) in self._sql.execute(query, some))
        return unseen

    def log(self, new: Fdata) -> None:
        """Log new fingerprints, in the transaction that queues their requests. Call `remember` after its commit."""
        self._sql.execute("INSERT INTO fingerprint_log VALUES (?, ?)", (self._generation, msgspec.msgpack.encode(new)))

    def remember(self, new: Fdata) -> None:
        self._filling.update(new)
        self._filled_bytes += sum(map(len, new)) + sum(map(len, new.values())) + _OVERHEAD_BYTES * len(new)

    def make_room(self) -> None:
        """Start a new generation if this one is full. Call this before each write, outside its transaction."""
        if self._filled_bytes >= GENERATION_BYTES:
            self._close_generation()

    def keep_up(self, added: int) -> None:
        """Move a few more than were added, so that nothing is left to move when the next generation is full."""
        self._move(max(_LEAST_MOVED, added + added // 8))

    def pages(self, slot: int) -> Iterator[list[tuple[str, bytes]]]:
        """The slot's fingerprints in order, each with its `fdata`."""
        self._move_all()
        low = prefix = slot_key(slot)
        query = "SELECT key, fdata FROM fingerprints WHERE key >= ? AND key < ? ORDER BY key"
        while rows := first_page(self._sql.execute(query, (low, prefix + AFTER_ALL_TEXT))):
            yield [(key_text(key.removeprefix(prefix)), fdata) for key, fdata in rows]
            low = rows[-1][0] + b"\0"

    def forget_some(self, slot: int, most: int) -> bool:
        """Delete up to `most` of the slot's fingerprints, and return whether it has none left."""
        self._move_all()
        some = "SELECT key FROM fingerprints WHERE key >= ?1 AND key < ?2 ORDER BY key LIMIT ?3"
        deleting = f"DELETE FROM fingerprints WHERE key BETWEEN ?1 AND (SELECT max(key) FROM ({some}))"
        with self._sql:
            return self._sql.execute(deleting, (slot_key(slot), slot_key(slot) + AFTER_ALL_TEXT, most)).rowcount < most

    def _close_generation(self) -> None:
        self._finish_moving()
        self._moving, self._moving_keys = self._filling, sorted(self._filling, reverse=True)
        self._filling, self._filled_bytes = {}, 0
        self._generation += 1

    def _move_all(self) -> None:
        self._close_generation()
        self._finish_moving()

    def _finish_moving(self) -> None:
        while self._moving_keys:
            self._move(10 * _LEAST_MOVED)

    def _move(self, most: int) -> None:
        """Move up to `most` fingerprints from the log into their table.

        A generation leaves the log with its last fingerprints. After a kill before that, all are moved again.
        """
        if not (keys := self._moving_keys[: -most - 1 : -1]):
            return
        is_last = len(keys) == len(self._moving_keys)
        with self._sql:
            rows = zip(keys, map(self._moving.get, keys), strict=True)
            self._sql.executemany("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", rows)
            if is_last:
                self._sql.execute("DELETE FROM fingerprint_log WHERE generation < ?", (self._generation,))
        del self._moving_keys[-most:]
        if is_last:
            self._moving = {}
