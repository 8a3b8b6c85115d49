"""Other stages' states, read from outside."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from issuary._state.head import Head, head_of, read_head
from issuary._state.layout import HEAD, Layout
from issuary._storage import Stores
from issuary._storage.paths import STATE_SUFFIX, canonical, follow, is_root
from issuary.errors import ConfigurationError, MissingFileError, StateError

T = TypeVar("T")

_RETRIES = 4


class State(NamedTuple):
    """A stage's stored state: where it is, and its head as it was read."""

    layout: Layout
    head: Head

    @property
    def name(self) -> str:
        return os.path.basename(self.layout.folder)


def read_state(store: Stores, folder: str) -> State | None:
    head, content = read_head(store, os.path.join(folder, HEAD))
    return State(Layout(store, folder, follow(folder, head.output)), head) if content else None


def keeping_up(state: State, read: Callable[[State], T]) -> T:
    """Read the files that a head lists. If a commit deletes them meanwhile, read those of the new head instead."""
    layout = state.layout
    for _ in range(_RETRIES):
        try:
            return read(state)
        except (StateError, MissingFileError):
            latest = head_of(layout)
            if latest.sequence == state.head.sequence:
                raise
            state = State(layout, latest)
    return read(state)


def states_in(store: Stores, roots: Iterable[str]) -> list[State]:
    folders = [folder for root in dict.fromkeys(roots) for folder in store.list_folder(root).folders]
    return list(filter(None, store.each(lambda folder: read_state(store, folder), folders)))


def states_writing_to(store: Stores, output: str, other_roots: Iterable[str] = ()) -> list[State]:
    output = canonical(output)
    roots = [*([] if is_root(output) else [output + STATE_SUFFIX]), *other_roots]
    return [state for state in states_in(store, roots) if state.layout.output == output]


def states_named_by(store: Stores, folder: str) -> list[State]:
    """The states that a user means by a folder: an output folder, a folder of states, or one stage's state."""
    store.check(folder)
    folder = canonical(folder)
    if state := read_state(store, folder):
        return [state]
    if states := states_writing_to(store, folder) or states_in(store, [folder]):
        return states
    raise ConfigurationError(
        f"No stage keeps its state beside or in {folder}. Name a stage's output folder, or its state folder "
        "if that is elsewhere: beside the input when the output is in another bucket."
    )
