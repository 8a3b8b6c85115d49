"""Which fields are filled, in a sample of a block's records."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from issuary._formats.records import (
    DECODE_ERRORS,
    Record,
    decode_exactly,
    decode_raw_values,
    decode_record,
    encode_line,
)
from issuary._formats.spans import Positions
from issuary._limits import limits

_EMPTY = (b"null", b'""', b"[]", b"{}")
_CONTAINERS = (dict, list)
_FEWEST_OF_A_SOURCE = 2
_SAMPLED_BYTES = 64 << 10
_DEEPEST, _MOST_ELEMENTS = 6, 20


class Sample(NamedTuple):
    """Which fields are filled in a sample of a block's records. Records mostly share a few such sets, or *kinds*."""

    kinds: list[tuple[str, ...]]
    kind_numbers: NDArray[np.int32]
    """For each record of the block, its position in `kinds`, or -1 if it is not in the sample."""

    def take(self, positions: Positions) -> "Sample":
        return self._replace(kind_numbers=self.kind_numbers[positions])


def filled_fields(line: bytes, looks_inside: bool) -> tuple[str, ...]:
    """The names of a record's filled fields. With `looks_inside`, the paths of nested values are included."""
    if looks_inside:
        record = decode_record(line)
        nested = [name for name, value in record.items() if type(value) in _CONTAINERS and value]
        return tuple(dict.fromkeys([*filled_values(record), *nested]))
    try:
        return tuple(
            [name for name, raw in decode_raw_values(line).items() if len(raw) > 4 or bytes(raw) not in _EMPTY]
        )
    except DECODE_ERRORS:
        return tuple(name for name, value in decode_exactly(line).items() if encode_line(value)[:-1] not in _EMPTY)


def filled_values(record: Record) -> dict[str, Any]:
    """The plain values of a record by their paths, without the empty ones. Of a list's elements the first counts."""
    found: dict[str, Any] = {}
    _add_filled(found, record.items(), 0)
    return found


def _add_filled(found: dict[str, Any], fields: Iterable[tuple[str, Any]], depth: int) -> None:
    """Add the filled values to `found`. This is a hot loop, so it makes no call for a plain value."""
    for path, value in fields:
        kind = type(value)
        if kind not in _CONTAINERS:
            # NaN differs from itself.
            is_filled = value.strip() if kind is str else value is not None and value == value
            if is_filled and path not in found:
                found[path] = value
        elif depth < _DEEPEST and kind is dict:
            _add_filled(found, [(f"{path}.{key}", inner) for key, inner in value.items()], depth + 1)
        elif depth < _DEEPEST:
            _add_filled(found, zip(repeat(path), value[:_MOST_ELEMENTS]), depth + 1)


def positions_to_sample(source_numbers: Positions, block_bytes: int, is_checked: bool) -> Positions:
    """Choose the records to sample. They are scattered, as a fixed stride could match a pattern in the records."""
    counts = np.bincount(source_numbers)
    if is_checked:
        # A source with this many records in one block is likely to have more blocks, and each adds to its sample.
        wanted = np.where(counts > 8 * limits.sampled_records, limits.sampled_records // 2, limits.sampled_records)
    else:
        affordable = min(limits.sampled_records, len(source_numbers) * _SAMPLED_BYTES // max(1, block_bytes))
        fewest = _FEWEST_OF_A_SOURCE if len(counts) <= limits.sources_counted else 0
        wanted = np.full(len(counts), max(affordable // max(1, len(counts)), fewest))
    if (counts <= wanted).all():
        return np.arange(len(source_numbers))
    draws = np.arange(len(source_numbers), dtype=np.uint32) * np.uint32(0x9E37_79B1)  # The golden ratio.
    chances = (np.minimum(1, wanted / np.maximum(1, counts)) * 0xFFFF_FFFF).astype(np.uint32)
    return (draws <= (chances[0] if len(chances) == 1 else chances[source_numbers])).nonzero()[0]


def sample_of(lines: list[bytes], positions: Positions, records: int, is_checked: bool) -> Sample:
    numbers: defaultdict[tuple[str, ...], int] = defaultdict(count().__next__)
    kind_numbers = np.full(records, -1, np.int32)
    kind_numbers[positions] = [numbers[filled_fields(line, is_checked)] for line in lines]
    return Sample(list(numbers), kind_numbers)
