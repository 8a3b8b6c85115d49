"""Reading another stage's history instead of its batch files, which the next stage may have drained long ago."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from issuary._engine.blocks.ids import all_to_utf8, fingerprints
from issuary._engine.files.reading import line_blocks, read_file
from issuary._engine.history.history import open_segments
from issuary._engine.history.index import IdIndex
from issuary._engine.history.segments import Segment, days_in, runs_of, select
from issuary._engine.output.checkpoint import carried_lines
from issuary._engine.output.publishing import destination_of
from issuary._formats.fields import stamped_ids
from issuary._state.states import State, keeping_up
from issuary.errors import MissingFileError, NotReadyError, StateError


class SharedHistory(NamedTuple):
    """The history that is borrowed from another stage."""

    ids: list[Segment]
    files: IdIndex
    """The marks of the batch files whose ids are in `ids`."""


def borrow(state: State, first_day: int, scratch: str | None) -> SharedHistory | None:
    """Open the ids that another stage has published. None if its history holds other ids too."""
    try:
        return keeping_up(
            state, lambda state: _borrow(state, first_day, scratch) if state.head.has_shareable_ids else None
        )
    except (StateError, MissingFileError):
        raise StateError(
            f"The ids of the stage in {state.layout.folder} cannot be loaded, and would be written again. "
            "Start again, or move that folder away."
        ) from None


def _borrow(state: State, first_day: int, scratch: str | None) -> SharedHistory:
    layout, head = state
    unpublished = IdIndex(None, scratch)
    for lines in _unpublished_lines(state):
        unpublished.add_many(fingerprints(all_to_utf8(stamped_ids(lines))))
    unpublished.savepoint()
    held_back = unpublished.prepare()

    ids = []
    for segment in open_segments(layout, head.ids, first_day, scratch):
        if any(days_in([segment], run.fingerprints).any() for run in runs_of(held_back)):
            ids += select([segment], lambda run: run.where(days_in(held_back, run.fingerprints) == 0), scratch)
        else:
            ids.append(segment)
    files = IdIndex(head.days, scratch, capacity=1)
    files.load(open_segments(layout, head.files, files.first_day, scratch))
    return SharedHistory(ids, files)


def _unpublished_lines(state: State) -> Iterator[list[bytes]]:
    """Yield the records that are committed but not published. They never come out unless the stage runs again."""
    layout, head = state
    yield from carried_lines(layout, head)
    for delivery in head.outbox:
        if delivery.kind == "batch" and not layout.store.stat(destination_of(layout, delivery)):
            with suppress(NotReadyError):
                yield from line_blocks(read_file(layout.store, layout.path(delivery.staged)))
