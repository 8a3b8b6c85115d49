"""All the stores as one, chosen by each path."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from mmap import mmap
from typing import TypeVar
from weakref import WeakValueDictionary

from issuary._storage import transfer
from issuary._storage.access import Access
from issuary._storage.local import LocalStore
from issuary._storage.paths import bucket_of
from issuary._storage.store import Chunk, Entry, Listing, OpenFile, Store

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 32


class Stores:
    """A `Store` for any path. It connects to each bucket at first use, and moves files between stores."""

    def __init__(self, access: Access | None = None) -> None:
        self.access = access or Access()
        self._stores: dict[str, Store] = {"": LocalStore()}
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._registering = threading.Lock()

    def each(self, task: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Call the task for each item, on threads once a bucket is in use. No task is still running if this raises."""
        items = list(items)
        if len(self._stores) == 1 or len(items) < 2:
            return list(map(task, items))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "issuary-request") as pool:
            return list(pool.map(task, items))

    def at_once(self, *tasks: Callable[[], object]) -> None:
        self.each(lambda task: task(), tasks)

    def _of(self, path: str) -> Store:
        if (bucket := bucket_of(path)) not in self._stores:
            from issuary._storage.bucket import BucketStore

            with self._registering:
                if bucket not in self._stores:
                    self._stores[bucket] = BucketStore(bucket, self.access)
        return self._stores[bucket]

    def check_all(self, folders: Iterable[str]) -> None:
        self.each(lambda pair: pair[0].check(pair[1]), [(self._of(folder), folder) for folder in folders])

    def check(self, folder: str) -> None:
        self._of(folder).check(folder)

    def list_folder(self, folder: str, prefix: str = "") -> Listing:
        return self._of(folder).list_folder(folder, prefix)

    def is_folder(self, path: str) -> bool:
        return self._of(path).is_folder(path)

    def stat(self, path: str) -> Entry | None:
        return self._of(path).stat(path)

    def open(self, path: str) -> OpenFile:
        return self._of(path).open(path)

    def read(self, path: str, part: slice | None = None) -> bytes:
        return self._of(path).read(path, part)

    def map(self, path: str, scratch: str | None) -> mmap:
        return self._of(path).map(path, scratch)

    def write(self, path: str, chunks: Iterable[Chunk], batch_id: str = "", expected_bytes: int = 0) -> None:
        self._of(path).write(path, chunks, batch_id, expected_bytes)

    def adopt(self, local_path: str, path: str, batch_id: str = "") -> None:
        self._of(path).adopt(local_path, path, batch_id)

    def swap(self, path: str, content: bytes, expected: bytes | None) -> bool:
        return self._of(path).swap(path, content, expected)

    def check_swaps(self, path: str, content: bytes) -> None:
        self._of(path).check_swaps(path, content)

    def copy(self, source: str, destination: str) -> None:
        origin, target = self._of(source), self._of(destination)
        if origin is target:
            origin.copy(source, destination)
        else:
            transfer.send(origin, source, target, destination)

    def move(self, source: str, destination: str) -> None:
        origin, target = self._of(source), self._of(destination)
        # Looking and writing are two steps, so moves to one name take turns.
        with self._registering:
            turn = self._turns.setdefault(destination, threading.Lock())
        with turn:
            if origin is target:
                origin.move(source, destination)
                return
            if not transfer.has_arrived(origin, source, target, destination):
                transfer.send(origin, source, target, destination)
        target.sync()
        origin.delete(source)

    def delete(self, path: str) -> None:
        self._of(path).delete(path)

    def sync(self) -> None:
        self._stores[""].sync()

    def lock(self, folder: str) -> AbstractContextManager[bool]:
        return self._of(folder).lock(folder)

    def same_volume(self, path: str, other: str) -> bool:
        return bucket_of(path) == bucket_of(other) and self._of(path).same_volume(path, other)

    def being_written(self, paths: list[str]) -> set[str]:
        return self._stores[""].being_written([path for path in paths if not bucket_of(path)])
