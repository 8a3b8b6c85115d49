"""Asking a stage's history about ids, and making it forget them, from outside the stage."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
from msgspec.structs import replace

from shub_workflow import _clock
from shub_workflow._engine import claim
from shub_workflow._engine.file_reader import line_blocks, read_file
from shub_workflow._engine.head import SegmentRef
from shub_workflow._engine.history import History
from shub_workflow._engine.id_index import first_day_of
from shub_workflow._engine.id_segments import Geometry, Run, Segment, build_segment, days_in, runs_of, select
from shub_workflow._engine.ids import IdFields, all_to_utf8, fingerprint, fingerprints, id_text
from shub_workflow._engine.layout import ObjectNames
from shub_workflow._engine.states import State, keeping_up
from shub_workflow._formats.formulas import unguarded
from shub_workflow._formats.reading import is_table
from shub_workflow._formats.records import Record, decode_record
from shub_workflow._formats.spans import Mask
from shub_workflow.errors import ConfigurationError, InputError, RecordError


def day_seen(state: State, item_id: str) -> int | None:
    """The latest day on which the id was written, if that is within the window. It reads only a few bytes."""
    return keeping_up(state, partial(_day_seen, item_id))


def _day_seen(item_id: str, state: State) -> int | None:
    layout, head = state

    def day_in(ref: SegmentRef) -> int:
        return Geometry(ref.count).day_of(partial(layout.store.read, layout.path(ref.name)), *fingerprint(item_id))

    day = max(layout.store.each(day_in, head.ids + head.loaded_ids), default=0)
    return day if day >= first_day_of(head.days, _clock.today()) else None


def joined_ids(state: State, values: list[str]) -> list[str]:
    """The ids that the values make, if the stage's id has several fields and they are one for each in turn."""
    width = len(state.head.id_fields or ())
    if width < 2 or len(values) % width or not all(values):
        return []
    return [id_text(tuple(values[start : start + width])) for start in range(0, len(values), width)]


def ids_in_batches(state: State, paths: list[str]) -> Iterator[str]:
    """A record's `id` or, if it was written without one, that of the stage's id fields."""
    declared = IdFields(state.head.id_fields or "id")

    def id_of(record: Record) -> str:
        return id_text(record["id"]) if state.head.stamps and "id" in record else declared.of(record)

    for path in paths:
        try:
            lines = chain.from_iterable(line_blocks(read_file(state.layout.store, path)))
            for record in map(decode_record, filter(bytes.strip, lines)):
                yield id_of(record)
                if is_table(path):
                    yield id_of({name: unguarded(text) for name, text in record.items()})
        except (InputError, RecordError) as error:
            raise ConfigurationError(f"The ids of {path} cannot be read: {error}. Name them instead.") from None


def forget(state: State, ids: list[str], days: list[int]) -> int:
    """Drop those ids, and all ids of those days, in one commit. Return how many were remembered."""
    layout, today = state.layout, _clock.today()
    with claim.claimed(layout) as (head_file, scratch):
        previous = head_file.head
        history = History(layout, ObjectNames(previous.sequence), previous.days, scratch)
        try:
            history.load(previous)
            named = build_segment(fingerprints(all_to_utf8(ids)), today, scratch)

            def is_doomed(run: Run) -> Mask:
                return np.isin(run.days, days) | (days_in(named, run.fingerprints) > 0)

            dropped: list[Segment] = []
            for index in (history.ids, history.loaded_ids):
                for segment in index.settled.take_all():
                    kept, gone = _split(segment, is_doomed, index.first_day, today, scratch)
                    index.load(kept)
                    dropped += gone
            history.forgotten_ids.load(named + dropped)
            if dropped:
                history.batch_ids.clear()  # Or a batch that is fed in again would be retired unread.
            layout.store.each(history.store, history.prepare())
            history.list_in(head := replace(previous))
            layout.store.sync()
            head_file.swap(head)
            layout.store.each(layout.store.delete, map(layout.path, previous.objects() - head.objects()))
        finally:
            history.close()
    return sum(segment.count for segment in dropped)


def _split(
    segment: Segment, is_doomed: Callable[[Run], Mask], first_day: int, today: int, scratch: str
) -> tuple[list[Segment], list[Segment]]:
    def doomed_as_of_today(run: Run) -> Run:
        run = run.take(np.flatnonzero(is_doomed(run) & (run.days >= first_day)))
        run.days[:] = today
        return run

    if not any(is_doomed(run).any() for run in runs_of([segment])):
        return [segment], []
    kept = select([segment], lambda run: run.where(~is_doomed(run)), scratch)
    return kept, select([segment], doomed_as_of_today, scratch)
