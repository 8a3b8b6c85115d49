"""Noticing from the output's manifests that a stage's state was deleted, or restored from an older copy.

A stage would go on from such a state without a word, and its reader would miss changes or get records twice.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple, NoReturn

import msgspec

from issuary._engine.config import StageConfig
from issuary._engine.files.names import MANIFEST_PREFIX, is_batch_name
from issuary._sinks.manifest import Writer, place_of
from issuary._state.layout import Layout
from issuary._state.states import State, read_state, states_writing_to
from issuary._storage.paths import bucket_of, shown
from issuary.errors import MissingFileError, StateError

_READ_AT_ONCE = 16
_MOST_READ = 1000
_MOST_READ_WITHOUT_WRITER = 32


class _Round(msgspec.Struct):
    round: int
    source: str
    records: int
    changes: dict[str, Any] | None = None


class _ManifestOrigin(msgspec.Struct):
    """What a manifest says of where it comes from. One of release 0.2 has no writer."""

    writer: Writer | None = None
    rounds: list[_Round] = []


class _Found(NamedTuple):
    path: str
    origin: _ManifestOrigin


class Reliance(Enum):
    """What a stage relies on its state for, so that an outdated one would spoil the delivery."""

    NOTHING = auto()
    IDS = auto()
    KNOWN_RECORDS = auto()


def check_state_against_manifests(config: StageConfig, reliance: Reliance) -> str:
    """Return the name of the latest manifest, if any. Later starts need not read it, or those before it."""
    layout, tracks = config.real_layout, reliance is Reliance.KNOWN_RECORDS
    # Stages on two machines may have the same paths and one output, and even copies of one state.
    may_have_twin = bucket_of(layout.folder) != bucket_of(layout.output) and not tracks
    if may_have_twin or not config.output.has_manifest or reliance is Reliance.NOTHING:
        return ""
    # The listing comes first, so that the head is as new as any manifest in it, even if the stage is running.
    listing = layout.store.list_folder(layout.output, MANIFEST_PREFIX)
    paths = [entry.path for entry in reversed(listing.files) if is_batch_name(entry.path)]  # Such names sort by time.
    if paths and not config.restart:
        state = read_state(layout.store, layout.folder)
        checked = state.head.checked_manifest if state else ""
        unchecked = [path for path in paths[:_MOST_READ] if os.path.basename(path) > checked]
        _check(config, tracks, state, _read(layout, unchecked))
    return os.path.basename(paths[0]) if paths else ""


def _read(layout: Layout, paths: list[str]) -> Iterator[_Found]:
    def read(path: str) -> _Found | None:
        try:
            return _Found(path, msgspec.convert(json.loads(layout.store.read(path)), _ManifestOrigin))
        except (MissingFileError, ValueError):
            return None  # The folder's reader has taken it, or it is not ours.

    for first in range(0, len(paths), _READ_AT_ONCE):
        yield from filter(None, layout.store.each(read, paths[first : first + _READ_AT_ONCE]))


def _check(config: StageConfig, tracks: bool, state: State | None, newest_first: Iterator[_Found]) -> None:
    place, without_writer = place_of(config.real_layout), list[_Found]()
    for found in newest_first:
        if not (writer := found.origin.writer):
            without_writer.append(found)
        elif writer.place == place and (not state or writer.state == state.head.identity):
            if not state or writer.number > state.head.manifests:
                _refuse(config, tracks, state, found.path)
            return
        if len(without_writer) >= _MOST_READ_WITHOUT_WRITER:
            break
    if not (state and state.head.manifests):
        _check_by_rounds(config, tracks, state, without_writer)


def _check_by_rounds(config: StageConfig, tracks: bool, state: State | None, newest_first: list[_Found]) -> None:
    """Manifests that do not name their writer show a round that no state of the folder has had."""
    layout = config.real_layout
    rounds = [
        (report.round, report.source, path)
        for path, origin in newest_first
        for report in sorted(origin.rounds, key=lambda report: -report.round)
        if report.records and (report.changes is not None) == tracks
    ]
    if not rounds:
        return
    states = states_writing_to(layout.store, layout.output, [layout.root])
    states = [one for one in states if one.head.lineage.tracks_changes == tracks]
    numbers = [number for number, _, _ in rounds]
    if numbers[0] <= max((one.head.rounds.count for one in states), default=0):
        return
    # Otherwise a stage whose state is out of sight writes here too, and the round may be that one's.
    most_alike = max(Counter((number, source) for number, source, _ in rounds).values())
    if not states or (numbers == sorted(numbers, reverse=True) and most_alike <= len(states)):
        remedy = "move that stage's manifests away" if state else "--restart does no harm"
        _refuse(config, tracks, state, rounds[0][2], f" If that manifest is another stage's, {remedy}.")


def _refuse(config: StageConfig, tracks: bool, state: State | None, manifest: str, other_remedy: str = "") -> NoReturn:
    folder = shown(config.real_layout.folder)
    what = f"The state in {folder} is older than its output" if state else f"The state in {folder} is gone"
    harm, afresh = "Records would be written again", "forgets the ids, and writes every record again"
    if tracks:
        harm = "Changes since then would never be delivered"
        afresh = "delivers every record as new, so the reader must first drop what it has"
    raise StateError(
        f"{what}, as {shown(manifest)} shows a delivery that the stage does not know of. {harm}. "
        f"Restore the latest state, or run once with --restart, which {afresh}.{other_remedy}"
    )
