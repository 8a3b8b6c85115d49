"""The settings that say what a stage does, and where."""

from collections.abc import Sequence
from typing import Annotated

from issuary._settings.kinds import (
    FOLDER,
    NAMES,
    SECONDS,
    SLOT,
    TEXT,
    Setting,
    period,
    whole,
)


class JobSettings:
    """The job"""

    output_folder: Annotated[str, Setting(FOLDER, "--to FOLDER", "where the batch files go", "--output-folder FOLDER")]
    id_field: Annotated[
        str | tuple[str, ...] | None,
        Setting(NAMES, "--id FIELD", "the field or dotted path that tells records apart; repeat for several"),
    ] = None
    required_fields: Annotated[
        Sequence[str], Setting(NAMES, "--require FIELD", "reject records that lack it; may be repeated")
    ] = ()
    explode_input_items: Annotated[
        str | None, Setting(TEXT, "--explode FIELD", "read the list in this field of each record (JMESPath)")
    ] = None
    LOAD_DELIVERED_IDS_DAYS: Annotated[
        int, Setting(period("days", 36_500), "--days N", "forget ids after N days (default: never)")
    ]
    parallel_workers: Annotated[
        int | None, Setting(whole(256), "--workers N", "the number of processes (default: one for each core, up to 8)")
    ] = None
    state_folder: Annotated[
        str | None,
        Setting(
            FOLDER, "--state-folder FOLDER", "where ids and progress are kept (default: FOLDER.state, beside --to)"
        ),
    ] = None
    stage_name: Annotated[str | None, Setting(TEXT)] = None
    input_slot: Annotated[str | None, Setting(SLOT, "", "read only this slot's inputs", "--input-slot SLOT")] = None
    commit_interval_secs: Annotated[float, Setting(SECONDS)] = 2
    persist_items_queue_dir: Annotated[str | None, Setting(FOLDER)] = None
