"""A block: the records of a few megabytes of input, between being parsed and being written to the spool.

Its bytes stay in the process that parsed it. The owner gets only its `Keys`, and answers with a piece for each record.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from issuary._engine.blocks.comparison import Comparer, Digests
from issuary._engine.blocks.ids import Fingerprints, all_to_utf8, fingerprints, slot_numbers
from issuary._engine.blocks.partitions import partitioning_of
from issuary._engine.blocks.pointed_ids import pointed_fingerprints
from issuary._engine.blocks.ranks import Ranks, ranks_of, values_to_rank
from issuary._engine.checks.filling import Sample, positions_to_sample, sample_of
from issuary._engine.clean_ids import Cleaning
from issuary._engine.config import Gathering, Routing
from issuary._engine.files.reading import End, Start
from issuary._engine.rejects.judging import Rejection
from issuary._engine.state.counters import Balance
from issuary._formats.field_search import Sightings, Sought, sightings_in
from issuary._formats.lines import as_lines
from issuary._formats.records import encode_lines
from issuary._formats.schema import Columns, all_fit
from issuary._formats.shape import Shape, keyword_list
from issuary._formats.spans import Mask, Positions, Spans, ending_at, interleave, lines_in

QueueKey = tuple[str | None, str] | tuple[str | None, str, str]
"""The output slot and the source, which are all that hooks see of it, and the partition if there are any."""

_slot_name = lru_cache(4096)(str)


def source_text(value: object) -> str:
    """A source is text or a whole number. Anything else names no source."""
    return str.__str__(value) if isinstance(value, str) else str(value) if type(value) is int else ""


class Origin(NamedTuple):
    """Where lines come from, as their records are to say."""

    input_source: str
    source: str | None = None
    """Replaces the records' own, if set."""


class Part(msgspec.Struct):
    """A block's range of one input, and what parsing it turned up besides records."""

    origin: Origin
    size: int = 0
    stored_bytes: int = 0
    """How much of the input, as it is stored, the part used up."""
    start: Start | None = None
    end: End | None = None
    """Both are set if the part is a whole file."""
    error: Exception | None = None
    seconds: float = 0
    """What hooks in a worker took."""
    lines: int = 0
    records: int = 0
    """Those that have an id, and so are in the block."""
    balance: Balance = msgspec.field(default_factory=Balance)
    rejections: list[Rejection] = []
    """Their lines count from the start of the part."""
    without_list: int = 0
    """How many of its records had no list to explode."""
    stats: list[tuple[str, str, tuple[Any, ...]]] = []
    """The calls that hooks in a worker made of the stats: the method, the key, and the other arguments."""
    findings: Any = None
    """For gathered records that are passed on: what the policy found out about them."""


class Text(NamedTuple):
    """The lines of a part, not yet parsed."""

    part: Part
    data: bytes


class Rules(NamedTuple):
    """All that a parser needs besides the lines."""

    id_fields: tuple[str, ...]
    required: tuple[str, ...]
    routing: Routing
    shape: Shape
    columns: Columns | None = None
    """Those of a table, to try the records against."""
    cleaning: Cleaning | None = None
    item_schema: str | None = None
    gathering: Gathering | None = None
    is_checked: bool = False
    """Whether the round will be judged by its sample."""
    were_gathered: bool = False
    """Then they have their stamps, and were sampled."""
    has_pointed_ids: bool = False
    """Whether the history may have an id such as 7 under `7.0`."""
    sought: tuple[Sought, ...] = ()
    """The fields that settings name, and that no record has had so far."""

    @property
    def rank_field(self) -> str | None:
        return self.gathering.rank_field if self.gathering else None


class Keys(NamedTuple):
    """What the owner needs to decide on a block. The arrays have one element for each record."""

    fingerprints: Fingerprints
    sources: list[str]
    source_numbers: Positions
    queues: list[QueueKey]
    queue_numbers: Positions
    sizes: Positions
    """Of the lines as they are queued."""
    keywords: Spans | None
    """A line with a JSON list for each record, if any has keywords."""
    sample: Sample | None = None
    digests: Digests | None = None
    ranks: Ranks | None = None
    are_changes: Mask | None = None
    """Which records are changes that an earlier stage found, if any is."""
    pointed: Sequence[Fingerprints] = ()
    """The other fingerprints under which the history may have the ids."""

    def repeats_given(self, are_new: Mask) -> Mask:
        """Which records are repeats, given which have a new id. An id comes again with each of its changes."""
        return ~are_new if self.are_changes is None else ~(are_new | self.are_changes)

    def take(self, positions: Positions) -> "Keys":
        return self._replace(
            fingerprints=self.fingerprints.take(positions),
            source_numbers=self.source_numbers[positions],
            queue_numbers=self.queue_numbers[positions],
            sizes=self.sizes[positions],
            keywords=self.keywords and self.keywords.take(positions),
            sample=self.sample and self.sample._replace(kind_numbers=self.sample.kind_numbers[positions]),
            digests=None if self.digests is None else self.digests[positions],
            ranks=None if self.ranks is None else self.ranks[positions],
            are_changes=None if self.are_changes is None else self.are_changes[positions],
            pointed=[column.take(positions) for column in self.pointed],
        )


class Summary(NamedTuple):
    """A parsed block, without its bytes."""

    parts: list[Part]
    keys: Keys
    fits_columns: bool
    sightings: Sightings
    """Of the fields that were sought, in the records as they came."""


class Block:
    """The finished lines of the records that have an id, as columns of spans that join into them."""

    def __init__(
        self,
        texts: list[Text],
        ids: list[str],
        columns: list[Spans],
        sources: Sequence[object],
        keywords: Sequence[Any] | None,
        rules: Rules,
        to_rank: list[Any] | None = None,
        are_changes: Mask | None = None,
    ) -> None:
        """`keywords` has each record's value of that field, if any has one. `to_rank` spares decoding those."""
        whole = columns  # A field that is dropped can still name the partition.
        comparison = rules.gathering and rules.gathering.comparison
        columns = [_joined(columns)] if comparison else columns
        if rules.rank_field and to_rank is None:
            to_rank = values_to_rank(_joined(columns), rules.rank_field)
        if rules.shape.changes_records:
            columns = [lines_in(rules.shape.for_queue(bytes(interleave(columns)[0]), ids))]
        self._columns, self._shape = columns, rules.shape
        # Only a record that does not fit a table sends its part through the hooks after all.
        self._texts = texts if rules.columns is not None else []
        utf8_ids, (names, source_numbers) = all_to_utf8(ids), _number_sources(sources)
        keys = Keys(
            fingerprints(utf8_ids),
            names,
            _narrow(source_numbers),
            *_partitioned(*_number_queues(utf8_ids, names, source_numbers, rules.routing), whole, rules.routing),
            np.add.reduce([column.ends - column.starts for column in columns]).astype(np.int32),
            _keyword_lines(keywords) if keywords else None,
            None if rules.were_gathered else self._sample(source_numbers, rules.is_checked),
            Comparer(comparison).digests(columns[0]) if comparison else None,
            None if to_rank is None else ranks_of(to_rank),
            are_changes,
            pointed_fingerprints(ids) if rules.has_pointed_ids and not rules.gathering else (),
        )
        if are_changes is not None and rules.gathering and rules.gathering.keep != "first":
            _set_apart(keys.fingerprints, are_changes)
        fits = rules.columns is None or all_fit(rules.columns, self.final_lines(np.arange(len(ids))))
        sightings = sightings_in(bytes(_joined(whole).data), rules.sought) if rules.sought and ids else {}
        self.summary = Summary([text.part for text in texts], keys, fits, sightings)

    def _sample(self, source_numbers: Positions, is_checked: bool) -> Sample:
        positions = positions_to_sample(source_numbers, len(self._columns[0].data), is_checked)
        return sample_of(as_lines(bytes(self.lines(positions))), positions, len(source_numbers), is_checked)

    def lines(self, positions: Positions) -> memoryview:
        """As they are queued."""
        return interleave([column.take(positions) for column in self._columns])[0]

    def final_lines(self, positions: Positions) -> bytes:
        """As they would go into a file."""
        return self._shape.for_file(bytes(self.lines(positions)), self._shape.uses_aliases)

    def text_of(self, part: int) -> bytes:
        return self._texts[part].data


def _set_apart(ids: Fingerprints, chosen: Mask) -> None:
    """Give these records random fingerprints, so that they have no rival when one record is kept for each id.

    They get their own again when they are passed on, as their lines are then parsed anew.
    """
    for column in ids:
        column[chosen] = np.frombuffer(os.urandom(column.itemsize * int(chosen.sum())), column.dtype)


def _joined(columns: list[Spans]) -> Spans:
    """Whole lines that fill their buffer."""
    if len(columns) == 1 and (columns[0].ends - columns[0].starts).sum() == len(columns[0].data):
        return columns[0]
    data, offsets = interleave(columns)
    return ending_at(bytes(data), offsets[1:])


def _keyword_lines(values: Sequence[Any]) -> Spans:
    return lines_in(encode_lines(values if set(map(type, values)) == {list} else list(map(keyword_list, values))))


def _number_queues(
    ids: list[bytes], sources: list[str], source_numbers: Positions, routing: Routing
) -> tuple[list[QueueKey], Positions]:
    """The distinct queues, and each record's position among them."""
    codes: Positions = source_numbers * routing.by_source
    if routing.hashes_ids:
        codes = codes + slot_numbers(ids, routing.slots) * len(sources)
    if routing.slots * len(sources) <= max(1 << 16, len(ids)):
        is_used = np.bincount(codes) > 0
        distinct, numbers = is_used.nonzero()[0], (is_used.cumsum() - 1)[codes]
    else:
        distinct, numbers = np.unique(codes, return_inverse=True)
    slots, of_source = (column.tolist() for column in np.divmod(distinct, len(sources) or 1))
    queues = zip(
        map(_slot_name, slots) if routing.hashes_ids else repeat(routing.pinned_slot),
        map((sources if routing.by_source else [""]).__getitem__, of_source),
        strict=False,
    )
    return list(queues), _narrow(numbers)


def _partitioned(
    queues: list[QueueKey], numbers: Positions, columns: list[Spans], routing: Routing
) -> tuple[list[QueueKey], Positions]:
    """The queues, each split by the partitions of its records."""
    if not routing.partitioned_name or not len(numbers):
        return queues, numbers
    lines = lines_in(bytes(interleave(columns)[0]))
    partitions, partition_numbers = partitioning_of(routing.partitioned_name).of_lines(lines)
    distinct, numbers = np.unique(partition_numbers * len(queues) + numbers, return_inverse=True)
    pairs = zip(*(column.tolist() for column in np.divmod(distinct, len(queues))), strict=True)
    return [(*queues[queue][:2], partitions[partition]) for partition, queue in pairs], _narrow(numbers)


def _narrow(numbers: Positions) -> Positions:
    """They travel between processes, and a stable sort of 16-bit numbers is a radix sort."""
    return numbers.astype(np.uint16) if numbers.max(initial=0) < (1 << 16) - 1 else numbers


def _number_sources(sources: Sequence[object]) -> tuple[list[str], Positions]:
    """The distinct sources, and each record's position among them."""
    numbers: defaultdict[object, int] = defaultdict(count().__next__)
    with suppress(TypeError):
        numbered = list(map(numbers.__getitem__, sources))
        names = list(map(source_text, numbers))
        # 1, 1.0 and True are one key, and several values can name no source.
        if len(set(names)) == len(names) and not any(isinstance(source, int | float) for source in numbers):
            packed = np.frombuffer(bytes(numbered), np.uint8) if len(numbers) <= 256 else np.array(numbered)
            return names, packed.astype(np.intp)
    return _number_sources(list(map(source_text, sources)))
