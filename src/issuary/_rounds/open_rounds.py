"""The open rounds as a part of the stage: each source's tally, and the parcels of gathered records."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from issuary import _clock
from issuary._engine.blocks.block import Keys
from issuary._engine.blocks.ids import Fingerprints, fingerprint
from issuary._engine.blocks.pool import BlockRef
from issuary._formats.spans import Positions
from issuary._futures import Writes
from issuary._limits import limits
from issuary._rounds.archive import MOST_SOURCES, by_source, marks_in, packed, pruned, reports_in
from issuary._rounds.checks.distinct_ids import highest_wanted, with_ids
from issuary._rounds.checks.filling import filled_fields
from issuary._rounds.columns.key_columns import SampleColumn
from issuary._rounds.columns.ranks import Ranks
from issuary._rounds.config import RoundConfig
from issuary._rounds.known.known import Known
from issuary._rounds.known.marks import LISTED, SEEN
from issuary._rounds.parcels import write_parcel
from issuary._state.figures import Signs
from issuary._state.head import Head
from issuary._state.rounds import CrawlMark, Lack, RoundReport, Rounds, Tally
from issuary._state.state_files import StateFile, StateFiles
from issuary.errors import ConfigurationError

OTHER_SOURCES = "(other sources)"

_MOST_FIELDS = 200
_MOST_WRITES_ON_THEIR_WAY = 12
_SAMPLING_STRIDE = 61
"""Of records that come singly, one in so many is sampled. A prime seldom falls in step with a pattern."""


class OpenRounds:
    """A part of the stage. What it shares with a head, other than tallies, is never changed in place.

    Records that were read may still wait to be admitted, and so to be tallied. `state` and `known` admit them first.
    The methods that are called for every input use `_state`, as those records make no difference to them.
    """

    def __init__(self, config: RoundConfig, files: StateFiles, stored: Rounds, known: Known) -> None:
        self.config, self.files = config, files
        self.flush: Callable[[], object] = lambda: None
        """Admits the waiting records."""
        self.has_pointed_records = False
        """Whether known and gathered records may still be under ids such as `7.0`."""
        self._state, self._known = _copy_of(stored), known
        self.parcels = {number: StateFile(ref) for number, ref in stored.parcels.items()}
        self.is_counting = True
        """Whether records are tallied. Those that belong to no round, such as retried ones, are not."""
        self.is_followed = False
        """Whether a later stage tracks changes in what this one writes, and so needs to know where each crawl ends."""
        self._samples_ids = bool(config.checks) and not config.tracks_changes
        self._archive = StateFile(stored.reports) if stored.reports else None
        self._marks = StateFile(stored.marks) if stored.marks else None
        self._earlier: tuple[StateFile | None, dict[str, list[RoundReport]]] = None, {}
        self._plain_bytes_left = 0 if config.tracks_changes or files.are_remote else limits.plain_parcel_bytes
        self._writes = Writes()
        self.savepoint()

    @property
    def state(self) -> Rounds:
        self.flush()
        return self._state

    @property
    def known(self) -> Known:
        self.flush()
        return self._known

    @property
    def ended(self) -> int:
        """How many rounds have ended."""
        return self._state.count

    @property
    def due(self) -> list[str | None]:
        """The sources whose rounds are to end after the current input. None stands for all."""
        return self._state.due

    @property
    def signs(self) -> Signs:
        """The signs that bear on all open rounds."""
        return self._state.signs

    @property
    def lacked(self) -> Mapping[str, Lack]:
        """The inputs that earlier rounds lacked."""
        return self._state.lacked

    @property
    def is_judged(self) -> bool:
        """Whether this stage or a later one checks its rounds."""
        return bool(self.config.checks) or self.is_followed

    @property
    def decides_changes(self) -> bool:
        """Whether a record that is missing here, or out of date, would be delivered as a change."""
        return self.config.tracks_changes or self.is_followed

    # Tallying

    def tally(self, source: str) -> Tally:
        """Return a source's tally, which the caller changes in place."""
        tallies = self.state.open
        if source not in tallies and len(tallies) >= limits.sources_counted:
            if not (self.config.gathering or self.is_judged):
                source = OTHER_SOURCES
            elif len(tallies) >= MOST_SOURCES:
                raise ConfigurationError(
                    f"The records have more than {MOST_SOURCES:,} values of source, such as {source!r}, and each "
                    "would have rounds of its own. Give that field another name."
                )
        if source not in self._before:
            self._before[source] = tallies[source].copy() if source in tallies else None
        return tallies.get(source) or tallies.setdefault(source, Tally(_clock.today(), self._state.next_parcel))

    def close_tally(self, source: str) -> Tally:
        self.tally(source)
        return self.state.open.pop(source)

    def count_block(self, keys: Keys, counts: list[int]) -> None:
        """Tally a block. `counts` has the number of records of each of its sources."""
        if not self.is_counting or not (sample := keys.column(SampleColumn)):
            return
        tallies = {number: self.tally(keys.sources[number]) for number, count in enumerate(counts) if count}
        for number, tally in tallies.items():
            tally.records += counts[number]
        if self._samples_ids:
            self._sample_ids(keys, tallies)
        kinds, sampled = sample.kinds, (sample.kind_numbers >= 0).nonzero()[0]
        sources = keys.source_numbers[sampled].astype(np.intp)
        sizes = np.bincount(sources).tolist()
        pairs, pair_counts = np.unique(sources * len(kinds) + sample.kind_numbers[sampled], return_counts=True)
        for pair, count in zip(pairs.tolist(), pair_counts.tolist(), strict=True):
            source, kind = divmod(pair, len(kinds))
            _count_filled(tallies[source], kinds[kind], count * counts[source] / sizes[source])

    def _sample_ids(self, keys: Keys, tallies: dict[int, Tally]) -> None:
        hashes, highest = keys.fingerprints.high >> np.uint64(32), np.zeros(len(keys.sources), np.uint64)
        highest[list(tallies)] = [highest_wanted(tally.id_sample) for tally in tallies.values()]
        is_wanted, by_source_number = hashes <= highest[keys.source_numbers], dict[int, list[int]]()
        for number, value in zip(keys.source_numbers[is_wanted].tolist(), hashes[is_wanted].tolist(), strict=True):
            by_source_number.setdefault(number, []).append(value)
        for number, own in by_source_number.items():
            tallies[number].id_sample = with_ids(tallies[number].id_sample, own)

    def count_record(self, source: str, item_id: str) -> int:
        """Tally a single record. Return for how many it stands in the sample, which is 0 if it is left out."""
        if not self.is_counting:
            return 0
        tally = self._state.open.get(source) if source in self._before else None
        tally = tally or self.tally(source)
        records = tally.records = tally.records + 1
        if self._samples_ids and (value := fingerprint(item_id)[0] >> 32) <= highest_wanted(tally.id_sample):
            tally.id_sample = with_ids(tally.id_sample, [value])
        if records <= 2 * limits.sampled_records:
            return 1
        return 0 if records % _SAMPLING_STRIDE else _SAMPLING_STRIDE

    def sample(self, source: str, line: bytes, weight: int) -> None:
        _count_filled(self.tally(source), filled_fields(line, bool(self.config.checks)), weight)

    def count_skipped(self, ids: Fingerprints) -> None:
        """Tally ids that the crawl met and did not fetch. Each stands for its known record, so it is not missing.

        Call it after the crawl's records. An id is passed over if it is not known, or if the round has it already.
        """
        known = self.known
        known.mark_rejected()
        handles = known.handles_of(ids)
        handles = np.unique(handles[handles >= 0])
        handles = handles[known.marks[handles] & SEEN == 0]
        known.add_mark(handles, LISTED)
        for source, count in zip(known.sources, np.bincount(known.rows_at(handles)["source"]).tolist(), strict=False):
            if count:
                tally = self.tally(source)
                tally.records += count
                tally.skipped += count

    def count_reject(self, source: str | None) -> None:
        if self.is_counting and source is None:
            self.state.unplaced_rejects += 1
        elif self.is_counting and source is not None:
            self.tally(source).rejected += 1

    def records_by_source(self) -> dict[str, int]:
        return {source: tally.records + tally.rejected for source, tally in self.state.open.items()}

    def note(self, signs: Signs, source: str | None = None) -> None:
        """Add to what is known of the open round of that source, or of all of them."""
        if source is None:
            self._state.signs += signs
        else:
            self.tally(source).signs += signs

    def make_up_for(self, name: str) -> None:
        """Note that an input which was unusable, or incomplete, has come again."""

        def without_it(signs: Signs) -> Signs:
            return replace(signs, losses={key: reason for key, reason in signs.losses.items() if key != name})

        if name in self._state.signs.losses:
            self._state.signs = without_it(self._state.signs)
        for source in [source for source, tally in self._state.open.items() if name in tally.signs.losses]:
            self.tally(source).signs = without_it(self.tally(source).signs)

    def note_mended(self, name: str) -> bool:
        """Note that an input has come. Say whether an earlier round lacked it."""
        if lack := self._state.lacked.get(name):
            self._state.lacked = self._state.lacked | {name: replace(lack, is_mended=True)}
        return lack is not None

    def set_due(self, sources: Iterable[str | None]) -> None:
        self.state.due = list(dict.fromkeys([*self.state.due, *sources]))

    def count_written(self, slot: str | None, records: int) -> None:
        if self.is_followed:
            self._state.written = self._state.written | {slot or "": self._state.written.get(slot or "", 0) + records}

    # Gathering

    def gather(self, block: BlockRef, positions: Positions, keys: Keys, ranks: Ranks | None = None) -> None:
        """Write the block's records at these positions into a parcel. `keys` are their keys."""
        for source, count in zip(keys.sources, np.bincount(keys.source_numbers).tolist(), strict=False):
            if count:
                self.tally(source).gathered += count
        if len(positions):
            self.parcels[self.state.next_parcel] = file = self.files.new()
            self.state.next_parcel += 1
            self._plain_bytes_left -= int(keys.sizes.sum())
            write = block.call(write_parcel, positions, ranks, file.path, self._plain_bytes_left <= 0)
            self._writes.add(write, most_left=_MOST_WRITES_ON_THEIR_WAY)

    def wait(self) -> None:
        """Wait until all parcels are written."""
        self._writes.wait()

    def drop_spent_parcels(self) -> None:
        state = self.state
        first_open = min(
            (tally.first_parcel for tally in state.open.values() if tally.gathered), default=state.next_parcel
        )
        held = {held.parcels for held in state.held if held.gathered}
        self.parcels = {n: file for n, file in self.parcels.items() if n >= first_open or any(n in own for own in held)}

    # Earlier rounds

    def earlier(self) -> dict[str, list[RoundReport]]:
        """The stored reports of each source, oldest first. They are not to be changed."""
        if self._archive and self._earlier[0] is not self._archive:
            self._earlier = self._archive, by_source(reports_in(self.files.read(self._archive)))
        return self._earlier[1] if self._archive else {}

    def set_reports(self, reports: list[RoundReport]) -> None:
        kept = pruned(reports, self.is_judged)
        self._archive = self.files.new([packed(kept)])
        self._earlier = self._archive, by_source(kept)

    def marks(self) -> list[CrawlMark]:
        return marks_in(self.files.read(self._marks)) if self._marks else []

    def set_marks(self, marks: list[CrawlMark]) -> None:
        self._marks = self.files.new([packed(marks)])

    # As a part of the stage

    def savepoint(self) -> None:
        self._before: dict[str, Tally | None] = {}
        self._saved = replace(self._state), self.parcels, len(self.parcels), self._archive, self._marks

    def rollback(self) -> None:
        self._writes.wait()
        self._state, self.parcels, count, self._archive, self._marks = self._saved
        while len(self.parcels) > count:
            self.parcels.popitem()
        for source, tally in self._before.items():
            self._state.open.pop(source, None)
            self._state.open.update({source: tally} if tally else {})
        self.savepoint()

    def store_in(self, head: Head) -> None:
        self._writes.wait()
        self.files.store([*self.parcels.values(), *filter(None, [self._archive, self._marks])])
        stored = _copy_of(self._state)
        stored.parcels = {number: file.ref for number, file in self.parcels.items() if file.ref}
        stored.reports, stored.marks = (file.ref if file else None for file in (self._archive, self._marks))
        stored.settings = self.config.settings
        head.rounds, head.has_pointed_records = stored, self.has_pointed_records


def _copy_of(rounds: Rounds) -> Rounds:
    return replace(rounds, open={source: tally.copy() for source, tally in rounds.open.items()})


def _count_filled(tally: Tally, names: Iterable[str], weight: float) -> None:
    tally.sampled += weight
    for name in names:
        if name in tally.filled or len(tally.filled) < _MOST_FIELDS:
            tally.filled[name] = tally.filled.get(name, 0) + weight
