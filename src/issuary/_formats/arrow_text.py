"""Many pieces of text at once, on Arrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from issuary._formats.records import encode_lines
from issuary._formats.spans import Positions, lines_in

TEXTS = pa.large_binary()


def bytes_of(texts: Any) -> memoryview:
    """All the texts of a `TEXTS` array, end to end, without a copy."""
    _, offsets, data = texts.buffers()
    bounds = memoryview(offsets).cast("q")[texts.offset :]
    return memoryview(data or b"").cast("B")[bounds[0] : bounds[len(texts)]]


def cut_at(data: Any, offsets: Positions) -> Any:
    """An array of what lies between each offset and the next, without a copy."""
    return pa.Array.from_buffers(TEXTS, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def json_texts(values: Sequence[Any]) -> Any:
    """Each of Python's values as JSON."""
    return texts_of_lines(encode_lines(values))


def texts_of_lines(block: bytes) -> Any:
    """Each line without its newline."""
    lines = lines_in(block)
    return pc.binary_slice(cut_at(lines.data, np.append(0, lines.ends)), 0, -1)


def is_utf8(data: Any) -> bool:
    """Whether the data is UTF-8. Unlike decoding, this builds no text, and other threads run meanwhile."""
    try:
        _as_one(data).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def _as_one(data: Any) -> Any:
    return cut_at(data, np.array([0, len(data)]))


def replaced(data: bytes, old: bytes, new: bytes) -> Any:
    """Do what `bytes.replace` does, but let other threads run meanwhile."""
    return bytes_of(pc.replace_substring(_as_one(data), old, new))


def spliced(data: Any, starts: Positions, ends: Positions, inserts: Sequence[bytes], choices: Positions) -> memoryview:
    """Join an insert, a span of the data, an insert and so on.

    The spans are in order. `choices` picks the inserts, and has one element more than there are spans.
    """
    offsets = np.empty(2 * len(starts) + len(inserts) + 1, np.int64)
    offsets[: 2 * len(starts) : 2], offsets[1 : 2 * len(starts) : 2] = starts, ends
    offsets[2 * len(starts) :] = np.cumsum([len(data), *map(len, inserts)])
    order = np.arange(-1, 2 * len(starts))
    order[::2] = choices + 2 * len(starts)
    return bytes_of(cut_at(b"".join([data, *inserts]), offsets).take(order))
