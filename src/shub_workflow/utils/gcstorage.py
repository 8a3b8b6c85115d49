"""The functions of `futils` for paths on Google Cloud Storage, and for finding a packaged key file."""

import os
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import IO, Any

from issuary._storage.paths import STATE_SUFFIX
from issuary.errors import ConfigurationError
from shub_workflow.utils import futils
from shub_workflow.utils.futils import StoredObject


def _on_gcs(path: str) -> str:
    if not futils.check_gcs_path(path):
        raise ConfigurationError(f"{path} is not on GCS. Give gs://BUCKET/..., or use shub_workflow.utils.futils.")
    return path


def get_credfile_path(module: ModuleType | str, resource: str, check_exists: bool = True) -> str | None:
    """The path of a file in a package, or beside a module. None if it is missing and `check_exists` is true."""
    found = import_module(module) if isinstance(module, str) else module
    path = os.path.join(os.path.dirname(found.__file__) if found.__file__ else next(iter(found.__path__)), resource)
    return path if not check_exists or os.path.exists(path) else None


def set_credential_file_environ(module: ModuleType | str, resource: str, check_exists: bool = True) -> None:
    """Set `GOOGLE_APPLICATION_CREDENTIALS` to a key file in a package. Raises `AssertionError` if it is missing."""
    if not (path := get_credfile_path(module, resource, check_exists)):
        name = getattr(module, "__name__", module)
        raise AssertionError(f"{name} has no file {resource}. Add it to the package, and to its package data.")
    os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = path


def upload_file(src_path: str, dest_path: str, **kwargs: Any) -> None:
    """Copy a local file to GCS."""
    futils.upload_file(src_path, _on_gcs(dest_path), **kwargs)


def download_file(path: str, dest: str, **kwargs: Any) -> None:
    """Copy an object to a local file."""
    futils.download_file(_on_gcs(path), dest, **kwargs)


def list_path(path: str, **kwargs: Any) -> Iterator[str]:
    """The objects under a folder, at every level. If the path is no folder, it is taken as a prefix of their paths."""
    store = futils._helper(kwargs)._store
    files, folders = store.list_folder(*((path, "") if store.is_folder(_on_gcs(path)) else os.path.split(path)))
    yield from (entry.path for entry in files)
    for folder in folders:
        if not folder.endswith(STATE_SUFFIX):
            yield from futils.list_folder_files_recursive(folder, **kwargs)


def list_folder(path: str, **kwargs: Any) -> list[str]:
    """The full paths of the folder's objects and subfolders, one level deep. Those of subfolders end in `/`."""
    files, folders = futils._helper(kwargs)._store.list_folder(_on_gcs(path))
    return sorted([entry.path for entry in files] + [f"{each}/" for each in folders if not each.endswith(STATE_SUFFIX)])


def rm_file(path: str, **kwargs: Any) -> None:
    """Delete an object. Raises `FileNotFoundError` if it is missing."""
    futils.rm_file(_on_gcs(path), **kwargs)


def mv_file(src: str, dest: str, **kwargs: Any) -> None:
    """Move an object, within a bucket or to another."""
    futils.mv_file(_on_gcs(src), _on_gcs(dest), **kwargs)


def cp_file(src: str, dest: str, **kwargs: Any) -> None:
    """Copy an object, within a bucket or to another."""
    futils.cp_file(_on_gcs(src), _on_gcs(dest), **kwargs)


def exists(src: str, **kwargs: Any) -> bool:
    """Whether there is an object or a folder."""
    return futils.exists(_on_gcs(src), **kwargs)


def get_object(src: str, **kwargs: Any) -> StoredObject | None:
    """The object's name, size and time. None if it is missing."""
    return futils.get_object(_on_gcs(src), **kwargs)


def get_file(src: str, *args: Any, **kwargs: Any) -> IO[Any]:
    """Open an object, with the arguments of `open`."""
    return futils.get_file(_on_gcs(src), *args, **kwargs)
