"""File operations for scripts."""

import glob
import os
import shutil
from collections.abc import Iterator
from typing import IO, Any

from shub_workflow._storage import STATE_SUFFIX, store_for


def _local(path: str) -> str:
    store_for(os.fspath(path))
    return os.fspath(path)


def _prepare_destination(source: str, destination: str) -> str:
    path = _local(destination)
    if path.endswith("/"):
        path += os.path.basename(source)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return path


class FSHelper:
    """A script's `fshelper`. Methods accept and ignore options that only make sense for a bucket."""

    def __init__(self, aws_key: str | None = None, aws_secret: str | None = None, **kwargs: Any) -> None:
        pass

    def exists(self, path: str, **kwargs: Any) -> bool:
        return os.path.exists(_local(path))

    def touch(self, path: str, **kwargs: Any) -> None:
        """Create an empty file. Raises `ValueError` if it exists."""
        try:
            open(_prepare_destination("", path), "x").close()
        except FileExistsError:
            raise ValueError(f"{path} already exists.") from None

    def rm_file(self, path: str, **kwargs: Any) -> None:
        """Raises `FileNotFoundError` if it is missing."""
        os.remove(_local(path))

    def empty_folder(self, path: str, **kwargs: Any) -> list[str]:
        """Delete the folder's files, and return their paths."""
        paths = [entry.path for entry in store_for(_local(path)).list_folder(path).files]
        for file in paths:
            self.rm_file(file)
        return paths

    def cp_file(self, src_path: str, dest_path: str, **kwargs: Any) -> None:
        """A destination that ends in `/` is a folder, and the file keeps its name."""
        shutil.copyfile(_local(src_path), _prepare_destination(src_path, dest_path))

    def mv_file(self, src_path: str, dest_path: str, **kwargs: Any) -> None:
        """A destination that ends in `/` is a folder, and the file keeps its name."""
        shutil.move(_local(src_path), _prepare_destination(src_path, dest_path))

    def download_file(self, path: str, dest: str | None = None, **kwargs: Any) -> None:
        """Copy to `dest`, or to the working directory."""
        self.cp_file(path, dest or os.path.basename(path))

    def upload_file(self, path: str, dest: str, **kwargs: Any) -> None:
        self.cp_file(path, dest)

    def upload_file_obj(self, robj: IO[bytes], dest: str, **kwargs: Any) -> None:
        with open(_prepare_destination("", dest), "wb") as file:
            shutil.copyfileobj(robj, file)

    def get_file(self, path: str, *args: Any, **kwargs: Any) -> IO[Any]:
        """The open file. Further arguments, the mode first, are those of `open`."""
        file: IO[Any] = open(_local(path), *args)  # noqa: SIM115
        return file

    def get_object(self, path: str, **kwargs: Any) -> None:
        """None: a local file has no bucket object."""
        _local(path)

    def s3_folder_size(self, path: str, **kwargs: Any) -> None:
        """None: a local folder is not on S3."""
        _local(path)

    def list_folder(self, path: str, **kwargs: Any) -> list[str]:
        """Full paths, one level deep. A missing folder is empty."""
        return self._list(path, "")

    def list_path(self, path: str, **kwargs: Any) -> Iterator[str]:
        """As `list_folder`, but a last component that is no folder is the start of the names to list."""
        yield from self._list(path, "") if os.path.isdir(_local(path)) else self._list(*os.path.split(path))

    def get_glob(self, path: str, **kwargs: Any) -> list[str]:
        return sorted(glob.glob(_local(path)))

    def list_folder_in_ts_order(self, input_folder: str, **kwargs: Any) -> Iterator[str]:
        """The folder's files, oldest first."""
        files = store_for(_local(input_folder)).list_folder(input_folder).files
        yield from (entry.path for entry in sorted(files, key=lambda entry: entry.modified))

    def list_folder_files_recursive(self, folder: str, **kwargs: Any) -> Iterator[str]:
        files, folders = store_for(_local(folder)).list_folder(folder)
        yield from (entry.path for entry in files)
        for subfolder in folders:
            if not subfolder.endswith(STATE_SUFFIX):
                yield from self.list_folder_files_recursive(subfolder)

    def _list(self, folder: str, prefix: str) -> list[str]:
        files, folders = store_for(_local(folder)).list_folder(folder, prefix)
        return sorted([entry.path for entry in files] + [path for path in folders if not path.endswith(STATE_SUFFIX)])
