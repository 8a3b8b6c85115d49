"""Several files of one format as one, without decoding their records."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import BinaryIO

from issuary._formats.compression import encoded
from issuary._formats.kinds import Format
from issuary._futures import ahead

_CHUNK_BYTES = 1 << 20
_ARRAY_START, _ARRAY_END = b"[\n", b"\n]\n"

Chunk = bytes | bytearray | memoryview


def format_of_parts(whole: Format) -> str | None:
    """The extension of the files that can be joined into one of this format. None if there is none."""
    if whole.syntax == "jl":
        return whole.extension
    return whole.syntax if whole.syntax in ("json", "csv", "tsv") else None


def joined(parts: Iterable[BinaryIO], whole: Format, threads: int) -> Iterator[Chunk]:
    """Yield the chunks of one file that has the records of all the parts.

    There must be at least one part. Each must be of `format_of_parts` and have records. Tables must have the same
    columns.
    """
    if whole.syntax == "jl":
        return (chunk for part in parts for chunk in _rest_of(part))
    chunks = _one_array(parts) if whole.syntax == "json" else _one_table(parts)
    return _compressed(chunks, whole.compression, threads) if whole.compression else chunks


def _rest_of(part: BinaryIO) -> Iterator[bytes]:
    return iter(partial(part.read, _CHUNK_BYTES), b"")


def _one_array(parts: Iterable[BinaryIO]) -> Iterator[bytes]:
    before = _ARRAY_START
    for part in parts:
        end = part.seek(-len(_ARRAY_END), 2)
        part.seek(len(_ARRAY_START))
        while chunk := part.read(min(_CHUNK_BYTES, end - part.tell())):
            yield before + chunk
            before = b""
        before = b",\n"
    yield _ARRAY_END


def _one_table(parts: Iterable[BinaryIO]) -> Iterator[bytes]:
    for number, part in enumerate(parts):
        quotes = part.readline().count(b'"') if number else 0
        # A column's name may have a line break in it.
        while quotes % 2 and (line := part.readline()):
            quotes += line.count(b'"')
        yield from _rest_of(part)


def _compressed(chunks: Iterable[bytes], codec: str, threads: int) -> Iterator[Chunk]:
    with ThreadPoolExecutor(threads, "issuary-pack") as pool:
        for member in ahead((pool.submit(encoded, chunk, codec) for chunk in chunks), threads):
            yield member.result()
