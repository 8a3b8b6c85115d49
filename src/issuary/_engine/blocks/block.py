"""A block: the records of a few megabytes of input, between being parsed and being written to the spool.

Its bytes stay in the process that parsed it. The owner gets only its `Keys`, and answers with a piece for each record.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from issuary._engine.blocks.ids import Fingerprints, all_to_utf8, fingerprints, slot_numbers
from issuary._engine.blocks.key_columns import BlockRecords, DecodedFields, KeyColumn, Values
from issuary._engine.blocks.partitions import partitioning_of
from issuary._engine.blocks.pointed_ids import pointed_fingerprints
from issuary._engine.clean_ids import Cleaning
from issuary._engine.config import Routing
from issuary._engine.files.reading import End, Start
from issuary._engine.rejects.judging import Rejection
from issuary._formats.field_search import Sightings, Sought, sightings_in
from issuary._formats.schema import Columns, all_fit
from issuary._formats.shape import Shape
from issuary._formats.spans import Positions, Spans, interleave, lines_in
from issuary._state.counters import Balance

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
    """If this is set, it replaces the records' own `source`."""


class InputPart(msgspec.Struct):
    """A block's range of one input, and what parsing it turned up besides records."""

    origin: Origin
    size: int = 0
    stored_bytes: int = 0
    """How much of the input, as it is stored, the part used up."""
    start: Start | None = None
    end: End | None = None
    """`start` and `end` are both set if the part is a whole file."""
    error: Exception | None = None
    seconds: float = 0
    """How long the hooks in a worker took."""
    lines: int = 0
    records: int = 0
    """How many records have an id, and so are in the block."""
    balance: Balance = msgspec.field(default_factory=Balance)
    rejections: list[Rejection] = []
    """The rejected records. Their lines count from the start of the part."""
    without_list: int = 0
    """How many of its records had no list to explode."""
    stats: list[tuple[str, str, tuple[Any, ...]]] = []
    """The calls that hooks in a worker made of the stats: the method, the key, and the other arguments."""
    findings: Any = None
    """What a policy found out about the lines, if they are lines that it made."""


class Text(NamedTuple):
    """The lines of a part, not yet parsed."""

    part: InputPart
    data: bytes


class Rules(NamedTuple):
    """All that a parser needs besides the lines."""

    id_fields: tuple[str, ...]
    required: tuple[str, ...]
    routing: Routing
    shape: Shape
    columns: Columns | None = None
    """The columns of a table, to try the records against."""
    cleaning: Cleaning | None = None
    item_schema: str | None = None
    key_columns: tuple[KeyColumn[Any], ...] = ()
    are_stamped: bool = False
    """Whether the lines have their stamps already."""
    has_pointed_ids: bool = False
    """Whether the history may have an id such as 7 under `7.0`."""
    sought: tuple[Sought, ...] = ()
    """The fields that settings name, and that no record has had so far."""


class Keys(NamedTuple):
    """What the owner needs to decide on a block. The arrays have one element for each record."""

    fingerprints: Fingerprints
    sources: list[str]
    source_numbers: Positions
    queues: list[QueueKey]
    queue_numbers: Positions
    sizes: Positions
    """The sizes of the lines as they are queued."""
    columns: Mapping[type, Any] = {}
    """The values of the policy's key columns, by their classes."""
    pointed: Sequence[Fingerprints] = ()
    """The other fingerprints under which the history may have the ids."""

    def column(self, kind: type[KeyColumn[Values]]) -> Values | None:
        """The values of a key column. None if the block had nothing for it."""
        return self.columns.get(kind)

    def take(self, positions: Positions) -> "Keys":
        return self._replace(
            fingerprints=self.fingerprints.take(positions),
            source_numbers=self.source_numbers[positions],
            queue_numbers=self.queue_numbers[positions],
            sizes=self.sizes[positions],
            columns={kind: values.take(positions) for kind, values in self.columns.items()},
            pointed=[column.take(positions) for column in self.pointed],
        )


class Summary(NamedTuple):
    """A parsed block, without its bytes."""

    parts: list[InputPart]
    keys: Keys
    fits_columns: bool
    sightings: Sightings
    """What was seen of the fields that are sought, in the records as they came."""


class Block:
    """The finished lines of the records that have an id, as columns of spans that join into them."""

    def __init__(
        self,
        texts: list[Text],
        ids: list[str],
        columns: list[Spans],
        sources: Sequence[object],
        decoded: DecodedFields,
        rules: Rules,
    ) -> None:
        queued = columns
        if rules.shape.changes_records:
            queued = [lines_in(rules.shape.for_queue(bytes(interleave(columns)[0]), ids))]
        utf8_ids, (names, source_numbers) = all_to_utf8(ids), _number_sources(sources)
        records = BlockRecords(columns, queued, decoded, fingerprints(utf8_ids), source_numbers)
        computed = {type(column): column.compute(records) for column in rules.key_columns}
        self._columns, self._shape = records.queued, rules.shape
        # Only a record that does not fit a table sends its part through the hooks after all.
        self._texts = texts if rules.columns is not None else []
        queues = _number_queues(utf8_ids, names, source_numbers, rules.routing)
        keys = Keys(
            records.fingerprints,
            names,
            _narrow(source_numbers),
            # A field that is dropped can still name the partition.
            *_partitioned(*queues, columns, rules.routing),
            np.add.reduce([column.ends - column.starts for column in self._columns]).astype(np.int32),
            {kind: values for kind, values in computed.items() if values is not None},
            pointed_fingerprints(ids) if rules.has_pointed_ids else (),
        )
        fits = rules.columns is None or all_fit(rules.columns, self.final_lines(np.arange(len(ids))))
        sightings = sightings_in(bytes(records.whole_lines.data), rules.sought) if rules.sought and ids else {}
        self.summary = Summary([text.part for text in texts], keys, fits, sightings)

    def lines(self, positions: Positions) -> memoryview:
        """The lines of these records, as they are queued."""
        return interleave([column.take(positions) for column in self._columns])[0]

    def final_lines(self, positions: Positions) -> bytes:
        """The lines of these records, as they would go into a file."""
        return self._shape.for_file(bytes(self.lines(positions)), self._shape.uses_aliases)

    def text_of(self, part: int) -> bytes:
        return self._texts[part].data


def _number_queues(
    ids: list[bytes], sources: list[str], source_numbers: Positions, routing: Routing
) -> tuple[list[QueueKey], Positions]:
    """The distinct queues, and each record's position among them."""
    codes: Positions = source_numbers if routing.by_source else np.zeros_like(source_numbers)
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
    """Make numbers small. They travel between processes, and a stable sort of 16-bit numbers is a radix sort."""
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
