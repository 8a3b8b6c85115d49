"""gzip, zstd, bz2 and xz. The content, not the name, tells which a file has."""

import bz2
import io
import lzma
import re
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import deflate
from zlib_ng import gzip_ng, zlib_ng

from issuary._limits import limits
from issuary.errors import InputError, IssuaryError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

GZIP_MAGIC = b"\x1f\x8b"

USUAL_PACKING = 4
"""How many times larger a compressed file is likely to be once unpacked."""

_BUFFER_BYTES = 256 << 10


class _Streams(io.RawIOBase):
    """Reads bz2 or xz streams that follow one another. The standard readers silently stop at a damaged later one."""

    def __init__(self, file: BinaryIO, start_stream: Callable[[], Any]) -> None:
        self._read = partial(file.read, _BUFFER_BYTES)
        self._start_stream = start_stream
        self._stream = start_stream()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            packed = b""
            if self._stream.eof:
                rest = chain([self._stream.unused_data], iter(self._read, b""))
                if not (packed := next(filter(None, (chunk.lstrip(b"\0") for chunk in rest)), b"")):
                    return 0
                self._stream = self._start_stream()
            elif self._stream.needs_input and not (packed := self._read()):
                raise EOFError
            if plain := self._stream.decompress(packed, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)


_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    GZIP_MAGIC: gzip_ng.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": lambda file: io.BufferedReader(_Streams(file, bz2.BZ2Decompressor)),
    rb"\xfd7zXZ\x00": lambda file: io.BufferedReader(_Streams(file, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ))),
}


def encoded(data: bytes | bytearray | memoryview, codec: str) -> bytes | bytearray | memoryview:
    """Compress data as one gzip member or zstd frame, which can be concatenated with others.

    The codec is `gz`, `zst`, or empty for no compression.
    """
    if codec == "gz":
        # Level 1 of libdeflate packs as well as level 2 of zlib, in less time.
        member: bytearray = deflate.gzip_compress(data, 1)
        return member
    # Told the size beforehand, zstd would choose settings for small inputs that are a quarter slower.
    return _zstd.compressor.compress(data) + _zstd.compressor.flush() if codec else data


def decoded(data: Any) -> bytes | bytearray:
    """Decompress what `encoded` made with `gz` or `zst`."""
    plain: bytes | bytearray = deflate.gzip_decompress(data) if data[:2] == GZIP_MAGIC else zstd.decompress(data)
    return plain


def inflated_frame(frame: bytes | memoryview) -> bytes:
    """The plain bytes of exactly one zstd frame. `decoded` takes any compressed data."""
    plain: bytes = zstd.ZstdDecompressor().decompress(frame)
    return plain


class _Zstd(threading.local):
    """A compressor for each thread, as making one takes longer than a small frame."""

    def __init__(self) -> None:
        parameter = zstd.CompressionParameter
        self.compressor = zstd.ZstdCompressor(options={parameter.compression_level: 1, parameter.checksum_flag: True})


_zstd = _Zstd()


def write_compressed(chunks: Iterable[Any], file: BinaryIO, codec: str) -> None:
    pending: list[Any] = []
    size = 0
    for chunk in chunks:
        if size >= limits.member_bytes:
            file.write(encoded(b"".join(pending), codec))
            pending, size = [], 0
        pending.append(chunk)
        size += len(chunk)
    file.write(encoded(b"".join(pending), codec))


def plain_content(file: io.RawIOBase, size: int) -> bytes | bytearray | io.BufferedReader:
    """A file's decompressed content: as bytes if it is small, and otherwise as a stream."""
    stream: Any = io.BufferedReader(file, _BUFFER_BYTES)
    content = stream.read() if size <= limits.whole_file_bytes else None
    if content is not None:
        stream.detach()  # Or the buffer would close the caller's file as it is dropped, with a `ResourceWarning`.
    opening = stream.peek(16) if content is None else content
    if content and content.startswith(GZIP_MAGIC) and (plain := _inflate_at_once(content)):
        return plain
    for magic, open_packed in _OPENERS.items():
        if re.match(magic, opening):
            if content and size * USUAL_PACKING <= limits.whole_file_bytes:
                whole: bytes = open_packed(io.BytesIO(content)).read(limits.whole_file_bytes + 1)
                if len(whole) <= limits.whole_file_bytes:
                    return whole
            return io.BufferedReader(open_packed(stream if content is None else io.BytesIO(content)), _BUFFER_BYTES)
    return stream if content is None else content  # type: ignore[no-any-return]


def _inflate_at_once(content: bytes) -> bytearray | None:
    """libdeflate is the fastest, but it does not stream, and silently stops after the first member."""
    if int.from_bytes(content[-4:], "little") > limits.whole_file_bytes:
        return None
    try:
        plain: bytearray = deflate.gzip_decompress(content)
    except (deflate.DeflateError, ValueError):
        return None
    # A member ends in its checksum and size, so the first is the only one if they occur nowhere but at the end.
    trailer = struct.pack("<II", deflate.crc32(plain), len(plain))
    return plain if plain and content.endswith(trailer) and content.rfind(trailer, 0, -1) < 0 else None


@contextmanager
def damage_named() -> Iterator[None]:
    try:
        yield
    except IssuaryError:
        raise
    except EOFError:
        raise InputError("the compressed data is cut short. Put the whole file in its place") from None
    except (OSError, zlib_ng.error, zstd.ZstdError, lzma.LZMAError) as error:  # type: ignore[misc]
        raise InputError(f"the compressed data is damaged ({error}). Put a sound copy in its place") from None
