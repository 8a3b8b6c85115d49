"""The open rounds as a part of the stage: each source's tally, and the parcels of gathered records."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future

import numpy as np
from msgspec.structs import replace

from issuary import _clock
from issuary._engine.blocks.block import Keys
from issuary._engine.blocks.ids import fingerprint
from issuary._engine.blocks.pool import BlockRef
from issuary._engine.blocks.ranks import Ranks
from issuary._engine.checks.distinct_ids import highest_wanted, with_ids
from issuary._engine.checks.filling import filled_fields
from issuary._engine.config import RoundConfig
from issuary._engine.rounds.archive import MOST_SOURCES, by_source, marks_in, packed, pruned, reports_in
from issuary._engine.rounds.parcels import write_parcel
from issuary._engine.state.figures import Signs
from issuary._engine.state.rounds import CrawlMark, RoundReport, Rounds, Tally
from issuary._engine.state.state_files import StateFile, StateFiles
from issuary._formats.spans import Positions
from issuary._limits import limits
from issuary.errors import ConfigurationError

OTHER_SOURCES = "(other sources)"

_MOST_FIELDS = 200
_MOST_WRITES_ON_THEIR_WAY = 12
_SAMPLING_STRIDE = 61
"""For records that come singly. A prime is unlikely to fall in step with a pattern in them."""


class OpenRounds:
    """What it shares with a head, other than tallies, is never changed in place."""

    def __init__(self, config: RoundConfig, files: StateFiles, stored: Rounds) -> None:
        self.config, self.files = config, files
        self.state = _copy_of(stored)
        self.parcels = {number: StateFile(ref) for number, ref in stored.parcels.items()}
        self.is_counting = True
        """False for records that belong to no round, such as retried ones."""
        self.is_followed = False
        """Whether a later stage tracks changes in what this one writes, and so needs to know where each crawl ends."""
        self.stale_sources: set[str] = set()
        """Those whose records in the input in hand are older than ones that were delivered."""
        self._samples_ids = bool(config.checks) and not config.tracks_changes
        self._archive = StateFile(stored.reports) if stored.reports else None
        self._marks = StateFile(stored.marks) if stored.marks else None
        self._earlier: tuple[StateFile | None, dict[str, list[RoundReport]]] = None, {}
        self._plain_bytes_left = 0 if config.tracks_changes or files.are_remote else limits.plain_parcel_bytes
        self._writes: deque[Future[None]] = deque()
        self.savepoint()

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
        """To be changed in place."""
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
        return tallies.get(source) or tallies.setdefault(source, Tally(_clock.today(), self.state.next_parcel))

    def close_tally(self, source: str) -> Tally:
        self.tally(source)
        return self.state.open.pop(source)

    def count_block(self, keys: Keys, counts: list[int]) -> None:
        """`counts` has the number of records of each of the block's sources."""
        if not self.is_counting or not keys.sample:
            return
        tallies = {number: self.tally(keys.sources[number]) for number, count in enumerate(counts) if count}
        for number, tally in tallies.items():
            tally.records += counts[number]
        if self._samples_ids:
            self._sample_ids(keys, tallies)
        kinds, sampled = keys.sample.kinds, (keys.sample.kind_numbers >= 0).nonzero()[0]
        sources = keys.source_numbers[sampled].astype(np.intp)
        sizes = np.bincount(sources).tolist()
        pairs, pair_counts = np.unique(sources * len(kinds) + keys.sample.kind_numbers[sampled], return_counts=True)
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
        """Return for how many records it stands, if it is to be in the sample."""
        if not self.is_counting:
            return 0
        tally = self.tally(source)
        records = tally.records = tally.records + 1
        if self._samples_ids and (value := fingerprint(item_id)[0] >> 32) <= highest_wanted(tally.id_sample):
            tally.id_sample = with_ids(tally.id_sample, [value])
        return 1 if records <= 2 * limits.sampled_records else _SAMPLING_STRIDE * (records % _SAMPLING_STRIDE == 0)

    def sample(self, source: str, line: bytes, weight: int) -> None:
        _count_filled(self.tally(source), filled_fields(line, bool(self.config.checks)), weight)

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
            self.state.signs += signs
        else:
            self.tally(source).signs += signs

    def make_up_for(self, name: str) -> None:
        """An input that was unusable, or incomplete, has come again."""

        def without_it(signs: Signs) -> Signs:
            return replace(signs, losses={key: reason for key, reason in signs.losses.items() if key != name})

        if name in self.state.signs.losses:
            self.state.signs = without_it(self.state.signs)
        for source in [source for source, tally in self.state.open.items() if name in tally.signs.losses]:
            self.tally(source).signs = without_it(self.tally(source).signs)

    def note_mended(self, name: str) -> bool:
        """Say whether this is an input that an earlier round lacked."""
        if lack := self.state.lacked.get(name):
            self.state.lacked = self.state.lacked | {name: replace(lack, is_mended=True)}
        return lack is not None

    def set_due(self, sources: Iterable[str | None]) -> None:
        self.state.due = list(dict.fromkeys([*self.state.due, *sources]))

    def count_written(self, slot: str | None, records: int) -> None:
        if self.is_followed:
            self.state.written = self.state.written | {slot or "": self.state.written.get(slot or "", 0) + records}

    # Gathering

    def gather(self, block: BlockRef, positions: Positions, keys: Keys, ranks: Ranks | None = None) -> None:
        """`keys` are those of the records at these positions."""
        for source, count in zip(keys.sources, np.bincount(keys.source_numbers).tolist(), strict=False):
            if count:
                self.tally(source).gathered += count
        if len(positions):
            self.parcels[self.state.next_parcel] = file = self.files.new()
            self.state.next_parcel += 1
            self._plain_bytes_left -= int(keys.sizes.sum())
            self._writes.append(block.call(write_parcel, positions, ranks, file.path, self._plain_bytes_left <= 0))
            self.wait(_MOST_WRITES_ON_THEIR_WAY)

    def wait(self, most_left: int = 0) -> None:
        """A failed write stays first in line, so that no later wait can pass."""
        while len(self._writes) > most_left:
            self._writes[0].result()
            self._writes.popleft()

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
        self._saved = replace(self.state), self.parcels, len(self.parcels), self._archive, self._marks

    def rollback(self) -> None:
        self.wait()
        self.state, self.parcels, count, self._archive, self._marks = self._saved
        while len(self.parcels) > count:
            self.parcels.popitem()
        for source, tally in self._before.items():
            self.state.open.pop(source, None)
            self.state.open.update({source: tally} if tally else {})
        self.savepoint()

    def stored(self) -> Rounds:
        self.wait()
        self.files.store([*self.parcels.values(), *filter(None, [self._archive, self._marks])])
        stored = _copy_of(self.state)
        stored.parcels = {number: file.ref for number, file in self.parcels.items() if file.ref}
        stored.reports, stored.marks = (file.ref if file else None for file in (self._archive, self._marks))
        stored.settings = self.config.settings
        return stored


def _copy_of(rounds: Rounds) -> Rounds:
    return replace(rounds, open={source: tally.copy() for source, tally in rounds.open.items()})


def _count_filled(tally: Tally, names: Iterable[str], weight: float) -> None:
    tally.sampled += weight
    for name in names:
        if name in tally.filled or len(tally.filled) < _MOST_FIELDS:
            tally.filled[name] = tally.filled.get(name, 0) + weight
