"""JSON lines as blocks of whole lines."""

import codecs
import io
import math
from collections.abc import Iterator

from shub_workflow._formats.unreadable import GrowingRecord

MAX_BLOCK_BYTES = 4 << 20
_RECORDS_PER_BLOCK = 16_000
_FIRST_BLOCK_BYTES = 256 << 10
_SAMPLE_BYTES = 32 << 10


def block_bytes(sample: bytes | bytearray) -> int:
    """A good size for blocks of lines such as these."""
    line_bytes = _SAMPLE_BYTES // (sample.count(b"\n", 0, _SAMPLE_BYTES) + 1)
    return min(_RECORDS_PER_BLOCK * max(1, line_bytes), MAX_BLOCK_BYTES)


def _blocks_in_memory(plain: bytes | bytearray) -> Iterator[memoryview]:
    start, size = 0, len(plain) // math.ceil(len(plain) / block_bytes(plain) or 1)
    while start < len(plain):
        end = plain.find(b"\n", start + size) + 1 or len(plain)
        yield memoryview(plain)[start:end]
        start = end


def _blocks_of_stream(stream: io.BufferedReader, scratch: str | None, has_limit: bool) -> Iterator[memoryview]:
    size = min(_FIRST_BLOCK_BYTES, MAX_BLOCK_BYTES)
    while block := stream.read(size):
        size = block_bytes(block)
        rest = b"" if block.endswith(b"\n") else stream.readline(MAX_BLOCK_BYTES if has_limit else -1)
        if has_limit and len(rest) == MAX_BLOCK_BYTES:
            start, line = block.rfind(b"\n") + 1, GrowingRecord(scratch)
            line.add(block[start:] + rest)
            while not rest.endswith(b"\n") and (rest := stream.readline(MAX_BLOCK_BYTES)):
                line.add(rest)
            block, rest = block[:start], line.take()
        yield memoryview(block + rest)


def blocks_of_lines(
    content: bytes | bytearray | io.BufferedReader, scratch: str | None = None, has_limit: bool = True
) -> Iterator[memoryview]:
    if isinstance(content, io.BufferedReader):
        return _blocks_of_stream(content, scratch, has_limit)
    return _blocks_in_memory(content)


def tidy_lines(block: bytes, is_ascii: bool = False) -> bytes:
    """Lines that each end in one newline, without byte order marks or carriage returns. Only `\\n` ends a line."""
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    if not is_ascii and codecs.BOM_UTF8[:1] in block:
        block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return block.removesuffix(b"\r") + b"\n" if block and not block.endswith(b"\n") else block


def as_lines(tidy_block: bytes | bytearray) -> list[bytes]:
    return io.BytesIO(tidy_block).readlines()


def split_lines(data: bytes | memoryview) -> list[bytes]:
    return as_lines(tidy_lines(bytes(data)))


def is_utf8(block: bytes) -> bool:
    try:
        block.decode()
    except UnicodeDecodeError:
        return False
    return True
