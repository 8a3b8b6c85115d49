"""Asking about known records, and dropping them, from outside the stage."""

import tempfile
from functools import partial
from typing import NamedTuple

import numpy as np

from issuary._engine.blocks.ids import Fingerprints, fingerprints, to_utf8
from issuary._rounds.known.known import Known
from issuary._rounds.known.marks import ABSENCES_SHIFT, MISSING
from issuary._state.head import Head
from issuary._state.layout import Layout, ObjectNames
from issuary._state.state_files import StateFiles
from issuary._state.states import State, keeping_up


class Standing(NamedTuple):
    """The status of an id that was delivered and has not gone."""

    missed_rounds: int
    is_withheld: bool


def standing_of(state: State, item_id: str) -> Standing | None:
    return keeping_up(state, partial(_standing_of, item_id)) if state.head.known.runs else None


def _standing_of(item_id: str, state: State) -> Standing | None:
    with tempfile.TemporaryDirectory(prefix="issuary-") as scratch:
        known = Known(StateFiles(state.layout, scratch), state.head.known)
        if (handle := known.handles_of(fingerprints([to_utf8(item_id)]))[0]) < 0:
            return None
        return Standing(int(known.marks[handle]) >> ABSENCES_SHIFT, bool(known.marks[handle] & MISSING))


def drop_known(layout: Layout, head: Head, names: ObjectNames, scratch: str, ids: Fingerprints) -> int:
    """Store the known records without these ids, and list them in `head`. Return how many were known."""
    if not head.known.runs:
        return 0
    known = Known(StateFiles(layout, scratch, layout, names), head.known)
    found = known.handles_of(ids)
    handles = np.unique(found[found >= 0])
    if len(handles):
        known.remove(handles)
        known.finish_adding()
        known.store_in(head)
    return len(handles)
