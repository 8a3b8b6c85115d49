"""All that a stage remembers as fingerprints, and how that is stored."""

import weakref
from collections import deque
from collections.abc import Iterable

from issuary import _clock
from issuary._engine.history.index import IdIndex, first_day_of
from issuary._engine.history.segments import Segment, select
from issuary._engine.history.tiers import FEW_SEGMENTS, Tiers
from issuary._state.head import Head, SegmentRef
from issuary._state.layout import IDS, Layout, ObjectNames
from issuary.errors import MissingFileError, StateError

BATCH_ID_DAYS = 7
_SMALL_CAPACITY = 1 << 12


def open_segments(layout: Layout, refs: Iterable[SegmentRef], first_day: int, scratch: str | None) -> list[Segment]:
    """Open and check the listed segments, except those whose ids have all expired."""

    def open_one(ref: SegmentRef) -> Segment:
        path = layout.path(ref.name)
        try:
            segment = Segment(layout.store.map(path, scratch), ref.count, path, ref.has_checksums)
        except (ValueError, MissingFileError):
            raise StateError(f"{path} is missing or cut short. Restore it, or forget the ids with --restart.") from None
        segment.name = ref.name
        segment.check()
        return segment

    return layout.store.each(open_one, [ref for ref in refs if ref.last_day >= first_day])


class History:
    """The fingerprints that a stage remembers: those of ids, and those of the files and batches that it knows."""

    def __init__(self, layout: Layout, names: ObjectNames | None, days: float | None, scratch: str | None) -> None:
        """`names` gives the names of new stored segments. Without it, the history is never stored."""
        self.scratch = scratch
        self.is_shareable = True
        """Whether other stages may share `ids`. They may if it holds only the `id` values of the stage's output."""
        self.complete_from = 0
        """The first day whose ids are all still there.

        Earlier ids may have expired while their files' marks have not.
        """
        self._layout = layout
        self._names = names
        self._abandoned: deque[str] = deque()
        keep = self._store_early if names else None
        self.ids = IdIndex(days, scratch, keep)
        self.loaded_ids = IdIndex(days, scratch, keep, _SMALL_CAPACITY)
        self.forgotten_ids = IdIndex(days, scratch, keep, _SMALL_CAPACITY)
        """The ids that were forgotten, each dated on that day. Files up to that day do not bring them back."""
        self.files = IdIndex(days, scratch, keep, _SMALL_CAPACITY)
        """Marks of the batch files whose ids need not be read."""
        self.batch_ids = IdIndex(BATCH_ID_DAYS, scratch, keep, _SMALL_CAPACITY)
        self._borrowed = Tiers(scratch)
        self.ids.elsewhere = [*self.loaded_ids.searched, self._borrowed]
        self._indexes = {
            name: getattr(self, name) for name in ("ids", "loaded_ids", "forgotten_ids", "files", "batch_ids")
        }

    def load(self, head: Head, restart: bool = False, layout: Layout | None = None) -> None:
        """Load the segments that the head lists, or none if one is damaged.

        Give `layout` if the head belongs to another state than the stage's own.
        """
        opened = {
            name: open_segments(layout or self._layout, getattr(head, name), index.first_day, self.scratch)
            for name, index in self._indexes.items()
            if not restart or index is self.batch_ids
        }
        for name, segments in opened.items():
            for segment in segments:
                # A segment without checksums is rewritten to gain them, and the next commit stores it.
                if self._names and not layout and not segment.has_checksums:
                    self._indexes[name].load(select([segment], lambda run: run, self.scratch))
                else:
                    self._indexes[name].load([segment])
        self.complete_from = first_day_of(head.days, _clock.today())
        self.ids.pointed_until = 0 if restart else head.last_day_of_pointed_ids()
        self.is_shareable = head.has_shareable_ids or not opened.get("ids")

    def borrow(self, segments: list[Segment]) -> None:
        """Treat another stage's ids as known during this run. Its segments are never stored with ours."""
        self._borrowed.segments = [*self._borrowed.segments, *segments]

    def clear(self) -> None:
        for index in (self.ids, self.loaded_ids, self.forgotten_ids, self.files):
            index.clear()

    def savepoint(self) -> None:
        for index in self._indexes.values():
            index.savepoint()

    def rollback(self) -> None:
        for index in self._indexes.values():
            index.rollback()

    def catch_up(self) -> None:
        for index in self._indexes.values():
            index.catch_up()

    def close(self) -> None:
        for index in self._indexes.values():
            index.close()
        self._borrowed.take_all()

    def store_in(self, head: Head) -> None:
        """Store the new segments, and list all segments in the head."""
        if len(self._borrowed.segments) > FEW_SEGMENTS:
            self._borrowed.compact(self.ids.first_day)
        prepared = {name: index.prepare() for name, index in self._indexes.items()}
        self._layout.store.each(self._store, [s for segments in prepared.values() for s in segments if not s.name])
        head.has_shareable_ids, head.pointed_until = self.is_shareable, self.ids.pointed_until
        for name, segments in prepared.items():
            setattr(head, name, [SegmentRef(s.name or "", s.count, s.last_day, s.has_checksums) for s in segments])

    def _store(self, segment: Segment) -> None:
        assert self._names
        name = f"{IDS}/{self._names.next()}"
        self._layout.store.adopt(segment.local_path, self._layout.path(name))
        segment.name = name

    def abandoned(self) -> set[str]:
        """Take the names of the stored segments that are no longer used. A head may never have listed them."""
        return {self._abandoned.popleft() for _ in range(len(self._abandoned))}

    def _store_early(self, segment: Segment) -> None:
        self._store(segment)
        weakref.finalize(segment, self._abandoned.append, segment.name or "")
