"""Files of a state that are made on local disk, stored by a commit, and read by workers under a local path."""

import os
import weakref
from collections.abc import Iterable
from contextlib import suppress

from xxhash import xxh3_64

from issuary._disk_errors import disk_errors
from issuary._state.layout import RECORDS, Layout, ObjectNames
from issuary._state.rounds import FileRef
from issuary._storage.local import read_chunks
from issuary._storage.paths import bucket_of
from issuary._storage.store import Chunk
from issuary._storage.transfer import chunks_of
from issuary.errors import MissingFileError, StateError


class StateFile:
    """A file of a state. It has a `ref` once it is stored, and a `path` once a sound copy is on this machine."""

    def __init__(self, ref: FileRef | None = None) -> None:
        self.ref, self.path = ref, ""

    def own(self, path: str) -> "StateFile":
        """Take this scratch file as the local copy, and delete it when this object is collected."""
        self.path = path
        delete_with(self, path)
        return self


def delete_with(holder: object, path: str) -> None:
    weakref.finalize(holder, _delete, path, os.getpid()).atexit = False


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker collects its copies of the holders too, and must not delete their files.
        with suppress(OSError):
            os.unlink(path)


def digest_of(chunks: Iterable[Chunk]) -> str:
    digest = xxh3_64()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


class StateFiles:
    """Makes, fetches and stores the files of a state. A dry run fetches from one state, and stores in another."""

    def __init__(self, origin: Layout, scratch: str, layout: Layout | None = None, names: ObjectNames | None = None):
        self._origin, self._scratch, self._layout, self._names = origin, scratch, layout, names

    @property
    def are_remote(self) -> bool:
        return bool(bucket_of(self._origin.folder))

    def new(self, chunks: Iterable[Chunk] | None = None) -> StateFile:
        """Make a scratch file of the chunks. Without chunks, the caller is to write the file."""
        file = StateFile().own(os.path.join(self._scratch, os.urandom(8).hex()))
        if chunks is not None:
            append_to(file, chunks)
        return file

    def path_of(self, file: StateFile) -> str:
        if not file.path and file.ref:
            path, store = self._origin.path(file.ref.name), self._origin.store
            try:
                if bucket_of(path):
                    copy = self.new(chunks_of(store, path))
                    with disk_errors("write", copy.path):
                        path = copy.path + ".copy"
                        os.rename(copy.path, path)
                is_sound = digest_of(chunks_of(store, path)) == file.ref.digest
            except MissingFileError:
                is_sound = False
            if not is_sound:
                raise StateError(
                    f"{self._origin.path(file.ref.name)} is missing or damaged. Restore it, or start afresh with "
                    "--restart."
                )
            if self.are_remote:
                file.own(path)
            file.path = path
        return file.path

    def fetch(self, files: Iterable[StateFile]) -> None:
        self._origin.store.each(self.path_of, [file for file in files if not file.path])

    def read(self, file: StateFile) -> bytes:
        return self._origin.store.read(self.path_of(file))

    def store(self, files: Iterable[StateFile]) -> list[FileRef]:
        layout, names = self._layout, self._names
        assert layout
        assert names

        def store_one(pair: tuple[StateFile, str]) -> None:
            file, name = pair
            layout.store.adopt(file.path, layout.path(name))
            file.ref = FileRef(name, digest_of(read_chunks(file.path)))

        files = list(files)
        layout.store.each(store_one, [(file, f"{RECORDS}/{names.next()}") for file in files if not file.ref])
        return [file.ref for file in files if file.ref]


def append_to(file: StateFile, chunks: Iterable[Chunk]) -> None:
    for chunk in chunks:  # An error in producing a chunk must not be blamed on this file.
        with disk_errors("write", file.path), open(file.path, "ab") as stream:
            stream.write(chunk)
