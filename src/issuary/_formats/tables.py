"""Blocks of JSON lines as the rows of a table."""

from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from issuary._formats.lines import as_lines
from issuary._formats.records import DECODE_ERRORS, Record, Verbatim, decode_exactly
from issuary._formats.spans import lines_in
from issuary.errors import ConfigurationError

MOST_COLUMNS = 10_000

Decode = Callable[[bytes], list[Any]]

_decode_objects = msgspec.json.Decoder(dict, float_hook=Verbatim).decode_lines


def check_width(names: Sized) -> None:
    if len(names) > MOST_COLUMNS:
        raise ConfigurationError(
            f"The records have over {MOST_COLUMNS:,} different fields, which make no table. "
            "Choose some with output_fields or --field, or write JSON."
        )


def distinct_names(titles: Iterable[str]) -> list[str]:
    """Distinct names for the columns. One with no title, or with that of another, gets its position added."""
    names: dict[str, None] = {}
    for position, name in enumerate(titles, 1):
        while not name or name in names:
            name = f"{name or 'column'}_{position}"
        names[name] = None
    return list(names)


def pieces(block: bytes, rows: int) -> Iterator[bytes]:
    """Split a block into pieces of up to `rows` lines."""
    if np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) <= rows:
        return iter([block])
    cuts = [0, *lines_in(block).ends[rows - 1 : -1 : rows].tolist(), len(block)]
    return (block[start:end] for start, end in pairwise(cuts))


def records_of(block: bytes) -> list[Record]:
    """The records of a block, in which each fraction keeps its text."""
    try:
        return _decode_objects(block)
    except DECODE_ERRORS:
        return list(map(decode_exactly, as_lines(block)))


def row_type(types: dict[str, Any], takes_others: bool = False) -> Any:
    """A struct of these fields, which refuses or skips others. A name that JSON must escape raises ValueError."""
    names = {f"field_{number}": name for number, name in enumerate(types)}
    fields = [(field, types[name], None) for field, name in names.items()]
    return msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=not takes_others, gc=False)


def row_decoder(row: Any) -> Decode:
    """A decoder of rows. A fraction in an untyped field keeps its text, and a class of ours checks its own values."""
    return msgspec.json.Decoder(row, float_hook=msgspec.Raw, dec_hook=lambda check, value: check(value)).decode_lines


def fitting_rows(decode: Decode | None, block: bytes) -> list[Any] | None:
    """The decoded rows of a block, or None if any record does not fit the decoder."""
    try:
        return decode(block) if decode else None
    except DECODE_ERRORS:
        return None
