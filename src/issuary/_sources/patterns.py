"""Patterns such as `s3://shop/crawl/*.jl.gz`, which no shell can expand in a bucket."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from issuary._engine.files.names import is_folder_for_readers, is_for_readers
from issuary._storage import Entry, Stores

_WILDCARD = re.compile(r"[*?[]")


def is_pattern(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def matches(store: Stores, pattern: str) -> list[Entry | str]:
    """The matching files as entries and folders as paths, sorted.

    Hidden and unfinished files, manifests and state folders never match.
    """
    plain_start = _WILDCARD.split(pattern)[0]
    folder = plain_start[: plain_start.rfind("/") + 1]
    parts = list(filter(None, pattern[len(folder) :].split("/")))
    found = set(_matches_in(store, folder, [*parts, "*"] if parts[-1] == "**" else parts))
    if parts[-1] == "**" or pattern.endswith("/"):
        found = {match for match in found if isinstance(match, Entry) == (parts[-1] == "**")}
    return sorted(found, key=lambda match: match.path if isinstance(match, Entry) else match)


def _matches_in(store: Stores, folder: str, parts: list[str]) -> Iterator[Entry | str]:
    """`**` stands for any number of folders."""
    part, *rest = parts
    if rest and not is_pattern(part):
        if store.is_folder(path := os.path.join(folder, part)):
            yield from _matches_in(store, path, rest)
        return
    files, folders = store.list_folder(folder, _WILDCARD.split(part)[0])
    folders = [path for path in folders if is_folder_for_readers(path) and fnmatchcase(os.path.basename(path), part)]
    if not rest:
        yield from (
            file for file in files if is_for_readers(file.path) and fnmatchcase(os.path.basename(file.path), part)
        )
        yield from folders
        return
    if part == "**":
        yield from _matches_in(store, folder, rest)
        folders, rest = [path for path in folders if not os.path.islink(path)], parts
    for found in store.each(lambda path: list(_matches_in(store, path, rest)), folders):
        yield from found
