"""A set of segments that is kept small in number, without keeping the stage waiting."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError

from issuary._engine.history.segments import MOST_IDS, IdRun, Segment, runs_of, write_segment
from issuary._limits import limits
from issuary._signals import stop_request
from issuary.errors import StorageError

logger = logging.getLogger("issuary")

FEW_SEGMENTS = 8
_PAUSE_AFTER_FAILURE_SECS = 600

StoreSegment = Callable[[Segment], None]


class _Merge:
    """A merge of several segments into one, which runs in the caller's thread or in its own."""

    def __init__(self, group: list[Segment], first_day: int, scratch: str | None, store: StoreSegment | None) -> None:
        self.group = group
        self.result: list[Segment] = []
        self.error: BaseException | None = None
        self.is_cancelled = False
        self._first_day, self._scratch, self._store = first_day, scratch, store
        self.thread = threading.Thread(target=self._run_apart, name="issuary-merge", daemon=True)

    def run(self) -> list[Segment]:
        count = sum(segment.count_from(self._first_day) for segment in self.group)
        return write_segment(self._runs(), count, self._scratch)

    def _runs(self) -> Iterator[IdRun]:
        for run in runs_of(self.group, self._first_day):
            if self.is_cancelled:
                raise CancelledError
            yield run

    def _run_apart(self) -> None:
        try:
            self.result = self.run()
            for segment in self.result:
                if self._store and not self.is_cancelled:
                    self._store(segment)
        except BaseException as error:
            self.error = error


class Tiers:
    """A set of segments. The smallest are merged until each is over twice the size of all smaller ones."""

    def __init__(self, scratch: str | None, store: StoreSegment | None = None) -> None:
        self.segments: list[Segment] = []
        self._scratch = scratch
        self._store = store
        self._merge: _Merge | None = None
        self._paused_until = 0.0

    def add(self, segments: Iterable[Segment], first_day: int) -> None:
        self.segments = [*self.segments, *segments]
        self.compact(first_day)

    def take_all(self) -> list[Segment]:
        if self._merge:
            self._merge.is_cancelled = True
            self._merge = None
        segments, self.segments = self.segments, []
        return segments

    def compact(self, first_day: int) -> None:
        """Merge the small segments, and drop expired ids.

        A segment that has wholly expired goes at once. Any other is rewritten once a quarter of it has expired.
        """
        self._collect()
        self.segments = [segment for segment in self.segments if segment.last_day >= first_day]
        busy = self._merge.group if self._merge else []
        free = sorted((segment for segment in self.segments if segment not in busy), key=lambda s: -s.count)
        total = sum(segment.count for segment in free)
        for position, segment in enumerate(free):
            if 3 * segment.count <= 2 * total or 4 * segment.count_from(first_day) < 3 * segment.count:
                merge = _Merge(free[position:], first_day, self._scratch, self._store)
                if total <= limits.inline_merge_ids:
                    self._replace(merge.group, merge.run())
                    return
                if not self._merge and total <= MOST_IDS and time.monotonic() >= self._paused_until:
                    self._merge = merge
                    merge.thread.start()
                    return
            total -= segment.count

    def catch_up(self, first_day: int) -> None:
        """Wait for merges while there are too many segments, or too many expired ids.

        Call it before closing. Otherwise a stage whose runs are all short would never finish a large merge.
        """

        def is_behind() -> bool:
            live = sum(segment.count_from(first_day) for segment in self.segments)
            return len(self.segments) > FEW_SEGMENTS or 3 * live < 2 * sum(s.count for s in self.segments)

        self.compact(first_day)
        while self._merge and is_behind() and stop_request.signal_number is None:
            self._merge.thread.join(0.1)
            self.compact(first_day)

    def _collect(self) -> None:
        if (merge := self._merge) and not merge.thread.is_alive():
            self._merge = None
            if merge.error is None:
                self._replace(merge.group, merge.result)
            elif isinstance(merge.error, StorageError):
                logger.warning("Merging the remembered ids failed, and is tried again later. %s", merge.error)
                self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE_SECS
            else:
                raise merge.error

    def _replace(self, group: list[Segment], merged: list[Segment]) -> None:
        self.segments = [segment for segment in self.segments if segment not in group] + merged
