"""The sink for one file, or for a stream such as standard output.

The stage runs as ever, but in a temporary folder that takes its state with it. Its batches are joined as they appear.
"""

import io
import os
import queue
import select
import stat
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.allocator import release_free_memory
from issuary._engine.blocks.block import QueueKey
from issuary._engine.blocks.cores import usable_cores
from issuary._engine.blocks.pool import on_a_thread, result_unless_stopped
from issuary._engine.output.publishing import Commit
from issuary._engine.run import Run, RunObserver
from issuary._engine.sink import Target
from issuary._formats import sheet_limits
from issuary._formats.concatenation import Chunk, format_of_parts, joined
from issuary._formats.foreign import names_foreign_file
from issuary._formats.kinds import Format, format_of
from issuary._formats.writing import output_format_named
from issuary._signals import stop_request
from issuary._sinks.memory import NEVER_SECS, MemorySink
from issuary._sinks.whole_file import write_file
from issuary._sources.pipes import widen
from issuary._state.head import Delivery
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores
from issuary._storage.local import read_chunks, replace_file
from issuary._storage.paths import bucket_of, canonical
from issuary.errors import ConfigurationError

STANDARD_OUTPUT = ("-", "/dev/stdout")

_STREAM_EVERY_SECS = 0.5
_PART_BYTES = 8 << 20
_MOST_PARTS_WAITING = 32
_PARTS_BETWEEN_RELEASES = 32
_GIVE_UP = ""
"""Given in place of a part, this ends the thread that joins the parts."""


def is_one_file(store: Stores, output: str) -> bool:
    """Whether `--to` names a file or a stream. A name that ends in a slash, or that a folder has, is neither."""
    # Whoever gives such a name expects a file, and would not look for a folder of JSON lines.
    if names_foreign_file(output) and not is_stream(output) and not store.is_folder(output):
        raise ConfigurationError(
            f"--to {output} looks like a file, but of a format that cannot be written. End the name in .jl, .json, "
            ".csv, .tsv, .parquet or .xlsx, or in / for a folder."
        )
    return is_stream(output) or (bool(format_of(output)) and not store.is_folder(output))


def check_copies_are_folders(store: Stores, copies: Iterable[str]) -> None:
    for copy in copies:
        if (format_of(copy) or names_foreign_file(copy)) and not store.is_folder(copy):
            raise ConfigurationError(f"--copy-to {copy} looks like a file, but copies go to a folder. End it in /.")


def is_stream(output: str) -> bool:
    """A named pipe or a device is written to, and never replaced."""
    with suppress(OSError):
        return output in STANDARD_OUTPUT or stat.S_IFMT(os.stat(output).st_mode) in (stat.S_IFIFO, stat.S_IFCHR)
    return False


def write_all(descriptor: int, chunk: Chunk) -> None:
    """Write without a buffer, so that no lock is held at exit while a reader keeps us waiting."""
    rest = memoryview(chunk)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class OneFileSink(MemorySink, RunObserver):
    """Joins the batches of a temporary stage. A file is replaced whole at the end, and a stream gets them at once."""

    def __init__(
        self, store: Stores, output: str, formats: Sequence[str], has_stamps: bool, is_dry_run: bool, held: ExitStack
    ) -> None:
        """Its temporary folder, and any stream that it opens, are `held` until the caller is through."""
        self.name = "standard output" if output in STANDARD_OUTPUT else output
        self.is_stream = is_stream(output)
        self.path = output if self.is_stream else canonical(output)
        self._store, self._format = store, self._format_among(output, formats)
        # Keywords are merged only into records that are still queued.
        is_whole = has_stamps or (self._format.syntax == "jl" and not self.is_stream)
        self._part_format = None if is_whole else format_of_parts(self._format)
        self.flows = self.is_stream and bool(self._part_format) and self._format.syntax in ("jl", "json")
        """Whether records go out while their input is being read. A table's header must wait for the last one."""
        self._is_in_parts = bool(self._part_format) and not is_dry_run
        self._waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._joining: Future[None] | None = None
        self._open(is_dry_run, held)

    def _format_among(self, output: str, given: Sequence[str]) -> Format:
        named = [kind.extension] if (kind := format_of(output)) else []
        formats = {
            (kind.syntax, kind.compression): kind for kind in map(output_format_named, [*named, *given] or ["jl"])
        }
        if len(formats) > 1:
            extensions = " and ".join(kind.extension for kind in formats.values())
            raise ConfigurationError(
                f"{self.name} cannot be {extensions} at once. Leave one out, or write to a folder."
            )
        (kind,) = formats.values()
        if output in STANDARD_OUTPUT and os.isatty(1) and (kind.compression or not format_of_parts(kind)):
            raise ConfigurationError(f"A terminal cannot show {kind.extension}. Redirect the output, or name a file.")
        return kind

    def _open(self, is_dry_run: bool, held: ExitStack) -> None:
        if bucket_of(self.path):
            self._store.check(os.path.dirname(self.path))
        # On the file's own volume, the finished one only has to be renamed.
        is_beside = not (self.is_stream or bucket_of(self.path) or is_dry_run)
        root = os.path.dirname(self.path) if is_beside else None
        super().__init__(held.enter_context(temporary_folder(root, is_hidden=True)))
        self._draft = os.path.join(self.folder, "whole")
        self._descriptor = 1
        if self.is_stream and self.path not in STANDARD_OUTPUT and not is_dry_run:
            with disk_errors("open", self.path):
                self._descriptor = held.enter_context(io.FileIO(self.path, "w")).fileno()
        held.callback(self._waiting.put, _GIVE_UP)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "output_format": self._part_format or self._format.extension,
            "max_batch_bytes": _PART_BYTES if self._is_in_parts else None,
            "commit_interval_secs": _STREAM_EVERY_SECS if self.flows else NEVER_SECS,
        }

    def start(self, run: Run) -> None:
        self._run = run

    def note_bytes(self, count: int) -> None:
        """Refuse a workbook as soon as too many records are queued for it, so that the rest is not read in vain."""
        if self._format.syntax == "xlsx":
            batches = self._run.stage.queues.unstaged.values()
            if sum(batch.records for batch in batches) > sheet_limits.MOST_RECORDS:
                raise self._too_many_records()

    def target_of(self, key: QueueKey, records: int) -> Target:
        return Target(STANDARD_OUTPUT[1] if self.path in STANDARD_OUTPUT else self.path)

    def _too_many_records(self) -> ConfigurationError:
        return ConfigurationError(
            f"{self.name} was not written, as a sheet of Excel holds only {sheet_limits.MOST_RECORDS:,} records. "
            "Give --to a folder and add --format xlsx for several workbooks, or write .csv or .parquet."
        )

    def publish(self, commit: Commit, staged: Sequence[Delivery]) -> None:
        """Take the next parts. This waits while the reader of a stream is far behind, lest the parts fill the disk."""
        first = len(self.parts)
        super().publish(commit, staged)
        for part in self.parts[first:] if self._part_format else ():
            self._joining = self._joining or on_a_thread(self._join, "issuary-join")
            self._waiting.put(part)
            while self._waiting.qsize() > _MOST_PARTS_WAITING and not self._joining.done():
                stop_request.sleep(0.005)
            if self._joining.done():
                self._joining.result()

    def finish_file(self) -> None:
        """Put the file in its place, once the run is over."""
        whole = self._draft
        if not self.parts:
            with disk_errors("write", self.name):
                write_file((), whole, self._format, self._run.config.output.csv_style, self._run.stage)
        elif self._joining:
            self._waiting.put(None)
            result_unless_stopped(self._joining)
            if self.is_stream:
                return
        elif len(self.parts) > 1:
            raise self._too_many_records()
        else:
            (whole,) = self.parts
        self._deliver(whole)

    def _deliver(self, whole: str) -> None:
        if self.is_stream:
            for chunk in read_chunks(whole):
                write_all(self._descriptor, chunk)
        elif bucket_of(self.path):
            self._store.adopt(whole, self.path)
        else:
            replace_file(whole, self.path)

    def _join(self) -> None:
        chunks = joined(self._opened_parts(), self._format, usable_cores())
        if self.is_stream:
            widen(self._descriptor)
            for chunk in chunks:
                write_all(self._descriptor, chunk)
        else:
            with disk_errors("write", self.name), open(self._draft, "wb") as file:
                file.writelines(chunks)

    def _opened_parts(self) -> Iterator[BinaryIO]:
        for number, path in enumerate(iter(self._waiting.get, None), 1):
            if path == _GIVE_UP:
                raise CancelledError
            if not number % _PARTS_BETWEEN_RELEASES:
                release_free_memory()
            with disk_errors("read", path), open(path, "rb") as part:
                os.unlink(path)
                yield part
