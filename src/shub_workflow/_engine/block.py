"""A block of records between having been read and being queued. It lives where it was read, in a worker or here.

The stage's owner sees only a `Survey`, decides on its fingerprints, and then asks for the records that it keeps.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, count, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.ids import Fingerprints, Mask, all_to_utf8, fingerprints, from_utf8, slot_numbers
from shub_workflow._engine.ledger import Balance
from shub_workflow._engine.rejects import Rejection
from shub_workflow._formats.records import encode_line, need_escapes, with_fields
from shub_workflow._formats.shape import Shape
from shub_workflow._storage.store import Chunk

_UNCLOSED = slice(-len(b"}\n"))
_BRACE = ord("}")


def source_text(value: object) -> str:
    """A source is text or a whole number. Anything else names no source."""
    return str.__str__(value) if isinstance(value, str) else str(value) if type(value) is int else ""


class Routing(NamedTuple):
    slots: int
    pinned_slot: str | None
    by_source: bool
    shape: Shape


class Origin(NamedTuple):
    """Where a block comes from, as its records are to say."""

    input_source: str
    source: str | None = None
    """Replaces the records' own, if set."""


class Stamps(NamedTuple):
    """What lines that pass through still have to gain besides their `id`."""

    fields: dict[str, str]
    to_replace: Mask | None = None
    """The lines that have one of these keys, or `id`, already. The others have them appended."""


class Piece(NamedTuple):
    """Records for one queue, in their order."""

    key: QueueKey
    records: int
    lines: Chunk


class Row(NamedTuple):
    position: int
    key: QueueKey
    id: str
    line: bytes
    keywords: list[str] | None


@dataclass
class Findings:
    """What reading a block turned up besides its records. Lines count from the start of the block."""

    lines: int = 0
    balance: Balance = field(default_factory=Balance)
    rejections: list[Rejection] = field(default_factory=list)
    stats: dict[str, float] = field(default_factory=dict)


class Survey(NamedTuple):
    fingerprints: Fingerprints
    sources: list[str]
    source_numbers: NDArray[np.intp]
    with_keywords: list[int]
    findings: Findings


class Block:
    """Parallel lists, with one element for each record that has an id. Every line ends in a newline."""

    def __init__(
        self,
        ids: list[str],
        lines: list[bytes],
        sources: list[object],
        keywords: dict[int, list[str]],
        findings: Findings,
        stamps: Stamps | None = None,
    ) -> None:
        self._ids = all_to_utf8(ids)
        self._lines = lines
        self._keywords = keywords
        self._findings = findings
        self._stamps = stamps
        self._sources, self._source_numbers = _number_sources(sources)

    def survey(self) -> Survey:
        prints = fingerprints(self._ids)
        return Survey(prints, self._sources, self._source_numbers, list(self._keywords), self._findings)

    def pieces(self, keep: Mask, routing: Routing) -> list[Piece]:
        positions, queues = self._queue_numbers(keep, routing)
        if not len(positions):
            return []
        # A stable sort of 16-bit numbers is a radix sort.
        order = np.argsort(queues.astype(np.uint16) if queues.max() < 1 << 16 else queues, kind="stable")
        queues = queues[order]
        parts, per_record = self._shaped_parts(positions[order], routing.shape)
        bounds = [0, *(np.flatnonzero(np.diff(queues)) + 1).tolist(), len(queues)]
        return [
            Piece(
                self._key(int(queues[start]), routing),
                end - start,
                b"".join(parts[start * per_record : end * per_record]),
            )
            for start, end in pairwise(bounds)
        ]

    def rows(self, keep: Mask, routing: Routing) -> list[Row]:
        """The records one by one, for when their order across queues matters."""
        positions, queues = self._queue_numbers(keep, routing)
        parts, per_record = self._shaped_parts(positions, routing.shape)
        lines = _joined(parts, per_record)
        keys = {queue: self._key(queue, routing) for queue in np.unique(queues).tolist()}
        return [
            Row(position, keys[queue], from_utf8(self._ids[position]), line, self._keywords.get(position))
            for position, queue, line in zip(positions.tolist(), queues.tolist(), lines, strict=True)
        ]

    def _queue_numbers(self, keep: Mask, routing: Routing) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        positions = np.flatnonzero(keep)
        queues = self._source_numbers[positions] if routing.by_source else np.zeros(len(positions), np.int64)
        if routing.pinned_slot is None and routing.slots > 1:
            slots = slot_numbers(list(compress(self._ids, keep.tobytes())), routing.slots)
            queues = queues + slots * len(self._sources)
        return positions, queues

    def _key(self, queue: int, routing: Routing) -> QueueKey:
        slot, source = divmod(queue, len(self._sources))
        hashed = routing.pinned_slot is None and routing.slots > 1
        return str(slot) if hashed else routing.pinned_slot, self._sources[source] if routing.by_source else ""

    def _shaped_parts(self, positions: NDArray[np.intp], shape: Shape) -> tuple[Sequence[bytes], int]:
        parts = self._line_parts(positions)
        if not shape.changes_records:
            return parts
        return shape.for_queue(_joined(*parts), map(from_utf8, _pick(self._ids, positions.tolist()))), 1

    def _line_parts(self, positions: NDArray[np.intp]) -> tuple[Sequence[bytes], int]:
        """Parts that join into the finished lines, and how many of them make one line."""
        chosen = positions.tolist()
        lines = _pick(self._lines, chosen)
        if self._stamps is None:
            return lines, 1
        ids = _pick(self._ids, chosen)
        fields, to_replace = self._stamps
        parts = [b"", b',%b,"id":"' % encode_line(fields)[1:-2], b"", b'"}\n'] * len(lines)
        parts[0::4] = [line[_UNCLOSED] if line[-2] == _BRACE else line.rstrip()[:-1] for line in lines]
        parts[2::4] = [encode_line(from_utf8(text))[1:-2] for text in ids] if need_escapes(ids) else ids
        if to_replace is not None:
            for n in np.flatnonzero(to_replace[positions]).tolist():
                stamped = with_fields(lines[n], {**fields, "id": from_utf8(ids[n])})
                parts[4 * n : 4 * n + 4] = stamped, b"", b"", b""
        return parts, 4


def _joined(parts: Sequence[bytes], per_record: int) -> Iterator[bytes]:
    return map(b"".join, zip(*[iter(parts)] * per_record, strict=True))


def _pick(values: list[bytes], positions: list[int]) -> Sequence[bytes]:
    return itemgetter(*positions)(values) if len(positions) > 1 else [values[position] for position in positions]


def _number_sources(sources: list[object]) -> tuple[list[str], NDArray[np.intp]]:
    """The distinct sources, and each record's position among them."""
    numbers: defaultdict[object, int] = defaultdict(count().__next__)
    with suppress(TypeError):
        numbered = [numbers[source] for source in sources]
        names = list(map(source_text, numbers))
        # 1, 1.0 and True are one key, and several values can name no source.
        if len(set(names)) == len(names) and not any(isinstance(source, int | float) for source in numbers):
            packed = np.frombuffer(bytes(numbered), np.uint8) if len(numbers) <= 256 else np.array(numbered)
            return names, packed.astype(np.intp)
    return _number_sources(list(map(source_text, sources)))
