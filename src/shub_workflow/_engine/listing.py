"""Which files of a folder hold records."""

import os
import re

from shub_workflow._formats.lines import GZIP_MAGIC
from shub_workflow._storage import Entry, store_for
from shub_workflow.errors import StorageError

_JSON_LINES = re.compile(r"\.(jl|jsonl|jsonlines|ndjson)(\.gz)?$", re.IGNORECASE)
_UNFINISHED = re.compile(r"^\.|(\.(tmp|temp|part|partial|crdownload)|~)$", re.IGNORECASE)


def holds_records(entry: Entry) -> bool:
    """A name of JSON lines, or gzip data under any name, unless the file is hidden or marked as temporary."""
    name = os.path.basename(entry.path)
    if _UNFINISHED.search(name):
        return False
    if _JSON_LINES.search(name):
        return True
    try:
        with store_for(entry.path).open(entry.path) as file:
            return file.read(2) == GZIP_MAGIC
    except StorageError:
        return False
