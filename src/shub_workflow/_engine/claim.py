"""Becoming, and staying, the only writer of a stage's state."""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from shub_workflow._engine.head import Head, dump, read_head
from shub_workflow._engine.layout import CARRY, HEAD, IDS, STAGING, Layout, ObjectNames
from shub_workflow._storage.local import disk_errors
from shub_workflow.errors import ConfigurationError, IssuaryError, StageBusyError, StorageError

logger = logging.getLogger("shub_workflow.issuer")

_SWAP_ATTEMPTS = 3
_LOCK_ATTEMPTS = 5


class HeadFile:
    def __init__(self, layout: Layout) -> None:
        self._store = layout.store
        self._path = layout.path(HEAD)
        self._token = os.urandom(8).hex()
        self.head, self._content = read_head(self._store, self._path)

    def swap(self, head: Head) -> None:
        """Make this the stored head, durably, unless it says nothing new."""
        if dump(replace(head, sequence=self.head.sequence, token=self._token)) == self._content:
            return
        head = replace(head, sequence=self.head.sequence + 1, token=self._token)
        content = dump(head)
        for attempts_left in reversed(range(_SWAP_ATTEMPTS)):
            try:
                if self._store.swap(self._path, content, self._content):
                    break
            except StorageError:
                if not attempts_left:
                    raise
            # The swap may have taken effect although it reported otherwise.
            stored = self._store.read(self._path) if self._store.stat(self._path) else None
            if stored == content:
                break
            if stored != self._content or not attempts_left:
                raise StageBusyError(
                    f"{self._path} was changed from outside, so this copy of the stage stops without publishing. "
                    "Run one copy of a stage at a time, and leave its state folder alone."
                )
        self._store.sync()
        self.head, self._content = head, content


@contextmanager
def claimed(layout: Layout) -> Iterator[HeadFile]:
    """Lock the stage and put our token in its head, which makes an older writer fail its next commit."""
    with ExitStack() as held:
        # A neighbour that looks for abandoned state holds the lock for a moment.
        for _ in range(_LOCK_ATTEMPTS):
            if held.enter_context(layout.store.lock(layout.folder)):
                break
            time.sleep(0.05)
        else:
            raise StageBusyError(f"Another copy of this stage is running on {layout.folder}. Let it end, or stop it.")
        head_file = HeadFile(layout)
        head_file.swap(head_file.head)
        _name_abandoned_neighbours(layout)
        shutil.rmtree(layout.scratch, ignore_errors=True)
        with disk_errors("create", layout.scratch):
            os.makedirs(layout.scratch, exist_ok=True)
        held.callback(shutil.rmtree, layout.scratch, ignore_errors=True)
        yield head_file


def sweep(layout: Layout, head: Head, names: ObjectNames) -> None:
    """Delete what earlier runs stored and never committed."""
    needed = {*map(layout.path, head.objects()), *(layout.path(delivery.staged) for delivery in head.outbox)}
    for folder in {layout.batch_staging, *map(layout.path, (CARRY, IDS, STAGING))}:
        for entry in layout.store.list_folder(folder).files:
            if entry.path not in needed and not names.is_of_later_run(entry.path):
                layout.store.delete(entry.path)
    for entry in layout.store.list_folder(layout.folder, prefix=".").files:
        layout.store.delete(entry.path)


def check_id_fields(layout: Layout, head: Head, id_fields: list[str] | None) -> None:
    if id_fields and head.id_fields and id_fields != head.id_fields and head.ids:
        raise ConfigurationError(
            f"The ids remembered in {layout.folder} come from {', '.join(head.id_fields)}, not from "
            f"{', '.join(id_fields)}. Use the same id fields, write to another folder, or forget them with --restart."
        )


def _name_abandoned_neighbours(layout: Layout) -> None:
    """A stage whose input or name was changed leaves its old state behind, perhaps with records in it."""
    for folder in layout.store.list_folder(layout.root).folders:
        try:
            if folder == layout.folder or not read_head(layout.store, os.path.join(folder, HEAD))[0].is_unfinished():
                continue
            with layout.store.lock(folder) as unclaimed:
                if unclaimed:
                    logger.warning(
                        "%s holds unfinished work of a stage that is not running. To finish it, start that stage, "
                        "or one with stage_name = %r.",
                        folder,
                        os.path.basename(folder),
                    )
        except IssuaryError as error:
            logger.warning("%s", error)
