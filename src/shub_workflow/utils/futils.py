"""File operations for scripts, alike on local disk, S3 and GCS."""

import glob
import inspect
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from issuary._storage import Access, Entry, Stores
from issuary._storage.opened import open_object
from issuary._storage.paths import STATE_SUFFIX, bucket_of, canonical, key_of
from issuary._storage.store import CHUNK_BYTES
from issuary._storage.transfer import content_of
from issuary.errors import MissingFileError

logger = logging.getLogger("shub_workflow.script")

Path = str | os.PathLike[str]
_T = TypeVar("_T")

S3_PATH_RE = re.compile(r"s3://(.+?)/(.+)")
"""A path on S3. The groups are the bucket and the key."""

_KEY_ARGUMENTS = ("aws_key", "aws_secret", "aws_token")
_NOT_BUILT = {
    "S3Helper": "Use FSHelper, which takes the same arguments.",
    "S3SessionFactory": "Give aws_role and aws_external_id to FSHelper, which renews the role's keys.",
    "S3FileSystem": "Use FSHelper, or install s3fs and import the class from there.",
    "get_s3_bucket_keyname": "Use FSHelper. For a Bucket of boto3, split the path with S3_PATH_RE and ask boto3.",
}

_CREATION_HEADERS = {
    "ACL": "x-amz-acl",
    "GRANTFULLCONTROL": "x-amz-grant-full-control",
    "GRANTREAD": "x-amz-grant-read",
    "SERVERSIDEENCRYPTION": "x-amz-server-side-encryption",
    "SSEKMSKEYID": "x-amz-server-side-encryption-aws-kms-key-id",
}


class StoredObject(NamedTuple):
    """What `get_object` tells of an object."""

    name: str
    size: int
    updated: datetime


def _destination(source: Path, destination: Path) -> str:
    path = os.fspath(destination)
    return path + os.path.basename(source) if path.endswith("/") else path


def _creation_headers(options_by_method: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """The S3 headers for the ACL and the encryption. Whichever method they were given for, all writes get them."""
    options = {name.upper(): value for options in options_by_method.values() for name, value in options.items()}
    if ignored := sorted(options.keys() - _CREATION_HEADERS.keys()):
        logger.warning("FSHelper ignores the options %s. Make them the bucket's defaults.", ", ".join(ignored))
    return {header: str(options[name]) for name, header in _CREATION_HEADERS.items() if options.get(name)}


class FSHelper:
    """File operations on local paths, `s3://` and `gs://`. A script has one as `fshelper`.

    An issuer reaches its folders with this helper's keys. The methods ignore keywords that they do not know.
    """

    def __init__(self, aws_key: str | None = None, aws_secret: str | None = None, **kwargs: Any) -> None:
        headers = _creation_headers(kwargs.get("op_kwargs_by_method_name") or {})
        if kwargs.get("bucket_kwargs"):
            logger.warning("FSHelper ignores bucket_kwargs. Set AWS_REGION or AWS_ENDPOINT_URL instead.")
        role, external_id = kwargs.get("aws_role"), kwargs.get("aws_external_id")
        token, region = kwargs.get("aws_token"), kwargs.get("region")
        self._store = Stores(Access(aws_key, aws_secret, role, external_id, headers, token, region))

    def exists(self, path: Path, **kwargs: Any) -> bool:
        """Whether a file or a folder exists at the path."""
        return self._store.stat(os.fspath(path)) is not None or self._store.is_folder(os.fspath(path))

    def touch(self, path: Path, **kwargs: Any) -> None:
        """Create an empty file. Raises `ValueError` if it exists."""
        if self._store.stat(os.fspath(path)) or not self._store.swap(os.fspath(path), b"", None):
            raise ValueError(f"{path} already exists.")

    def rm_file(self, path: Path, **kwargs: Any) -> None:
        """Delete a file. Raises `FileNotFoundError` if it is missing."""
        if not self._store.stat(os.fspath(path)) and not os.path.islink(path):
            raise MissingFileError(f"Cannot delete {path}: it is not there.")
        self._store.delete(os.fspath(path))

    def empty_folder(self, path: Path, **kwargs: Any) -> list[str]:
        """Delete the folder's files, and return their paths."""
        paths = [entry.path for entry in self._store.list_folder(os.fspath(path)).files]
        self._store.each(self._store.delete, paths)
        return paths

    def cp_file(self, src_path: Path, dest_path: Path, **kwargs: Any) -> None:
        """Copy a file. A destination that ends in `/` is a folder, in which the file keeps its name."""
        self._copy(os.fspath(src_path), _destination(src_path, dest_path))

    def mv_file(self, src_path: Path, dest_path: Path, **kwargs: Any) -> None:
        """Move a file. A destination that ends in `/` is a folder, in which the file keeps its name."""
        source, destination = os.fspath(src_path), _destination(src_path, dest_path)
        if not bucket_of(source) and not bucket_of(destination):
            os.makedirs(os.path.dirname(destination) or ".", exist_ok=True)
            shutil.move(source, destination)
        elif canonical(source) != canonical(destination):
            self._copy(source, destination)
            self._store.sync()
            self._store.delete(source)

    def download_file(self, path: Path, dest: Path | None = None, **kwargs: Any) -> None:
        """Copy a file to `dest`, by default into the working directory."""
        self._copy(os.fspath(path), _destination(path, dest or "./"))

    def upload_file(self, path: Path, dest: Path, **kwargs: Any) -> None:
        """Copy a file, exactly as `cp_file` does."""
        self._copy(os.fspath(path), _destination(path, dest))

    def upload_file_obj(self, robj: IO[bytes], dest: Path, **kwargs: Any) -> None:
        """Write the rest of an open binary file to `dest`."""
        self._store.write(os.fspath(dest), iter(partial(robj.read, CHUNK_BYTES), b""))

    def get_file(self, path: Path, *args: Any, **kwargs: Any) -> IO[Any]:
        """Open a file, with the arguments of `open`. A file in a bucket is uploaded when you close it after writing."""
        options = {name: kwargs[name] for name in ("mode", "encoding", "errors", "newline") if name in kwargs}
        opener: Any = partial(open_object, self._store) if bucket_of(os.fspath(path)) else open
        file: IO[Any] = opener(path, *args, **options)
        return file

    def get_object(self, path: Path, **kwargs: Any) -> StoredObject | None:
        """The name, size and time of an object on GCS. None if it is missing, or if the path is not on GCS."""
        if not check_gcs_path(path) or not (entry := self._store.stat(os.fspath(path))):
            return None
        return StoredObject(key_of(entry.path), entry.size, datetime.fromtimestamp(entry.modified, UTC))

    def s3_folder_size(self, path: Path, **kwargs: Any) -> int | None:
        """The bytes of all files under a folder on S3. None for a folder elsewhere."""
        return sum(entry.size for entry in self._files_under(os.fspath(path))) if check_s3_path(path) else None

    def list_folder(self, path: Path, **kwargs: Any) -> list[str]:
        """The full paths of the folder's files and subfolders, one level deep. A missing folder is empty."""
        return self._list(os.fspath(path), "")

    def list_path(self, path: Path, **kwargs: Any) -> Iterator[str]:
        """As `list_folder`. If the path is no folder, its last part is taken as a prefix of the names to list."""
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

    def _copy(self, source: str, destination: str) -> None:
        if check_gcs_path(source) and bucket_of(source) != bucket_of(destination):
            with self._store.open(source) as file:
                self._store.write(destination, content_of(file), file.entry.batch_id, file.entry.size)
        else:
            self._store.copy(source, destination)

    def _files_under(self, folder: str) -> Iterator[Entry]:
        files, folders = self._store.list_folder(folder)
        yield from files
        for subfolder in folders:
            if not subfolder.endswith(STATE_SUFFIX):
                yield from self._files_under(subfolder)

    def _list(self, folder: str, prefix: str) -> list[str]:
        files, folders = self._store.list_folder(folder, prefix)
        return sorted([entry.path for entry in files] + [path for path in folders if not path.endswith(STATE_SUFFIX)])


@lru_cache(8)
def _shared_stores(access: Access, variables: frozenset[tuple[str, str]]) -> Stores:
    """Cache the stores, as finding keys and connecting are slow. `variables` is only a part of the cache's key."""
    return Stores(access)


def _helper(kwargs: Mapping[str, Any]) -> FSHelper:
    """The `FSHelper` for the keywords that a function of this module was called with."""
    helper = FSHelper(**kwargs, op_kwargs_by_method_name={"all": kwargs.get("op_kwargs") or {}})
    names = [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "STORAGE_EMULATOR_"))]
    helper._store = _shared_stores(helper._store.access, frozenset((name, os.environ[name]) for name in names))
    return helper


def _as_function(method: Callable[..., _T]) -> Callable[..., _T]:
    """Make a function from a method of `FSHelper`.

    It takes the method's arguments, then the AWS key, secret and token, and `region` and `op_kwargs` by name.
    """
    code = method.__code__
    own_count = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1

    def function(*args: Any, **kwargs: Any) -> _T:
        own = args[:own_count]
        return method(_helper(dict(zip(_KEY_ARGUMENTS, args[len(own) :], strict=False)) | kwargs), *own, **kwargs)

    function.__name__ = function.__qualname__ = method.__name__
    function.__doc__ = method.__doc__
    return function


exists = _as_function(FSHelper.exists)
touch = _as_function(FSHelper.touch)
rm_file = _as_function(FSHelper.rm_file)
empty_folder = _as_function(FSHelper.empty_folder)
cp_file = _as_function(FSHelper.cp_file)
mv_file = _as_function(FSHelper.mv_file)
download_file = _as_function(FSHelper.download_file)
upload_file = _as_function(FSHelper.upload_file)
upload_file_obj = _as_function(FSHelper.upload_file_obj)
get_file = _as_function(FSHelper.get_file)
get_object = _as_function(FSHelper.get_object)
s3_folder_size = _as_function(FSHelper.s3_folder_size)
list_folder = _as_function(FSHelper.list_folder)
list_path = _as_function(FSHelper.list_path)
get_glob = _as_function(FSHelper.get_glob)
list_folder_in_ts_order = _as_function(FSHelper.list_folder_in_ts_order)
list_folder_files_recursive = _as_function(FSHelper.list_folder_files_recursive)


def check_s3_path(path: Path) -> bool:
    """Whether the path is on S3."""
    return os.fspath(path).startswith("s3://")


def check_gcs_path(path: Path) -> bool:
    """Whether the path is on GCS."""
    return os.fspath(path).startswith("gs://")


def s3_path(path: str, is_folder: bool = False) -> str:
    """The path without `s3://`. With `is_folder`, it ends in `/`."""
    bare = path.removeprefix("s3://")
    return f"{bare.removesuffix('/')}/" if is_folder else bare


def s3_credentials(key: str | None, secret: str | None, token: str | None, region: str | None = None) -> dict[str, Any]:
    """The keywords that give these keys to s3fs. Without keys, s3fs finds its own."""
    keys = {"key": key, "secret": secret, "token": token} if key and secret else {}
    return keys | ({"client_kwargs": {"region_name": region}} if region else {})


if not TYPE_CHECKING:  # A type checker would take this for a promise of any name.

    def __getattr__(name: str) -> NoReturn:
        if name in _NOT_BUILT:
            raise ImportError(f"Issuary has no {__name__}.{name}. {_NOT_BUILT[name]}", name=__name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
