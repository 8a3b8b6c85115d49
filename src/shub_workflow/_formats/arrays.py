"""JSON that is not one record on each line: arrays, several in a row too, and indented objects.

Only the brackets outside strings are found here, with array operations. The records are parsed later, as lines.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from shub_workflow._formats.quotes import is_quoted
from shub_workflow._formats.records import DECODE_ERRORS
from shub_workflow._formats.unreadable import GrowingRecord
from shub_workflow.errors import InputError

CHUNK_BYTES = 1 << 20

_BETWEEN_RECORDS = b" \t\r\n,[]" + codecs.BOM_UTF8
_LONE_VALUE = re.compile(rb'"(?:[^"\\\n]|\\.)*+"|[^\s,\[\]]+')
_NEWLINE = ord("\n")
_LOWER_CASE = 0x20
"""Also all that tells square brackets from curly ones."""


class _Brackets:
    def __init__(self) -> None:
        self.depth = 0
        self.in_string = False
        self._ends_in_escape = False

    def of(self, chunk: bytes) -> tuple[NDArray[np.intp], NDArray[np.bool_], NDArray[np.int64]]:
        """The position of each bracket outside strings, whether it opens, and the depth outside it."""
        data = np.frombuffer(chunk, np.uint8)
        is_quote = np.zeros(len(data) + 1, bool)
        np.equal(data, ord('"'), out=is_quote[:-1])
        slashes = np.flatnonzero(data == ord("\\"))
        if self._ends_in_escape:
            is_quote[0], slashes = False, slashes[slashes > 0]
        # In a run of backslashes, every other one escapes what follows it.
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-2) > 1, slashes, 0))
        escaped = slashes[(slashes - run_starts) % 2 == 0] + 1
        is_quote[escaped] = False
        self._ends_in_escape = bool(len(escaped) and escaped[-1] == len(data))

        folded = data | _LOWER_CASE
        positions = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        positions = positions[is_quoted(is_quote, positions) == self.in_string]
        opens = folded[positions] == ord("{")
        depths = self.depth + np.cumsum(2 * opens - 1)
        self.in_string ^= bool(np.count_nonzero(is_quote) % 2)
        self.depth = int(depths[-1]) if len(depths) else self.depth
        return positions, opens, depths - opens


def blocks_of_values(stream: BinaryIO, in_arrays: bool, scratch: str | None) -> Iterator[memoryview]:
    """A line for each element of the outermost arrays, or else for each outermost value."""
    brackets, unfinished, in_record = _Brackets(), GrowingRecord(scratch), False
    while chunk := stream.read(CHUNK_BYTES):
        positions, opens, depths = brackets.of(chunk)
        outermost = np.frombuffer(chunk, np.uint8)[positions[depths == 0]]
        if depths.min(initial=0) < 0 or (in_arrays and (outermost & _LOWER_CASE).any()):
            raise InputError("its JSON has brackets that do not match, or text after its end. Mend the file")
        edges = (positions + ~opens)[depths == in_arrays].tolist()
        parts = [chunk[start:end] for start, end in zip([0, *edges], [*edges, len(chunk)], strict=True)]
        unfinished.add(parts[0])
        if edges:
            parts[0] = unfinished.take()
            unfinished.add(parts.pop())
            if lines := _lines_of(parts, in_record):
                yield memoryview(b"\n".join([*lines, b""]))
            in_record ^= bool(len(edges) % 2)
    if brackets.depth or brackets.in_string:
        raise InputError("its JSON is cut short, or has a quote or bracket too few. Put the whole file in its place")
    if lines := _lines_of([unfinished.take()], False):
        yield memoryview(b"\n".join([*lines, b""]))


def _lines_of(parts: list[bytes], starts_with_record: bool) -> list[bytes]:
    """Records alternate with what lies between them, which may hold values that are no records."""
    records, gaps = parts[not starts_with_record :: 2], parts[starts_with_record::2]
    if any(gap.strip(_BETWEEN_RECORDS) for gap in set(gaps)):
        records = []
        for is_record, part in enumerate(parts, starts_with_record):
            is_whole = is_record % 2 or part.startswith(b"\0")
            records += [part] if is_whole else _LONE_VALUE.findall(part.strip(_BETWEEN_RECORDS))
    return [_on_one_line(record) if _NEWLINE in record else record for record in records]


def _on_one_line(record: bytes) -> bytes:
    with suppress(*DECODE_ERRORS):
        return msgspec.json.format(record, indent=-1)
    # Like a line break, a tab is blank outside a string and an error inside one.
    return record.rstrip().replace(b"\r", b"\t").replace(b"\n", b"\t")
