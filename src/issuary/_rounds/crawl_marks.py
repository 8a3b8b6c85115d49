"""How a stage tells the stages after it that a crawl has ended. It does so only if one of them tracks changes.

A mark is a barrier in the stream of batches: it names those that came before it, and is stored before any later one
is published.
"""

import os

from msgspec.structs import replace

from issuary import _clock
from issuary._engine.files.listing import files_under
from issuary._engine.files.names import is_for_readers
from issuary._rounds.checks.judge import are_few, unidentified_lines
from issuary._rounds.open_rounds import OpenRounds
from issuary._state.layout import Layout
from issuary._state.rounds import CrawlMark, SourceEnd, Tally
from issuary._storage import Entry, Stores

_FEWEST_KEPT, _MOST_KEPT = 50, 2000


def _note_of(state_folder: str) -> str:
    """Beside the state, which may not exist yet, or may yet be moved into that place."""
    return f"{state_folder}.followed"


def ask_for_marks(store: Stores, state_folder: str) -> None:
    if not store.stat(path := _note_of(state_folder)):
        store.write(path, [b"A later stage tracks changes, so this one marks the end of each crawl.\n"])


def are_marks_wanted(layout: Layout) -> bool:
    return layout.store.stat(_note_of(layout.folder)) is not None


def batch_key(entry: Entry) -> tuple[str, int]:
    return os.path.basename(entry.path), entry.size


def make_mark(rounds: OpenRounds, tallies: dict[str, Tally], is_last: bool) -> None:
    """Make the mark for the rounds that have just ended. The queues must be empty."""
    state = rounds.state
    sources = {source: _end_of(tally, rounds) for source, tally in tallies.items()}
    state.unsent_mark = CrawlMark(state.marks_made + 1, _clock.now(), sources, is_last, state.written)
    state.written = {}


def _end_of(tally: Tally, rounds: OpenRounds) -> SourceEnd:
    signs = tally.signs
    losses, small_losses = list(signs.losses.values()), list(signs.small_losses)
    losses += [f"{name} is empty" for name in signs.blank_inputs]
    if tally.unidentified[0]:
        kind = small_losses if are_few(*tally.unidentified, rounds.config.checks) else losses
        kind.append(f"in an earlier stage, {unidentified_lines(*tally.unidentified)}")
    return SourceEnd(losses, small_losses, tally.records, signs.is_doubled, tally.completes_last)


def send_mark(rounds: OpenRounds, layout: Layout, tells_counts: bool) -> None:
    """Store the mark, once its batches are published. Its totals help only a reader that can tell each batch's slot."""
    state, marks = rounds.state, rounds.marks()
    assert state.unsent_mark
    listings = (files_under(layout.store, folder).files for folder in (layout.output, *layout.copies))
    waiting = {batch_key(entry) for files in listings for entry in files if is_for_readers(entry.path)}
    marks = [replace(mark, files=[key for key in mark.files if key in waiting]) for mark in marks]
    first_needed = next((number for number, mark in enumerate(marks) if mark.files), len(marks))
    marks = marks[max(0, min(first_needed, len(marks) - _FEWEST_KEPT), len(marks) - _MOST_KEPT) :]
    files = sorted(waiting.difference(key for mark in marks for key in mark.files))
    written = state.unsent_mark.written if tells_counts else {}
    rounds.set_marks([*marks, replace(state.unsent_mark, files=files, written=written)])
    state.marks_made, state.unsent_mark = state.unsent_mark.number, None
