"""Where a stage keeps what."""

import itertools
import os
from collections.abc import Iterable

from xxhash import xxh3_64_hexdigest

from issuary._storage import Stores
from issuary._storage.paths import STATE_SUFFIX, bucket_of, canonical, follow, is_root, relative
from issuary.errors import ConfigurationError

HEAD, STATUS = "head.json", "status.json"
CARRY, IDS, RECORDS, REJECTED, STAGING, DECISIONS = "carry", "ids", "records", "rejected", "staging", "verdicts"


def folder_label(folder: str, relative_to: str) -> str:
    """A short name for a folder, which survives a move of the whole tree."""
    folder = canonical(folder)
    digest = xxh3_64_hexdigest(os.fsencode(relative(folder, canonical(relative_to))))
    return f"{os.path.basename(folder).lstrip('.')[:20]}-{digest[:8]}"


def _has_no_side(store: Stores, folder: str) -> bool:
    return is_root(folder) or not store.same_volume(folder, os.path.dirname(folder))


def state_beside(store: Stores, folder: str) -> str:
    if _has_no_side(store, real := canonical(folder)):
        kind = "the root of a bucket" if bucket_of(real) else "a mount point"
        raise ConfigurationError(
            f"{folder} is {kind}, so the stage's state cannot go beside it. "
            "Use a folder inside it, or set state_folder."
        )
    return real + STATE_SUFFIX


def side_of(store: Stores, folder: str) -> str:
    """The folder for notes about a folder, on the same volume: beside it or, failing that, hidden in it."""
    return os.path.join(folder, f".issuary{STATE_SUFFIX}") if _has_no_side(store, folder) else folder + STATE_SUFFIX


class Layout:
    """The places of a stage's files.

    The head names each relative to the stage's folder, so a tree that is moved whole keeps working.
    """

    def __init__(
        self, store: Stores, folder: str, output: str, scratch_root: str | None = None, copies: Iterable[str] = ()
    ) -> None:
        self.store = store
        self.folder = folder
        self.root = os.path.dirname(folder)
        self.output = canonical(output)
        self.scratch_root = scratch_root
        self.copies = list(dict.fromkeys(map(canonical, copies)))

    def for_each_copy(self) -> list["Layout"]:
        """A layout for each folder of `copy_to`, in which that folder is the output."""
        return [Layout(self.store, self.folder, copy) for copy in self.copies]

    def batch_staging(self, identity: str) -> str:
        """The folder in which batches are staged. It is on the output's volume, so publishing reads no bytes."""
        if self.store.same_volume(self.root, self.output):
            return self.path(STAGING)
        return os.path.join(side_of(self.store, self.output), identity, STAGING)

    def path(self, name: str) -> str:
        return follow(self.folder, name)

    def name(self, path: str) -> str:
        if bucket_of(path):  # The root of a bucket has no folder to split off.
            return relative(canonical(path), self.folder)
        folder, base = os.path.split(path)
        return relative(os.path.join(canonical(folder), base), self.folder)


class ObjectNames:
    """Names that no other run uses, even of a copy of the state: the number of its claim, its token and a counter."""

    def __init__(self, run: int, token: str) -> None:
        self._run = run
        self._token = token
        self._numbers = itertools.count(1)

    def next(self) -> str:
        return f"{self._run:08}-{self._token}-{next(self._numbers):06}"

    def is_of_later_run(self, path: str) -> bool:
        run = os.path.basename(path).partition("-")[0]
        return run.isdecimal() and int(run) >= self._run
