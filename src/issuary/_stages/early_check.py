"""All that can be found wrong with a stage before it has its records, which may be costly or come only once."""

import os
from contextlib import ExitStack

from issuary._engine.clean_ids import as_stored
from issuary._engine.preparing import checked
from issuary._rounds.caller import Caller
from issuary._stages.assembly import folder_sink, policy_for
from issuary._stages.given import MakeSource, planned
from issuary._stages.outputs import stateless_sink
from issuary._stages.plan import Plan
from issuary._stages.settings import Settings
from issuary._state.claim import check_id_fields, check_stamps
from issuary._state.head import head_of
from issuary._state.layout import Layout
from issuary._storage import Stores
from issuary._storage.paths import bucket_of, shown
from issuary.errors import ConfigurationError


def check_early(make_source: MakeSource, settings: Settings, store: Stores, keeps_state: bool) -> Plan:
    """Plan the stage, and raise what its settings, output or state would raise in the run. Nothing is claimed."""
    with ExitStack() as held:
        stateless = None if keeps_state else stateless_sink(store, settings, held)
        _, source, plan = planned(make_source, settings, store, stateless)
        policy_for(plan, Caller())
    if stateless:
        return plan
    config, layout = checked(plan.config, source), plan.config.layout
    folder_sink(plan, source).check(config)
    if not config.restart:
        head = head_of(layout)
        check_id_fields(layout, head, config.id_fields, as_stored(config.cleaning))
        check_stamps(layout, head, config.output.shape.has_stamps)
    if not config.is_dry_run:
        _check_is_writable(layout)
    return plan


def _check_is_writable(layout: Layout) -> None:
    """Try the state and each output, and put nothing in a folder that a customer reads."""
    for folder in (layout.folder, layout.output, *layout.copies):
        if not bucket_of(folder):
            _check_local_folder(folder)
    stagings = (own.batch_staging("trial") for own in (layout, *layout.for_each_copy()))
    for folder in filter(bucket_of, {layout.folder, *stagings}):
        layout.store.write(trial := f"{folder}/trial-{os.urandom(6).hex()}", [])
        layout.store.delete(trial)


def _check_local_folder(folder: str) -> None:
    existing = folder
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not os.path.isdir(existing):
        raise ConfigurationError(f"{shown(folder)} cannot be made, as {shown(existing)} is no folder. Name another.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise ConfigurationError(
            f"{shown(folder)} cannot be written, as this user may not write in {existing}. Allow that, or name another."
        )
