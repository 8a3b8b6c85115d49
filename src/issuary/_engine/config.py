"""What the engine is told. It is made from a script in one place, `issuer/_config.py`, and never changes."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from issuary._engine.checks.judge import Checks
from issuary._engine.checks.named_fields import NamedField
from issuary._engine.clean_ids import Cleaning
from issuary._engine.rejects.judging import Keeping
from issuary._engine.state.layout import Layout
from issuary._engine.state.rounds import Verdict
from issuary._formats.flattening import parents_of
from issuary._formats.kinds import Format
from issuary._formats.options import CsvStyle
from issuary._formats.shape import CHANGE as CHANGE
from issuary._formats.shape import PREVIOUS as PREVIOUS
from issuary._formats.shape import Shape
from issuary._formats.writing import TABLES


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


class Output(NamedTuple):
    """What a stage's files look like."""

    formats: tuple[Format, ...]
    shape: Shape
    has_manifest: bool
    types: Mapping[str, str]
    """Those that were declared, by their paths in a file."""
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
        """That of a batch's own file."""
        return self.lines_format.compression if self.lines_format else "zst"


def tables_among(formats: tuple[Format, ...]) -> tuple[str, ...]:
    return tuple(kind.syntax for kind in formats if kind.syntax in TABLES)


class Tolerance(NamedTuple):
    """A move of a number that is smaller than this is no change."""

    path: str
    amount: str
    is_percent: bool


class Comparison(NamedTuple):
    """Which fields count as a change."""

    compared: tuple[str, ...] = ()
    """If there are none, all do."""
    ignored: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    """Those that do not count either, and seldom differ."""
    tolerances: tuple[Tolerance, ...] = ()
    loose: tuple[str, ...] = ()
    """Those in which case, spacing and the order of a list make no difference."""

    def is_checked(self, path: str) -> bool:
        """Whether the checks of values cover this path, which has no positions in lists."""
        steps = {*parents_of(path), path}
        ignored = {".".join(step for step in name.split(".") if not step.isdecimal()) for name in self.ignored}
        return not (steps & ignored) and bool(steps.intersection(self.compared) or steps.isdisjoint(self.unseen))


class Gathering(NamedTuple):
    """For a stage whose records wait on disk until their round ends, to be compared, chosen among or held."""

    shape: Shape
    """What is kept of them meanwhile: the output's fields, and those that are needed to get them there."""
    keep: str | None
    """`first`, `last` or `max`. With None, changes are tracked, and the order of an id's records causes none."""
    rank_field: str | None
    comparison: Comparison | None
    """Set if changes are tracked."""


class RoundConfig(NamedTuple):
    """When rounds end, and what happens then."""

    ends: str = "crawl"
    """`crawl`, for wherever one is seen to end, or else the value of `round_ends`."""
    checks: Checks | None = None
    held_verdicts: tuple[Verdict, ...] = ()
    gathering: Gathering | None = None
    settings: dict[str, Any] | None = None
    """With which a command can write for the stage."""

    @property
    def tracks_changes(self) -> bool:
        return bool(self.gathering and self.gathering.comparison)


@dataclass(frozen=True)
class StageConfig:
    """What holds from a stage's claim to its close."""

    layout: Layout
    real_layout: Layout
    """In a dry run, where the state that it reads is. Otherwise the same."""
    input_folder: str | None
    input_slot: str | None
    output_slots: int | None
    """None unless ids are spread by the stock rule."""
    id_fields: list[str] | None
    id_keys: tuple[str, ...]
    days: float | None
    keeps_ids: bool
    relies_on_state: bool
    """Whether only its state tells what it has delivered, so that an outdated one would spoil the delivery."""
    restart: bool
    cores: int
    output: Output
    is_one_delivery: bool
    """Whether tables wait until the run is at rest, so that all have the same columns."""
    keeping: Keeping
    options: dict[str, Any]
    cleaning: Cleaning | None
    item_schema: str | None
    rounds: RoundConfig
    named_fields: tuple[NamedField, ...]

    def is_checked(self, path: str) -> bool:
        """Whether the checks of values cover this path: it is delivered or compared, and not ignored."""
        gathering = self.rounds.gathering
        is_kept = bool((gathering.shape if gathering else self.output.shape).places_of(path))
        return is_kept and (not (gathering and gathering.comparison) or gathering.comparison.is_checked(path))


@dataclass(frozen=True)
class RunConfig:
    """How records are handled. A script may change its attributes as it runs, and then gets a new one."""

    front_end: FrontEnd
    reason: str
    """Why the front end is no faster one."""
    workers: int
    id_fields: tuple[str, ...]
    required: tuple[str, ...]
    routing: Routing
    dedupe: bool
    explodes: str | None
    has_batch_hooks: bool
    may_commit_in_parts: bool
    """False if the script may gather records within an input."""
    commit_interval_secs: float
    max_batch_age_secs: float | None
    max_inputs_per_cycle: int
    max_records: float
