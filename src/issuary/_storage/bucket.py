"""An S3 or GCS bucket as a store."""

import mmap
import os
import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from itertools import chain

from issuary._disk_errors import disk_errors
from issuary._storage import transfer
from issuary._storage.access import Access
from issuary._storage.bucket_client import BATCH_ID, PART_BYTES, WRITE_ID, BucketClient, Description, Patience
from issuary._storage.bucket_errors import ConditionFailedError, PastTheEndError, UploadGoneError
from issuary._storage.bucket_listing import Lister, has_keys
from issuary._storage.bucket_parts import in_parts
from issuary._storage.bucket_reading import ObjectReader
from issuary._storage.local import read_chunks
from issuary._storage.paths import key_of
from issuary._storage.store import Chunk, Entry, Listing, OpenFile
from issuary.errors import MissingFileError, StorageError

RETRIES = 12
FIRST_PAUSE = timedelta(milliseconds=200)
SILENCE_LIMIT = timedelta(minutes=2)
LARGEST_COPY_BYTES = 5 * 10**9
"""The largest object that S3 copies in one request."""

_RETRIES_AT_START = 3
_SWAP_REMEDY = "Upgrade it, or set state_folder to a place in another store."


def _client_of(bucket: str, access: Access) -> BucketClient:
    """Make the client for a bucket. A vendor's module is imported only here, as its libraries are slow to import."""
    patience = Patience(RETRIES, FIRST_PAUSE.total_seconds(), SILENCE_LIMIT.total_seconds())
    if bucket.startswith("s3://"):
        from issuary._storage.s3 import S3Client

        return S3Client(bucket, access, patience)
    from issuary._storage.gcs import GCSClient

    return GCSClient(bucket, patience)


def _readable(path: str) -> str:
    if not key_of(path):
        raise MissingFileError(f"Cannot read {path}: it is a bucket, not a file.")
    return path


def _writable(path: str) -> str:
    if not key_of(path):
        raise StorageError(f"Cannot write {path}: it is a bucket, not a file. Add a name.")
    return path


class BucketStore:
    """The `Store` of one bucket."""

    def __init__(self, bucket: str, access: Access) -> None:
        self._bucket, self._access = bucket, access
        self._lister = Lister()
        self._swapped: dict[str, tuple[bytes, str]] = {}
        """The content and the tag that our last swap gave each path."""
        self._needs_bare_tags = False
        """Whether the server refuses an ETag in a condition unless its quotes are taken off, as DigitalOcean's does."""
        self._connect()

    def _connect(self) -> None:
        self._own_client = _client_of(self._bucket, self._access)
        self._large_uploads = threading.Semaphore(2)
        self._process = os.getpid()

    @property
    def _client(self) -> BucketClient:
        # A forked worker must use neither its parent's connections nor its locks.
        if self._process != os.getpid():
            self._connect()
        return self._own_client

    def check(self, folder: str) -> None:
        has_keys(self._client, os.path.join(folder, ".none"), min(RETRIES, _RETRIES_AT_START))

    def list_folder(self, folder: str, prefix: str = "") -> Listing:
        return self._lister.list_folder(self._client, folder, prefix)

    def is_folder(self, path: str) -> bool:
        return has_keys(self._client, path) or not key_of(path)

    def stat(self, path: str) -> Entry | None:
        return found.entry if (found := self._describe(path)) else None

    def _describe(self, path: str) -> Description | None:
        with suppress(MissingFileError):
            return self._client.describe(_readable(path))
        return None

    def open(self, path: str) -> OpenFile:
        return ObjectReader(self._client, _readable(path))

    def read(self, path: str, part: slice | None = None) -> bytes:
        if part and part.start >= part.stop:
            return b""
        try:
            return self._client.read(_readable(path), part)[0]
        except PastTheEndError:
            return b""

    def map(self, path: str, scratch: str | None) -> mmap.mmap:
        with disk_errors("download to", scratch or tempfile.gettempdir()), tempfile.TemporaryFile(dir=scratch) as file:
            file.writelines(transfer.chunks_of(self, path))
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def write(self, path: str, chunks: Iterable[Chunk], batch_id: str = "", expected_bytes: int = 0) -> None:
        client = self._client
        metadata = {BATCH_ID: batch_id} if batch_id else {}
        parts = in_parts(_writable(path), chunks, client.part_sizes(expected_bytes))
        if len(first := next(parts)) < PART_BYTES:
            client.put(path, first, metadata)
            return
        write_id = os.urandom(8).hex()
        try:
            with self._large_uploads:
                client.upload(path, chain([first], parts), metadata | {WRITE_ID: write_id})
        except UploadGoneError:
            if not (found := self._describe(path)) or found.write_id != write_id:
                raise

    def adopt(self, local_path: str, path: str, batch_id: str = "") -> None:
        with disk_errors("read", local_path):
            size = os.path.getsize(local_path)
        self.write(path, read_chunks(local_path), batch_id, size)

    def swap(self, path: str, content: bytes, expected: bytes | None) -> bool:
        if (tag := self._tag_if_it_holds(_writable(path), expected)) is None:
            return False
        write_id = os.urandom(8).hex()
        usual, bare = self._spelled(tag), tag.strip('"')
        for spelling in dict.fromkeys([usual, bare]):
            try:
                self._swapped[path] = content, self._client.put(path, content, {WRITE_ID: write_id}, spelling)
            except (ConditionFailedError, MissingFileError):
                if not (found := self._describe(path)):
                    return False
                # A write that is retried after a lost reply fails its own condition.
                if found.write_id != write_id:
                    if found.tag != tag:
                        return False
                    continue
            if spelling != usual:
                self._needs_bare_tags = True
            return True
        raise StorageError(
            f"Cannot write {path}: the server refuses a conditional write although its condition holds. {_SWAP_REMEDY}"
        )

    def _spelled(self, tag: str) -> str:
        return tag.strip('"') if self._needs_bare_tags else tag

    def _tag_if_it_holds(self, path: str, expected: bytes | None) -> str | None:
        """The tag for a write that requires the object to hold `expected`. None if it is known not to."""
        if expected is None:
            return self._client.if_absent
        if (swapped := self._swapped.pop(path, None)) and swapped[0] == expected:
            return swapped[1]
        with suppress(MissingFileError):
            content, tag = self._client.read(path)
            if content == expected:
                return tag
        return None

    def check_swaps(self, path: str, content: bytes) -> None:
        client = self._client

        def is_refused(tag: str) -> bool:
            try:
                client.put(path, content, {}, self._spelled(tag))
            except ConditionFailedError:
                return True
            return False

        # A right condition must pass. That comes first, as it shows how this server wants a tag spelled.
        self.swap(path, content, content)
        with ThreadPoolExecutor(2) as pool:
            if not all(pool.map(is_refused, [client.if_absent, client.impossible_tag])):
                raise StorageError(
                    f"The server of {self._bucket} lacks conditional writes, so two copies of a stage could both "
                    f"commit. {_SWAP_REMEDY}"
                )

    def copy(self, source: str, destination: str, overwrite: bool = True) -> None:
        if overwrite and key_of(source) == key_of(destination):
            self._client.describe(_readable(source))  # S3 refuses to copy an object onto itself.
            return
        try:
            self._client.copy(_readable(source), _writable(destination), overwrite)
        except (ConditionFailedError, MissingFileError):
            raise
        except StorageError:
            if not (entry := self.stat(source)) or entry.size <= LARGEST_COPY_BYTES:
                raise
            transfer.send(self, source, self, destination)

    def move(self, source: str, destination: str) -> None:
        # Not every server heeds the condition on a copy, hence the look before it. And a copy that was
        # sent twice collides with itself, hence the look after it.
        for attempts_left in reversed(range(3)):
            try:
                if not transfer.has_arrived(self, source, self, destination):
                    self.copy(source, destination, overwrite=False)
                break
            except ConditionFailedError:
                if not attempts_left:
                    raise
        self.delete(source)

    def delete(self, path: str) -> None:
        # Without a key, this request would delete the bucket.
        if key_of(path):
            with suppress(MissingFileError):
                self._client.delete(path)

    def sync(self) -> None:
        pass

    def lock(self, folder: str) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def same_volume(self, path: str, other: str) -> bool:
        return True

    def being_written(self, paths: list[str]) -> set[str]:
        return set()
