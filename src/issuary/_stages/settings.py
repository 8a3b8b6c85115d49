"""A stage's settings where no script holds them, and what a script adds to them."""

from typing import Any, NamedTuple, Self

from issuary._settings.batching import BatchingSettings
from issuary._settings.job import JobSettings
from issuary._settings.reading import ReadingSettings
from issuary._settings.rounds import ChangeSettings, ChoosingSettings, RoundSettings
from issuary._settings.run_options import InputOptions, IssuerOptions, RoundOptions, RunOptions
from issuary._settings.writing import WritingSettings

AnySettings = Any
"""An object that has the settings as attributes: a `Settings`, or an issuer."""


class Options(RunOptions, RoundOptions, IssuerOptions):
    """What bears on one run of a stage."""

    limit: int | None = None
    has_lasting_state = True
    """False if the state is deleted after the run, so that no later command can release a round."""
    may_fork = True
    may_commit_in_parts = True
    remembered: dict[str, Any] = {}
    """The settings of a command that shape its files."""
    standing_in_with: dict[str, Any] | None = None
    """The stored settings of a stage that is not running, if the run only acts for that."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def updated(self, **values: Any) -> Self:
        return type(self)(**vars(self) | values)


class Settings(
    Options,
    InputOptions,
    JobSettings,
    ReadingSettings,
    WritingSettings,
    BatchingSettings,
    ChoosingSettings,
    RoundSettings,
    ChangeSettings,
):
    """All the settings of a stage that no script runs. Its own attributes are those that were given."""

    dedupe = True
    MAX_ITEMS = 1 << 62
    max_inputs_per_loop = -1


class Overrides(NamedTuple):
    """What a stage's script does with hooks of its own."""

    title: str = "The stage"
    """What an error calls the stage."""
    stage_name: str = ""
    """The name of the state, unless the source gives one."""
    record_hook: str = ""
    """The name of a hook that each record must be built for, if there is one."""
    routing_hook: str = ""
    """The name of a hook that must see each record queued before the next one comes, if there is one."""
    builds_ids: bool = False
    chooses_slots: bool = False
    names_batches: bool = False
    writes_files: bool = False
    has_own_filter: bool = False
    gathers_within_inputs: bool = False
    """Whether it may keep records back until the end of their input."""
    is_needed_to_release: bool = False
    """Whether a held round can be written only by the script."""
    has_round_hook: bool = False
    sets_source: bool = False
    """Whether each record gets the name of its job's spider as its `source`."""


NO_OVERRIDES = Overrides()
