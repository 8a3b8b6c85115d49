"""Where a stage keeps what."""

import itertools
import os

from xxhash import xxh3_64_hexdigest

from shub_workflow._storage import STATE_SUFFIX, store_for
from shub_workflow.errors import ConfigurationError

HEAD = "head.json"
CARRY, IDS, REJECTED, STAGING = "carry", "ids", "rejected", "staging"


def folder_label(folder: str, relative_to: str) -> str:
    """A short name for a folder, which survives a move of the whole tree."""
    folder = os.path.realpath(folder)
    digest = xxh3_64_hexdigest(os.fsencode(os.path.relpath(folder, os.path.realpath(relative_to))))
    return f"{os.path.basename(folder).lstrip('.')[:20]}-{digest[:8]}"


class Layout:
    """The head names every place relative to the stage's folder, so a tree that is moved whole keeps working."""

    def __init__(self, output_folder: str, state_folder: str | None, stage: str, scratch_root: str | None = None):
        self.store = store_for(output_folder)
        output = os.path.realpath(output_folder)
        beside_output = output + STATE_SUFFIX
        is_mount_point = os.path.ismount(output) or not self.store.same_volume(output, os.path.dirname(output))
        if state_folder:
            store_for(state_folder)
        elif is_mount_point:
            raise ConfigurationError(
                f"{output_folder} is a mount point, so the stage's state cannot go beside it. "
                "Write to a folder inside it, or set state_folder."
            )
        self.root = os.path.realpath(state_folder) if state_folder else beside_output
        self.folder = os.path.join(self.root, stage)
        # A batch is published by renaming it, which is atomic only within one volume.
        if self.store.same_volume(self.root, output):
            staging_root = self.root
        else:
            staging_root = os.path.join(output, f".issuary{STATE_SUFFIX}") if is_mount_point else beside_output
        self.batch_staging = os.path.join(staging_root, stage, STAGING)
        self.scratch = os.path.join(self.folder, "scratch")
        if scratch_root:
            digest = xxh3_64_hexdigest(os.fsencode(self.folder))
            self.scratch = os.path.join(os.path.realpath(scratch_root), f"issuary-{digest}")

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))

    def name(self, path: str) -> str:
        folder, base = os.path.split(path)
        return os.path.relpath(os.path.join(os.path.realpath(folder), base), self.folder)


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
