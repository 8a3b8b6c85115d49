"""A block of records between being read and being queued.

The owner decides on a block's `Survey` which records are new, and the block then gives their finished lines, sorted
by queue. So the bytes of a block need not be in the process that knows the ids.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, count, repeat
from typing import NamedTuple

import numpy as np

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.ids import Fingerprints, all_to_utf8, fingerprints, slot_numbers
from shub_workflow._engine.keywords import keywords_in
from shub_workflow._engine.ledger import Balance
from shub_workflow._engine.rejects import Rejection
from shub_workflow._engine.stamps import Stamps
from shub_workflow._formats.lines import split_lines
from shub_workflow._formats.shape import Shape
from shub_workflow._formats.spans import Mask, Positions, Spans, interleave, lines_in
from shub_workflow._storage.store import Chunk

_slot_name = lru_cache(4096)(str)


def source_text(value: object) -> str:
    """A source is text or a whole number. Anything else names no source."""
    return str.__str__(value) if isinstance(value, str) else str(value) if type(value) is int else ""


class Routing(NamedTuple):
    slots: int
    pinned_slot: str | None
    by_source: bool
    shape: Shape

    @property
    def hashes_ids(self) -> bool:
        return self.pinned_slot is None and self.slots > 1


class Origin(NamedTuple):
    """Where a block comes from, as its records are to say."""

    input_source: str
    source: str | None = None
    """Replaces the records' own, if set."""
    bundled: Sequence[tuple[str, int]] = ()
    """For a bundle: the `input_source` and the number of lines of each file."""


@dataclass
class Findings:
    """What reading a block turned up besides its records. Lines count from the start of the block."""

    lines: int = 0
    balance: Balance = field(default_factory=Balance)
    rejections: list[Rejection] = field(default_factory=list)
    stats: dict[str, float] = field(default_factory=dict)
    file_numbers: Positions | None = None
    """For a bundle: which of its files each record is from."""


class Survey(NamedTuple):
    fingerprints: Fingerprints
    sources: list[str]
    source_numbers: Positions
    has_keywords: bool
    findings: Findings


class Order(NamedTuple):
    routing: Routing
    dedupe: bool
    one_by_one: bool
    """Whether each record is to be a piece of its own, in input order."""


class Offered(NamedTuple):
    """The keywords of a block's repeats, in order."""

    positions: Positions = np.zeros(0, np.intp)
    """Of each keyword's record in the block."""
    keywords: Sequence[str] = ()

    def by_position(self) -> dict[int, list[str]]:
        grouped: dict[int, list[str]] = {}
        for position, keyword in zip(self.positions.tolist(), self.keywords, strict=True):
            grouped.setdefault(position, []).append(keyword)
        return grouped


class Selection(NamedTuple):
    """The records to be queued, as pieces that each hold records of one queue, in their order."""

    lines: Chunk
    offsets: Positions
    """Of each record in `lines`, and of their end."""
    positions: Positions
    """Of each record in the block."""
    bounds: Positions
    """The number of each piece's first record, and the count of all."""
    queues: Positions
    """Of each piece, as `queue_keys` reads them."""
    offered: Offered


def queue_keys(queues: Positions, sources: list[str], routing: Routing) -> Iterable[QueueKey]:
    slots, numbers = (part.tolist() for part in np.divmod(queues, len(sources) or 1))
    return zip(
        map(_slot_name, slots) if routing.hashes_ids else repeat(routing.pinned_slot),
        map((sources if routing.by_source else [""]).__getitem__, numbers),
        strict=False,
    )


class Block:
    """The ids, lines and sources have one element for each record that has an id. Every line ends in a newline."""

    def __init__(
        self,
        ids: list[str],
        lines: Spans,
        sources: Sequence[object],
        has_keywords: bool,
        findings: Findings,
        stamps: Stamps | None = None,
    ) -> None:
        self._ids = ids
        self._utf8_ids = all_to_utf8(ids)
        self._lines = lines
        self._stamps = stamps
        self.survey = Survey(fingerprints(self._utf8_ids), *_number_sources(sources), has_keywords, findings)

    def select(self, is_new: Mask, order: Order, room: memoryview | None = None) -> Selection:
        """The lines are written into `room` if they fit."""
        kept = is_new if order.dedupe else np.ones_like(is_new)
        positions, ids = kept.nonzero()[0], list(compress(self._ids, kept.tobytes()))
        queues = self._queue_numbers(kept, order.routing)
        columns = self._finished(positions, ids, order.routing.shape)
        if order.one_by_one:
            by_queue, firsts = np.arange(len(ids)), np.arange(len(ids))
        else:
            # A stable sort of 16-bit numbers is a radix sort.
            by_queue = (queues.astype(np.uint16) if queues.max(initial=0) < 1 << 16 else queues).argsort(kind="stable")
            firsts = np.diff(queues[by_queue], prepend=-1).nonzero()[0]
        return Selection(
            *interleave([column.take(by_queue) for column in columns], room),
            positions[by_queue],
            np.append(firsts, len(ids)),
            queues[by_queue[firsts]],
            self._offered(~is_new) if self.survey.has_keywords else Offered(),
        )

    def _queue_numbers(self, kept: Mask, routing: Routing) -> Positions:
        queues: Positions = self.survey.source_numbers[kept] * routing.by_source
        if routing.hashes_ids:
            queues += slot_numbers(compress(self._utf8_ids, kept.tobytes()), routing.slots) * len(self.survey.sources)
        return queues

    def _finished(self, positions: Positions, ids: list[str], shape: Shape) -> list[Spans]:
        """Columns that join into the lines as they are queued."""
        columns = self._stamps.applied(self._lines, positions, ids) if self._stamps else [self._lines.take(positions)]
        if not shape.changes_records:
            return columns
        return [lines_in(b"".join(shape.for_queue(split_lines(interleave(columns)[0]), ids)))]

    def _offered(self, is_repeat: Mask) -> Offered:
        counts, keywords = keywords_in(self._lines.take(is_repeat).texts())
        return Offered(is_repeat.nonzero()[0].repeat(counts), keywords)


def _number_sources(sources: Sequence[object]) -> tuple[list[str], Positions]:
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
