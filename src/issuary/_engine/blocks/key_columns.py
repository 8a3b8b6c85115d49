"""Key columns: what a policy has the workers compute for each record, so that it can decide without the bytes."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

from issuary._engine.blocks.ids import Fingerprints
from issuary._formats.fields import FieldReader
from issuary._formats.spans import Positions, Spans, ending_at, interleave

Values = TypeVar("Values")

DecodedFields = Mapping[str, Callable[[], list[Any] | None]]
"""For each top-level field that a parser has decoded: a function for its values, or for None if no record has it."""


class BlockRecords:
    """The records of a block, as a key column sees them."""

    def __init__(
        self,
        whole: list[Spans],
        queued: list[Spans],
        decoded: DecodedFields,
        fingerprints: Fingerprints,
        source_numbers: Positions,
    ) -> None:
        self.fingerprints, self.source_numbers = fingerprints, source_numbers
        self.queued = queued
        """The lines without the fields that are dropped, as columns of spans that join into them."""
        self._whole, self._decoded = whole, decoded

    def __len__(self) -> int:
        return len(self.source_numbers)

    @cached_property
    def whole_lines(self) -> Spans:
        """The lines with all their fields."""
        return _joined(self._whole)

    def queued_lines(self) -> Spans:
        """The lines without the fields that are dropped."""
        self.queued = [_joined(self.queued)]
        return self.queued[0]

    def values_of(self, field: str) -> list[Any] | None:
        """Each record's value of a top-level field, or `ABSENT`. None if no record has the field."""
        if field in self._decoded:
            return self._decoded[field]()
        reader = _reader_of(field)
        rows = reader.read_block(self.whole_lines, True)[0]
        return reader.column(rows, field) if reader.any_has(rows, field) else None


class KeyColumn(Generic[Values]):
    """One value for each record of a block. The values need a method `take(positions)`, as a NumPy array has.

    A subclass stands at the top of a module, as its objects are pickled for the workers.
    """

    @property
    def fields(self) -> tuple[str, ...]:
        """The top-level fields that `compute` asks for. Naming them spares a second pass over the lines."""
        return ()

    @property
    def rounded_fields(self) -> tuple[str, ...]:
        """More such fields, in which a fraction may come as a float. That is quicker."""
        return ()

    def compute(self, records: BlockRecords) -> Values | None:
        """Return None if the block has nothing for this column."""
        raise NotImplementedError


def _joined(columns: list[Spans]) -> Spans:
    """Return whole lines that fill their buffer."""
    if len(columns) == 1 and (columns[0].ends - columns[0].starts).sum() == len(columns[0].data):
        return columns[0]
    data, offsets = interleave(columns)
    return ending_at(bytes(data), offsets[1:])


@lru_cache(8)
def _reader_of(field: str) -> FieldReader:
    return FieldReader([field])
