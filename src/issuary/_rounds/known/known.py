"""The known records as a part of the stage: their packs, their index, and a mark for each row of that."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from issuary._engine.blocks.ids import Fingerprints, all_to_utf8, fingerprints, sorting_order
from issuary._formats.compression import decoded, encoded
from issuary._formats.spans import Mask, Positions, distinct
from issuary._limits import limits
from issuary._rounds.known.marks import DEAD, LISTED, Marks, is_live, is_needed, is_recently_gone
from issuary._rounds.known.packs import Frames
from issuary._rounds.known.runs import ROW, IndexRun, Rows, ranges_of
from issuary._state.head import Head
from issuary._state.rounds import KnownRef, PackRef
from issuary._state.state_files import StateFile, StateFiles, append_to

_MOST_SMALL_PACKS = 8


class Pack(NamedTuple):
    """A file of records, and how many of them are still those of a live row."""

    file: StateFile
    lines: int = 0
    live_lines: int = 0
    plain_bytes: int = 0


class Known:
    """The known records of a stage, with their index.

    A row's *handle* is its position in all runs taken together. Handles are valid until the runs are merged.
    """

    def __init__(self, files: StateFiles, ref: KnownRef) -> None:
        self._files = files
        self._packs = {
            number: Pack(StateFile(pack.file), pack.lines, pack.live_lines, pack.plain_bytes)
            for number, pack in ref.packs.items()
        }
        self.delivered_fields = ref.chosen, ref.dropped
        self._sources = dict(zip(ref.sources, count()))
        self._stored_marks = StateFile(ref.marks) if ref.marks else None
        runs = list(map(StateFile, ref.runs))
        files.fetch(runs)
        self._runs = list(map(IndexRun, runs))
        self.marks: Marks = np.frombuffer(
            bytearray(decoded(files.read(self._stored_marks)) if self._stored_marks else b""), "<u2"
        )
        """The mark of each row, by handle. Change them only through `mark`, so that they can be rolled back."""
        self._added: list[tuple[Rows, Marks]] = []
        self._unfinished_runs = 0
        self._rejected: list[str] = []
        self._open_pack: tuple[int, int] | None = None
        """The number and the size of the pack that is being filled."""
        self.savepoint()

    @property
    def sources(self) -> list[str]:
        return list(self._sources)

    @property
    def has_rows(self) -> bool:
        return bool(self._runs)

    def source_numbers(self, sources: list[str]) -> NDArray[np.uint32]:
        return np.array([self._sources.setdefault(source, len(self._sources)) for source in sources], np.uint32)

    # Reading

    def handles_of(self, batch: Fingerprints) -> Positions:
        """The handle of each id's live row, or -1 for an id that is not known."""
        return self._find(batch, is_live)

    def handles_of_gone(self, batch: Fingerprints) -> Positions:
        """The handles of the ids in the batch that have gone in the last few rounds."""
        handles = self._find(batch, is_recently_gone)
        return handles[handles >= 0]

    def _find(self, batch: Fingerprints, is_wanted: Callable[[Marks], Mask]) -> Positions:
        handles, asking = np.full(len(batch.high), -1), np.arange(len(batch.high))
        for first, run in islice(self._placed_runs(), len(self._runs) - self._unfinished_runs):
            positions = run.positions_of(batch.take(asking))
            is_found = (positions >= 0) & is_wanted(self.marks.take(positions + first))
            handles[asking[is_found]] = positions[is_found] + first
            asking = asking[~is_found]
        return handles

    def rows_at(self, handles: Positions) -> Rows:
        rows = np.empty(len(handles), ROW)
        for first, run in self._placed_runs():
            own = ((handles >= first) & (handles < first + len(run.rows))).nonzero()[0]
            rows.put(own, run.rows.take(handles[own] - first))
        return rows

    def steps(self) -> Iterator[tuple[slice, Rows]]:
        """Yield all rows, dead ones too, a bounded number at a time, with their handles."""
        for first, run in self._placed_runs():
            for start, rows in run.steps():
                yield slice(first + start, first + start + len(rows)), rows
            run.release_pages()

    def in_pack_order(
        self, is_wanted: Callable[[Rows, Marks], Mask] | None, packs: list[int] | None = None
    ) -> Iterator[Positions]:
        """Yield the handles of the wanted live rows in their packs' order, a block's worth of records at a time."""
        for group in self._groups_of(list(self._packs) if packs is None else packs):
            handles, places = [], []
            in_group = np.zeros(1 << 16, bool)
            in_group[group] = True
            for step, rows in self.steps():
                marks = self.marks[step]
                own = (
                    in_group[rows["pack"]] & is_live(marks) & (is_wanted(rows, marks) if is_wanted else True)
                ).nonzero()[0]
                own_rows = rows.take(own)
                ranks = np.zeros(1 << 16, np.uint64)
                ranks[group] = np.arange(len(group))
                handles.append(own + step.start)
                places.append(
                    ranks[own_rows["pack"]] << 48 | own_rows["offset"].astype(np.uint64) << 16 | own_rows["line"]
                )
            ordered = np.concatenate(handles)[np.concatenate(places).argsort()]
            line_bytes = max(self._packs[number].plain_bytes // self._packs[number].lines for number in group)
            size = max(1, limits.least_block_bytes // line_bytes)
            yield from (ordered[start : start + size] for start in range(0, len(ordered), size))

    def paths_for(self, rows: Rows) -> dict[int, str]:
        """Fetch the packs that hold these rows' records, and return their local paths for `lines_at`."""
        files = {number: self._packs[number].file for number in distinct(rows["pack"])}
        self._files.fetch(files.values())
        return {number: file.path for number, file in files.items()}

    def fetch_packs(self) -> None:
        self._files.fetch(pack.file for pack in self._packs.values())

    def _groups_of(self, packs: list[int]) -> Iterator[list[int]]:
        """Split the packs into groups whose handles fit in memory. Each group costs one pass over the index."""
        group, size = list[int](), 0
        for number in packs:
            if group and size + self._packs[number].live_lines > limits.recent_ids:
                yield group
                group, size = [], 0
            group.append(number)
            size += self._packs[number].live_lines
        if size:
            yield group

    def _placed_runs(self) -> Iterator[tuple[int, IndexRun]]:
        first = 0
        for run in self._runs:
            yield first, run
            first += len(run.rows)

    # Changing

    def mark(self, handles: Positions | slice, marks: Marks | np.uint16) -> None:
        earlier = self.marks[handles].copy()
        if (earlier != marks).any():
            if self.marks is self._saved[2]:  # A rollback discards any later array whole.
                self._undo.append((handles if isinstance(handles, slice) else handles.astype(np.uint32), earlier))
            self.marks[handles] = marks
            self._stored_marks = None

    def add_mark(self, handles: Positions, bit: np.uint16) -> None:
        self.mark(handles, self.marks.take(handles) | bit)

    def note_rejected(self, item_id: str) -> None:
        self._rejected.append(item_id)
        if len(self._rejected) >= limits.queued_ids:
            self.mark_rejected()

    def mark_rejected(self) -> None:
        """Mark the rejected ids that were noted as `LISTED`, in one lookup. Call it before their marks are read."""
        ids, self._rejected = self._rejected, []
        if ids:
            handles = self.handles_of(fingerprints(all_to_utf8(ids)))
            self.add_mark(handles[handles >= 0], LISTED)

    def remove(self, handles: Positions) -> None:
        self._count_live(self.rows_at(handles), -1)
        self.mark(handles, DEAD)

    def let_go(self, handles: Positions) -> None:
        """Remove the records of missing ids. Their rows stay, as those of ids that have recently gone."""
        self._count_live(self.rows_at(handles), -1)
        self.add_mark(handles, DEAD)

    def add(self, rows: Rows, marks: Marks, frames: Frames | None = None) -> None:
        """Add rows, with their records if `frames` is given. Lookups find the rows only after `finish_adding`."""
        if len(rows) and frames:
            rows["pack"], offset = self._append(frames)
            rows["offset"], rows["line"] = frames.offsets + offset, frames.lines
        self._count_live(rows, 1)
        self._added.append((rows, marks))
        if sum(len(rows) for rows, _ in self._added) >= limits.recent_ids // 2:
            self._write_run()

    def finish_adding(self) -> None:
        """Write the added records into the index. Handles that were taken before this call become invalid."""
        self._write_run()
        self._open_pack = None
        self._unfinished_runs = 0
        self._packs = {number: pack for number, pack in self._packs.items() if pack.live_lines}
        sizes = [np.count_nonzero(is_needed(self.marks[first:][: len(run.rows)])) for first, run in self._placed_runs()]
        for position, run in enumerate(self._runs):
            if 3 * sizes[position] < 2 * len(run.rows) or 2 * sum(sizes[position + 1 :]) > sizes[position]:
                self._merge_from(position)
                return

    def wasteful_packs(self) -> list[int]:
        """The packs that are worth rewriting: those that are a third dead, and the small ones once there are many."""
        small = [number for number, pack in self._packs.items() if 16 * pack.plain_bytes < limits.pack_bytes]
        is_crowded = len(small) > _MOST_SMALL_PACKS
        return [
            n for n, pack in self._packs.items() if 3 * pack.live_lines < 2 * pack.lines or (is_crowded and n in small)
        ]

    def _count_live(self, rows: Rows, sign: int) -> None:
        counts = np.bincount(rows["pack"])
        for number in counts.nonzero()[0].tolist():
            pack = self._packs[number]
            self._packs[number] = pack._replace(live_lines=pack.live_lines + sign * counts.item(number))

    def _append(self, frames: Frames) -> tuple[int, int]:
        if not self._open_pack or self._packs[self._open_pack[0]].plain_bytes >= limits.pack_bytes:
            self._open_pack = next(number for number in count() if number not in self._packs), 0
            self._packs[self._open_pack[0]] = Pack(self._files.new())
        number, offset = self._open_pack
        pack = self._packs[number]
        append_to(pack.file, [frames.content])
        self._packs[number] = pack._replace(
            lines=pack.lines + frames.all_lines, plain_bytes=pack.plain_bytes + frames.plain_bytes
        )
        self._open_pack = number, offset + len(frames.content)
        return number, offset

    def _write_run(self) -> None:
        added, self._added = self._added, []
        if any(len(rows) for rows, _ in added):
            rows, marks = _sorted(added)
            self._runs = [*self._runs, IndexRun(self._files.new([rows.view(np.uint8).data]))]
            self._unfinished_runs += 1
            self.marks = np.concatenate([self.marks, marks])
            self._stored_marks = None

    def _merge_from(self, position: int) -> None:
        placed = list(self._placed_runs())[position:]
        file = self._files.new()
        all_marks = [self.marks[: placed[0][0]]]
        for pieces in ranges_of([run for _, run in placed]):
            parts = [
                (run.rows[piece], self.marks[first:][piece]) for (first, run), piece in zip(placed, pieces, strict=True)
            ]
            rows, marks = _sorted([(rows.compress(is_needed(marks)), marks[is_needed(marks)]) for rows, marks in parts])
            append_to(file, [rows.view(np.uint8).data])
            all_marks.append(marks)
            for _, run in placed:
                run.release_pages()
        self._runs = self._runs[:position] + ([IndexRun(file)] if any(map(len, all_marks[1:])) else [])
        self.marks = np.concatenate(all_marks)
        self._stored_marks = None

    # As a part of the stage

    def savepoint(self) -> None:
        self.mark_rejected()
        self._undo: list[tuple[NDArray[np.uint32] | slice, Marks]] = []
        self._saved = self._runs, dict(self._packs), self.marks, self._stored_marks

    def rollback(self) -> None:
        self._runs, self._packs, self.marks, self._stored_marks = self._saved
        for handles, earlier in reversed(self._undo):
            self.marks[handles] = earlier
        self._added, self._rejected = [], []
        self._open_pack = None
        self._unfinished_runs = 0
        self.savepoint()

    def store_in(self, head: Head) -> None:
        if self._runs and not self._stored_marks:
            self._stored_marks = self._files.new([encoded(self.marks.view(np.uint8).data, "zst")])
        marks = [self._stored_marks] if self._stored_marks else []
        packs = self._packs
        refs = iter(
            self._files.store([*(run.file for run in self._runs), *(pack.file for pack in packs.values()), *marks])
        )
        head.known = KnownRef(
            runs=[next(refs) for _ in self._runs],
            packs={number: PackRef(next(refs), *pack[1:]) for number, pack in packs.items()},
            marks=next(refs, None),
            sources=list(self._sources),
            chosen=self.delivered_fields[0],
            dropped=self.delivered_fields[1],
        )


def _sorted(parts: list[tuple[Rows, Marks]]) -> tuple[Rows, Marks]:
    rows, marks = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = sorting_order(np.ascontiguousarray(rows["high"]))
    return rows.take(order), marks.take(order)
