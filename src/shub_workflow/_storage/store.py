"""What the engine needs from a store. Every method raises `StorageError` and nothing else."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from io import RawIOBase
from mmap import mmap
from typing import NamedTuple, Protocol

Chunk = bytes | bytearray | memoryview


class Entry(NamedTuple):
    path: str
    size: int
    modified: float
    version: str
    """Changes whenever the content may have changed."""


class Listing(NamedTuple):
    files: list[Entry]
    folders: list[str]


class Store(Protocol):
    """A change is visible, whole, when its method returns. It survives a power cut once `sync` has returned."""

    def list_folder(self, folder: str, prefix: str = "") -> Listing:
        """One level, sorted by name, of the names that start with `prefix`. A missing folder is empty."""

    def stat(self, path: str) -> Entry | None: ...

    def open(self, path: str) -> RawIOBase: ...

    def read(self, path: str) -> bytes: ...

    def map(self, path: str) -> mmap:
        """Random access to a file that never changes. The map outlives the file."""

    def write(self, path: str, chunks: Iterable[Chunk]) -> None: ...

    def adopt(self, local_path: str, path: str) -> None:
        """Store a local file, which must not change for as long as `path` exists."""

    def swap(self, path: str, content: bytes, expected: bytes | None) -> bool:
        """Replace the file if it still holds `expected` (None: if it is absent), and say whether it did."""

    def move(self, source: str, destination: str) -> None:
        """Raises `NameTakenError` rather than overwrite."""

    def delete(self, path: str) -> None:
        """A missing file is fine."""

    def sync(self) -> None: ...

    def lock(self, folder: str) -> AbstractContextManager[bool]:
        """Try to hold the folder against other processes, and say whether that worked."""

    def same_volume(self, path: str, other: str) -> bool:
        """Whether `move` between the two places, which need not exist yet, is one atomic step."""

    def being_written(self, paths: list[str]) -> set[str]:
        """Those that some program has open for writing, as far as the system can tell."""
