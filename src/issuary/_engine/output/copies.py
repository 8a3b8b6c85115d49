"""`copy_to`: more folders that get each batch, and manifests of their own.

A copy is a staged file like any other, on the volume of its folder and in the same commit as its batch. So it is
published once, whoever takes files out of which folder.
"""

import logging
import os
from collections.abc import Iterable

from msgspec.structs import replace

from issuary._engine.output.destinations import Destinations
from issuary._engine.state.claim import HeadFile
from issuary._engine.state.head import CopyFolder, Delivery, Head
from issuary._engine.state.layout import Layout, ObjectNames
from issuary._storage.paths import bucket_of, follow, shown
from issuary.errors import ConfigurationError

logger = logging.getLogger("issuary")


class Copy:
    """One folder of `copy_to`. A name may be taken there and not in the output, so it has names of its own."""

    def __init__(self, layout: Layout, stored: CopyFolder, head: Head, names: ObjectNames) -> None:
        """The `layout` has this folder as its output."""
        self.name, self.folder = stored.name, layout.output
        self.staging = layout.batch_staging(head.identity)
        due = [delivery for delivery in head.outbox if delivery.folder == self.name]
        self.destinations = Destinations(layout, self.staging, due)
        self.unlisted = list(stored.unlisted)
        self._staging_name = layout.name(os.path.join(self.staging, "_")).removesuffix("_")
        self._names = names

    def delivery(self, name: str) -> Delivery:
        """For the file that has this name in the output folder."""
        if bucket_of(name) or name.startswith("../"):
            raise ConfigurationError(
                f"The batch {name} is outside the output folder, so it has no place in {shown(self.folder)}. "
                "Make compute_destination_filename return a path inside output_folder."
            )
        self.destinations.check(path := follow(self.folder, name))
        staged = self._staging_name + self._names.next()
        return Delivery("copy", staged, self.destinations.reserve(path), folder=self.name)


class Copies(dict[str, Copy]):
    """All of a stage's, by the names that its head has for them."""

    def __init__(self, layout: Layout, head_file: HeadFile) -> None:
        """The head gets the folders as they are set for this run."""
        if layout.copies or head_file.head.copies:
            head_file.swap(_with_folders_of(layout, head_file.head))
        head = head_file.head
        for its_layout, stored in zip(layout.for_each_copy(), head.copies, strict=True):
            self[stored.name] = Copy(its_layout, stored, head, head_file.names)

    def note_published(self, outbox: Iterable[Delivery]) -> None:
        for delivery in outbox:
            if delivery.folder:
                copy = self[delivery.folder]
                logger.info("Published a copy, %s", follow(copy.folder, delivery.destination))
                if delivery.listed:
                    copy.unlisted.append(replace(delivery.listed, name=delivery.destination))

    def stored(self) -> list[CopyFolder]:
        return [CopyFolder(copy.name, copy.folder, list(copy.unlisted)) for copy in self.values()]


def _with_folders_of(layout: Layout, head: Head) -> Head:
    """A folder is the same if it has moved with the stage's tree, or has stayed where it was."""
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
