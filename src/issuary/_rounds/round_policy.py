"""The policy that adds rounds to another: it tallies what is read, and may gather records until their round ends."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from issuary._alerts import url_destinations
from issuary._engine.blocks.block import Keys
from issuary._engine.blocks.key_columns import KeyColumn
from issuary._engine.blocks.pool import BlockRef
from issuary._engine.parts import Claim, Part
from issuary._engine.policy import Decision, Policy
from issuary._engine.run import Run, RunObserver
from issuary._formats.records import encode_line
from issuary._formats.shape import CHANGE, KEYWORDS, names_a_change
from issuary._formats.spans import Mask, Positions
from issuary._rounds.caller import Caller
from issuary._rounds.columns.key_columns import ChangeColumn, DigestColumn, RankColumn, SampleColumn
from issuary._rounds.config import RoundConfig
from issuary._rounds.keeper import RoundKeeper
from issuary._rounds.known.known import Known
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.policies.changes import count_changes
from issuary._rounds.policies.keep_all import KeepAll
from issuary._rounds.policies.keep_first import KeepFirst
from issuary._rounds.policies.keywords import MergeKeywords
from issuary._rounds.policies.unchanged import find_unchanged
from issuary._state.head import Head
from issuary._state.rounds import KnownRef, RoundReport, Rounds, for_others
from issuary._state.state_files import StateFiles
from issuary.errors import RecordError


def choice_for(config: RoundConfig) -> Policy:
    """Return the policy that has the last word on each record."""
    if config.tracks_changes:
        return KeepAll()
    return MergeKeywords() if config.shape.has_stamps and config.shape.keeps(KEYWORDS) else KeepFirst()


class RoundPolicy(Policy, RunObserver):
    """Wraps the policy `choice`, which decides on each record: as it is read, or else when its round ends."""

    rounds: OpenRounds
    keeper: RoundKeeper

    def __init__(self, config: RoundConfig, choice: Policy, caller: Caller) -> None:
        self.uses_history, self.key_columns = choice.uses_history, choice.key_columns
        self.held_shape = config.gathering.shape if config.gathering else None
        self._config, self._choice, self._caller = config, choice, caller
        self._alerts = url_destinations(config.alert_urls) if config.checks else []
        self._reading_columns = (*self._columns_to_gather_by(), SampleColumn(is_checked=bool(config.checks)))

    def _columns_to_gather_by(self) -> list[KeyColumn[Any]]:
        if not (gathering := self._config.gathering):
            return list(self._choice.reading_columns)
        columns: list[KeyColumn[Any]] = [RankColumn(gathering.rank_field)] if gathering.rank_field else []
        if gathering.comparison:
            return [DigestColumn(gathering.comparison), *columns]
        return [ChangeColumn(sets_apart=gathering.keep != "first"), *columns]

    @property
    def reading_columns(self) -> tuple[KeyColumn[Any], ...]:
        return self._reading_columns

    # The state

    def open(self, claim: Claim) -> Sequence[Part]:
        config, head = claim.config, claim.real_head
        files = StateFiles(config.real_layout, claim.scratch, config.layout, claim.head_file.names)
        stored, stored_known = (_restarted(head), KnownRef()) if config.restart else (head.rounds, head.known)
        if self._config.tracks_changes:
            stored_known = replace(stored_known, chosen=self._config.shape.chosen, dropped=self._config.shape.dropped)
        known = Known(files, stored_known)
        self.rounds = OpenRounds(self._config, files, stored, known)
        self.rounds.has_pointed_records = head.has_pointed_records and bool(known.sources or self.rounds.parcels)
        return self.rounds, known, *self._choice.open(claim)

    def start(self, run: Run) -> None:
        stage, config = run.stage, self._config
        self._ledger, self.rounds.flush, stage.on_written = stage.ledger, run.admission.flush, self.rounds.count_written
        stage.lineage.state = replace(
            stage.lineage.state, tracks_changes=config.tracks_changes, gathers=bool(config.gathering)
        )
        self.keeper = RoundKeeper(run, self.rounds, self._caller, self._alerts)

    def take_unlisted_reports(self) -> list[RoundReport]:
        """Return the reports that no manifest has listed yet. They count as listed from now on."""
        state = self.rounds.state
        reports, state.unlisted = state.unlisted, []
        return list(map(for_others, reports))

    # Reading

    def note(self, keys: Keys, counts: list[int]) -> None:
        self.rounds.count_block(keys, counts)
        if (are_changes := keys.column(ChangeColumn)) is not None and are_changes.any():
            self.rounds.state.passes_changes = True
        self._choice.note(keys, counts)

    def note_one(self, item: Any, item_id: str, source: str) -> None:
        rounds = self.rounds
        if CHANGE in item and names_a_change(item[CHANGE]):
            rounds.state.passes_changes = True
        if weight := rounds.count_record(source, item_id):
            with suppress(RecordError):  # A repeat need not be fit to be written.
                rounds.sample(source, self._config.shape.with_kept_fields(encode_line(item)), weight)
        self._choice.note_one(item, item_id, source)

    def hold(self, block: BlockRef, positions: Positions, keys: Keys) -> None:
        rounds, gathering = self.rounds, self._config.gathering
        assert gathering
        if not gathering.comparison or gathering.keep == "max":
            rounds.gather(block, positions, keys)
            return
        # Releasing a held round changes the known records, so a later round must keep all of its own.
        sorting = find_unchanged(rounds.known, keys, {held.report.source for held in rounds.state.held})
        unchanged = keys.source_numbers[sorting.is_unchanged]
        count_changes(self._ledger, lambda source: rounds.tally(source).changes, "unchanged", keys.sources, unchanged)
        self._ledger.count_repeats(keys.sources, np.bincount(keys.source_numbers[sorting.is_repeat]).tolist())
        gathered = sorting.is_gathered.nonzero()[0]
        rounds.gather(block, positions[gathered], keys.take(gathered), sorting.ranks)

    # Deciding

    def decide(self, keys: Keys, are_new: Mask) -> Decision:
        return self._choice.decide(keys, are_new)

    def is_repeat(self, item: Any, is_new: bool) -> bool:
        return self._choice.is_repeat(item, is_new)

    def amendment_of(self, item: Any) -> bytes:
        return self._choice.amendment_of(item)


def _restarted(head: Head) -> Rounds:
    """Return what `--restart` leaves of the rounds. Gathered records are as committed as queued ones, so they stay."""
    rounds = head.rounds
    return Rounds(
        rounds.count,
        {source: replace(tally, records=0, skipped=0, rejected=0) for source, tally in rounds.open.items()},
        read_before=head.balance.read,
        parcels=rounds.parcels,
        next_parcel=rounds.next_parcel,
        held=rounds.held,
        marks=rounds.marks,
        marks_made=rounds.marks_made,
        unsent_mark=rounds.unsent_mark,
    )
