"""The names under which batches are to appear. Each is relative to the output folder."""

import os
from collections import Counter

from issuary._engine.files.marks import note_subfolders
from issuary._engine.files.names import numbered
from issuary._state.head import Delivery
from issuary._state.layout import Layout
from issuary._storage.paths import bucket_of, canonical, follow, relative
from issuary.errors import ConfigurationError

_MAX_NAME_BYTES = 245
"""File systems take 255, and a number may yet be added."""
_MOST_NUMBERED_NAMES = 1000


class Destinations:
    """Gives each file of a commit a name that no other has."""

    def __init__(self, layout: Layout, staging: str, due: list[Delivery]) -> None:
        self._layout, self._staging = layout, staging
        self._last_numbers: Counter[str] = Counter()
        self._has_noted_subfolders = False
        self.replaceable: set[str] = set()
        """The names of files that a new one may replace, so that they count as free."""
        self.start_afresh()
        self._taken.update(delivery.destination for delivery in due)

    def start_afresh(self) -> None:
        """Forget the names of the last commit."""
        self._taken: set[str] = set()
        # Following links takes longer than all else for a small batch, so it is done once for a folder and commit.
        self._ways: dict[str, str] = {}
        self._checked_folders: set[str] = set()
        if len(self._last_numbers) > _MOST_NUMBERED_NAMES:
            self._last_numbers.clear()

    def check(self, path: str) -> None:
        if max(map(len, os.fsencode(path).split(b"/"))) > _MAX_NAME_BYTES:
            raise ConfigurationError(f"The batch name {path} is over {_MAX_NAME_BYTES} bytes. Shorten it.")
        if (folder := os.path.dirname(path)) in self._checked_folders:
            return
        if not (bucket_of(path) and bucket_of(self._staging)) and not self._layout.store.same_volume(
            folder, self._staging
        ):
            raise ConfigurationError(
                f"{path} is on another volume than the output folder, so it cannot appear in one step. "
                "Make compute_destination_filename return a path inside output_folder."
            )
        self._checked_folders.add(folder)

    def reserve(self, path: str, looks: bool | None = None) -> str:
        """Return the name itself, or with a number if another batch has it or, if this `looks`, a file.

        By default it looks only on local disk. A look into a bucket takes long, and publishing looks anyway.
        """
        looks, number = not bucket_of(path) if looks is None else looks, 1
        while True:
            name = self._name_of(numbered(path, number))
            if name not in self._taken and not (looks and self._is_in_the_way(name)):
                break
            number = self._last_numbers[path] = max(number, self._last_numbers[path]) + 1
        self._taken.add(name)
        return name

    def may_replace(self, delivery: Delivery) -> bool:
        return delivery.destination in self.replaceable

    def free_name(self, delivery: Delivery) -> str:
        """Return another name for a staged file that has found a file in its way."""
        return self.reserve(follow(self._layout.output, delivery.destination), looks=True)

    def _is_in_the_way(self, name: str) -> bool:
        return name not in self.replaceable and bool(self._layout.store.stat(follow(self._layout.output, name)))

    def free(self, name: str) -> None:
        self._taken.discard(name)

    def _name_of(self, path: str) -> str:
        folder, base = os.path.split(path)
        if folder not in self._ways:
            way = self._ways[folder] = relative(
                os.path.join(canonical(folder), base), self._layout.output
            ).removesuffix(base)
            if way and not self._has_noted_subfolders:
                note_subfolders(self._layout, has_slots=base.partition("_")[0].isdecimal())
                self._has_noted_subfolders = True
        return self._ways[folder] + base
