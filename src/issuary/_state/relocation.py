"""Finding a stage's state again when a folder that its name comes from was renamed or moved."""

import logging
import os
from contextlib import suppress

from issuary._state.heartbeat import read_beat
from issuary._state.inputs import INPUT_FOLDER
from issuary._state.layout import HEAD, Layout
from issuary._state.receipts import renew
from issuary._state.states import State, states_in
from issuary._storage.paths import STATE_SUFFIX, bucket_of, canonical, shown
from issuary.errors import ConfigurationError, StateError

logger = logging.getLogger("issuary")


def earlier_state(layout: Layout, input_folder: str, slot: str | None, has_history: bool) -> State | None:
    """For a stage that drains a folder and has no state yet: the one that it had under another name.

    If one may be that, but may as well be another stage's, and its ids would be missed, this refuses.
    """
    store, input_folder = layout.store, canonical(input_folder)
    if store.stat(layout.path(HEAD)):
        return None
    roots = [layout.root]
    if layout.root == input_folder + STATE_SUFFIX and not bucket_of(input_folder):
        with suppress(OSError):
            parent = os.path.dirname(input_folder)
            roots += [os.path.join(parent, name) for name in sorted(os.listdir(parent)) if name.endswith(STATE_SUFFIX)]
    others = []
    for root in dict.fromkeys(roots):
        with suppress(StateError):
            others += [(state, *_input_of(state)) for state in states_in(store, [root])]
    others = [(state, folder, its_slot) for state, folder, its_slot in others if folder and its_slot == slot]

    for state, folder, _ in others:
        output_has_gone = _has_gone(state, state.layout.output)
        # A state beside our output, whose own output has gone, was renamed together with it.
        same_output = state.layout.output == layout.output or (
            output_has_gone and layout.root == layout.output + STATE_SUFFIX
        )
        if folder == input_folder and (same_output or (output_has_gone and state.head.balance.written)):
            return state
        if same_output and (_has_gone(state, folder) or _inputs_have_moved(state, folder, input_folder)):
            return state
    for state, folder, _ in others:
        if has_history and state.layout.output == layout.output and state.head.ids and not state.head.has_shareable_ids:
            raise ConfigurationError(
                f"{shown(state.layout.folder)} remembers the ids that were written to {shown(layout.output)} from "
                f"{shown(folder)}, and this stage, which reads {shown(input_folder)}, would start without them. "
                f"If it is the same stage, {_how_to_name(layout, state)}. If not, set stage_name to a new name."
            )
    return None


def take_over(layout: Layout, state: State) -> None:
    """Move an earlier state to the stage's present folder."""
    if bucket_of(layout.folder) or not layout.store.same_volume(state.layout.folder, layout.root):
        raise ConfigurationError(
            f"This stage's state seems to be in {state.layout.folder}, from before a folder was renamed. To go on with "
            f"it, {_how_to_name(layout, state)}. To start afresh, set stage_name to a new name."
        )
    with layout.store.lock(state.layout.folder) as is_free:
        if is_free:
            logger.warning("A folder was renamed, so the stage's state moves from %s.", shown(state.layout.folder))
            layout.store.move(state.layout.folder, layout.folder)
            layout.store.sync()


def _input_of(state: State) -> tuple[str, str | None]:
    """Return the folder that a stage drains, if any, and its slot. Format 1 has them only in the heartbeat."""
    reads, slot = state.head.input, state.head.input_slot
    if not state.head.identity and (beat := read_beat(state.layout)) and not beat.jobs:
        reads, slot = beat.folder, beat.slot
    return reads and canonical(state.layout.path(reads)), slot


def _has_gone(state: State, folder: str) -> bool:
    """A state in a bucket may be another machine's, and an empty folder in a bucket does not exist."""
    return not bucket_of(state.layout.folder) and not bucket_of(folder) and not os.path.exists(folder)


def _inputs_have_moved(state: State, old_folder: str, folder: str) -> bool:
    """Whether a file that the state has read and not retired is in this folder, and no longer in its own."""
    store = state.layout.store
    for stored_name in state.head.done[:100]:
        name, receipt = stored_name.removeprefix(INPUT_FOLDER), state.head.receipts.get(stored_name)
        if (
            receipt
            and (entry := store.stat(os.path.join(folder, name)))
            and not store.stat(os.path.join(old_folder, name))
        ):
            renew(store, receipts := {entry.path: receipt}, entry)
            if receipts[entry.path].version == entry.version:
                return True
    return False


def _how_to_name(layout: Layout, state: State) -> str:
    root = "" if state.layout.root == layout.root else f" and state_folder = {state.layout.root!r}"
    return f"set stage_name = {state.name!r}{root}"
