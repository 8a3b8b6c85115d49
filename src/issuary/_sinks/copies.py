"""`copy_to`: more folders that get each batch, and manifests of their own.

A copy is a staged file like any other, on the volume of its folder and in the same commit as its batch. So it is
published once, whoever takes files out of which folder.
"""

import dataclasses
import logging
import os
from collections.abc import Sequence

from msgspec.structs import replace

from issuary import _loggers
from issuary._engine.output.joining import Finished
from issuary._engine.output.publishing import Commit
from issuary._engine.parts import Claim
from issuary._engine.sink import Sink
from issuary._sinks.destinations import Destinations
from issuary._state.head import CopyFolder, Delivery, Head, Listed
from issuary._state.layout import Layout
from issuary._storage.local import read_chunks
from issuary._storage.paths import bucket_of, follow, shown
from issuary.errors import ConfigurationError

logger = logging.getLogger("issuary")


class CopySink(Sink):
    """One folder of `copy_to`. A name may be taken there and not in the output, so it has names of its own."""

    def __init__(self, stored: CopyFolder) -> None:
        self._name, self._folder, self._unlisted = stored.name, stored.path, list(stored.unlisted)

    def open(self, claim: Claim) -> list[str]:
        layout = Layout(claim.config.layout.store, claim.config.layout.folder, self._folder)
        stagings = super().open(claim._replace(config=dataclasses.replace(claim.config, layout=layout)))
        due = [delivery for delivery in claim.head_file.head.outbox if delivery.folder == self._name]
        self.destinations = Destinations(layout, self.staging, due)
        return stagings

    def reserve(self, path: str, records: int) -> list[Delivery]:
        """`path` is the name that the file has in the output folder."""
        if bucket_of(path) or path.startswith("../"):
            raise ConfigurationError(
                f"The batch {path} is outside the output folder, so it has no place in {shown(self._folder)}. "
                "Make compute_destination_filename return a path inside output_folder."
            )
        self.destinations.check(full_path := follow(self._folder, path))
        return [Delivery("copy", self.next_staged_name(), self.destinations.reserve(full_path), folder=self._name)]

    def stage(self, file: Finished, deliveries: list[Delivery]) -> None:
        """Write the bytes again. Through a link, one customer's change to a file would reach the others."""
        deliveries[0].digest = file.digest
        self.layout.store.write(self.staged_path(deliveries[0]), read_chunks(file.path), os.urandom(16).hex())

    def cancel(self, delivery: Delivery) -> None:
        self.destinations.free(delivery.destination)

    def hand_over(self) -> None:
        self.destinations.start_afresh()

    def publish(self, commit: Commit, staged: Sequence[Delivery]) -> None:
        commit.move(staged, self.destinations)

    def note_published(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            _loggers.published.info("Published a copy, %s", follow(self._folder, delivery.destination))
            if delivery.listed:
                self._unlisted.append(replace(delivery.listed, name=delivery.destination))

    def take_unlisted(self) -> list[Listed]:
        """Return the files that have arrived since the last manifest, for the next one."""
        unlisted, self._unlisted = self._unlisted, []
        return unlisted

    def stored(self) -> CopyFolder:
        return CopyFolder(self._name, self._folder, list(self._unlisted))


def open_copies(claim: Claim) -> dict[str, CopySink]:
    """Store the folders that are set for this run, and return their sinks by the names that the head has for them."""
    layout, head_file = claim.config.layout, claim.head_file
    if layout.copies or head_file.head.copies:
        head_file.swap(_with_folders_of(layout, head_file.head))
    copies = {stored.name: CopySink(stored) for stored in head_file.head.copies}
    for copy in copies.values():
        copy.open(claim)
    return copies


def _with_folders_of(layout: Layout, head: Head) -> Head:
    """Return the head with this run's folders. One is the same if it has moved with the stage's tree, or not at all."""
    folders = {layout.name(path): CopyFolder(layout.name(path), path) for path in layout.copies}
    by_path = {folder.path: folder for folder in folders.values()}
    new_names = {"": ""}
    for earlier in head.copies:
        if folder := folders.get(earlier.name) or by_path.get(earlier.path):
            folder.unlisted, new_names[earlier.name] = earlier.unlisted, folder.name
        else:
            # Its bucket may be closed to us by now, and must not hold up the others.
            due = [delivery.destination for delivery in head.outbox if delivery.folder == earlier.name]
            logger.warning(
                "%s got copies until this run, and gets no more, as copy_to (--copy-to) does not name it.%s",
                shown(earlier.path),
                f" It may lack {len(due):,} files of the last commit, from {due[0]} on." if due else "",
            )
    outbox = [replace(entry, folder=new_names[entry.folder]) for entry in head.outbox if entry.folder in new_names]
    return replace(head, copies=list(folders.values()), outbox=outbox)
