"""A crawl's folder on local disk, which holds all that its delivery needs. The process that uses it has it locked."""

import fcntl
import os
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Literal

import msgspec

from issuary._cloud.gaps import Gap
from issuary._disk_errors import disk_errors
from issuary._storage.local import locked
from issuary.scrapy._evidence import Evidence
from issuary.scrapy._owner import Owner

ITEMS = "items.jl"
SCRAPED, SKIPPED = "scraped.ids", "skipped.ids"
"""The digests of the items' ids, and of the ids whose pages were skipped or lost."""
LEADING, UNSKIPPABLE = "leading.ids", "unskippable.ids"
"""The digests of the ids whose pages led to further requests, and of those whose pages led to other records."""
FILES = ITEMS, SCRAPED, SKIPPED, LEADING, UNSKIPPABLE

DIGEST_BYTES = 16
_NOTES = "crawl.json"
_BUFFER_BYTES = 256 << 10


class Notes(msgspec.Struct):
    """What a spool says of its crawl."""

    state: str
    """The folder of the state that it is for."""
    owner: Owner
    started_at: float
    status: Literal["running", "paused", "ended", "unusable"] = "running"
    """A crawl that has `ended` waits for its delivery. One that is `unusable` is kept only for a person to look at."""
    is_resumed: bool = False
    item_classes: set[str] = set()
    """The import paths of its items' classes."""
    evidence: Evidence = msgspec.field(default_factory=Evidence)
    gaps: list[Gap] = []
    """The gaps of a crawl that has ended."""


class Spool:
    """One crawl's folder."""

    notes: Notes

    def __init__(self, folder: str) -> None:
        """Lock the folder. Raises `BlockingIOError` if another crawl has it."""
        self.folder, self._held = folder, ExitStack()
        self._held.enter_context(locked(folder, os.O_RDONLY, fcntl.LOCK_EX | fcntl.LOCK_NB))

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def load(self) -> bool:
        """Read the notes, and say whether there are any that can be read."""
        try:
            with open(self.path(_NOTES), "rb") as file:
                self.notes = msgspec.json.decode(file.read(), type=Notes)
        except (FileNotFoundError, msgspec.DecodeError):
            return False
        return True

    def save(self) -> None:
        """Replace the notes, once the files of which they tell are safe from a power cut."""
        draft = f"{_NOTES}.new"
        with disk_errors("write in", self.folder):
            with open(self.path(draft), "wb") as file:
                file.write(msgspec.json.encode(self.notes))
            for name in (*FILES, draft):
                with open(self.path(name), "ab") as file:
                    if file.tell():
                        os.fsync(file.fileno())
            os.replace(self.path(draft), self.path(_NOTES))

    def cut_torn_ends(self) -> None:
        """Make the files whole again after a write was cut short. The ids of items that may be lost are dropped."""
        with disk_errors("write in", self.folder):
            for name in FILES:
                with open(self.path(name), "a+b") as file:
                    size = file.seek(0, os.SEEK_END)
                    if name == ITEMS:
                        file.truncate(_end_of_last_line(file.fileno(), size))
                    else:
                        file.truncate(0 if name == SCRAPED else size - size % DIGEST_BYTES)

    def release(self) -> None:
        self._held.close()

    def remove(self) -> None:
        """Delete the folder. The notes go first, so that a half-deleted crawl is never delivered."""
        with disk_errors("delete", self.folder):
            if os.path.exists(self.path(_NOTES)):
                os.unlink(self.path(_NOTES))
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()


class SpoolWriter:
    """Appends to a spool's files on a thread of its own. The caller waits only if the disk is a buffer behind."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._thread = spool, ThreadPoolExecutor(1, "issuary-spool")
        self._buffers = {name: bytearray() for name in FILES}
        self._writing: Future[None] | None = None
        self.failure: OSError | None = None
        """The error of the first write that failed. Nothing is written after it."""

    def add(self, name: str, content: bytes) -> None:
        buffer = self._buffers[name]
        buffer += content
        if len(buffer) >= _BUFFER_BYTES:
            self._flush()

    def close(self) -> None:
        """Write the rest, and wait for it."""
        self._flush()
        self._thread.shutdown()

    def _flush(self) -> None:
        if self._writing:
            self._writing.result()
        buffers, self._buffers = self._buffers, {name: bytearray() for name in FILES}
        self._writing = self._thread.submit(self._write, buffers)

    def _write(self, buffers: dict[str, bytearray]) -> None:
        try:
            for name, content in buffers.items():
                if content and not self.failure:
                    # Without O_CREAT, so that a spool which somebody has deleted does not pass for a short one.
                    with open(os.open(self._spool.path(name), os.O_WRONLY | os.O_APPEND), "ab") as file:
                        file.write(content)
        except OSError as error:
            self.failure = error


def _end_of_last_line(descriptor: int, size: int) -> int:
    for end in range(size, 0, -_BUFFER_BYTES):
        start = max(0, end - _BUFFER_BYTES)
        if (position := os.pread(descriptor, end - start, start).rfind(b"\n")) >= 0:
            return start + position + 1
    return 0
