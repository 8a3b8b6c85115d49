"""One input file as blocks of lines."""

import io
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_128

from issuary._engine.files.names import is_batch_name
from issuary._formats.lines import split_lines
from issuary._formats.notes import ReadNotes
from issuary._formats.options import ReadOptions
from issuary._formats.reading import is_table, read_blocks
from issuary._formats.spans import lines_in
from issuary._limits import limits
from issuary._signals import stop_request
from issuary._state.head import Receipt
from issuary._storage import Entry, Stores
from issuary._storage.paths import bucket_of
from issuary.errors import InputError, MissingFileError, NotReadyError, StorageError

logger = logging.getLogger("issuary")

_OBJECT_BYTES_AHEAD = 6 << 20
_MOST_OBJECTS_AHEAD = 16
_CHANGED = "it changed while it was being read"


class Start(NamedTuple):
    """The event with which the reading of an input begins."""

    skipped_lines: int = 0
    continues_earlier: bool = False
    version: str = ""


class End(NamedTuple):
    """The event that follows an input's last lines, if all of it was read and was sound."""

    receipt: Receipt
    """The receipt without its `lines`, which `receipt_after` fills in from the consumer's count."""
    open_line_bytes: int = 0
    """The length of a last line that has no newline."""
    open_line_may_change: bool = False
    """Whether that last line would become another record if it grew, as a row of a table does."""
    header_rows: Sequence[int] = ()
    """The rows of a table that were skipped, as the headers of appended runs."""
    is_unclosed: bool = False
    """Whether the input ends inside a JSON array, a JSON object or an XML feed, as that of a killed crawl does."""
    unclosed_runs: int = 0
    """How many runs were still open when a later one was appended. Those of an earlier reading are left out."""
    is_blank: bool = False
    """Whether the input has nothing in it at all: not even a header, or an empty list."""

    def receipt_after(self, lines_read: int, ends_in_reject: bool) -> Receipt:
        whole_lines = lines_read - 1 if self.open_line_bytes else lines_read
        receipt = replace(self.receipt, lines=whole_lines)
        if ends_in_reject or self.open_line_may_change:
            # Half a line may yet be completed, and must be read again then.
            receipt.plain_bytes -= self.open_line_bytes
        return receipt


class Lines(NamedTuple):
    """An event with whole lines of an input. Only the input's last line may lack its newline."""

    data: memoryview
    stored_bytes: int = 0
    """How many bytes of the input, as stored, were read since the previous event."""


Event = Start | Lines | End


class _Digesting(io.RawIOBase):
    """A file that counts and hashes what is read from it."""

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
    """Yield a `Start`, the file's `Lines`, and an `End`.

    If the file merely continues the version that `earlier` describes, the lines that were read then are skipped.
    """
    options, notes = options or ReadOptions(), ReadNotes()
    if is_batch_name(path) and not options.header_row:
        options = options._replace(header_row=1)  # A stage wrote it, so no row of it is in doubt.
    try:
        with store.open(path) as raw:
            entry = raw.entry
            done = earlier if earlier and _continues(store, entry, earlier) else Receipt("")
            yield Start(done.lines, bool(done.plain_bytes or done.is_partial), entry.version)
            skipped = done.plain_bytes
            lines_to_skip = done.lines if done.is_partial else 0
            stored = _Digesting(raw)
            reported = position = 0
            block = memoryview(b"")
            try:
                for block in read_blocks(stored, entry.size, path, options, notes):
                    if lines_to_skip:
                        ends = lines_in(bytes(block)).ends[:lines_to_skip]
                        skipped = position + int(ends.max(initial=0))
                        lines_to_skip -= len(ends)
                    if rest := block[max(0, skipped - position) :]:
                        yield Lines(rest, stored.size - reported)
                        reported = stored.size
                    position += len(block)
            except (InputError, StorageError):
                if raw.is_intact():
                    raise
            if bytes(block[-1:]) not in b"\n" and is_table(path, options) and not bucket_of(path):
                _wait_until_still(path, entry)
            if not raw.is_intact():
                raise NotReadyError(_CHANGED)
    except MissingFileError:
        raise NotReadyError("it has gone") from None
    except StorageError as error:
        if isinstance(cause := error.__cause__, PermissionError | IsADirectoryError):
            raise InputError(f"it cannot be read ({cause.strerror}). Make it readable") from None
        raise
    open_line = b"" if bytes(block[-1:]) == b"\n" or position == skipped else bytes(block).rpartition(b"\n")[2]
    receipt = Receipt(entry.version, stored.size, stored.digest.hexdigest(), position, batch_id=entry.batch_id)
    new_headers = [row for row in notes.header_rows if row > done.lines]
    # A run that ends just where a finished reading did was reported then, as `is_unclosed`.
    reported_until = skipped if skipped and not done.is_partial else skipped - 1
    yield End(
        receipt,
        open_line_bytes=min(len(open_line), position - skipped),
        open_line_may_change=is_table(path, options),
        header_rows=new_headers,
        is_unclosed=notes.is_unclosed,
        is_blank=notes.is_blank,
        unclosed_runs=sum(end > reported_until for end in notes.unclosed_run_ends),
    )


def _wait_until_still(path: str, entry: Entry) -> None:
    """Wait until a table has gone unchanged for a while, as its writer may be in the middle of the last row."""
    if (seconds := min(limits.still_after_secs, entry.modified + limits.still_after_secs - time.time())) > 0:
        logger.warning("The last row of %s has no line ending, so it waits %.0f s for more.", path, seconds)
        stop_request.sleep(seconds)


def files_ahead(entries: list[Entry], cores: int) -> int:
    """How many files to stream at once: enough to keep the cores busy and to hide a bucket's latency."""
    for_cores = min(4, max(2, cores // 2))
    if not any(bucket_of(entry.path) for entry in entries):
        return for_cores
    average = sum(entry.size for entry in entries) // len(entries)
    return max(for_cores + 1, min(_MOST_OBJECTS_AHEAD, _OBJECT_BYTES_AHEAD // (average + 1)))


def line_blocks(events: Iterable[Event]) -> Iterator[list[bytes]]:
    """The lines of each block, without the other events."""
    return (split_lines(event.data) for event in events if isinstance(event, Lines))


def _continues(store: Stores, entry: Entry, earlier: Receipt) -> bool:
    if not (earlier.plain_bytes or earlier.is_partial) or entry.size < earlier.size:
        return False
    if entry.version == earlier.version:
        return True
    with store.open(entry.path) as raw:
        if raw.entry.version != entry.version:
            raise NotReadyError(_CHANGED)
        start = _Digesting(raw)
        while start.size < earlier.size and start.read(min(limits.block_bytes, earlier.size - start.size)):
            pass
    return start.digest.hexdigest() == earlier.digest
