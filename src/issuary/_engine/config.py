"""What the engine is told. It is made from the settings in one place, `_stages/plan.py`."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from issuary._engine.checks.named_fields import NamedField
from issuary._engine.clean_ids import Cleaning
from issuary._engine.rejects.judging import Keeping
from issuary._formats.kinds import Format
from issuary._formats.options import CsvStyle
from issuary._formats.shape import Shape
from issuary._formats.writing import TABLES
from issuary._state.layout import Layout


class FrontEnd(Enum):
    """How lines become records with ids."""

    DECLARED = "by their declared fields, without being built"
    HOOKS_IN_WORKERS = "by hooks in worker processes"
    HOOKS = "by hooks in this process"
    ONE_BY_ONE = "by hooks in this process, each the whole way before the next"

    @property
    def runs_hooks_here(self) -> bool:
        return self in (FrontEnd.HOOKS, FrontEnd.ONE_BY_ONE)


class Routing(NamedTuple):
    """Which queue a record goes to, and when that is full."""

    slots: int
    pinned_slot: str | None
    by_source: bool
    batch_records: int
    batch_bytes: float
    most_records: int = sys.maxsize
    """What the format holds, however many a script's hooks ask for."""
    partitioned_name: str = ""
    """The name pattern, if it has fields of the record."""

    @property
    def hashes_ids(self) -> bool:
        return self.pinned_slot is None and self.slots > 1


ONE_QUEUE = Routing(slots=1, pinned_slot=None, by_source=False, batch_records=sys.maxsize, batch_bytes=sys.maxsize)


class Output(NamedTuple):
    """What a stage's files look like."""

    formats: tuple[Format, ...]
    shape: Shape
    has_manifest: bool
    types: Mapping[str, str]
    """The declared types, by their paths in a file."""
    csv_style: CsvStyle
    has_own_writer: bool
    """Whether the script writes each file itself, and so may yet change its records."""
    tables: tuple[str, ...]
    """The syntaxes of the real output that are tables. A dry run has them too."""

    @property
    def lines_format(self) -> Format | None:
        """The format that a batch's own file can simply be."""
        return None if self.has_own_writer else next((kind for kind in self.formats if kind.syntax == "jl"), None)

    @property
    def codec(self) -> str:
        """The compression of a batch's own file."""
        return self.lines_format.compression if self.lines_format else "zst"


def tables_among(formats: tuple[Format, ...]) -> tuple[str, ...]:
    return tuple(kind.syntax for kind in formats if kind.syntax in TABLES)


@dataclass(frozen=True)
class Handling:
    """How records are handled. A script may change its attributes as it runs, and then gets a new one."""

    front_end: FrontEnd
    reason: str
    """Why the front end is no faster one."""
    workers: int
    id_fields: tuple[str, ...]
    required: tuple[str, ...]
    routing: Routing
    dedupe: bool
    """Whether repeats are dropped. Otherwise they are only counted."""
    has_own_filter: bool
    """Whether a script keeps the ids in a filter of its own."""
    explodes: str | None
    has_batch_hooks: bool
    may_commit_in_parts: bool
    """Whether a long input may be committed before its end."""
    commit_interval_secs: float
    max_batch_age_secs: float | None
    max_inputs_per_cycle: int
    max_records: float


@dataclass(frozen=True)
class StageConfig:
    """The settings that hold from a stage's claim to its close."""

    layout: Layout
    real_layout: Layout
    """Where the stage's own state is. Only a dry run has another `layout`, which is temporary."""
    input_folder: str | None
    input_slot: str | None
    output_slots: int | None
    """The number of slots. It is None unless ids are spread by the stock rule."""
    id_fields: list[str] | None
    """The fields that make up an id. It is None if a hook builds the ids."""
    id_keys: tuple[str, ...]
    days: float | None
    keeps_ids: bool
    cores: int
    output: Output
    is_one_delivery: bool
    """Whether tables wait until the run is at rest, so that all have the same columns."""
    keeping: Keeping
    options: dict[str, Any]
    """The settings of a command that shape its files. They are stored, so that a later run can write alike."""
    cleaning: Cleaning | None
    item_schema: str | None
    named_fields: tuple[NamedField, ...]
    handling: Handling
    """How records are handled at the start."""
    input_encoding: str | None = None
    restart: bool = False
    retries_rejects: bool = False
    is_dry_run: bool = False
    has_lasting_state: bool = True
    """Whether the state is kept after the run."""
    has_given_name: bool = False
    """Whether the user named the state, so that it is never looked for under an earlier name."""
    allows_new_slots: bool = False
    may_fork: bool = True
