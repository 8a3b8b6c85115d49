"""Files of JSON lines, plain or gzipped, as blocks of whole lines."""

import codecs
import io
import math
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, cast

import deflate
from zlib_ng import gzip_ng, zlib_ng

from shub_workflow._formats.records import decode_record
from shub_workflow.errors import InputError, RecordError

MAX_BLOCK_BYTES = 4 << 20
MEMBER_BYTES = 512 << 10
"""How much plain text a gzip member gathers before it is compressed."""
MAX_LINE_BYTES = 64 << 20
SMALL_FILE_BYTES = 16 << 20
_RECORDS_PER_BLOCK = 16_000
_FIRST_BLOCK_BYTES = 256 << 10
_SAMPLE_BYTES = 32 << 10
GZIP_MAGIC = b"\x1f\x8b"


def compress(data: bytes | bytearray) -> bytearray:
    """One gzip member. Level 1 of libdeflate packs as well as level 2 of zlib, in less time."""
    member: bytearray = deflate.gzip_compress(data, 1)
    return member


def _open_gzip(file: BinaryIO) -> BinaryIO:
    return cast(BinaryIO, gzip_ng.open(file))  # type: ignore[no-untyped-call]


def write_compressed(lines: Iterable[bytes], file: BinaryIO) -> None:
    pending = bytearray()
    for line in lines:
        if len(pending) >= MEMBER_BYTES:
            file.write(compress(pending))
            pending.clear()
        pending += line
    file.write(compress(pending))


def _inflate_at_once(content: bytes) -> bytearray | None:
    """libdeflate is the fastest, but it does not stream, and silently stops after the first member."""
    if int.from_bytes(content[-4:], "little") > SMALL_FILE_BYTES:
        return None
    try:
        plain: bytearray = deflate.gzip_decompress(content)
    except (deflate.DeflateError, ValueError):
        return None
    # A member ends in its checksum and size, so the first is the only one if they occur nowhere but at the end.
    trailer = struct.pack("<II", zlib_ng.crc32(plain), len(plain))
    return plain if plain and content.find(trailer) == len(content) - len(trailer) else None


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


def _blocks_of_stream(stream: BinaryIO, max_line_bytes: int | None) -> Iterator[memoryview]:
    size = min(_FIRST_BLOCK_BYTES, MAX_BLOCK_BYTES)
    while block := stream.read(size):
        rest = b"" if block.endswith(b"\n") else stream.readline(max_line_bytes + 1 if max_line_bytes else -1)
        if max_line_bytes and len(rest) > max_line_bytes:
            raise InputError(f"a line is longer than {max_line_bytes >> 20} MB. Write one record on each line")
        yield memoryview(block + rest)
        size = block_bytes(block)


def read_blocks(file: io.RawIOBase, size: int, max_line_bytes: int | None = MAX_LINE_BYTES) -> Iterator[memoryview]:
    """Blocks that are bounded in bytes and, roughly, in records. Only the last can lack its final newline.

    The content, not the name, tells whether a file is gzip.
    """
    stream = io.BufferedReader(file)
    try:
        if size > SMALL_FILE_BYTES:
            is_gzip = stream.peek(2).startswith(GZIP_MAGIC)
            yield from _blocks_of_stream(_open_gzip(stream) if is_gzip else stream, max_line_bytes)
        elif not (content := stream.read()).startswith(GZIP_MAGIC):
            yield from _blocks_in_memory(content)
        elif plain := _inflate_at_once(content):
            yield from _blocks_in_memory(plain)
        else:
            yield from _blocks_of_stream(_open_gzip(io.BytesIO(content)), max_line_bytes)
    except EOFError:
        raise InputError("the gzip data is cut short. Put the whole file in its place") from None
    except (gzip_ng.BadGzipFile, zlib_ng.error) as error:  # type: ignore[misc]
        raise InputError(f"the gzip data is damaged ({error}). Put a sound copy in its place") from None


def check_opening(opening: memoryview) -> None:
    """Name the cause when the start of a file shows that it is not JSON lines at all."""
    block = bytes(opening[:256])
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("it is UTF-16 text. Save it as UTF-8")
    first_line = block.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")[0].rstrip()
    if first_line == b"[" or first_line.replace(b" ", b"").startswith(b'[{"'):
        cause = "it holds a JSON array, not one record on each line. Convert it with `jq -c '.[]'`"
    elif first_line == b"{":
        cause = "it holds indented JSON, not one record on each line. Convert it with `jq -c .`"
    else:
        return
    # If a record follows, that was just one bad line.
    try:
        decode_record(bytes(opening).lstrip().partition(b"\n")[2].lstrip().partition(b"\n")[0])
    except RecordError:
        raise InputError(cause) from None


def split_lines(data: bytes | memoryview, is_ascii: bool = False) -> list[bytes]:
    """Lines that each end in one newline, without byte order marks or carriage returns. Only `\\n` ends a line."""
    block = bytes(data)
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    if not is_ascii and codecs.BOM_UTF8[:1] in block:
        block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    lines = io.BytesIO(block).readlines()
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] = lines[-1].removesuffix(b"\r") + b"\n"
    return lines


def is_utf8(block: bytes) -> bool:
    try:
        block.decode()
    except UnicodeDecodeError:
        return False
    return True
