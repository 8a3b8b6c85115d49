"""Frontiers: for each of their slots, a queue of batches of requests, and the fingerprints that it has seen."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from issuary._formats.records import encode_line
from issuary._local.db.entries import first_page
from issuary._local.db.fingerprints import Fdata, SeenFingerprints, slot_key

BATCH_SIZE = 100

_FINGERPRINTS_PURGED_AT_ONCE = 50_000
_BATCHES_PURGED_AT_ONCE = 100


class Slot(NamedTuple):
    """The full name of a slot. It exists from its first write."""

    project: int
    frontier: str
    name: str


class FrontierRequest(NamedTuple):
    """One line of a write to a slot."""

    fp: str
    qdata: Any
    fdata: Any
    priority: int


class RequestBatch(NamedTuple):
    """Requests that are read and deleted together. Its number is never used again."""

    number: int
    size: int
    requests: bytes
    """A JSON list of pairs of a fingerprint and its `qdata`."""


class Frontiers:
    """The frontiers of all projects."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def names(self, project: int) -> list[str]:
        query = "SELECT DISTINCT frontier FROM slots WHERE project = ? AND name IS NOT NULL ORDER BY frontier"
        return [name for (name,) in self._sql.execute(query, (project,))]

    def slots(self, project: int, frontier: str) -> list[str]:
        query = "SELECT name FROM slots WHERE project = ? AND frontier = ? AND name IS NOT NULL ORDER BY name"
        return [name for (name,) in self._sql.execute(query, (project, frontier))]

    def add(self, slot: Slot, requests: Sequence[FrontierRequest]) -> int:
        """Queue the requests with new fingerprints, and count them. It is one transaction, so a resend adds nothing."""
        fingerprints = self._fingerprints
        fingerprints.make_room()
        with self._sql:
            self._sql.execute("INSERT OR IGNORE INTO slots (project, frontier, name) VALUES (?, ?, ?)", slot)
            number = self._number(slot)
            keys = [slot_key(number, request.fp) for request in requests]
            unseen = fingerprints.unseen(keys)
            new: Fdata = {}
            queues = defaultdict(list)
            for key, (fp, qdata, fdata, priority) in zip(keys, requests, strict=True):
                if key in unseen and key not in new:
                    new[key] = b"" if fdata is None else _json(fdata)
                    queues[priority].append((fp, qdata))
            for priority, queue in queues.items():
                batches = (queue[first : first + BATCH_SIZE] for first in range(0, len(queue), BATCH_SIZE))
                rows = ((number, priority, len(batch), _json(batch)) for batch in batches)
                self._sql.executemany("INSERT INTO batches (slot, priority, size, requests) VALUES (?, ?, ?, ?)", rows)
            if new:
                fingerprints.log(new)
                self._sql.execute("UPDATE slots SET waiting = waiting + ? WHERE id = ?", (len(new), number))
        fingerprints.remember(new)
        return len(new)

    def keep_up(self, added: int) -> None:
        """Do the work that `add` put off. Whatever is left undone holds up a later write."""
        self._fingerprints.keep_up(added)

    def waiting(self, slot: Slot) -> int:
        """How many requests are in the queue."""
        row = self._sql.execute("SELECT waiting FROM slots WHERE id = ?", (self._number(slot),)).fetchone()
        return int(row[0]) if row else 0

    def batches(self, slot: Slot) -> Iterator[RequestBatch]:
        """The slot's batches, by lowest priority number and then by age. No query stays open between two batches."""
        chosen = "SELECT priority, id, size, requests FROM batches WHERE slot = ?1 AND"
        query = f"{chosen} priority = ?2 AND id > ?3 UNION ALL {chosen} priority > ?2 ORDER BY priority, id"
        number = self._number(slot)
        after = (-(2**63), 0)
        while rows := first_page(self._sql.execute(query, (number, *after))):
            yield from (RequestBatch(*row[1:]) for row in rows)
            after = rows[-1][:2]

    def delete_batches(self, slot: Slot, batch_numbers: Iterable[int]) -> None:
        """Take the batches off the queue. Their fingerprints stay known."""
        number = self._number(slot)
        deleting = "DELETE FROM batches WHERE id = ? AND slot = ? RETURNING size"
        with self._sql:
            gone = sum(size for batch in batch_numbers for (size,) in self._sql.execute(deleting, (batch, number)))
            self._sql.execute("UPDATE slots SET waiting = waiting - ? WHERE id = ?", (gone, number))

    def fingerprints(self, slot: Slot) -> Iterator[list[tuple[str, bytes]]]:
        """The slot's fingerprints in order and in pages, each with the JSON of its `fdata`, or empty bytes."""
        return self._fingerprints.pages(self._number(slot))

    def delete_slot(self, slot: Slot) -> None:
        """Remove the slot's name at once. Its content is left to `purge`, as deleting that can take many seconds."""
        with self._sql:
            self._sql.execute("UPDATE slots SET name = NULL WHERE id = ?", (self._number(slot),))

    def purge(self) -> bool:
        """Remove a little of what deleted slots held, and return False once there is nothing left."""
        if not (row := self._sql.execute("SELECT id FROM slots WHERE name IS NULL LIMIT 1").fetchone()):
            return False
        (number,) = row
        with self._sql:
            some = "DELETE FROM batches WHERE id IN (SELECT id FROM batches WHERE slot = ? LIMIT ?)"
            had_batches = self._sql.execute(some, (number, _BATCHES_PURGED_AT_ONCE)).rowcount
        if not had_batches and self._fingerprints.forget_some(number, _FINGERPRINTS_PURGED_AT_ONCE):
            with self._sql:
                self._sql.execute("DELETE FROM slots WHERE id = ?", (number,))
        return True

    @cached_property
    def _fingerprints(self) -> SeenFingerprints:
        """The fingerprints of all slots. They are opened at first use, and so only by the server."""
        return SeenFingerprints(self._sql)

    def _number(self, slot: Slot) -> int:
        """The slot's row id, or 0 if it does not exist."""
        row = self._sql.execute("SELECT id FROM slots WHERE project = ? AND frontier = ? AND name = ?", slot).fetchone()
        return int(row[0]) if row else 0


def _json(value: Any) -> bytes:
    return encode_line(value)[:-1]
