"""File operations for scripts, alike on local disk, S3 and GCS."""

import glob
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from typing import IO, Any, NamedTuple

from shub_workflow._storage import Access, Entry, Stores
from shub_workflow._storage.opened import open_object
from shub_workflow._storage.paths import STATE_SUFFIX, bucket_of, canonical, key_of
from shub_workflow._storage.store import CHUNK_BYTES
from shub_workflow.errors import MissingFileError

logger = logging.getLogger("shub_workflow.script")

Path = str | os.PathLike[str]


class StoredObject(NamedTuple):
    """What `get_object` tells of an object."""

    name: str
    size: int
    updated: datetime


def _destination(source: Path, destination: Path) -> str:
    path = os.fspath(destination)
    return path + os.path.basename(source) if path.endswith("/") else path


def _acl_in(options_by_method: Mapping[str, Mapping[str, Any]]) -> str | None:
    options = {name.upper(): value for options in options_by_method.values() for name, value in options.items()}
    acl: str | None = options.pop("ACL", None)
    if options:
        logger.warning("FSHelper ignores the options %s. Make them the bucket's defaults.", ", ".join(options))
    return acl


class FSHelper:
    """A script's `fshelper`. An issuer reaches its folders with this one's keys. Methods ignore further keywords."""

    def __init__(self, aws_key: str | None = None, aws_secret: str | None = None, **kwargs: Any) -> None:
        acl = _acl_in(kwargs.get("op_kwargs_by_method_name") or {})
        self._store = Stores(Access(aws_key, aws_secret, kwargs.get("aws_role"), kwargs.get("aws_external_id"), acl))

    def exists(self, path: Path, **kwargs: Any) -> bool:
        """Whether there is a file or a folder."""
        return self._store.stat(os.fspath(path)) is not None or self._store.is_folder(os.fspath(path))

    def touch(self, path: Path, **kwargs: Any) -> None:
        """Create an empty file. Raises `ValueError` if it exists."""
        if self._store.stat(os.fspath(path)) or not self._store.swap(os.fspath(path), b"", None):
            raise ValueError(f"{path} already exists.")

    def rm_file(self, path: Path, **kwargs: Any) -> None:
        """Raises `FileNotFoundError` if it is missing."""
        if not self._store.stat(os.fspath(path)) and not os.path.islink(path):
            raise MissingFileError(f"Cannot delete {path}: it is not there.")
        self._store.delete(os.fspath(path))

    def empty_folder(self, path: Path, **kwargs: Any) -> list[str]:
        """Delete the folder's files, and return their paths."""
        paths = [entry.path for entry in self._store.list_folder(os.fspath(path)).files]
        self._store.each(self._store.delete, paths)
        return paths

    def cp_file(self, src_path: Path, dest_path: Path, **kwargs: Any) -> None:
        """A destination that ends in `/` is a folder, and the file keeps its name."""
        self._store.copy(os.fspath(src_path), _destination(src_path, dest_path))

    def mv_file(self, src_path: Path, dest_path: Path, **kwargs: Any) -> None:
        """A destination that ends in `/` is a folder, and the file keeps its name."""
        source, destination = os.fspath(src_path), _destination(src_path, dest_path)
        if not bucket_of(source) and not bucket_of(destination):
            os.makedirs(os.path.dirname(destination) or ".", exist_ok=True)
            shutil.move(source, destination)
        elif canonical(source) != canonical(destination):
            self._store.copy(source, destination)
            self._store.sync()
            self._store.delete(source)

    def download_file(self, path: Path, dest: Path | None = None, **kwargs: Any) -> None:
        """Copy to `dest`, or to the working directory."""
        self._store.copy(os.fspath(path), _destination(path, dest or "./"))

    def upload_file(self, path: Path, dest: Path, **kwargs: Any) -> None:
        """The same as `cp_file`."""
        self._store.copy(os.fspath(path), _destination(path, dest))

    def upload_file_obj(self, robj: IO[bytes], dest: Path, **kwargs: Any) -> None:
        """Store what is left to read of an open file."""
        self._store.write(os.fspath(dest), iter(partial(robj.read, CHUNK_BYTES), b""))

    def get_file(self, path: Path, *args: Any, **kwargs: Any) -> IO[Any]:
        """The open file, with the arguments of `open`. What is written to a bucket's file is stored when it closes."""
        options = {name: kwargs[name] for name in ("mode", "encoding", "errors", "newline") if name in kwargs}
        opener: Any = partial(open_object, self._store) if bucket_of(os.fspath(path)) else open
        file: IO[Any] = opener(path, *args, **options)
        return file

    def get_object(self, path: Path, **kwargs: Any) -> StoredObject | None:
        """The name, size and time of an object on GCS. None if it is missing or elsewhere."""
        if not os.fspath(path).startswith("gs://") or not (entry := self._store.stat(os.fspath(path))):
            return None
        return StoredObject(key_of(entry.path), entry.size, datetime.fromtimestamp(entry.modified, UTC))

    def s3_folder_size(self, path: Path, **kwargs: Any) -> int | None:
        """The bytes of all files under a folder on S3. None for a folder elsewhere."""
        on_s3 = os.fspath(path).startswith("s3://")
        return sum(entry.size for entry in self._files_under(os.fspath(path))) if on_s3 else None

    def list_folder(self, path: Path, **kwargs: Any) -> list[str]:
        """Full paths, one level deep. A missing folder is empty."""
        return self._list(os.fspath(path), "")

    def list_path(self, path: Path, **kwargs: Any) -> Iterator[str]:
        """As `list_folder`, but a last component that is no folder is the start of the names to list."""
        path = os.fspath(path)
        yield from self._list(path, "") if self._store.is_folder(path) else self._list(*os.path.split(path))

    def get_glob(self, path: Path, **kwargs: Any) -> list[str]:
        """The sorted paths that match a shell pattern."""
        path = os.fspath(path)
        if not bucket_of(path):
            return sorted(glob.glob(path))
        if not glob.has_magic(path):
            return [path] if self.exists(path) else []
        parent, pattern = os.path.split(path)
        folders = self.get_glob(parent) if glob.has_magic(parent) else [parent]
        named = [(os.path.basename(found), found) for folder in folders for found in self._list(folder, "")]
        return [found for name, found in named if fnmatchcase(name, pattern) and (name[0] != "." or pattern[0] == ".")]

    def list_folder_in_ts_order(self, input_folder: Path, **kwargs: Any) -> Iterator[str]:
        """The folder's files, oldest first."""
        files = self._store.list_folder(os.fspath(input_folder)).files
        yield from (entry.path for entry in sorted(files, key=lambda entry: entry.modified))

    def list_folder_files_recursive(self, folder: Path, **kwargs: Any) -> Iterator[str]:
        """The folder's files, at every level."""
        yield from (entry.path for entry in self._files_under(os.fspath(folder)))

    def _files_under(self, folder: str) -> Iterator[Entry]:
        files, folders = self._store.list_folder(folder)
        yield from files
        for subfolder in folders:
            if not subfolder.endswith(STATE_SUFFIX):
                yield from self._files_under(subfolder)

    def _list(self, folder: str, prefix: str) -> list[str]:
        files, folders = self._store.list_folder(folder, prefix)
        return sorted([entry.path for entry in files] + [path for path in folders if not path.endswith(STATE_SUFFIX)])
