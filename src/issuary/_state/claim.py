"""Becoming, and staying, the only writer of a stage's state."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from issuary import _clock
from issuary._state.head import Head, dump_head, read_head, read_if_there
from issuary._state.layout import CARRY, HEAD, IDS, RECORDS, STAGING, Layout, ObjectNames
from issuary._state.scratch import scratch_folder
from issuary._storage.paths import bucket_of
from issuary.errors import ConfigurationError, IssuaryError, StageBusyError, StateError, StorageError

logger = logging.getLogger("issuary")

_SWAP_ATTEMPTS = 3
_LOCK_ATTEMPTS = 5
_TOKENS_KEPT = 8
_ABANDONED_AFTER_SECS = 86_400
"""A bucket has no locks, so there a stage counts as running for this long after a commit."""


class HeadFile:
    """A stage's head, as one run reads and replaces it."""

    def __init__(self, layout: Layout) -> None:
        self._store = layout.store
        self._path = layout.path(HEAD)
        self.head, self._content = read_head(self._store, self._path)
        if self._content is None:
            self._check_that_nothing_was_stored(layout)
        self._identity = self.head.identity or os.urandom(12).hex()
        self._tokens = [*self.head.tokens, os.urandom(6).hex()][-_TOKENS_KEPT:]
        self.names = ObjectNames(self.head.sequence + 1, self._tokens[-1])

    def _check_that_nothing_was_stored(self, layout: Layout) -> None:
        listings = self._store.each(self._store.list_folder, map(layout.path, (IDS, CARRY, RECORDS, STAGING)))
        # The head is the first thing that a stage stores, though another copy may be doing so just now.
        if any(listing.files for listing in listings) and not self._store.stat(self._path):
            raise StateError(
                f"{self._path} is gone, but the rest of the stage's state is there. Without it, records would be "
                f"written again. Restore it from a copy, or delete {layout.folder} to start afresh."
            )

    def swap(self, head: Head) -> None:
        """Make this the stored head, durably, unless it says nothing new."""
        head = replace(head, sequence=self.head.sequence, identity=self._identity, tokens=self._tokens)
        # Do not compare with `self.head`: the stage may share its parts, and have changed them.
        if dump_head(head) == self._content:
            return
        head.sequence += 1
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
        # The outbox is the one part that its owner goes on changing.
        self.head = replace(head, outbox=list(map(replace, head.outbox)))
        self._content = content

    def check_swaps(self) -> None:
        self._store.check_swaps(self._path, self._content or b"")


@contextmanager
def claimed(layout: Layout, for_redo: bool = False, **noted: Any) -> Iterator[tuple[HeadFile, str]]:
    """Lock the stage and put our token in its head, which makes an older writer fail its next commit.

    The head also gets the `noted` fields. Yields the head file and the run's scratch folder.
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
        if (plan := head_file.head.lineage.redo) and not for_redo and layout.store.stat(layout.path(plan)):
            raise StateError(
                f"A redo of the stage in {layout.folder} was cut short. Run that `issuary redo` again to finish it."
            )
        head_file.swap(replace(head_file.head, output=layout.name(layout.output), **noted))
        yield head_file, held.enter_context(scratch_folder(layout))


def prepare_after_claim(layout: Layout, head_file: HeadFile, *stagings: str) -> None:
    """Check the store, and delete what earlier runs left, once the stage is claimed.

    `stagings` are the folders in which its batches and their copies are staged.
    """
    store = layout.store
    store.at_once(
        head_file.check_swaps,
        partial(_name_abandoned_neighbours, layout),
        partial(_sweep, layout, head_file, stagings),
    )
    for staging in sorted(set(stagings) - {layout.path(STAGING)}):
        # Test that the folder is writable. This follows the sweep, which would take the file for a leftover.
        store.write(trial := os.path.join(staging, head_file.names.next()), [])
        store.delete(trial)


def _sweep(layout: Layout, head_file: HeadFile, stagings: tuple[str, ...]) -> None:
    """Delete what earlier runs stored and never committed."""
    store, head = layout.store, head_file.head
    needed = {*map(layout.path, head.objects()), *(layout.path(delivery.staged) for delivery in head.outbox)}

    def is_left_over(path: str) -> bool:
        # A copy of this state, on another machine, stages its batches in the same folder.
        is_ours = path.startswith(layout.folder + "/") or any(token in os.path.basename(path) for token in head.tokens)
        return is_ours and path not in needed and not head_file.names.is_of_later_run(path)

    listings = store.each(store.list_folder, {*stagings, *map(layout.path, (CARRY, IDS, RECORDS, STAGING))})
    store.each(
        store.delete, [entry.path for listing in listings for entry in listing.files if is_left_over(entry.path)]
    )
    if not bucket_of(layout.folder):
        store.each(store.delete, [draft.path for draft in store.list_folder(layout.folder, prefix=".").files])


def check_id_fields(layout: Layout, head: Head, id_fields: list[str] | None, cleaning: list[str]) -> None:
    if not (head.ids or head.known.runs or head.rounds.gathered):
        return
    if id_fields and head.id_fields and id_fields != head.id_fields:
        raise ConfigurationError(
            f"The ids remembered in {layout.folder} come from {', '.join(head.id_fields)}, not from "
            f"{', '.join(id_fields)}. Use the same id fields, write to another folder, or forget them with --restart."
        )
    if cleaning[:1] != head.cleaning[:1]:
        how = f"cleaned as {head.cleaning[0]}" if head.cleaning else "not cleaned"
        raise ConfigurationError(
            f"The ids remembered in {layout.folder} were {how}, so they would not be known again. "
            "Do as before, write to another folder, or forget them with --restart."
        )


def check_stamps(layout: Layout, head: Head, has_stamps: bool) -> None:
    if has_stamps != head.stamps and (head.known.runs or head.rounds.gathered):
        raise ConfigurationError(
            f"The records kept in {layout.folder} were read {'with' if head.stamps else 'without'} --stamp. "
            "Do as before, or write to another folder."
        )


def _name_abandoned_neighbours(layout: Layout) -> None:
    """Warn of nearby states with unfinished work. A stage leaves one behind when its input or name is changed."""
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
