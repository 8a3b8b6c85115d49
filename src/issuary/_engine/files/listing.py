"""Which files of a folder hold records."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from issuary._engine.files.marks import has_subfolders
from issuary._engine.files.names import is_folder_for_readers, is_for_readers
from issuary._formats.compression import GZIP_MAGIC
from issuary._formats.kinds import format_of
from issuary._state.head import read_head
from issuary._state.layout import HEAD
from issuary._storage import Entry, Listing, Stores
from issuary._storage.paths import STATE_SUFFIX, bucket_of
from issuary.errors import MissingFileError, StateError, StorageError

_OF_A_SLOT = re.compile(r"\d+_")


def files_under(
    store: Stores,
    folder: str,
    prefix: str = "",
    is_excluded: Callable[[str], bool] = lambda path: False,
    every_level: bool = False,
    drains: bool = False,
) -> Listing:
    """List the files whose path below the folder starts with the prefix, and the subfolders that were skipped.

    Subfolders are searched in a bucket, and where a stage writes into them. With `drains`, the folders of other stages
    are skipped.
    """

    def walk(place: str, start: str, descends: bool) -> Listing:
        files, folders = store.list_folder(place, start)
        if any(os.path.basename(entry.path) == HEAD and _is_head(store, entry.path) for entry in files):
            return Listing([], [])
        wanted = [path for path in folders if is_folder_for_readers(path) and not is_excluded(path)]
        beside = {path.removesuffix(STATE_SUFFIX) for path in folders if drains and path.endswith(STATE_SUFFIX)}
        passed = [path for path in wanted if not descends or path in beside or os.path.islink(path)]
        below = store.each(lambda path: walk(path, "", True), sorted(set(wanted) - set(passed)))
        return Listing(
            sorted(files + [entry for listing in below for entry in listing.files]),
            passed + [path for listing in below for path in listing.folders],
        )

    if (prefix or not bucket_of(folder)) and has_subfolders(store, folder):
        files, passed = walk(folder, "", True)
        start = len(os.path.join(folder, ""))
        return Listing([entry for entry in files if is_in_slot(entry.path[start:], prefix)], passed)
    return walk(folder, prefix, every_level or bool(bucket_of(folder)))


def is_in_slot(relative_path: str, prefix: str) -> bool:
    """Whether a batch belongs to the slot. The slot's prefix starts the name of its subfolder, or else its own."""
    if relative_path.startswith(prefix):
        return True
    return not _OF_A_SLOT.match(relative_path) and os.path.basename(relative_path).startswith(prefix)


def _is_head(store: Stores, path: str) -> bool:
    with suppress(StateError):
        return read_head(store, path)[0].sequence > 0
    return False


def holds_records(store: Stores, entry: Entry) -> bool:
    """Whether a file is finished, and either is named as a known format or has gzip data."""
    if not is_for_readers(entry.path):
        return False
    if format_of(entry.path):
        return True
    try:
        with store.open(entry.path) as file:
            return file.read(2) == GZIP_MAGIC
    except StorageError as error:
        if bucket_of(entry.path) and not isinstance(error, MissingFileError):
            raise
        return False
