"""Asking a stage's history about ids, and making it forget them, from outside the stage."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from issuary import _clock
from issuary._engine.blocks.ids import Fingerprints, all_to_utf8, cleaned_id, fingerprint, fingerprints
from issuary._engine.blocks.pointed_ids import with_points
from issuary._engine.clean_ids import from_stored
from issuary._engine.history.history import History, open_segments
from issuary._engine.history.index import first_day_of
from issuary._engine.history.pages import Pages
from issuary._engine.history.segments import (
    Days,
    Geometry,
    IdRun,
    Segment,
    build_segment,
    days_in,
    runs_of,
    select,
)
from issuary._formats.spans import Mask
from issuary._rounds.known.asking import drop_known
from issuary._state import claim
from issuary._state.head import Head, SegmentRef
from issuary._state.layout import Layout, ObjectNames
from issuary._state.states import State, keeping_up
from issuary.errors import StateError


def id_named(state: State, values: list[str]) -> str:
    """The id of the record whose id fields have these values."""
    return cleaned_id(values[0] if len(values) == 1 else tuple(values), from_stored(state.head.cleaning))


def day_seen(state: State, item_id: str) -> int | None:
    """The latest day on which the id was written, or None if it is not remembered. Only a few bytes are read."""
    last_day = state.head.last_day_of_pointed_ids()
    pointed = (keeping_up(state, partial(_day_seen, text)) for text in (with_points(item_id) if last_day else ()))
    earlier = (day for day in pointed if day and day <= last_day)
    return keeping_up(state, partial(_day_seen, item_id)) or max(earlier, default=None)


def _day_seen(item_id: str, state: State) -> int | None:
    layout, head = state

    def day_in(ref: SegmentRef) -> int:
        if not (entry := layout.store.stat(path := layout.path(ref.name))):
            raise StateError(f"{path} is missing. Restore it, or forget the ids with --restart.")
        pages = Pages(partial(layout.store.read, path), entry.size, path, ref.has_checksums)
        return Geometry(ref.count).day_of(pages.read, *fingerprint(item_id))

    day = max(layout.store.each(day_in, head.ids + head.loaded_ids), default=0)
    return day if day >= first_day_of(head.days, _clock.today()) else None


def joined_ids(state: State, values: list[str]) -> list[str]:
    """Group the values into ids, one value for each of the stage's id fields. Empty if they do not divide so."""
    width = len(state.head.id_fields or ())
    if not width and state.head.cleaning:
        width = 1
    if not width or len(values) % width:
        return []
    parts = [values[start : start + width] for start in range(0, len(values), width)]
    return [id_named(state, own) for own in parts] if all(map(any, parts)) else []


def days_written(state: State, ids: Fingerprints) -> Days:
    """For each id, the day on which the stage itself wrote it, or 0 if it does not remember that."""
    first_day = first_day_of(state.head.days, _clock.today())
    days = days_in(open_segments(state.layout, state.head.ids, first_day, None), ids)
    days[days < first_day] = 0
    return days


def forget(state: State, ids: list[str], days: list[int]) -> int:
    """Drop those ids, and all ids of those days, in one commit. Return how many were remembered."""
    last_day = state.head.last_day_of_pointed_ids()
    pointed = [spelling for text in ids for spelling in with_points(text)] if last_day else []
    if pointed:
        written = days_written(state, fingerprints(all_to_utf8(pointed))).tolist()
        ids = ids + [text for text, day in zip(pointed, written, strict=True) if 0 < day <= last_day]
    layout, named = state.layout, fingerprints(all_to_utf8(ids))
    with claim.claimed(layout) as (head_file, scratch):
        head = replace(head_file.head)
        count = drop_ids(layout, head, head_file.names, scratch, named, days)
        count += drop_known(layout, head, head_file.names, scratch, named)
        commit_from_outside(layout, head_file, head)
    return count


def commit_from_outside(layout: Layout, head_file: claim.HeadFile, head: Head) -> None:
    superseded = head_file.head.objects() - head.objects()
    layout.store.sync()
    head_file.swap(head)
    layout.store.each(layout.store.delete, map(layout.path, superseded))


def drop_ids(layout: Layout, head: Head, names: ObjectNames, scratch: str, ids: Fingerprints, days: list[int]) -> int:
    """Store the history without these ids and days, and list it in `head`. Return how many ids were dropped."""
    today, history = _clock.today(), History(layout, names, head.days, scratch)
    try:
        history.load(head)
        named = build_segment(ids, today, scratch)

        def is_doomed(run: IdRun) -> Mask:
            return np.isin(run.days, days) | (days_in(named, run.fingerprints) > 0)

        dropped: list[Segment] = []
        for index in (history.ids, history.loaded_ids):
            for segment in index.saved_segments.take_all():
                kept, gone = _split(segment, is_doomed, index.first_day, today, scratch)
                index.load(kept)
                dropped += gone
        history.forgotten_ids.load(named + dropped)
        if dropped:
            history.batch_ids.clear()  # Otherwise a batch that is fed in again would be retired unread.
        history.store_in(head)
    finally:
        history.close()
    return sum(segment.count for segment in dropped)


def _split(
    segment: Segment, is_doomed: Callable[[IdRun], Mask], first_day: int, today: int, scratch: str
) -> tuple[list[Segment], list[Segment]]:
    def doomed_as_of_today(run: IdRun) -> IdRun:
        run = run.take(np.flatnonzero(is_doomed(run) & (run.days >= first_day)))
        run.days[:] = today
        return run

    if not any(is_doomed(run).any() for run in runs_of([segment])):
        return [segment], []
    kept = select([segment], lambda run: run.where(~is_doomed(run)), scratch)
    return kept, select([segment], doomed_as_of_today, scratch)
