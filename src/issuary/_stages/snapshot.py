"""The stage that writes a snapshot: the last known record of each id that has not gone."""

import os

from issuary._engine.blocks.ids import NoId
from issuary._engine.run import Run, RunObserver
from issuary._rounds.known_records import KnownRecords, undelivered_fields
from issuary._settings import settings_of, value_of
from issuary._settings.batching import BatchingSettings
from issuary._settings.writing import WritingSettings
from issuary._signals import stop_request
from issuary._sinks.memory import NEVER_SECS, MemorySink
from issuary._sinks.snapshot import SnapshotFolder
from issuary._stages.given import Additions, Watch, run_given
from issuary._stages.outcome import Outcome
from issuary._stages.process import may_fork
from issuary._stages.settings import AnySettings, Settings
from issuary._state.states import State
from issuary._storage import Stores
from issuary._storage.paths import canonical, shown
from issuary.errors import ConfigurationError


def take_snapshot(
    states: list[State], settings: Settings, store: Stores, keeps_state: bool, watch: Watch, is_by_tracker: bool = False
) -> Outcome:
    """Write the known records of these stages. If it `is_by_tracker`, the settings are those of their own files."""

    def make_source(store: Stores, settings: Settings, sink: MemorySink | None) -> KnownRecords:
        _check_is_apart(states, settings)
        return KnownRecords(states)

    additions = Additions(make_source, SnapshotFolder, [_FoundFields(states, is_by_tracker)])
    return run_given(additions, _for_snapshot(settings, states), store, keeps_state, watch)


def write_own_snapshot(tracker: AnySettings, state: State) -> None:
    """Write a snapshot into a tracker's `snapshot_folder`, in the format of its own batches."""
    names = [name for group in (WritingSettings, BatchingSettings) for name, _ in settings_of(group)]
    alike = {name: value_of(tracker, name) for name in [*names, "parallel_workers", "input_slot"] if name != "copy_to"}
    place = {"output_folder": tracker.snapshot_folder, "stage_name": "snapshot", "state_folder": state.layout.folder}
    settings = Settings(**alike, **place, may_fork=may_fork())
    take_snapshot([state], settings, state.layout.store, True, Watch(), is_by_tracker=True)
    stop_request.check()  # The inner stage took the signal, and closed as usual.


def _for_snapshot(settings: Settings, states: list[State]) -> Settings:
    """Each snapshot starts afresh, and so has only its own records' columns. It needs an id only to find a slot."""
    head, has_slots = states[0].head, settings.parallel_outputs > 1
    id_field = ("id" if head.stamps else tuple(head.id_fields or ())) if has_slots else NoId()
    kind, *parameters = [None] if head.stamps or not has_slots or not head.cleaning else head.cleaning
    hidden = [name for state in states for name in undelivered_fields(state.head)]
    return settings.updated(
        id_field=id_field,
        clean_id=kind,
        tracking_parameters=parameters,
        drop_fields=tuple(dict.fromkeys([*settings.drop_fields, *hidden])),
        commit_interval_secs=NEVER_SECS,
        dedupe=False,
        restart=True,
    )


def _check_is_apart(states: list[State], settings: Settings) -> None:
    with_changes = {state.layout.output for state in states}
    if canonical(os.fspath(settings.output_folder)) in with_changes:
        raise ConfigurationError(
            f"The snapshot cannot go into {settings.output_folder}, which holds the changes: a reader would take its "
            "records for more changes. Name another folder."
        )
    if among_changes := with_changes.intersection(map(canonical, value_of(settings, "copy_to"))):
        raise ConfigurationError(
            f"--copy-to names {shown(min(among_changes))}, where a snapshot would be taken for more changes. "
            "Name another folder."
        )


class _FoundFields(RunObserver):
    """The known records lack the fields that their tracker drops, and it has checked the names in its settings."""

    def __init__(self, states: list[State], is_by_tracker: bool) -> None:
        self._states, self._is_by_tracker = states, is_by_tracker

    def start(self, run: Run) -> None:
        named = run.stage.named_fields
        named.take_as_found(path for state in self._states for path in state.head.found_fields)
        if self._is_by_tracker:
            named.take_as_found(field.path for field in run.config.named_fields)
