"""What came of a call of a function that writes."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Literal

from issuary._formats.options import CsvStyle
from issuary._state.counters import Balance
from issuary._state.rounds import RoundReport


@dataclass
class Outcome:
    """All that a result and a command's summary are made of."""

    balance: Balance
    stats: Counter[str]
    stop_signal: int | None
    output: str
    """What messages call the output."""
    kind_of_output: Literal["folder", "file", "stream", "memory"]
    is_dry_run: bool
    is_restart: bool
    tracks_changes: bool
    drops_repeats: bool
    input_noun: str
    files: list[str]
    """The files that were written."""
    record_files: list[str]
    """The files from which the written records can be read again, each once."""
    column_types: dict[str, str]
    """The types that the columns of the written records are known to have."""
    seconds: float
    inputs_known: int
    """How many inputs were skipped, as an earlier run has read them and they are unchanged."""
    refused: list[str]
    unfinished: list[str]
    resumed_records: int
    """How many records an interrupted run left queued, which this run has written."""
    earlier_rejects: int
    """How many records were rejected by an interrupted run that this run finishes."""
    rejects_place: str
    gathered: int
    """How many records wait for their round to end, or to be released."""
    rounds: list[RoundReport]
    """The rounds that this run has judged."""
    in_doubt: list[RoundReport]
    """All the stage's rounds that need a person, which may be earlier ones."""
    needs_a_person: bool
    """Whether a round is in doubt, an alert is unsent, or an input came late."""
    remarks: list[str]
    """What its owner should know of the rounds, although it needs no person."""
    earlier_output: Literal["gone", "other"] | None = None
    """Set if what earlier runs wrote is not in the output folder, or not as this run would write it."""
    other_crawl_has_faults: bool = False
    """Whether the crawl of `against` was not read cleanly."""
    csv_style: CsvStyle = field(default_factory=CsvStyle)
    """How any `record_files` of CSV are written."""
    reject_files: list[str] = field(default_factory=list)
    """The files whose last entries are this run's rejects, oldest first."""
    temporary: ExitStack = field(default_factory=ExitStack)
    """Closing it deletes those of `record_files` and `reject_files` that are temporary."""

    @property
    def has_faults(self) -> bool:
        left_rejects = self.balance.rejected or self.earlier_rejects or self.stats["records/unretried"]
        lacks_inputs = self.refused or (self.unfinished and self.kind_of_output != "folder")
        return bool(left_rejects or lacks_inputs or self.needs_a_person or self.other_crawl_has_faults)
