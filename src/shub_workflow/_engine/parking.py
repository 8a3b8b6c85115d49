"""Where lines wait on disk, uncompressed, while there are too many queues for each to fill a gzip member in memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable

import msgspec

from shub_workflow._disk_errors import disk_errors


class _Lot:
    """A nameless file that lasts as long as anything is parked in it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self.descriptor)


class Parked(msgspec.Struct, gc=False):
    lot: _Lot
    offset: int
    size: int


def park(blocks: Iterable[bytes], scratch: str) -> list[Parked]:
    parked, offset = [], 0
    with disk_errors("write in", scratch), tempfile.TemporaryFile(buffering=1 << 20, dir=scratch) as file:
        lot = _Lot(file.fileno())
        for block in blocks:
            parked.append(Parked(lot, offset, file.write(block)))
            offset += len(block)
    return parked


def joined(parked: Iterable[Parked], buffer: list[bytes]) -> bytes:
    with disk_errors("read", "the stage's scratch folder"):
        return b"".join([*(os.pread(part.lot.descriptor, part.size, part.offset) for part in parked), *buffer])
