"""Cutting a stream into the parts of an upload."""

from collections.abc import Iterable, Iterator

from issuary._disk_errors import disk_errors
from issuary._storage.store import Chunk


def in_parts(path: str, chunks: Iterable[Chunk], sizes: Iterator[int]) -> Iterator[bytes]:
    """Yield parts of exactly these sizes, as some servers demand, and then the rest. There is at least one part."""
    part, size = bytearray(), next(sizes)
    with disk_errors("write", path):
        for chunk in chunks:
            while len(part) + len(chunk) > size:
                room = size - len(part)
                chunk = memoryview(chunk)
                part += chunk[:room]
                yield bytes(part)
                chunk = chunk[room:]
                part, size = bytearray(), next(sizes)
            part += chunk
    yield bytes(part)
