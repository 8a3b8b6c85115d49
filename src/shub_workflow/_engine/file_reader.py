"""One input file as blocks of lines."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_128

from shub_workflow._engine.head import Receipt
from shub_workflow._formats.lines import MAX_BLOCK_BYTES, split_lines
from shub_workflow._formats.options import ReadOptions
from shub_workflow._formats.reading import is_table, read_blocks
from shub_workflow._storage import Entry, Stores
from shub_workflow.errors import InputError, MissingFileError, NotReadyError, StorageError

_CHANGED = "it changed while it was being read"


class Start(NamedTuple):
    skipped_lines: int
    continues_earlier: bool


class End(NamedTuple):
    receipt: Receipt
    """Its `lines` is left for the reader's consumer, which counts them anyway."""
    open_line_bytes: int = 0
    """The length of a last line that has no newline."""
    open_line_may_change: bool = False
    """If that line grows, it is another record rather than a longer one."""

    def receipt_after(self, lines_read: int, ends_in_reject: bool) -> Receipt:
        receipt = replace(self.receipt, lines=lines_read - bool(self.open_line_bytes))
        if ends_in_reject or self.open_line_may_change:
            # Half a line may yet be completed, and must be read again then.
            receipt.plain_bytes -= self.open_line_bytes
        return receipt


class Member(NamedTuple):
    """One of the files in a bundle."""

    path: str
    lines: int
    receipt: Receipt


class Lines(NamedTuple):
    data: memoryview
    stored_bytes: int = 0
    """How much of the input, as stored, was used up since the block before."""
    members: Sequence[Member] = ()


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


def read_file(
    store: Stores, path: str, earlier: Receipt | None = None, options: ReadOptions | None = None
) -> Iterator[Event]:
    """If the file merely continues the version that `earlier` describes, the lines read then are skipped."""
    try:
        with store.open(path) as raw:
            entry = raw.entry
            done = earlier if earlier and _continues(store, entry, earlier) else Receipt("")
            yield Start(done.lines, bool(done.plain_bytes))
            stored, reported, position, block = _Digesting(raw), 0, 0, memoryview(b"")
            try:
                for block in read_blocks(stored, entry.size, path, options or ReadOptions()):
                    yield Lines(block[max(0, done.plain_bytes - position) :], stored.size - reported)
                    reported, position = stored.size, position + len(block)
            except (InputError, StorageError):
                if raw.is_intact():
                    raise
            if not raw.is_intact():
                raise NotReadyError(_CHANGED)
    except MissingFileError:
        raise NotReadyError("it has gone") from None
    except StorageError as error:
        if isinstance(cause := error.__cause__, PermissionError | IsADirectoryError):
            raise InputError(f"it cannot be read ({cause.strerror}). Make it readable") from None
        raise
    open_line = b"" if bytes(block[-1:]) == b"\n" or position == done.plain_bytes else bytes(block).rpartition(b"\n")[2]
    receipt = Receipt(entry.version, stored.size, stored.digest.hexdigest(), position, batch_id=entry.batch_id)
    yield End(receipt, min(len(open_line), position - done.plain_bytes), is_table(path))


def line_blocks(events: Iterable[Event]) -> Iterator[list[bytes]]:
    """For a reader that wants nothing but the lines."""
    return (split_lines(event.data) for event in events if isinstance(event, Lines))


def _continues(store: Stores, entry: Entry, earlier: Receipt) -> bool:
    if not earlier.plain_bytes or entry.size < earlier.size:
        return False
    with store.open(entry.path) as raw:
        if raw.entry.version != entry.version:
            raise NotReadyError(_CHANGED)
        start = _Digesting(raw)
        while start.size < earlier.size and start.read(min(MAX_BLOCK_BYTES, earlier.size - start.size)):
            pass
    return start.digest.hexdigest() == earlier.digest
