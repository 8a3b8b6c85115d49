"""The ids whose records were delivered, each with the day of its crawl. `skip_known` goes by these.

They lie in the stage's folder, as a segment like those of its history. It is replaced after the delivery's commit, so
after a kill it can only know too little. It is also no more than a hint: an id is skipped only if the stage knows it.
"""

import logging
import os
from collections.abc import Callable, Iterator

import numpy as np

from issuary import _clock
from issuary._disk_errors import disk_errors
from issuary._engine.blocks.ids import Fingerprints, digests_as_fingerprints
from issuary._engine.history.history import open_segments
from issuary._engine.history.index import first_day_of
from issuary._engine.history.segments import IdRun, Segment, build_segment, days_in, runs_of, select
from issuary._formats.spans import Mask
from issuary._limits import limits
from issuary._rounds.known.known import Known
from issuary._stages.plan import Plan
from issuary._state.head import SegmentRef
from issuary._state.layout import Layout
from issuary._state.state_files import StateFiles
from issuary._state.states import State, keeping_up, read_state
from issuary.errors import StateError
from issuary.scrapy._spool import DIGEST_BYTES

logger = logging.getLogger("issuary")

_FOLDER = "fetched"


def ids_in(path: str) -> Iterator[Fingerprints]:
    """Yield the ids in a spool's file of digests, a bounded number at a time."""
    with disk_errors("read", path), open(path, "rb") as file:
        while digests := file.read(limits.recent_ids * DIGEST_BYTES):
            yield digests_as_fingerprints([digests])


def skippable_ids(plan: Plan, days: int, scratch: str) -> list[Segment]:
    """The ids that were delivered in the last so many days, and that the stage still knows."""
    layout = plan.config.layout
    if plan.config.restart or not (state := read_state(layout.store, layout.folder)):
        return []
    if not (remembered := _stored(layout, _names_in(layout), scratch)):
        return []

    def still_known(state: State) -> list[Segment]:
        are_known, first_day = _test_of_knowing(plan, state, scratch), _first_day(days)
        return select(remembered, lambda run: run.where((run.days >= first_day) & are_known(run.fingerprints)), scratch)

    return keeping_up(state, still_known)


def remember(layout: Layout, scraped: str, exceptions: list[str], day: int, days: int, scratch: str) -> None:
    """Date the ids in the file `scraped`, unless they are in a file of `exceptions`. Drop those that have expired."""
    fresh = _without(_segments_of([scraped], day, scratch), _segments_of(exceptions, day, scratch), scratch)
    if not fresh:
        return
    names, first_day = _names_in(layout), _first_day(days)
    latest = select([*_stored(layout, names, scratch), *fresh], lambda run: _latest(run, first_day), scratch)
    _replace(layout, names, latest)


def forget(layout: Layout, path: str, scratch: str) -> None:
    """Drop the ids that are in a spool's file of digests."""
    if not (unwanted := _segments_of([path], _clock.today(), scratch)):
        return
    stored = _stored(layout, names := _names_in(layout), scratch)
    kept = _without(stored, unwanted, scratch)
    if sum(segment.count for segment in kept) < sum(segment.count for segment in stored):
        _replace(layout, names, kept)


def forget_all(layout: Layout) -> None:
    _replace(layout, _names_in(layout), [])


def _segments_of(paths: list[str], day: int, scratch: str) -> list[Segment]:
    return [segment for path in paths for ids in ids_in(path) for segment in build_segment(ids, day, scratch)]


def _without(segments: list[Segment], unwanted: list[Segment], scratch: str) -> list[Segment]:
    return select(segments, lambda run: run.where(days_in(unwanted, run.fingerprints) == 0), scratch)


def _replace(layout: Layout, names: list[str], segments: list[Segment]) -> None:
    for segment in segments:
        layout.store.adopt(segment.local_path, layout.path(f"{_FOLDER}/{segment.count}-{os.urandom(8).hex()}"))
    for name in names:
        layout.store.delete(layout.path(name))


def _first_day(days: int) -> int:
    """Today counts as one of the days, so no record gets older than that many."""
    return _clock.today() - days + 1


def _names_in(layout: Layout) -> list[str]:
    """The stored segments. Each name starts with the number of its ids. There is one, unless a run was killed."""
    names = (os.path.basename(entry.path) for entry in layout.store.list_folder(layout.path(_FOLDER)).files)
    return [f"{_FOLDER}/{name}" for name in names if name.partition("-")[0].isdecimal()]


def _stored(layout: Layout, names: list[str], scratch: str) -> list[Segment]:
    segments = []
    for name in names:
        count = int(os.path.basename(name).partition("-")[0])
        try:
            opened = open_segments(layout, [SegmentRef(name, count, _clock.today(), True)], 0, scratch)
            for _ in runs_of(opened):
                pass  # Reading a page checks it.
        except StateError:
            logger.warning("%s cannot be read, so its pages are fetched again.", layout.path(name))
        else:
            segments += opened
    return segments


def _test_of_knowing(plan: Plan, state: State, scratch: str) -> Callable[[Fingerprints], Mask]:
    """Return a function that marks the ids of which the stage has a record or, if it only dedupes, a fingerprint."""
    if plan.rounds.tracks_changes:
        known = Known(StateFiles(state.layout, scratch), state.head.known)
        return lambda ids: known.handles_of(ids) >= 0
    first_day = first_day_of(plan.config.days, _clock.today())
    history = open_segments(state.layout, state.head.ids, first_day, scratch)
    return lambda ids: days_in(history, ids) >= first_day


def _latest(run: IdRun, first_day: int) -> IdRun:
    """Keep each id once, with its latest day, unless that is before `first_day`."""
    run = run.where(run.days >= first_day)
    run = run.take(np.lexsort((run.days, run.rows["low"], run.high)))
    is_last = np.ones(len(run.high), bool)
    is_last[:-1] = (run.high[1:] != run.high[:-1]) | (run.rows["low"][1:] != run.rows["low"][:-1])
    return run.where(is_last)
