"""A snapshot: the last known record of each id that has not gone.

All its files are in one commit. They are published beside the last snapshot's, or over those of the same name, and only
then are the others deleted. So a snapshot that fails leaves the last one as it was.
"""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from issuary._engine.blocks.ids import NoId
from issuary._engine.stage import Stage
from issuary._engine.state.states import State
from issuary._settings import settings_of, value_of
from issuary._settings.batching import BatchingSettings
from issuary._settings.writing import WritingSettings
from issuary._signals import stop_request
from issuary._sources.known_records import NAME, KnownRecords, undelivered_fields
from issuary._storage import Stores
from issuary._storage.paths import canonical, follow, shown
from issuary.errors import ConfigurationError
from shub_workflow.issuer._standalone import Standalone
from shub_workflow.issuer._types import InputSource

ARGUMENTS = ["--restart"]
"""Each snapshot starts afresh, and so has only the columns of its own records."""


def attributes_for(states: list[State], given: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of the issuer that writes a snapshot. It needs an id only to find a record's slot."""
    head, has_slots = states[0].head, given.get("parallel_outputs", 1) > 1
    id_field = ("id" if head.stamps else tuple(head.id_fields or ())) if has_slots else NoId()
    kind, *parameters = [None] if head.stamps or not has_slots or not head.cleaning else head.cleaning
    hidden = [name for state in states for name in undelivered_fields(state.head)]
    return {
        "id_field": id_field,
        "clean_id": kind,
        "tracking_parameters": parameters,
        "drop_fields": tuple(dict.fromkeys([*given.get("drop_fields", ()), *hidden])),
        "commit_interval_secs": 10**9,
    }


class Snapshotting(Standalone):
    """A mixin for an issuer that writes a snapshot.

    Its `committed_state` has the names of the latest snapshot's `files`, and of their `copies` by folder. From the
    commit of a new snapshot until their deletion, those of the last one are `superseded`.
    """

    dedupe = False
    states: list[State]
    has_settings_of_its_tracker = False
    _noted_outbox: object = None

    if TYPE_CHECKING:
        _stage_driver: Any
        committed_state: dict[str, Any]

    def on_start(self) -> None:
        """A killed run may have left files to publish."""
        self._stage_driver.claimed_run().stage.outbox.let_replace(self.committed_state.get("superseded", {}))

    def get_new_inputs(self) -> Iterable[tuple[InputSource, tuple[()]]]:
        run = self._stage_driver.claimed_run()
        # Finish the snapshot that an earlier run has committed, or its files would count among the new one's.
        run.commit(at_rest=True)
        self._delete_superseded(run.stage)
        run.reader.open()
        # The known records lack the fields that their tracker drops, and it has checked the names in its settings.
        named = run.stage.named_fields
        named.take_as_found(path for state in self.states for path in state.head.found_fields)
        if self.has_settings_of_its_tracker:
            named.take_as_found(field.path for field in run.stage.config.named_fields)
        if among_changes := {state.layout.output for state in self.states}.intersection(run.stage.layout.copies):
            raise ConfigurationError(
                f"--copy-to names {shown(min(among_changes))}, where a snapshot would be taken for more changes. "
                "Name another folder."
            )
        return [(InputSource(NAME), ())]

    def process_input(self, inputsrc: InputSource, args: tuple[()], /) -> bool:
        """If the input does not count, the change to `committed_state` is undone with it."""
        run, state = self._stage_driver.claimed_run(), self.committed_state
        layout = run.stage.layout
        copies = {folder: state.get("copies", {}).pop(folder, []) for folder in map(layout.name, layout.copies)}
        state["superseded"] = {"": state.pop("files", []), **copies}
        run.stage.outbox.let_replace(state["superseded"])
        return cast(bool, run.read(inputsrc))

    def on_close(self) -> None:
        super().on_close()
        run = self._stage_driver.claimed_run()
        # After a stop, tables wait for the next run.
        if not (run.stage.failed or run.stage.queues.unstaged):
            self._delete_superseded(run.stage)

    def _delete_superseded(self, stage: Stage) -> None:
        """Call it when all that is committed has been published."""
        layout, state, paths = stage.layout, self.committed_state, []
        if self._stage_driver.options["dry_run"]:
            return
        folders = {"": layout.output} | {layout.name(copy): copy for copy in layout.copies}
        for folder, names in state.pop("superseded", {}).items():
            latest = state.setdefault("copies", {}).setdefault(folder, []) if folder else state.get("files", [])
            if folder in folders:
                paths += [follow(folders[folder], name) for name in set(names).difference(latest)]
            else:
                latest += names  # It gets no copies any more. They go when it does again.
        layout.store.each(layout.store.delete, paths)
        layout.store.sync()
        stage.outbox.let_replace({})

    def on_published(self, path: str) -> None:
        stage = self._stage_driver.claimed_run().stage
        output, real = stage.layout.output, canonical(path)
        if real.startswith(output + "/"):
            self.committed_state.setdefault("files", []).append(real.removeprefix(output + "/"))
        # This hook is not called for copies, but they are published in the same commit as their batch.
        if stage.committed_outbox is not self._noted_outbox:
            self._noted_outbox = stage.committed_outbox
            for copy in (delivery for delivery in stage.committed_outbox if delivery.folder):
                self.committed_state.setdefault("copies", {}).setdefault(copy.folder, []).append(copy.destination)
        super().on_published(path)

    def _make_reader(self, store: Stores) -> Any:
        if any(state.layout.output == canonical(os.fspath(self.output_folder)) for state in self.states):
            raise ConfigurationError(
                f"The snapshot cannot go into {self.output_folder}, which holds the changes: a reader would take its "
                "records for more changes. Name another folder."
            )
        return KnownRecords(self.states)


def write_snapshot(script: Any, issuer: type, state: State) -> None:
    """Write a snapshot into the script's `snapshot_folder`, in the format of the script's own batches.

    `issuer` is `IssuerScript`, which cannot be imported here.
    """
    names = [name for group in (WritingSettings, BatchingSettings) for name, _ in settings_of(group)]
    attributes = {
        name: value_of(script, name) for name in [*names, "parallel_workers", "input_slot"] if name != "copy_to"
    }
    attributes |= attributes_for([state], attributes)
    attributes |= {
        "output_folder": script.snapshot_folder,
        "states": [state],
        "has_settings_of_its_tracker": True,
        "init_fshelper": lambda _: script.fshelper,
    }
    attributes |= {"stage_name": "snapshot", "state_folder": state.layout.folder}
    type("Snapshot", (Snapshotting, issuer), attributes)(ARGUMENTS).run()
    stop_request.check()  # The inner stage took the signal, and closed as usual.
