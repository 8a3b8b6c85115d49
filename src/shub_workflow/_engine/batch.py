"""One queue's records on their way to one batch file."""

import io
import os
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from shub_workflow import _clock
from shub_workflow._disk_errors import disk_errors
from shub_workflow._engine.keywords import KeywordMerger, Merge
from shub_workflow._engine.parking import Parked, joined
from shub_workflow._formats.compression import plain_content
from shub_workflow._formats.kinds import GZIPPED_LINES, Format
from shub_workflow._formats.lines import blocks_of_lines, split_lines
from shub_workflow._formats.shape import Shape
from shub_workflow._formats.writing import write_batch
from shub_workflow.errors import StorageError

QueueKey = tuple[str | None, str]
"""The output slot and the source."""

SMALL_MEMBER_BYTES = 32 << 10


class Output(NamedTuple):
    formats: tuple[Format, ...] = (GZIPPED_LINES,)
    shape: Shape = Shape()
    has_manifest: bool = False


class Mark(msgspec.Struct, frozen=True, gc=False):
    """How far a batch had come. A batch only grows, so two marks give what it gained between them."""

    records: int = 0
    members: int = 0
    spooled_bytes: int = 0
    inputs: int = 0
    merges: int = 0


class Batch:
    """The records are gzip members in a local spool file, followed by plain lines: `parked`, then `buffer`."""

    __slots__ = (
        "buffer",
        "finished_paths",
        "id",
        "inputs",
        "is_restored",
        "key",
        "member_ends",
        "members",
        "merges",
        "opened_at",
        "parked",
        "path",
        "records",
        "spooled_bytes",
        "waiting_bytes",
    )

    def __init__(self, batch_id: str, key: QueueKey, scratch: str) -> None:
        self.id = batch_id
        self.key = key
        self.path = os.path.join(scratch, batch_id)
        self.opened_at = _clock.now()
        self.is_restored = False
        self.finished_paths: list[str] = []
        self.records = 0
        self.parked: tuple[Parked, ...] = ()
        self.buffer: list[bytes] = []
        self.waiting_bytes = 0
        """Parked and in the buffer."""
        self.members = 0
        self.spooled_bytes = 0
        """Before compression."""
        self.member_ends = array("Q", [0])
        """Offsets in the spool file. Behind `members` while some are still being compressed."""
        self.inputs: dict[str, None] = {}
        self.merges: dict[Merge, None] = {}

    def mark(self) -> Mark:
        return Mark(self.records, self.members, self.spooled_bytes, len(self.inputs), len(self.merges))

    def go_back(self, mark: Mark) -> None:
        self.records, self.members, self.spooled_bytes = mark.records, mark.members, mark.spooled_bytes
        while len(self.inputs) > mark.inputs:
            self.inputs.popitem()
        while len(self.merges) > mark.merges:
            self.merges.popitem()
        del self.member_ends[mark.members + 1 :]
        if os.path.exists(self.path):
            with disk_errors("write", self.path):
                os.truncate(self.path, self.member_ends[-1])

    @property
    def buffered_bytes(self) -> int:
        return self.waiting_bytes - sum(part.size for part in self.parked)

    def append_member(self, member: bytes | bytearray) -> None:
        with disk_errors("write", self.path), open(self.path, "ab", buffering=1 << 12) as file:
            if file.tell() != self.member_ends[-1]:
                raise StorageError(f"{self.path} was changed from outside. Nothing is lost: start again.")
            file.write(member)
        self.member_ends.append(self.member_ends[-1] + len(member))

    def line_blocks(self) -> Iterator[list[bytes]]:
        """All the records so far, with their merged keywords. Members must not be on their way."""
        merger = KeywordMerger(self.merges)
        return (merger.apply(split_lines(block)) for block in self._blocks())

    def _blocks(self) -> Iterator[memoryview]:
        waiting = joined(self.parked, self.buffer)
        if self.members:
            with disk_errors("read", self.path), open(self.path, "rb") as file:
                # One at a time, members are small enough for the fastest inflater.
                for start, end in pairwise(self.member_ends[:]):
                    member: Any = io.BytesIO(file.read(end - start))
                    yield from blocks_of_lines(plain_content(member, end - start), has_limit=False)
        yield memoryview(waiting)

    def final_blocks(self, shape: Shape) -> Iterator[list[bytes]]:
        """As they go into the file."""
        for lines in self.line_blocks():
            yield shape.for_file(lines, self.is_restored) if shape.uses_aliases or self.is_restored else lines

    def _is_unchanged(self, shape: Shape) -> bool:
        return not (self.merges or self.is_restored or shape.uses_aliases)

    def spool_is_finished(self, output_format: Format, shape: Shape) -> bool:
        """Whether the spool is a file of the whole batch as it should be, whose members pack well."""
        packs_well = self.members == 1 or self.spooled_bytes >= self.members * SMALL_MEMBER_BYTES
        return packs_well and self._is_unchanged(shape) and output_format[1:] == GZIPPED_LINES[1:]

    def write_finished_file(self, output_format: Format, shape: Shape) -> str:
        with disk_errors("write", self.path), open(f"{self.path}.{output_format.extension}", "wb") as file:
            self.finished_paths.append(file.name)
            write_batch(
                lambda: (
                    ([block] for block in self._blocks()) if self._is_unchanged(shape) else self.final_blocks(shape)
                ),
                output_format,
                shape.columns,
                file,
            )
        return file.name

    def discard_finished_file(self) -> None:
        while self.finished_paths:
            _discard(self.finished_paths.pop())

    def discard_files(self) -> None:
        self.discard_finished_file()
        _discard(self.path)


def _discard(path: str) -> None:
    with disk_errors("delete", path), suppress(FileNotFoundError):
        os.unlink(path)
