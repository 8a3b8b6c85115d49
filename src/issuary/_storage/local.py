"""The local disk as a store."""

import errno
import fcntl
import mmap
import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import FileIO
from typing import Any

from issuary._disk_errors import disk_errors
from issuary._storage import open_files
from issuary._storage.renaming import rename_without_replacing
from issuary._storage.store import CHUNK_BYTES, Chunk, Entry, Listing, OpenFile
from issuary.errors import ConfigurationError, NameTakenError, StorageError

SYNCED_LATER_BYTES = 128 << 10
"""Adopted files up to this size wait for `sync`, which takes many at a time. Larger ones keep the disk busy early."""
_SYNCING_THREADS = 8

# A forked child shares its parent's locks, and would keep a killed stage locked.
_lock_descriptors: set[int] = set()


def _drop_inherited_locks() -> None:
    while _lock_descriptors:
        os.close(_lock_descriptors.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


def read_chunks(path: str, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
    with disk_errors("read", path), open(path, "rb") as file:
        file.seek(start)
        while chunk := file.read(min(CHUNK_BYTES, end - file.tell())):
            yield chunk


def _flush_to_disk(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":
            # There fsync stops at the drive's cache. Some volumes offer nothing better.
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(finished: str, path: str) -> None:
    """Replace `path` with a finished file on the same volume, atomically and durably. It keeps its permissions."""
    with disk_errors("write", path):
        with suppress(FileNotFoundError):
            os.chmod(finished, stat.S_IMODE(os.stat(path).st_mode))
        _flush_to_disk(finished)
        os.replace(finished, path)
        _flush_to_disk(_folder_of(path))


def _sync_each(paths: list[str], unsynced: set[str]) -> None:
    for path in paths:
        # Discard it before the flush, so that what another thread changes meanwhile is left for the next sync.
        unsynced.discard(path)
        try:
            with disk_errors("sync", path), suppress(FileNotFoundError):
                _flush_to_disk(path)
        except StorageError:
            unsynced.add(path)
            raise


def _folder_of(path: str) -> str:
    return os.path.dirname(path) or "."


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, status.st_mtime, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}")


@contextmanager
def locked(path: str, flags: int, operation: int) -> Iterator[None]:
    descriptor = os.open(path, flags, 0o666)
    _lock_descriptors.add(descriptor)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        if descriptor in _lock_descriptors:
            _lock_descriptors.remove(descriptor)
            os.close(descriptor)


class _FileReader(OpenFile):
    """A local file. It is intact while its path has the size, time and inode that it was opened with."""

    def __init__(self, path: str, file: FileIO) -> None:
        self._file = file
        self.entry = _entry(path, os.fstat(file.fileno()))

    def is_intact(self) -> bool:
        with disk_errors("look at", self.entry.path), suppress(FileNotFoundError):
            return _entry(self.entry.path, os.stat(self.entry.path)) == self.entry
        return False

    def readall(self) -> bytes:
        with disk_errors("read", self.entry.path):
            return self._file.readall()

    def readinto(self, buffer: Any) -> int:
        with disk_errors("read", self.entry.path):
            return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()


class LocalStore:
    """The `Store` of local paths. It notes the files and folders that the next `sync` must flush."""

    def __init__(self) -> None:
        self._changed_folders: set[str] = set()
        self._unsynced_files: set[str] = set()
        self._syncing = threading.Lock()

    def check(self, folder: str) -> None:
        if os.path.isfile(folder):
            raise ConfigurationError(f"{folder} is a file. Name a folder.")

    def list_folder(self, folder: str, prefix: str = "") -> Listing:
        listing = Listing([], [])
        with disk_errors("list", folder), suppress(FileNotFoundError):
            for name in sorted(name for name in os.listdir(folder or ".") if name.startswith(prefix)):
                path = os.path.join(folder, name)
                if os.path.islink(path) and not os.path.exists(path):
                    continue
                with suppress(FileNotFoundError):
                    status = os.stat(path)
                    if stat.S_ISDIR(status.st_mode):
                        listing.folders.append(path)
                    elif stat.S_ISREG(status.st_mode):
                        listing.files.append(_entry(path, status))
        return listing

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def stat(self, path: str) -> Entry | None:
        with disk_errors("look at", path), suppress(FileNotFoundError, NotADirectoryError):
            return _entry(path, os.stat(path))
        return None

    def open(self, path: str) -> OpenFile:
        with disk_errors("open", path):
            return _FileReader(path, FileIO(path))

    def read(self, path: str, part: slice | None = None) -> bytes:
        with disk_errors("read", path), open(path, "rb") as file:
            return os.pread(file.fileno(), part.stop - part.start, part.start) if part else file.read()

    def map(self, path: str, scratch: str | None) -> mmap.mmap:
        with disk_errors("read", path), open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def write(self, path: str, chunks: Iterable[Chunk], batch_id: str = "", expected_bytes: int = 0) -> None:
        draft = os.path.join(_folder_of(path), f".{os.path.basename(path)[:40]}.{os.urandom(6).hex()}.tmp")
        with disk_errors("write", path):
            self._prepare_folder(path)
            try:
                with open(draft, "wb") as file:
                    file.writelines(chunks)
                _flush_to_disk(draft)
                os.replace(draft, path)
                self._changed_folders.add(_folder_of(path))
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft)

    def adopt(self, local_path: str, path: str, batch_id: str = "") -> None:
        with disk_errors("write", path):
            self._prepare_folder(path)
            try:
                os.link(local_path, path)
            except OSError:
                # The path is on another volume, or on one without hard links.
                self.write(path, read_chunks(local_path))
            else:
                if os.path.getsize(path) > SYNCED_LATER_BYTES:
                    _flush_to_disk(path)
                else:
                    self._unsynced_files.add(path)
                self._changed_folders.add(_folder_of(path))

    def swap(self, path: str, content: bytes, expected: bytes | None) -> bool:
        # The caller holds the folder's lock, so nothing comes between the look and the write.
        if (self.read(path) if self.stat(path) else None) != expected:
            return False
        self.write(path, [content])
        return True

    def check_swaps(self, path: str, content: bytes) -> None:
        pass

    def copy(self, source: str, destination: str) -> None:
        with disk_errors(f"copy {source} to", destination):
            self.write(destination, read_chunks(source))

    def move(self, source: str, destination: str) -> None:
        with disk_errors(f"move {source} to", destination):
            self._prepare_folder(destination)
            try:
                rename_without_replacing(source, destination)
            except FileExistsError:
                raise NameTakenError(f"{destination} exists, and is not overwritten. Choose another name.") from None
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                self._move_to_other_volume(source, destination)
            self._changed_folders.update(map(_folder_of, (source, destination)))

    def _move_to_other_volume(self, source: str, destination: str) -> None:
        draft = os.path.join(_folder_of(destination), f".{os.urandom(8).hex()}.tmp")
        self.copy(source, draft)
        try:
            self.move(draft, destination)
        finally:
            self.delete(draft)
        self.sync()
        os.unlink(source)

    def delete(self, path: str) -> None:
        with disk_errors("delete", path), suppress(FileNotFoundError):
            os.unlink(path)
            self._changed_folders.add(_folder_of(path))

    def sync(self) -> None:
        # Another thread's sync may have taken this one's changes, and not be through with them.
        with self._syncing:
            if files := list(self._unsynced_files):
                shares = [files[first::_SYNCING_THREADS] for first in range(min(len(files), _SYNCING_THREADS))]
                with ThreadPoolExecutor(_SYNCING_THREADS, "issuary-sync") as pool:
                    list(pool.map(partial(_sync_each, unsynced=self._unsynced_files), shares))
            _sync_each(sorted(self._changed_folders), self._changed_folders)

    @contextmanager
    def lock(self, folder: str) -> Iterator[bool]:
        path = os.path.join(folder, "lock")
        with ExitStack() as held:
            with disk_errors("lock", folder):
                self._prepare_folder(path)
                try:
                    held.enter_context(locked(path, os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    acquired = True
                except BlockingIOError:
                    acquired = False
            yield acquired

    def same_volume(self, path: str, other: str) -> bool:
        def device(place: str) -> int:
            place = os.path.realpath(place)
            while not os.path.exists(place):
                place = os.path.dirname(place)
            return os.stat(place).st_dev

        with disk_errors("look at", path):
            return device(path) == device(other)

    def being_written(self, paths: list[str]) -> set[str]:
        return open_files.being_written(paths)

    def _prepare_folder(self, path: str) -> None:
        folder = _folder_of(path)
        if not os.path.isdir(folder):
            self._prepare_folder(folder)
            os.makedirs(folder, exist_ok=True)
            self._changed_folders.add(_folder_of(folder))
