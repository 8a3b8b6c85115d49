"""Keeping a stage's lineage, and reading it from outside.

It is worked out from one head and the next, so it costs nothing for each record. That makes it coarse: a batch is
taken to hold records of every input that was read between the last commit before it was opened and its own.
"""

import json
import os
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from issuary import _clock
from issuary._engine.config import StageConfig
from issuary._formats.compression import decoded, encoded
from issuary._limits import limits
from issuary._state.head import Delivery, Head, dump
from issuary._state.inputs import INPUT_FOLDER
from issuary._state.layout import RECORDS, Layout, ObjectNames
from issuary._state.lineage import Lineage, Published, Reading, Step
from issuary._state.receipts import starts_with
from issuary._state.rounds import FileRef
from issuary._state.state_files import digest_of
from issuary._state.states import State, keeping_up
from issuary.errors import MissingFileError, StateError

_MOST_FILES = 40


class LineageKeeper:
    """Works out the lineage of each new head. That happens within a commit, so it needs no savepoints."""

    def __init__(self, config: StageConfig, names: ObjectNames, head: Head) -> None:
        self.dedupes = head.lineage.dedupes
        self._layout, self._names, state = config.layout, names, head.lineage
        if config.restart or (head.balance.read and not state.readings):
            # The gap in the numbers says that inputs were read of which nothing is known.
            state = Lineage(readings=state.readings + 1 if head.balance.read else state.readings)
        self.state = replace(state, redo="")

    def advance(self, previous: Head, head: Head) -> Lineage:
        """Return the lineage of a head that is otherwise complete."""
        before, inherited = self.state, {delivery.staged for delivery in previous.outbox}
        fresh = [delivery for delivery in head.outbox if delivery.staged not in inherited]
        self.state = state = replace(before, dedupes=self.dedupes)
        state.has_own_filter = before.has_own_filter or any(delivery.kind == "ids" for delivery in fresh)
        opened = {batch.id: before.opened.get(batch.id, -1) for batch in previous.open_batches}
        state.opened = {batch.id: opened.pop(batch.id, before.readings) for batch in head.open_batches}
        if head.outbox:
            state.since = min([before.readings, *opened.values()])
            if len(fresh) < len(head.outbox):
                state.since = min(state.since, before.since)
        retried = [Reading("")] if any(delivery.kind == "retried" for delivery in fresh) else []
        if read := [*retried, *_new_readings(previous, head)]:
            state.period = before.period if previous.ids else before.readings
            rejected = next((delivery.destination for delivery in fresh if delivery.kind == "rejected"), "")
            step = Step(_clock.today(), before.readings, state.period, read, previous.rounds.count + 1, rejected)
            state.recent, state.readings = [*before.recent, step], before.readings + len(read)
            state.awaited = self._still_awaited(head, read)
        if sum(step.size for step in state.recent) > limits.lineage_in_head:
            self._move_to_file(state)
        return state

    def note_published(self, outbox: list[Delivery]) -> Lineage:
        """Add the published batches, whose names are final only now. The next commit stores them."""
        state, batches, is_listed = self.state, list[Published](), False
        for delivery in outbox:
            if delivery.records is not None:
                batches.append(Published(delivery.records, []))
                is_listed = is_listed or bool(delivery.listed)
            if batches and delivery.kind in ("batch", "copy"):
                batches[-1].files.append((delivery.folder, delivery.destination))
        if batches:
            step = Step(
                _clock.today(), state.readings, state.period, batches=batches, since=state.since, is_listed=is_listed
            )
            self.state = replace(state, recent=[*state.recent, step])
        return self.state

    def _still_awaited(self, head: Head, read: list[Reading]) -> list[Reading]:
        """The originals of a redo that are not among these readings. A new file under an old name is no original."""
        if not self.state.awaited:
            return []
        partial = {name for name, receipt in head.receipts.items() if receipt.is_partial}
        by_name = {reading.name: reading for reading in read if reading.name not in partial}
        contents = {(reading.version, reading.size) for reading in by_name.values() if reading.size}

        def has_come(original: Reading) -> bool:
            if (original.version, original.size) in contents:
                return True
            if not (namesake := by_name.get(original.name)):
                return False
            if not (original.size and namesake.version):
                return True  # A job is known by its key alone.
            path = original.name
            if path.startswith(INPUT_FOLDER):
                path = os.path.join(self._layout.path(head.input), path.removeprefix(INPUT_FOLDER))
            entry = self._layout.store.stat(path)
            return bool(entry and starts_with(self._layout.store, entry, original.size, original.version))

        return [original for original in self.state.awaited if not has_come(original)]

    def _move_to_file(self, state: Lineage) -> None:
        files, earlier, size = state.files, b"", sum(step.size for step in state.recent)
        if files and state.last_file_size < limits.lineage_in_file:
            try:
                files, earlier, size = files[:-1], _content_of(self._layout, files[-1]), size + state.last_file_size
            except StateError:
                files = []  # No record depends on them, and what stays must have no gap.
        content = encoded(earlier + b"".join(dump(msgspec.to_builtins(step)) + b"\n" for step in state.recent), "zst")
        ref = FileRef(f"{RECORDS}/{self._names.next()}", digest_of([content]))
        self._layout.store.write(self._layout.path(ref.name), [content])
        state.files, state.last_file_size, state.recent = [*files, ref][-_MOST_FILES:], size, []


def _new_readings(previous: Head, head: Head) -> Iterator[Reading]:
    were_done = set(previous.done)
    begun = [name for name, receipt in head.receipts.items() if receipt.whole_lines]
    for name in [*head.done, *begun]:
        receipt = head.receipts.get(name)
        is_newly_done = name not in were_done and not (receipt and receipt.is_partial)
        if is_newly_done or receipt != previous.receipts.get(name):
            yield Reading(name, receipt.digest or receipt.version, receipt.size) if receipt else Reading(name)


def _content_of(layout: Layout, ref: FileRef) -> bytes:
    path = layout.path(ref.name)
    try:
        if digest_of([content := layout.store.read(path)]) == ref.digest:
            return bytes(decoded(content))
    except MissingFileError:
        pass
    raise StateError(f"{path} is missing or damaged, so the stage cannot tell what it read. Restore it.")


def stored_steps(state: State) -> list[Step]:
    """Return the steps of a stage's lineage, oldest first."""

    def read(state: State) -> list[Step]:
        layout, lineage = state.layout, state.head.lineage
        contents = layout.store.each(lambda ref: _content_of(layout, ref), lineage.files)
        lines = (line for content in contents for line in content.splitlines())
        return [*(msgspec.convert(json.loads(line), Step) for line in lines), *lineage.recent]

    return keeping_up(state, read)
