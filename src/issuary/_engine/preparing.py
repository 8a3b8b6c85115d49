"""What is looked into before a stage is claimed, so that a mistake leaves no state behind."""

import os
from dataclasses import replace

from issuary._engine.config import StageConfig
from issuary._engine.output.partition_checks import check_partitioning
from issuary._engine.output.slot_change import check_slot_change
from issuary._engine.rejects.judging import Keeping
from issuary._engine.source import Source
from issuary._state.head import head_of
from issuary._state.layout import Layout
from issuary._state.relocation import earlier_state, take_over
from issuary._storage.paths import bucket_of


def checked(config: StageConfig, source: Source) -> StageConfig:
    """Raise if the stage cannot run. Return its config, in which a dry run may have found an earlier state."""
    layout = config.layout
    layout.store.check_all(filter(bucket_of, [layout.output, layout.root, *source.other_folders()]))
    config = _with_earlier_state(config)
    drops_known_ids = config.keeps_ids and config.handling.dedupe
    if config.output_slots and not (config.allows_new_slots or drops_known_ids):
        check_slot_change(layout, head_of(layout), config.output_slots)
    check_partitioning(config)
    return config


def _with_earlier_state(config: StageConfig) -> StageConfig:
    """Find the state that the stage had before a folder was renamed. A dry run reads it, and any other moves it."""
    if config.input_folder and not config.has_given_name:
        layout, has_history = config.layout, config.keeps_ids and not config.restart
        earlier = earlier_state(layout, config.input_folder, config.input_slot, has_history)
        if earlier and config.is_dry_run:
            return replace(config, real_layout=Layout(layout.store, earlier.layout.folder, layout.output))
        if earlier:
            take_over(layout, earlier)
    return config


def redirected(config: StageConfig, folder: str) -> StageConfig:
    """Return the config of a dry run, which reads the real state and writes only into this temporary folder."""
    state, output = (os.path.join(os.path.realpath(folder), name) for name in ("state/stage", "out"))
    return replace(
        config,
        layout=Layout(config.layout.store, state, output),
        output=config.output._replace(has_manifest=False),
        keeping=Keeping.IN_STATE,
    )
