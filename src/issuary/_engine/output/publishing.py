"""Moving a committed outbox to its destinations, and noticing when staged files have vanished.

A file's destination is no evidence that it has arrived, because the next stage deletes what it reads. So the staged
file's absence is the receipt, but only beside a witness: a file that is written once all are seen to be there, just
before the first move. Whatever clears out staged files takes the witness with them, so copies that are staged
elsewhere have one of their own.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, groupby
from operator import attrgetter
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from issuary._engine.files.names import is_manifest, numbered
from issuary._state import claim
from issuary._state.head import Delivery, Head
from issuary._state.layout import Layout
from issuary._state.state_files import digest_of
from issuary._storage.paths import bucket_of, follow, shown
from issuary._storage.transfer import chunks_of
from issuary.errors import ConfigurationError, MissingFileError, NameTakenError, StateError


def destination_of(layout: Layout, delivery: Delivery) -> str:
    if delivery.folder:
        return follow(layout.path(delivery.folder), delivery.destination)
    return follow(layout.output if delivery.is_for_output else layout.folder, delivery.destination)


class Names(Protocol):
    """Says what becomes of a staged file whose name is taken."""

    def may_replace(self, delivery: Delivery) -> bool: ...

    def free_name(self, delivery: Delivery) -> str: ...


class Commit(NamedTuple):
    """A commit whose files are being published."""

    stage: str
    """The identity of the stage's state."""
    number: int
    """A number that grows with each commit of that state, but not by one."""
    move: Callable[[Sequence[Delivery], Names], None]
    """Moves staged files to their destinations, each exactly once. It is for sinks that are folders."""


class _OwnNames:
    """The names of the files that a stage publishes into its own folder."""

    def may_replace(self, delivery: Delivery) -> bool:
        return False

    def free_name(self, delivery: Delivery) -> str:
        return numbered(delivery.destination, 2)


class Publisher:
    """Publishes the outboxes of one run, and the one that the run before left."""

    def __init__(self, layout: Layout, head_file: claim.HeadFile) -> None:
        self._layout = layout
        self._store = layout.store
        self._head_file = head_file
        self._witness = ""
        self._inherited = {delivery.staged for delivery in head_file.head.outbox}

    def assign_witness(self, outbox: list[Delivery], name: str) -> None:
        self._witness = name
        for delivery in outbox:
            delivery.commit = delivery.commit or self._head_file.head.sequence + 1
            delivery.witnesses = [*delivery.witnesses, self._witness_of(delivery)]

    def _witness_of(self, delivery: Delivery) -> str:
        if delivery.folder:
            return os.path.join(os.path.dirname(delivery.staged), os.path.basename(self._witness))
        return self._witness

    def publish(self, head: Head, to_sink: Callable[[Commit, Sequence[Delivery]], None]) -> None:
        """Check that the staged files are whole, and then give those of each commit to the sink."""
        store, path_of = self._store, self._layout.path
        staged = [delivery for delivery in head.outbox if delivery.kind != "retried"]
        listings = store.each(store.list_folder, {os.path.dirname(path_of(delivery.staged)) for delivery in staged})
        present = {entry.path for listing in listings for entry in listing.files}
        verdicts = store.each(lambda delivery: self._is_lost(delivery, path_of(delivery.staged) in present), staged)
        self._stop_if_lost(head, list(compress(staged, verdicts)))
        if staged:
            witnesses = map(path_of, dict.fromkeys(map(self._witness_of, staged)))
            store.each(lambda path: store.write(path, [b"Publishing has begun.\n"]), witnesses)
            store.sync()

        move = partial(self._move_all, head)
        for_sink = [one for one in staged if one.is_for_sink and (one.destination or path_of(one.staged) in present)]
        for number, deliveries in groupby(for_sink, attrgetter("commit")):
            to_sink(Commit(head.identity, number, move), list(deliveries))
        move([delivery for delivery in staged if delivery.kind == "rejected"], _OwnNames())

    def _move_all(self, head: Head, due: Sequence[Delivery], names: Names) -> None:
        store = self._store
        while due:
            outcomes = list(zip(due, store.each(partial(self._move, names), due), strict=True))
            store.sync()
            self._stop_if_lost(head, [delivery for delivery, outcome in outcomes if outcome == "lost"])
            due = [delivery for delivery, outcome in outcomes if outcome == "in the way"]
            for delivery in due:
                delivery.destination = names.free_name(delivery)
            if due:
                self._head_file.swap(head)

    def _move(self, names: Names, delivery: Delivery) -> str:
        staged, destination = self._layout.path(delivery.staged), destination_of(self._layout, delivery)
        try:
            if names.may_replace(delivery):
                self._store.copy(staged, destination)
                self._store.sync()
                self._store.delete(staged)
            else:
                self._store.move(staged, destination)
        except NameTakenError:
            return "in the way"
        except MissingFileError:
            if self._store.stat(staged):
                raise
            if not self._may_have_arrived(delivery):
                return "lost"
        return "arrived"

    def _is_lost(self, delivery: Delivery, is_present: bool) -> bool:
        store, layout = self._store, self._layout
        if delivery.is_lost or delivery.staged not in self._inherited:
            return delivery.is_lost or not is_present
        with suppress(MissingFileError):
            return delivery.digest not in ("", digest_of(chunks_of(store, layout.path(delivery.staged))))
        return not self._may_have_arrived(delivery)

    def _may_have_arrived(self, delivery: Delivery) -> bool:
        """Whether an earlier run may have published a file that is no longer staged."""
        earlier = (self._layout.path(name) for name in delivery.witnesses if name != self._witness_of(delivery))
        # Publishing never removes a local staging folder.
        folder = os.path.dirname(self._layout.path(delivery.staged))
        is_plausible = delivery.may_have_arrived and (bool(bucket_of(folder)) or os.path.isdir(folder))
        return is_plausible or any(map(self._store.stat, earlier)) or _is_there(self._layout, delivery)

    def _stop_if_lost(self, head: Head, lost: list[Delivery]) -> None:
        if lost:
            names = {delivery.staged for delivery in lost}
            # If another copy of the stage has published them, this swap finds that out.
            outbox = [replace(delivery, is_lost=delivery.staged in names) for delivery in head.outbox]
            self._head_file.swap(replace(head, outbox=outbox))
            command = f"issuary recover {shown(self._layout.folder)}"
            raise StateError(
                f"{len(lost):,} of the stage's staged files vanished or were damaged before they were published, such "
                f"as {self._layout.path(lost[0].staged)}. Their inputs are kept. Keep cleaners away from that folder, "
                f"then run `{command}` and start again. If you know that the files did arrive, add --arrived."
            )


def _is_there(layout: Layout, delivery: Delivery) -> bool:
    """Whether the file is still at its destination."""
    with suppress(MissingFileError):
        path = destination_of(layout, delivery)
        return bool(delivery.destination) and digest_of(chunks_of(layout.store, path)) == delivery.digest
    return False


def recover(layout: Layout, have_arrived: bool) -> list[str]:
    """Undo the commit whose files were lost, or take them as published. Return the batches that will come twice."""
    store = layout.store
    with claim.claimed(layout) as (head_file, _):
        head = head_file.head
        if not head.has_lost_files():
            return []
        if have_arrived:
            store.each(store.delete, [layout.path(delivery.staged) for delivery in head.outbox if delivery.is_lost])
            outbox = [replace(delivery, is_lost=False, may_have_arrived=True) for delivery in head.outbox]
            for folder in {os.path.dirname(layout.path(delivery.staged)) for delivery in outbox}:
                store.write(os.path.join(folder, head_file.names.next()), [])  # So that the folder is there again.
            head_file.swap(replace(head, outbox=outbox))
            return []
        if head.undo is None:
            raise ConfigurationError(
                f"The lost commit in {layout.folder} cannot be undone. Move that folder away to read its inputs afresh."
            )
        published = [
            destination_of(layout, delivery)
            for delivery in head.outbox
            if delivery.kind in ("batch", "copy")
            and not (delivery.is_lost or is_manifest(delivery.destination) or store.stat(layout.path(delivery.staged)))
        ]
        head_file.swap(replace(head.undo, output=head.output, manifests=head.manifests))
        return published
