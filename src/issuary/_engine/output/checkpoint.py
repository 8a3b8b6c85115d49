"""The stored copy of the unstaged batches, the *carry*, by which a commit keeps them without publishing them."""

import io
import json
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.block import QueueKey
from issuary._engine.output.batch import Batch, Mark
from issuary._engine.output.queues import Queues
from issuary._formats.compression import plain_content
from issuary._formats.lines import as_lines, blocks_of_lines
from issuary._formats.shape import look_like_aliases
from issuary._state.head import CarryRef, Head, OpenBatch, dump
from issuary._state.layout import CARRY, Layout, ObjectNames
from issuary._storage.local import read_chunks
from issuary._storage.store import CHUNK_BYTES
from issuary.errors import MissingFileError, StateError

_GAIN_OVERHEAD_BYTES = 100


class Gain(msgspec.Struct):
    """What one batch gained. A carry file is a line with a JSON list of these, and then their bytes."""

    batch: str
    records: int
    plain_bytes: int
    members: list[int]
    """The sizes of stretches that follow one another in the batch's own file."""
    inputs: list[str]
    merges: list[tuple[int, str]]
    """The amendments, each after the number of its record."""


class _CarryFile(NamedTuple):
    """A stored carry file: where each batch's gain in it starts, and how large that is."""

    ref: CarryRef
    starts: dict[Batch, Mark]
    sizes: dict[Batch | str, int]


class Checkpoint:
    """Stores what the batches gain from commit to commit, and restores them."""

    def __init__(self, layout: Layout, names: ObjectNames, queues: Queues) -> None:
        self._layout, self._names, self._queues = layout, names, queues
        self._files: list[_CarryFile] = []
        self._carried: dict[Batch, Mark] = {}

    def load(self, head: Head) -> list[Batch]:
        """Rebuild the batches and their own files."""
        batches = {b.id: self._queues.restored(b.id, _key_of(b), b.codec) for b in head.open_batches}
        for ref in head.carry:
            try:
                self._files.append(self._load_file(ref, batches))
            except (ValueError, MissingFileError) as error:
                raise StateError(
                    f"{self._layout.path(ref.name)} is missing or damaged ({error}). Restore it, or move the stage's "
                    "folder away: the inputs that its records came from have not been retired."
                ) from None
        for stored in head.open_batches:
            batch = batches[stored.id]
            blocks = (as_lines(bytes(block)) for block in self._queues.blocks_of(batch))
            batch.opened_at = stored.opened_at
            batch.has_aliases = (
                all(map(look_like_aliases, blocks)) if stored.has_aliases is None else stored.has_aliases
            )
        self._carried = {batch: batch.mark() for batch in batches.values()}
        return list(batches.values())

    def store(self, batches: list[Batch]) -> list[CarryRef]:
        """Store what the batches gained, which must all be in their own files, and list the files that hold them."""
        still_open = set(batches)
        starts = {batch: self._carried.get(batch, Mark()) for batch in batches}
        starts = {batch: start for batch, start in starts.items() if start != batch.mark()}
        files = [stored for stored in self._files if not still_open.isdisjoint(stored.starts)]
        live = [sum(size for batch, size in stored.sizes.items() if batch in still_open) for stored in files]

        # The last files are written again with the new one while they are no larger than what follows them, and
        # all from the first that is mostly dead. So there are few, and a record is rewritten few times.
        keep = next((n for n, stored in enumerate(files) if 2 * live[n] < sum(stored.sizes.values())), len(files))
        following = sum(live[keep:]) + sum(_size(_gain(batch, start)) for batch, start in starts.items())
        while keep and live[keep - 1] <= following:
            keep -= 1
            following += live[keep]
        for stored in reversed(files[keep:]):
            starts |= {batch: start for batch, start in stored.starts.items() if batch in still_open}

        self._files = files[:keep] + ([self._write_file(starts)] if starts else [])
        self._carried = {batch: batch.mark() for batch in batches}
        return [stored.ref for stored in self._files]

    def _write_file(self, starts: dict[Batch, Mark]) -> _CarryFile:
        gains, digest = {batch: _gain(batch, start) for batch, start in starts.items()}, xxh3_64()

        def content() -> Iterator[bytes]:
            digest.update(first_line := dump(list(gains.values())) + b"\n")
            yield first_line
            for batch, start in starts.items():
                for chunk in read_chunks(batch.path, start.file_bytes, batch.file_bytes):
                    digest.update(chunk)
                    yield chunk

        name = f"{CARRY}/{self._names.next()}"
        self._layout.store.write(self._layout.path(name), content())
        return _CarryFile(
            CarryRef(name, digest.hexdigest()), starts, {batch: _size(gain) for batch, gain in gains.items()}
        )

    def _load_file(self, ref: CarryRef, batches: dict[str, Batch]) -> _CarryFile:
        stored = _CarryFile(ref, {}, {})
        for gain, chunks in _read_gains(self._layout, ref):
            if not (batch := batches.get(gain.batch)):
                stored.sizes[gain.batch] = _size(gain)  # It was sealed since, and is dead weight.
                continue
            stored.starts[batch], stored.sizes[batch] = batch.mark(), _size(gain)
            with disk_errors("write", batch.path), open(batch.path, "ab") as file:
                file.writelines(chunks)
            batch.records += gain.records
            batch.plain_bytes += gain.plain_bytes
            batch.file_bytes += sum(gain.members)
            batch.appends += len(gain.members)
            batch.inputs |= dict.fromkeys(gain.inputs)
            batch.amendments |= dict.fromkeys((record, text.encode()) for record, text in gain.merges)
        return stored


def carried_lines(layout: Layout, head: Head) -> Iterator[list[bytes]]:
    """The records of a stage's unstaged batches, for those who only read its state."""
    still_open = {batch.id for batch in head.open_batches}
    for ref in head.carry:
        for gain, chunks in _read_gains(layout, ref):
            if gain.batch in still_open:
                stored: Any = io.BytesIO(b"".join(chunks))
                blocks = blocks_of_lines(plain_content(stored, sum(gain.members)), has_limit=False)
                yield from (as_lines(bytes(block)) for block in blocks)


def _read_gains(layout: Layout, ref: CarryRef) -> Iterator[tuple[Gain, Iterator[bytes]]]:
    """Yield the gains in a carry file. If it is damaged, raise `ValueError`, at the latest after the last one."""
    with io.BufferedReader(layout.store.open(layout.path(ref.name))) as file:
        digest = xxh3_64(first_line := file.readline())

        def chunks_of(size: int) -> Iterator[bytes]:
            while size:
                if not (chunk := file.read(min(size, CHUNK_BYTES))):
                    raise ValueError("it is cut short")
                digest.update(chunk)
                size -= len(chunk)
                yield chunk

        for gain in msgspec.convert(json.loads(first_line), list[Gain]):
            chunks = chunks_of(sum(gain.members))
            yield gain, chunks
            deque(chunks, maxlen=0)
    if ref.digest not in ("", digest.hexdigest()):
        raise ValueError("its checksum differs")


def _key_of(batch: OpenBatch) -> QueueKey:
    return (batch.slot, batch.source, batch.partition) if batch.partition else (batch.slot, batch.source)


def _gain(batch: Batch, start: Mark) -> Gain:
    size, appends = batch.file_bytes - start.file_bytes, batch.appends - start.appends
    return Gain(
        batch.id,
        batch.records - start.records,
        batch.plain_bytes - start.plain_bytes,
        [size, *[0] * (appends - 1)] if size else [],
        list(islice(batch.inputs, start.inputs, None)),
        [(record, text.decode()) for record, text in islice(batch.amendments, start.amendments, None)],
    )


def _size(gain: Gain) -> int:
    return sum(gain.members) + _GAIN_OVERHEAD_BYTES * (1 + len(gain.inputs) + len(gain.merges))
