"""An S3 or GCS bucket as a store, on obstore."""

import itertools
import mmap
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

import obstore
from obstore.store import GCSStore, S3Store

from shub_workflow._disk_errors import disk_errors
from shub_workflow._storage import credentials, transfer
from shub_workflow._storage.access import Access
from shub_workflow._storage.bucket_errors import ConditionFailedError, bucket_errors
from shub_workflow._storage.local import read_chunks
from shub_workflow._storage.paths import key_of
from shub_workflow._storage.store import CHUNK_BYTES, Chunk, Entry, Listing, Reader
from shub_workflow.errors import ConfigurationError, MissingFileError, StorageError

if TYPE_CHECKING:
    from obstore import GetResult, ObjectMeta, PutMode

RETRIES = 12
FIRST_PAUSE = timedelta(milliseconds=200)
SILENCE_LIMIT = timedelta(minutes=2)
PART_BYTES = 8 << 20
LARGEST_COPY_BYTES = 5 * 10**9
"""What S3 copies in one request."""

_RETRIES_AT_START = 3
_PARTS_AT_ONCE = 4
_BATCH_ID = "issuary-batch"
_first_user = 0


def _refuse_after_fork() -> None:
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise ConfigurationError(
            "A forked process cannot use a bucket once its parent has. Leave buckets alone in hooks that run with "
            "parallel_workers, and start your own processes with the spawn method."
        )


class BucketStore:
    def __init__(self, bucket: str, access: Access) -> None:
        _refuse_after_fork()
        self._bucket = bucket
        scheme, _, name = bucket.partition("://")
        kind = S3Store if scheme == "s3" else GCSStore
        settings = credentials.s3_settings(name, access) if scheme == "s3" else credentials.gcs_settings(name)
        # The timeout covers a whole body, however large, so silence is what counts.
        options = {"allow_http": True, "timeout": timedelta(days=1), "read_timeout": SILENCE_LIMIT}
        settings["client_options"] = options | settings.get("client_options", {})
        backoff: Any = {"init_backoff": FIRST_PAUSE, "max_backoff": 50 * FIRST_PAUSE, "base": 3}
        with bucket_errors("use", bucket):
            self._patient, self._impatient = (
                kind(name, retry_config={"max_retries": retries, "backoff": backoff}, **settings)
                for retries in (RETRIES, min(RETRIES, _RETRIES_AT_START))
            )
        self._swapped: dict[str, tuple[bytes | None, PutMode]] = {}
        self._large_uploads = threading.Semaphore(2)

    @property
    def _client(self) -> S3Store | GCSStore:
        _refuse_after_fork()
        return self._patient

    def check(self, folder: str) -> None:
        with bucket_errors("list", folder):
            self._impatient.list_with_delimiter(key_of(os.path.join(folder, ".none")))

    def list_folder(self, folder: str, prefix: str = "") -> Listing:
        key = key_of(folder)
        start = f"{key}/" if key else ""
        with bucket_errors("list", folder):
            if prefix:
                objects = list(self._starting_with(key, start + prefix))
                subfolders = {start + name for name, slash, _ in _parts(objects, start) if slash}
            else:
                level = self._client.list_with_delimiter(key or None)
                objects, subfolders = list(level["objects"]), set(level["common_prefixes"])
        # A console marks a folder with an empty object, whose last slash obstore drops.
        files = [
            _entry(os.path.join(folder, name), meta)
            for meta, (name, slash, _) in zip(objects, _parts(objects, start), strict=True)
            if name and not slash and (meta["size"] or meta["path"] not in subfolders)
        ]
        return Listing(sorted(files), sorted(os.path.join(folder, path[len(start) :]) for path in subfolders))

    def _starting_with(self, folder_key: str, start: str) -> Iterator["ObjectMeta"]:
        """obstore's prefixes are whole folders, so this starts just before the names, and stops after them."""
        before = start[:-1] + chr(ord(start[-1]) - 1) + "\U0010fffd" if start[-1] > " " else start[:-1]
        for meta in itertools.chain.from_iterable(self._client.list(folder_key or None, offset=before, chunk_size=1)):
            if meta["path"].startswith(start):
                yield meta
            elif meta["path"] > start:
                return

    def is_folder(self, path: str) -> bool:
        with bucket_errors("list", path):
            return bool(next(iter(self._client.list(key_of(path) or None, chunk_size=1)), None)) or not key_of(path)

    def stat(self, path: str) -> Entry | None:
        if key_of(path):
            with suppress(MissingFileError):
                return _entry_of(path, self.get(path, head=True))
        return None

    def get(self, path: str, **options: Any) -> "GetResult":
        with bucket_errors("read", path):
            return self._client.get(key_of(path), options=options)  # type: ignore[arg-type]

    def open(self, path: str) -> Reader:
        return _ObjectReader(self, path)

    def read(self, path: str, part: slice | None = None) -> bytes:
        if part:
            with bucket_errors("read", path):
                return bytes(self.get(path, range=(part.start, part.stop)).bytes())
        with self.open(path) as file:
            return file.readall()

    def map(self, path: str, scratch: str | None) -> mmap.mmap:
        with disk_errors("download to", scratch or tempfile.gettempdir()), tempfile.TemporaryFile(dir=scratch) as file:
            file.writelines(transfer.chunks_of(self, path))
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def write(self, path: str, chunks: Iterable[Chunk], batch_id: str = "") -> None:
        attributes, rest, opening = {_BATCH_ID: batch_id} if batch_id else {}, iter(chunks), bytearray()
        with disk_errors("write", path):
            while len(opening) <= PART_BYTES and (chunk := next(rest, None)) is not None:
                opening += chunk
        if len(opening) <= PART_BYTES:
            with bucket_errors("write", path):
                self._client.put(key_of(path), opening, attributes=attributes, use_multipart=False)
            return
        with self._large_uploads:
            with bucket_errors("write", path):
                upload = obstore.open_writer(
                    self._client,
                    key_of(path),
                    attributes=attributes,
                    buffer_size=PART_BYTES,
                    max_concurrency=_PARTS_AT_ONCE,
                )
            # Closing is what makes the object appear, so it must not happen after an error.
            with disk_errors("write", path):
                for chunk in itertools.chain([opening], rest):
                    with bucket_errors("write", path):
                        upload.write(bytes(chunk))
            with bucket_errors("write", path):
                upload.close()

    def adopt(self, local_path: str, path: str, batch_id: str = "") -> None:
        self.write(path, read_chunks(local_path), batch_id)

    def swap(self, path: str, content: bytes, expected: bytes | None) -> bool:
        try:
            mode: PutMode = "create"
            if expected is not None:
                stored, mode = self._swapped.get(path, (None, mode))
                if stored != expected:
                    with _ObjectReader(self, path) as file:
                        stored, mode = file.readall(), file.as_condition
                if stored != expected:
                    return False
            with bucket_errors("write", path):
                written = self._client.put(key_of(path), content, mode=mode)
        except (ConditionFailedError, MissingFileError):
            return False
        self._swapped[path] = content, _as_condition(written)
        return True

    def check_swaps(self, path: str, content: bytes) -> None:
        def is_refused(mode: "PutMode") -> bool:
            try:
                with bucket_errors("write", path):
                    self._client.put(key_of(path), content, mode=mode)
            except ConditionFailedError:
                return True
            return False

        with ThreadPoolExecutor(2) as pool:
            if not all(pool.map(is_refused, ["create", {"e_tag": f'"{32 * "0"}"', "version": "1"}])):
                raise StorageError(
                    f"The server of {self._bucket} lacks conditional writes, so two copies of a stage could both "
                    "commit. Upgrade it, or set state_folder to a place in another store."
                )

    def copy(self, source: str, destination: str, overwrite: bool = True) -> None:
        try:
            with bucket_errors(f"copy {source} to", destination):
                self._client.copy(key_of(source), key_of(destination), overwrite=overwrite)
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
        with suppress(MissingFileError), bucket_errors("delete", path):
            self._client.delete(key_of(path))

    def sync(self) -> None:
        pass

    def lock(self, folder: str) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def same_volume(self, path: str, other: str) -> bool:
        return True

    def being_written(self, paths: list[str]) -> set[str]:
        return set()


class _ObjectReader(Reader):
    """A stream that breaks, as one does that waits long for its turn, goes on from where it was."""

    def __init__(self, store: BucketStore, path: str) -> None:
        reply = store.get(path)
        self.entry, self._e_tag = _entry_of(path, reply), reply.meta["e_tag"]
        self.as_condition = _as_condition(reply.meta)
        self._store = store
        self._chunks = reply.stream(CHUNK_BYTES)
        self._pending = memoryview(b"")
        self._received = self._resumed_at = 0
        self._intact = True

    def is_intact(self) -> bool:
        return self._intact

    def readall(self) -> bytes:
        pending, self._pending = self._pending, memoryview(b"")
        return b"".join([pending, *iter(self._next_chunk, b"")])

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or memoryview(self._next_chunk())
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def _next_chunk(self) -> bytes:
        path = self.entry.path
        while self._received < self.entry.size:
            try:
                with bucket_errors("read", path):
                    if not (chunk := next(self._chunks, None)):
                        raise StorageError(f"Cannot read {path}: the server cut it short. Start again.")
                self._received += len(chunk)
                return chunk
            except StorageError:
                if self._resumed_at > self._received:
                    raise
            self._resumed_at = self._received + 1
            try:
                reply = self._store.get(path, if_match=self._e_tag, range={"offset": self._received})
            except (ConditionFailedError, MissingFileError):
                self._intact = False
                raise
            self._chunks = reply.stream(CHUNK_BYTES)
        return b""


def _as_condition(stored: Any) -> "PutMode":
    """S3 goes by the ETag, and GCS by the version."""
    return cast("PutMode", {name: stored[name] for name in ("e_tag", "version") if stored[name]})


def _parts(objects: list["ObjectMeta"], start: str) -> list[tuple[str, str, str]]:
    return [meta["path"][len(start) :].partition("/") for meta in objects]


def _entry(path: str, meta: "ObjectMeta", batch_id: str = "") -> Entry:
    e_tag = (meta["e_tag"] or "").strip('"')
    return Entry(path, meta["size"], meta["last_modified"].timestamp(), f"{meta['size']}-{e_tag}", batch_id)


def _entry_of(path: str, reply: "GetResult") -> Entry:
    return _entry(path, reply.meta, reply.attributes.get(_BATCH_ID, ""))
