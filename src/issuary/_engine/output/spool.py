"""The owner's list of pieces: where each batch's records wait on local disk. The owner itself moves no bytes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from issuary._engine.blocks.pool import BlockRef, Pool
from issuary._engine.output.batch import Batch
from issuary._engine.output.joining import Contents
from issuary._engine.output.pieces import (
    PIECE,
    Piece,
    Pieces,
    read_pieces,
    room_for_encoded,
    write_at,
    write_block,
)
from issuary._formats.spans import Positions, distinct
from issuary._futures import Writes
from issuary._limits import limits
from issuary._signals import stop_request
from issuary._state.state_files import delete_with

_MOST_BATCHES_IN_A_SHARE = 256
_MOST_WRITES_ON_THEIR_WAY = 8


class Placement(NamedTuple):
    """Where a block's records go."""

    batches: list[Batch]
    """One for each piece, in the order of their numbers."""
    sizes: Positions
    piece_numbers: Positions
    """For each record. It is -1 for one that is not written."""


class _SpoolFile:
    """A spool file, which lasts as long as the spool, its savepoint or a task needs it."""

    def __init__(self, path: str, size: int) -> None:
        self.path, self.size = path, size
        delete_with(self, path)


class Share(NamedTuple):
    """Some batches with all their pieces: a task's worth."""

    batches: list[Batch]
    pieces: Pieces
    files: dict[int, _SpoolFile]
    writes: list[Future[None]]
    """The writes that must be done before the pieces are read."""

    def arguments(self) -> tuple[list[Contents], Pieces, dict[int, str]]:
        """Return the arguments for a task in `joining.py`."""
        return list(map(Contents.of, self.batches)), self.pieces, {n: file.path for n, file in self.files.items()}


class Spool:
    """A part of the stage. A failed write surfaces in a later call."""

    def __init__(self, pool: Pool, new_path: Callable[[], str]) -> None:
        self._pool = pool
        self._new_path = new_path
        self._numbers = itertools.count()
        self._pieces: list[Pieces] = []
        self._files: dict[int, _SpoolFile] = {}
        self._count = self._bytes = 0
        self._lines: list[tuple[int, bytes]] = []
        """The lines that came singly, each with its batch's number. They become pieces when there are enough."""
        self._line_bytes = 0
        self._writes = Writes()
        self.savepoint()

    @property
    def is_full(self) -> bool:
        return self._count > limits.spool_pieces or self._bytes > limits.spool_bytes

    def add_block(self, block: BlockRef, placement: Placement, positions: Positions | None, codec: str | None) -> None:
        """The placement is for the records at these positions, or for all. With a `codec`, the lines are final."""
        batches, sizes, piece_numbers = placement
        if not batches:
            return
        self.write_lines()
        average = int(sizes.sum()) // len(sizes)
        is_worth_a_write_each = len(batches) <= limits.direct_pieces or average >= limits.encoded_piece_bytes
        if codec == "" and is_worth_a_write_each and not any(batch.has_pieces for batch in batches):
            places = [(batch.path, batch.file_bytes, size) for batch, size in zip(batches, sizes.tolist(), strict=True)]
            for batch, (_, _, size) in zip(batches, places, strict=True):
                batch.file_bytes += size
        else:
            codec = codec if average >= limits.encoded_piece_bytes else None
            for batch in batches:
                batch.has_pieces = True
            path, offsets = self._add_pieces([batch.number for batch in batches], sizes, bool(codec))
            places = (
                list(zip(itertools.repeat(path), offsets.tolist(), sizes.tolist()))
                if codec
                else [(path, 0, int(sizes.sum()))]
            )
        # As unsigned numbers, -1 sorts last.
        numbers = piece_numbers.astype(np.uint16 if len(batches) < (1 << 16) - 1 else np.uint32)
        if positions is not None:
            all_numbers = np.full(len(block.summary().keys.sizes), -1).astype(numbers.dtype)
            all_numbers[positions], numbers = numbers, all_numbers
        self._note_write(block.call(write_block, numbers, places, codec))

    def add_line(self, batch: Batch, line: bytes) -> bool:
        """Say whether there are enough for `write_lines`."""
        batch.has_pieces = True
        self._lines.append((batch.number, line))
        self._line_bytes += len(line)
        return self._line_bytes >= limits.least_block_bytes

    def write_lines(self) -> None:
        if self._lines:
            by_batch: dict[int, list[bytes]] = {}
            for number, line in self._lines:
                by_batch.setdefault(number, []).append(line)
            self._lines, self._line_bytes = [], 0
            contents = [b"".join(by_batch[number]) for number in sorted(by_batch)]
            path, _ = self._add_pieces(sorted(by_batch), np.array(list(map(len, contents))), False)
            self._note_write(self._pool.threads.submit(write_at, path, 0, b"".join(contents)))

    def _add_pieces(self, batch_numbers: list[int], sizes: Positions, are_encoded: bool) -> tuple[str, Positions]:
        number, rooms = next(self._numbers), room_for_encoded(sizes) if are_encoded else sizes
        pieces = np.empty(len(sizes), PIECE)
        pieces["batch"], pieces["file"], pieces["size"], pieces["is_encoded"] = (
            batch_numbers,
            number,
            sizes,
            are_encoded,
        )
        pieces["offset"] = offsets = rooms.cumsum() - rooms
        file = _SpoolFile(self._new_path(), int(sizes.sum()))
        self._pieces, self._files = [*self._pieces, pieces], {**self._files, number: file}
        self._count, self._bytes = self._count + len(pieces), self._bytes + file.size
        return file.path, offsets

    def _note_write(self, write: Future[None]) -> None:
        self._writes.add(write, most_left=_MOST_WRITES_ON_THEIR_WAY + self._pool.processes)

    def wait(self) -> None:
        self._writes.wait()

    def take(self, batches: Iterable[Batch]) -> list[Share]:
        """Hand these batches' pieces over."""
        if not (batches := sorted(batches, key=lambda batch: batch.number)):
            return []
        numbers, everything = np.array([batch.number for batch in batches]), self._all_pieces()
        is_taken = np.isin(everything["batch"], numbers, kind="table" if numbers[-1] < 1 << 24 else None)
        taken, files = everything[is_taken], self._files
        taken = taken[taken["batch"].argsort(kind="stable")]
        self._keep(everything[~is_taken])

        starts = np.append(taken["batch"].searchsorted(numbers), len(taken))
        work = np.cumsum([max(batch.plain_bytes, limits.gather_bytes // _MOST_BATCHES_IN_A_SHARE) for batch in batches])
        cuts = [0, *(np.diff((work - 1) // max(1, limits.gather_bytes // 2)).nonzero()[0] + 1).tolist(), len(batches)]
        shares = []
        for first, last in pairwise(cuts):
            pieces = taken[starts[first] : starts[last]]
            own_files = {number: files[number] for number in distinct(pieces["file"])}
            shares.append(Share(batches[first:last], pieces, own_files, list(self._writes)))
        for batch in batches:
            batch.has_pieces = False
        return shares

    def pieces_of(self, batch: Batch) -> Iterator[Piece]:
        """Read a batch's pieces in this process. They stay in the spool."""
        with stop_request.shield():
            self._keep(everything := self._all_pieces(writes_lines=False))
            files, lines = self._files, [line for number, line in self._lines if number == batch.number]
            self.wait()
        yield from read_pieces(
            everything[everything["batch"] == batch.number], {n: file.path for n, file in files.items()}
        )
        if lines:
            yield Piece(batch.number, False, b"".join(lines))

    def numbers_with_pieces(self) -> set[int]:
        return {
            *(number for number, _ in self._lines),
            *(n for pieces in self._pieces for n in distinct(pieces["batch"])),
        }

    def _all_pieces(self, writes_lines: bool = True) -> Pieces:
        if writes_lines:
            self.write_lines()
        return np.concatenate(self._pieces) if self._pieces else np.empty(0, PIECE)

    def _keep(self, pieces: Pieces) -> None:
        self._pieces, self._count = [pieces], len(pieces)
        self._files = {number: self._files[number] for number in distinct(pieces["file"])}
        self._bytes = sum(file.size for file in self._files.values())

    def savepoint(self) -> None:
        """Nothing that is saved here is changed in place, but that the list of lines grows."""
        self._saved = (
            self._pieces,
            self._files,
            self._count,
            self._bytes,
            self._lines,
            len(self._lines),
            self._line_bytes,
        )

    def rollback(self) -> None:
        self.wait()
        self._pieces, self._files, self._count, self._bytes, self._lines, count, self._line_bytes = self._saved
        del self._lines[count:]
