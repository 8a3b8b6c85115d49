"""JSON lines as blocks of whole lines."""

import codecs
import io
import math
import re
from collections.abc import Iterable, Iterator

from issuary._formats.unreadable import GrowingRecord
from issuary._limits import limits

_RECORDS_PER_BLOCK = 32_000
_FIRST_BLOCK_BYTES = 256 << 10
_SAMPLE_BYTES = 32 << 10
_COMMA_AFTER_RECORD = re.compile(rb"\},(?=[ \t\r]*+(?:\n|\Z))")
_LONE_BRACKET = re.compile(rb"\n[\[\]](?=\r?(?:\n|\Z))")

END_MARK = b"\x1a"
"""Ctrl-Z, with which DOS and some Windows programs end a text file."""


def block_bytes(sample: bytes | bytearray) -> int:
    """A good size for blocks of lines such as these."""
    line_bytes = _SAMPLE_BYTES // (sample.count(b"\n", 0, _SAMPLE_BYTES) + 1)
    return min(_RECORDS_PER_BLOCK * max(1, line_bytes), limits.block_bytes)


def _blocks_in_memory(plain: bytes | bytearray) -> Iterator[memoryview]:
    start = 0
    size = len(plain) // math.ceil(len(plain) / block_bytes(plain) or 1)
    while start < len(plain):
        end = plain.find(b"\n", start + size) + 1 or len(plain)
        yield memoryview(plain)[start:end]
        start = end


def _blocks_of_stream(stream: io.BufferedReader, scratch: str | None, has_limit: bool) -> Iterator[memoryview]:
    size = min(_FIRST_BLOCK_BYTES, limits.block_bytes)
    while block := stream.read(size):
        size = block_bytes(block)
        rest = b"" if block.endswith(b"\n") else stream.readline(limits.block_bytes if has_limit else -1)
        if has_limit and len(rest) == limits.block_bytes:
            start, line = block.rfind(b"\n") + 1, GrowingRecord(scratch)
            line.add(block[start:] + rest)
            while not rest.endswith(b"\n") and (rest := stream.readline(limits.block_bytes)):
                line.add(rest)
            block, rest = block[:start], line.take()
        yield memoryview(block + rest)


def blocks_of_lines(
    content: bytes | bytearray | io.BufferedReader, scratch: str | None = None, has_limit: bool = True
) -> Iterator[memoryview]:
    if isinstance(content, io.BufferedReader):
        return _blocks_of_stream(content, scratch, has_limit)
    return _blocks_in_memory(content)


def gathered(pieces: Iterable[bytes | memoryview], least_bytes: int) -> Iterator[bytes]:
    """Join the pieces into blocks of at least `least_bytes`. The last may be smaller."""
    waiting: list[bytes | memoryview] = []
    size = 0
    for piece in pieces:
        waiting.append(piece)
        size += len(piece)
        if size >= least_bytes:
            piece = b"".join(waiting)
            waiting, size = [], 0
            yield piece
    if size:
        yield b"".join(waiting)


def without_end_mark(blocks: Iterator[memoryview]) -> Iterator[memoryview]:
    for block in blocks:
        tail = bytes(block[-3:])
        if not tail.rstrip(b"\r\n").endswith(END_MARK):
            yield block
        elif rest := bytes(block[:-3]) + tail.replace(END_MARK, b""):
            yield memoryview(rest)


def without_commas(block: memoryview) -> memoryview:
    """Remove the commas and lone brackets from lines that were meant to become a JSON array."""
    return memoryview(_LONE_BRACKET.sub(b"\n", b"\n" + _COMMA_AFTER_RECORD.sub(b"}", block)))[1:]


def tidy_lines(block: bytes) -> bytes:
    """Lines that each end in one newline, without byte order marks or carriage returns. Only `\\n` ends a line."""
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    if codecs.BOM_UTF8[:1] in block:
        block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return block.removesuffix(b"\r") + b"\n" if block and not block.endswith(b"\n") else block


def as_lines(tidy_block: bytes | bytearray) -> list[bytes]:
    return io.BytesIO(tidy_block).readlines()


def split_lines(data: bytes | memoryview) -> list[bytes]:
    return as_lines(tidy_lines(bytes(data)))


def is_utf8(block: bytes) -> bool:
    try:
        block.isascii() or block.decode()
    except UnicodeDecodeError:
        return False
    return True
