"""Removing a local input file without losing a line that a writer appends at that moment.

The file is first renamed to a hidden name, where no new writer finds it, and only then checked for the last time.
"""

import itertools
import os
import time
from contextlib import suppress
from fnmatch import fnmatchcase

from xxhash import xxh3_64_hexdigest

from issuary._engine.files.names import numbered
from issuary._storage import Stores
from issuary.errors import MissingFileError, NameTakenError

_TIME_TO_OPEN_SECS = 0.02
"""How long to wait for a writer that found the file by its old name, and has not yet opened it."""
_RECENT_SECS = 5
_HIDDEN = ".issuary-{}.taken"


def hidden_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, _HIDDEN.format(xxh3_64_hexdigest(os.fsencode(name))))


def is_hidden_name(path: str) -> bool:
    return fnmatchcase(os.path.basename(path), _HIDDEN.format("*"))


def take_away(store: Stores, versions: dict[str, str]) -> list[str]:
    """Rename files to their hidden names, and return those that still have the given versions. Put the others back."""
    taken = []
    for path in versions:
        with suppress(MissingFileError):
            store.move(path, hidden_name(path))
            taken.append(path)
    if any((entry := store.stat(hidden_name(path))) and entry.modified > time.time() - _RECENT_SECS for path in taken):
        time.sleep(_TIME_TO_OPEN_SECS)
    # In this order, as a writer may finish between the two looks.
    busy = store.being_written(list(map(hidden_name, taken)))
    unchanged = []
    for path in taken:
        entry = store.stat(hidden_name(path))
        if entry and entry.path not in busy and entry.version == versions[path]:
            unchanged.append(path)
        else:
            put_back(store, path)
    return unchanged


def put_back(store: Stores, path: str) -> None:
    """Give a hidden file its name back. If a writer has since made a file of that name, the new file gets a number."""
    numbers = itertools.count(2)
    while store.stat(hidden_name(path)):
        try:
            store.move(hidden_name(path), path)
        except NameTakenError:
            with suppress(NameTakenError, MissingFileError):
                store.move(path, numbered(path, next(numbers)))
