"""Where a stage keeps what."""

import itertools
import os
from functools import cached_property

from xxhash import xxh3_64_hexdigest

from shub_workflow._storage import Stores
from shub_workflow._storage.paths import STATE_SUFFIX, bucket_of, canonical, follow, is_root, relative
from shub_workflow.errors import ConfigurationError

HEAD, STATUS = "head.json", "status.json"
CARRY, IDS, REJECTED, STAGING = "carry", "ids", "rejected", "staging"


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


class Layout:
    """The head names every place relative to the stage's folder, so a tree that is moved whole keeps working."""

    def __init__(self, store: Stores, folder: str, output: str, scratch_root: str | None = None) -> None:
        self.store = store
        self.folder = folder
        self.root = os.path.dirname(folder)
        self.output = canonical(output)
        self.scratch_root = scratch_root

    @cached_property
    def batch_staging(self) -> str:
        """On the output's volume, from where a batch can be published without its bytes passing through us."""
        if self.store.same_volume(self.root, self.output):
            return self.path(STAGING)
        inside = os.path.join(self.output, f".issuary{STATE_SUFFIX}")
        root = inside if _has_no_side(self.store, self.output) else self.output + STATE_SUFFIX
        return os.path.join(root, folder_label(self.folder, relative_to=self.output), STAGING)

    def path(self, name: str) -> str:
        return follow(self.folder, name)

    def name(self, path: str) -> str:
        folder, base = os.path.split(path)
        return relative(os.path.join(canonical(folder), base), self.folder)


class ObjectNames:
    """Names that no other run uses: the sequence number with which this run claimed the stage, and a counter."""

    def __init__(self, run: int) -> None:
        self._run = run
        self._numbers = itertools.count(1)

    def next(self) -> str:
        return f"{self._run:08}-{next(self._numbers):06}"

    def is_of_later_run(self, path: str) -> bool:
        run = os.path.basename(path).partition("-")[0]
        return run.isdecimal() and int(run) >= self._run
