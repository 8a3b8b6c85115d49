"""What the engine needs from a store. Every method raises `StorageError` and nothing else."""

import abc
import io
from collections.abc import Iterable
from contextlib import AbstractContextManager
from mmap import mmap
from typing import NamedTuple, Protocol

Chunk = bytes | bytearray | memoryview

CHUNK_BYTES = 1 << 20


class Entry(NamedTuple):
    """A file or an object, as a listing or `stat` finds it."""

    path: str
    size: int
    modified: float
    version: str
    """A text that changes whenever the content may have changed."""
    batch_id: str = ""
    """In a bucket, an id that tells one batch published twice from two batches. Entries from a listing lack it."""


class Listing(NamedTuple):
    """What is in a folder: its files, and the paths of its subfolders."""

    files: list[Entry]
    folders: list[str]


class OpenFile(io.RawIOBase):
    """An open file, which reads one version from start to end."""

    entry: Entry

    def readable(self) -> bool:
        return True

    @abc.abstractmethod
    def is_intact(self) -> bool:
        """Whether all the bytes read so far belong to the version in `entry`."""


class Store(Protocol):
    """A place for files.

    A change is visible, whole, when its method returns. It survives a power cut once `sync` has returned.
    """

    def check(self, folder: str) -> None:
        """Raise early, with the remedy, if the folder's store cannot be used."""

    def list_folder(self, folder: str, prefix: str = "") -> Listing:
        """List one level, sorted by name, of the names that start with `prefix`. A missing folder is empty."""

    def is_folder(self, path: str) -> bool:
        """Whether the folder exists. In a bucket, that is whether any object lies under it."""

    def stat(self, path: str) -> Entry | None:
        """The file's entry, or None if it is missing."""

    def open(self, path: str) -> OpenFile:
        """Open the file's present version for reading."""

    def read(self, path: str, part: slice | None = None) -> bytes:
        """The whole file, or a range of its bytes."""

    def map(self, path: str, scratch: str | None) -> mmap:
        """Memory-map a file that never changes, perhaps through a copy in `scratch`. The map outlives file and copy."""

    def write(self, path: str, chunks: Iterable[Chunk], batch_id: str = "", expected_bytes: int = 0) -> None:
        """Create or replace a file atomically. With `expected_bytes`, a huge upload needs less memory."""

    def adopt(self, local_path: str, path: str, batch_id: str = "") -> None:
        """Store a local file, which must not change for as long as `path` exists."""

    def swap(self, path: str, content: bytes, expected: bytes | None) -> bool:
        """Replace the file if it still holds `expected` (None: if it is absent), and say whether it did."""

    def check_swaps(self, path: str, content: bytes) -> None:
        """Raise unless the store heeds the conditions of `swap`. The file must hold `content`."""

    def copy(self, source: str, destination: str) -> None:
        """Copy a file, replacing any file at the destination."""

    def move(self, source: str, destination: str) -> None:
        """Move a file. Raises `NameTakenError` rather than overwrite. An interrupted move can be repeated."""

    def delete(self, path: str) -> None:
        """Delete a file, if it exists."""

    def sync(self) -> None:
        """Make all changes so far survive a power cut."""

    def lock(self, folder: str) -> AbstractContextManager[bool]:
        """Try to hold the folder against other processes, and say whether that worked. A bucket has no locks."""

    def same_volume(self, path: str, other: str) -> bool:
        """Whether `move` between the two places, which need not exist yet, spares sending the bytes."""

    def being_written(self, paths: list[str]) -> set[str]:
        """The paths that some program has open for writing, as far as the system can tell."""
