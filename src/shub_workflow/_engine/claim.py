"""Becoming, and staying, the only writer of a stage's state."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec.structs import replace

from shub_workflow import _clock
from shub_workflow._engine.head import Head, dump_head, read_head, read_if_there
from shub_workflow._engine.layout import CARRY, HEAD, IDS, STAGING, Layout, ObjectNames
from shub_workflow._engine.scratch import scratch_folder
from shub_workflow._storage.paths import bucket_of
from shub_workflow.errors import ConfigurationError, IssuaryError, StageBusyError, StorageError

logger = logging.getLogger("shub_workflow.issuer")

_SWAP_ATTEMPTS = 3
_LOCK_ATTEMPTS = 5
_ABANDONED_AFTER_SECS = 86_400
"""A bucket has no locks, so there a stage counts as running for this long after a commit."""


class HeadFile:
    def __init__(self, layout: Layout) -> None:
        self._store = layout.store
        self._path = layout.path(HEAD)
        self._token = os.urandom(8).hex()
        self.head, self._content = read_head(self._store, self._path)

    def swap(self, head: Head) -> None:
        """Make this the stored head, durably, unless it says nothing new."""
        if dump_head(replace(head, sequence=self.head.sequence, token=self._token)) == self._content:
            return
        head = replace(head, sequence=self.head.sequence + 1, token=self._token)
        content = dump_head(head)
        for attempts_left in reversed(range(_SWAP_ATTEMPTS)):
            try:
                if self._store.swap(self._path, content, self._content):
                    break
            except StorageError:
                if not attempts_left:
                    raise
            # The swap may have taken effect although it reported otherwise.
            stored = read_if_there(self._store, self._path)
            if stored == content:
                break
            if stored != self._content or not attempts_left:
                raise StageBusyError(
                    f"{self._path} was changed from outside, so this copy of the stage stops without publishing. "
                    "Run one copy of a stage at a time, and leave its state folder alone."
                )
        self._store.sync()
        self.head, self._content = head, content

    def check_swaps(self) -> None:
        self._store.check_swaps(self._path, self._content or b"")


@contextmanager
def claimed(layout: Layout) -> Iterator[tuple[HeadFile, str]]:
    """Lock the stage and put our token in its head, which makes an older writer fail its next commit.

    Yields the head and the run's scratch folder.
    """
    with ExitStack() as held:
        # A neighbour that looks for abandoned state holds the lock for a moment.
        for _ in range(_LOCK_ATTEMPTS):
            if held.enter_context(layout.store.lock(layout.folder)):
                break
            time.sleep(0.05)
        else:
            raise StageBusyError(f"Another copy of this stage is running on {layout.folder}. Let it end, or stop it.")
        head_file = HeadFile(layout)
        head_file.swap(replace(head_file.head, output=layout.name(layout.output)))
        yield head_file, held.enter_context(scratch_folder(layout))


def settle_in(layout: Layout, head_file: HeadFile, names: ObjectNames) -> None:
    """What follows a stage's claim."""
    store = layout.store
    store.at_once(
        head_file.check_swaps,
        partial(_name_abandoned_neighbours, layout),
        partial(_sweep, layout, head_file.head, names),
    )
    if layout.batch_staging != layout.path(STAGING):
        # Try writing there. Only now, as the sweep takes any half-written file for an earlier run's.
        store.write(trial := os.path.join(layout.batch_staging, names.next()), [])
        store.delete(trial)


def _sweep(layout: Layout, head: Head, names: ObjectNames) -> None:
    """Delete what earlier runs stored and never committed."""
    store = layout.store
    needed = {*map(layout.path, head.objects()), *(layout.path(delivery.staged) for delivery in head.outbox)}
    listings = store.each(store.list_folder, {layout.batch_staging, *map(layout.path, (CARRY, IDS, STAGING))})
    stored = [entry.path for listing in listings for entry in listing.files]
    store.each(store.delete, [path for path in stored if path not in needed and not names.is_of_later_run(path)])
    if not bucket_of(layout.folder):
        store.each(store.delete, [draft.path for draft in store.list_folder(layout.folder, prefix=".").files])


def check_id_fields(layout: Layout, head: Head, id_fields: list[str] | None) -> None:
    if id_fields and head.id_fields and id_fields != head.id_fields and head.ids:
        raise ConfigurationError(
            f"The ids remembered in {layout.folder} come from {', '.join(head.id_fields)}, not from "
            f"{', '.join(id_fields)}. Use the same id fields, write to another folder, or forget them with --restart."
        )


def _name_abandoned_neighbours(layout: Layout) -> None:
    """A stage whose input or name was changed leaves its old state behind, perhaps with records in it."""
    store = layout.store

    def look_at(folder: str) -> None:
        path = os.path.join(folder, HEAD)
        try:
            if folder == layout.folder or not read_head(store, path)[0].is_unfinished():
                return
            if (
                bucket_of(path)
                and (entry := store.stat(path))
                and entry.modified > _clock.now() - _ABANDONED_AFTER_SECS
            ):
                return
            with store.lock(folder) as unclaimed:
                if unclaimed:
                    logger.warning(
                        "%s holds unfinished work of a stage that is not running. To finish it, start that stage, "
                        "or one with stage_name = %r.",
                        folder,
                        os.path.basename(folder),
                    )
        except IssuaryError as error:
            logger.warning("%s", error)

    store.each(look_at, store.list_folder(layout.root).folders)
