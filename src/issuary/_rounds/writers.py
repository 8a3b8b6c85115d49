"""Finding the stages that write the folder which a stage reads."""

import os
from collections.abc import Iterable
from contextlib import suppress

from issuary._rounds.crawl_marks import ask_for_marks
from issuary._state.head import Head
from issuary._state.layout import Layout
from issuary._state.states import State, read_state, states_in
from issuary._storage import Stores
from issuary._storage.paths import STATE_SUFFIX, canonical, is_root, shown
from issuary.errors import ConfigurationError, StateError, StorageError


def writers_of(store: Stores, folder: str, roots: Iterable[str], looks_around: bool) -> list[State]:
    """The issuers that write or copy batches there, as far as their states lie beside it or in one of the `roots`.

    With `looks_around`, the states beside the folder's neighbours count too, as that of a stage with `copy_to` does.
    """
    folder, places = canonical(folder), list(roots)
    if not is_root(folder):
        places.append(folder + STATE_SUFFIX)
        with suppress(StorageError):
            neighbours = store.list_folder(os.path.dirname(folder)).folders if looks_around else []
            places += [path for path in neighbours if path.endswith(STATE_SUFFIX)]
    found = []
    for place in dict.fromkeys(places):
        with suppress(StorageError, StateError):  # Another stage's trouble is no reason for this one to stop.
            found += [
                state for state in states_in(store, [place]) if folder in _outputs(state) and _can_mark(state.head)
            ]
    return found


def _outputs(state: State) -> list[str]:
    return [state.layout.output, *(state.layout.path(copy.name) for copy in state.head.copies)]


def _can_mark(head: Head) -> bool:
    """A command cannot, and is known by its ids that never expire. What a tracker writes is no crawl."""
    return not (head.keeps_ids and head.days is None) and not head.lineage.tracks_changes


def state_at(store: Stores, folder: str) -> State:
    """A stage that has not started yet has an empty head."""
    return read_state(store, folder) or State(Layout(store, folder, folder), Head())


def ask_all_for_marks(writer: State, asked: dict[str, bool]) -> bool:
    """Ask a stage for marks, and all stages before it. Say whether it will ever make one.

    `asked` has that answer for each state that has been through this.
    """
    layout, head = writer
    if layout.folder not in asked:
        asked[layout.folder] = False
        if head.lineage.dedupes and (head.days is not None or head.lineage.has_own_filter):
            raise ConfigurationError(remembering_mistake(f"The stage in {shown(layout.folder)}"))
        ask_for_marks(layout.store, layout.folder)
        before = writers_of(layout.store, layout.path(head.input), [layout.root], True) if head.input else []
        others = [ask_all_for_marks(one, asked) for one in before if one.layout.folder != layout.folder]
        asked[layout.folder] = not head.rounds.never_end or any(others)
    return asked[layout.folder]


def remembering_mistake(stage: str) -> str:
    return (
        f"{stage} drops the ids that it has written in earlier crawls. So the stage after it that tracks changes "
        "would find none, and would take those ids for gone. Set dedupe = False in it."
    )


def endless_mistake(stage: str) -> str:
    return (
        f"{stage} tracks changes and loops, but nothing tells it when a crawl has ended, so it would deliver nothing. "
        "Run it after each crawl with --until-idle, or let it read jobs, or the output of a stage that has run and "
        "reads jobs. Or set round_ends to 'day', or to 'hook' if a hook calls end_round."
    )
