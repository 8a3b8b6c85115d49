"""Which files of a folder hold records."""

import os
import re

from shub_workflow._formats.lines import GZIP_MAGIC
from shub_workflow._storage import Entry, store_for
from shub_workflow.errors import StorageError

_JSON_LINES = re.compile(r"\.(jl|jsonl|jsonlines|ndjson)(\.gz)?$", re.IGNORECASE)
_UNFINISHED = re.compile(r"^\.|^_SUCCESS$|(\.(tmp|temp|part|partial|crdownload)|~)$", re.IGNORECASE)


def is_finished(entry: Entry) -> bool:
    """Neither hidden, nor marked as temporary, nor a mere marker."""
    return not _UNFINISHED.search(os.path.basename(entry.path))


def holds_records(entry: Entry) -> bool:
    """A finished file with a name of JSON lines, or with gzip data under any name."""
    if not is_finished(entry):
        return False
    if _JSON_LINES.search(entry.path):
        return True
    try:
        with store_for(entry.path).open(entry.path) as file:
            return file.read(2) == GZIP_MAGIC
    except StorageError:
        return False
