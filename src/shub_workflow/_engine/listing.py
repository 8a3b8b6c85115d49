"""Which files of a folder hold records."""

import os
import re
from collections.abc import Callable

from shub_workflow._engine.manifest import is_manifest
from shub_workflow._formats.compression import GZIP_MAGIC
from shub_workflow._formats.kinds import format_of
from shub_workflow._storage import Entry, Listing, Stores
from shub_workflow._storage.paths import STATE_SUFFIX, bucket_of
from shub_workflow.errors import MissingFileError, StorageError

_UNFINISHED = re.compile(r"^\.|^~\$|^_SUCCESS$|(\.(tmp|temp|part|partial|crdownload)|~)$", re.IGNORECASE)


def files_under(
    store: Stores, folder: str, prefix: str, is_excluded: Callable[[str], bool], every_level: bool = False
) -> Listing:
    """One level of a local folder, with the folders that were passed over. In a bucket, every level."""
    files, folders = store.list_folder(folder, prefix)
    folders = [path for path in folders if not path.endswith(STATE_SUFFIX) and not is_excluded(path)]
    if not bucket_of(folder) and not every_level:
        return Listing(files, folders)
    visible = [path for path in folders if not os.path.basename(path).startswith((".", "_temporary"))]
    below = store.each(lambda path: files_under(store, path, "", is_excluded, True), visible)
    return Listing(sorted(files + [entry for listing in below for entry in listing.files]), [])


def is_finished(entry: Entry) -> bool:
    """Neither hidden, nor marked as temporary, nor a mere marker or manifest."""
    return not (_UNFINISHED.search(os.path.basename(entry.path)) or is_manifest(entry.path))


def holds_records(store: Stores, entry: Entry) -> bool:
    """A finished file with the name of a known format, or with gzip data under any name."""
    if not is_finished(entry):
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
