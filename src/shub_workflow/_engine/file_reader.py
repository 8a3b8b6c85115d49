"""One input file as blocks of lines."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from xxhash import xxh3_128

from shub_workflow._engine.head import Receipt
from shub_workflow._formats.lines import MAX_BLOCK_BYTES, check_opening, read_blocks
from shub_workflow._storage import Entry, store_for
from shub_workflow.errors import InputError, MissingFileError, NotReadyError, StorageError


class Start(NamedTuple):
    skipped_lines: int


class End(NamedTuple):
    receipt: Receipt | None
    """Its `lines` is left for the reader's consumer, which counts them anyway."""
    last_line_is_open: bool = False


class Lines(NamedTuple):
    data: memoryview
    stored_bytes: int = 0
    """How much of the input, as stored, was used up since the block before."""


Event = Start | Lines | End


class _Digesting(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase) -> None:
        self._raw = raw
        self.digest = xxh3_128()
        self.size = 0

    def readable(self) -> bool:
        return True

    def readall(self) -> bytes:
        content = self._raw.readall()
        self.digest.update(content)
        self.size += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        count = self._raw.readinto(buffer) or 0
        self.digest.update(memoryview(buffer)[:count])
        self.size += count
        return count


def read_file(path: str, earlier: Receipt | None = None) -> Iterator[Event]:
    """If the file merely continues the version that `earlier` describes, the lines read then are skipped."""
    store = store_for(path)
    try:
        entry = store.stat(path)
        if entry is None:
            raise MissingFileError(path)
        if not entry.size and path.lower().endswith(".gz"):
            raise InputError("it is empty, which no gzip file is. Put the whole file in its place")
        to_skip = earlier.lines if earlier and _continues(entry, earlier) else 0
        yield Start(to_skip)
        with store.open(path) as raw:
            stored, reported, block = _Digesting(raw), 0, memoryview(b"")
            try:
                for block in read_blocks(stored, entry.size):
                    if not reported:
                        check_opening(block)
                    data, to_skip = _skip_lines(block, to_skip)
                    yield Lines(data, stored.size - reported)
                    reported = stored.size
            except InputError:
                _check_unchanged(entry)
                raise
        _check_unchanged(entry)
    except MissingFileError:
        raise NotReadyError("it has gone") from None
    except (StorageError, OSError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, PermissionError | IsADirectoryError):
            raise InputError(f"it cannot be read ({cause.strerror}). Make it readable") from None
        raise StorageError(f"Cannot read {path}: {cause}. Put that right and start again.") from error
    yield End(Receipt(entry.version, stored.size, stored.digest.hexdigest()), bytes(block[-1:]) != b"\n")


def _check_unchanged(entry: Entry) -> None:
    now = store_for(entry.path).stat(entry.path)
    if now is None or now.version != entry.version:
        raise NotReadyError("it changed while it was being read")


def _continues(entry: Entry, earlier: Receipt) -> bool:
    if not earlier.lines or entry.size < earlier.size:
        return False
    with store_for(entry.path).open(entry.path) as raw:
        start = _Digesting(raw)
        while start.size < earlier.size and start.read(min(MAX_BLOCK_BYTES, earlier.size - start.size)):
            pass
    return start.digest.hexdigest() == earlier.digest


def _skip_lines(block: memoryview, count: int) -> tuple[memoryview, int]:
    if not count:
        return block, 0
    lines = io.BytesIO(block).readlines()
    return memoryview(b"".join(lines[count:])), max(0, count - len(lines))
