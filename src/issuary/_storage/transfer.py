"""Files that travel through this process, where no store can copy them by itself."""

import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial

from issuary._storage.store import CHUNK_BYTES, Entry, OpenFile, Store
from issuary.errors import MissingFileError, NameTakenError, StorageError


def chunks_of(store: Store, path: str) -> Iterator[bytes]:
    with io.BufferedReader(store.open(path)) as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def send(origin: Store, source: str, target: Store, destination: str) -> None:
    with origin.open(source) as file:
        target.write(destination, iter(partial(file.read, CHUNK_BYTES), b""), file.entry.batch_id, file.entry.size)


def content_of(file: OpenFile) -> Iterator[bytes]:
    """The file's bytes, inflated if it is a GCS object with `Content-Encoding: gzip`, as Google's own tools do."""
    stream = gzip.GzipFile(fileobj=file) if getattr(file, "is_gzip_encoded", False) else file
    try:
        yield from iter(partial(stream.read, CHUNK_BYTES), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise StorageError(
            f"Cannot read {file.entry.path}: it is marked as gzip, but is damaged. Replace it."
        ) from None


def has_arrived(origin: Store, source: str, target: Store, destination: str) -> bool:
    """Whether an earlier try has copied the file. Raises `NameTakenError` if another file is there."""
    if (there := target.stat(destination)) is None:
        return False
    if (here := origin.stat(source)) is None:
        raise MissingFileError(f"Cannot move {source}: it is not there.")
    try:
        if _is_copy(origin, here, target, there):
            return True
    except MissingFileError:
        return has_arrived(origin, source, target, destination)
    raise NameTakenError(f"{destination} exists, and is not overwritten. Choose another name.")


def _is_copy(origin: Store, here: Entry, target: Store, there: Entry) -> bool:
    if here.batch_id and origin is target:
        return here.batch_id == there.batch_id
    if here.size != there.size:
        return False
    return all(map(bytes.__eq__, chunks_of(origin, here.path), chunks_of(target, there.path)))
