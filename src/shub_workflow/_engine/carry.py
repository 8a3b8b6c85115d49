"""The stored copy of the open batches, which lets a commit keep a partial batch without publishing it."""

import gzip
import io
import json
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import msgspec

from shub_workflow._engine.batch import Batch, Mark
from shub_workflow._engine.head import Head, dump
from shub_workflow._engine.keywords import Merge
from shub_workflow._engine.layout import CARRY, Layout, ObjectNames
from shub_workflow._formats.lines import split_lines
from shub_workflow._storage.local import read_chunks
from shub_workflow.errors import MissingFileError, StateError

_PART_OVERHEAD_BYTES = 100


class Part(msgspec.Struct):
    """What one batch gained. A carry object is a line with a JSON list of these, and then their gzip members."""

    batch: str
    records: int
    plain_bytes: int
    members: list[int]
    inputs: list[str]
    merges: list[Merge]


class _Object(NamedTuple):
    name: str
    starts: dict[Batch, Mark]
    sizes: dict[Batch, int]


class Carry:
    def __init__(self, layout: Layout, names: ObjectNames, scratch: str) -> None:
        self._layout = layout
        self._scratch = scratch
        self._names = names
        self._objects: list[_Object] = []
        self._carried: dict[Batch, Mark] = {}

    def load(self, head: Head) -> list[Batch]:
        """Rebuild the open batches and their spool files."""
        batches = {b.id: Batch(b.id, (b.slot, b.source), self._scratch) for b in head.open_batches}
        for stored in head.open_batches:
            batches[stored.id].opened_at, batches[stored.id].is_restored = stored.opened_at, True
        for name in head.carry:
            try:
                self._objects.append(self._load_object(name, batches))
            except (ValueError, MissingFileError) as error:
                raise StateError(
                    f"{self._layout.path(name)} is missing or damaged ({error}). Restore it, or move the stage's "
                    "folder away: the inputs that its records came from have not been retired."
                ) from None
        self._carried = {batch: batch.mark() for batch in batches.values()}
        return list(batches.values())

    def prepare(self, batches: list[Batch]) -> list[str]:
        """Store what the batches gained, which must all be spooled, and list the objects that hold them."""
        still_open = set(batches)
        starts = {batch: self._carried.get(batch, Mark()) for batch in batches}
        starts = {batch: start for batch, start in starts.items() if start != batch.mark()}
        objects = [stored for stored in self._objects if not still_open.isdisjoint(stored.starts)]
        live = [sum(size for batch, size in stored.sizes.items() if batch in still_open) for stored in objects]

        # The last objects are written again with the new one while they are no larger than what follows them, and
        # all from the first that is mostly dead. So there are few, and a record is rewritten few times.
        keep = next((n for n, stored in enumerate(objects) if 2 * live[n] < sum(stored.sizes.values())), len(objects))
        following = sum(live[keep:]) + sum(_size(_part(batch, start)) for batch, start in starts.items())
        while keep and live[keep - 1] <= following:
            keep -= 1
            following += live[keep]
        for stored in reversed(objects[keep:]):
            starts |= {batch: start for batch, start in stored.starts.items() if batch in still_open}

        self._objects = objects[:keep] + ([self._write_object(starts)] if starts else [])
        self._carried = {batch: batch.mark() for batch in batches}
        return [stored.name for stored in self._objects]

    def _write_object(self, starts: dict[Batch, Mark]) -> _Object:
        parts = {batch: _part(batch, start) for batch, start in starts.items()}

        def content() -> Iterator[bytes]:
            yield dump(list(parts.values())) + b"\n"
            for batch, start in starts.items():
                yield from read_chunks(batch.path, batch.member_ends[start.members], batch.member_ends[-1])

        name = f"{CARRY}/{self._names.next()}"
        self._layout.store.write(self._layout.path(name), content())
        return _Object(name, starts, {batch: _size(part) for batch, part in parts.items()})

    def _load_object(self, name: str, batches: dict[str, Batch]) -> _Object:
        stored = _Object(name, {}, {})
        for part, members in _read_parts(self._layout, name):
            if part.batch not in batches:
                # It stands in for a batch that was sealed, so that the dead weight is known.
                stored.sizes[Batch(part.batch, (None, ""), "")] = _size(part)
                continue
            batch = batches[part.batch]
            stored.starts[batch], stored.sizes[batch] = batch.mark(), _size(part)
            for member in members:
                batch.append_member(member)
            batch.records += part.records
            batch.members += len(part.members)
            batch.spooled_bytes += part.plain_bytes
            batch.inputs |= dict.fromkeys(part.inputs)
            batch.merges |= dict.fromkeys(part.merges)
        return stored


def carried_lines(layout: Layout, head: Head) -> Iterator[list[bytes]]:
    """The records of a stage's open batches, for those who only read its state."""
    still_open = {batch.id for batch in head.open_batches}
    for name in head.carry:
        for part, members in _read_parts(layout, name):
            if part.batch in still_open:
                yield from (split_lines(gzip.decompress(member)) for member in members)


def _read_parts(layout: Layout, name: str) -> Iterator[tuple[Part, Iterator[bytes]]]:
    with io.BufferedReader(layout.store.open(layout.path(name))) as file:

        def read_member(size: int) -> bytes:
            if len(member := file.read(size)) < size:
                raise ValueError("it is cut short")
            return member

        for part in msgspec.convert(json.loads(file.readline()), list[Part]):
            members = map(read_member, part.members)
            yield part, members
            deque(members, maxlen=0)


def _part(batch: Batch, start: Mark) -> Part:
    return Part(
        batch.id,
        batch.records - start.records,
        batch.spooled_bytes - start.spooled_bytes,
        [end - begin for begin, end in pairwise(batch.member_ends[start.members :])],
        list(islice(batch.inputs, start.inputs, None)),
        list(islice(batch.merges, start.merges, None)),
    )


def _size(part: Part) -> int:
    return sum(part.members) + _PART_OVERHEAD_BYTES * (1 + len(part.inputs) + len(part.merges))
