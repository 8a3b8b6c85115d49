"""Measuring a round that tracks changes, before any of it is delivered."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from issuary._engine.stage import Stage
from issuary._formats.fields import value_at
from issuary._formats.records import decode_record, encode_line
from issuary._formats.spans import Mask
from issuary._limits import limits
from issuary._rounds.checks.judge import FEWEST_IDS, NEVER
from issuary._rounds.checks.shifts import Move, shifts_among
from issuary._rounds.checks.usual import mean_filling, usual_of
from issuary._rounds.config import Comparison, Gathering
from issuary._rounds.gathered import Gathered, Selection
from issuary._rounds.known.marks import LISTED
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.parcels import fingerprints_of, parcel_lines
from issuary._rounds.policies.absences import Absences
from issuary._rounds.policies.change_lines import moves_in, suspects_among
from issuary._rounds.policies.unchanged import are_spelt_alike
from issuary._rounds.repeats import Repeats
from issuary._state.rounds import HeldRound, RoundReport, evidence_of

_STAMPS = ("input_source", "search_keywords")


class Survey:
    """Completes the figures of rounds that end together. Of the known records it changes only the marks."""

    def __init__(
        self, stage: Stage, rounds: OpenRounds, ended: list[HeldRound], gathering: Gathering, completing: set[str]
    ) -> None:
        """The rounds of the sources that are `completing` have only what the rounds before them lacked."""
        self._stage, self._rounds, self._gathering, self._gathered = stage, rounds, gathering, Gathered(rounds, ended)
        self._reports = {one.report.source: one.report for one in ended}
        self.repeats = Repeats(stage.pool, rounds, self._gathered, gathering)
        for source, report in self._reports.items():
            self._count_ids(report, source in completing)
            self._fill_in_skipped(report)
        self.repeats.choose({source for source, report in self._reports.items() if evidence_of(report).is_doubled})
        self._note_disagreements()
        self._measure_shifts(*self._find_known())
        for are_completing in (False, True):
            self._take_attendance(
                [name for name in self._reports if (name in completing) == are_completing], are_completing
            )

    def _count_ids(self, report: RoundReport, completes_last: bool) -> None:
        assert report.changes
        evidence, changes = evidence_of(report), report.changes
        figures, earlier = evidence.figures, self._rounds.earlier().get(report.source, ())
        figures.known = changes.unchanged + changes.changed
        figures.ids = figures.known + changes.new + self.repeats.ids[report.source] + figures.skipped
        if completes_last:
            return
        # Far more repeats than usual come of two crawls, as when a run was missed.
        usual = usual_of(earlier)
        surplus = figures.records - figures.ids * (usual.records / usual.ids if usual.ids else 1)
        # A crawl that died leaves fewer for its rerun to repeat. It has an input of its own, or shows as a loss.
        least_share = 0.1 if figures.losses or evidence.inputs > 1 else 0.5
        if surplus >= least_share * figures.ids > 0 and (surplus >= FEWEST_IDS or evidence.inputs > 1):
            evidence.is_doubled = True

    def _fill_in_skipped(self, report: RoundReport) -> None:
        """Take skipped records to be filled as usual. Those that were fetched, such as the new ones, may be unlike."""
        figures = evidence_of(report).figures
        if not figures.skipped:
            return
        figures.filled_as_read = figures.filled
        if usual := usual_of(self._rounds.earlier().get(report.source, ())).filled:
            figures.filled = mean_filling([(figures.filled, figures.read), (usual, figures.skipped)])

    def _note_disagreements(self) -> None:
        repeats, is_example = self.repeats, np.zeros(self._gathered.total, bool)
        is_example[list(repeats.examples.values())] = True
        for selection in self._gathered.selections(is_example):
            lines = parcel_lines(selection.path)[0].take(selection.positions).texts()
            for line, number in zip(lines, selection.keys.rows["source"].tolist(), strict=True):
                source = selection.keys.sources[number]
                if changes := self._reports[source].changes:
                    changes.disagreeing, changes.disagreeing_id = repeats.disagreeing[source], self._id_in(line)
        for source, report in self._reports.items() if self._gathering.keep is None else ():
            evidence_of(report).figures.clashes = repeats.clashes[source]

    def _id_in(self, line: bytes) -> str:
        config, record = self._stage.config, decode_record(line)
        names = ["id"] if config.output.shape.has_stamps else config.id_fields or []
        values = [value_at(record, name) or None for name in names]
        return encode_line(values[0] if len(values) == 1 else values)[:-1].decode(errors="replace")[:200]

    def _find_known(self) -> tuple[Mask, Counter[str]]:
        """Mark the gathered ids as seen. Return the winners that differ from their known records, and their counts."""
        known, repeats = self._rounds.known, self.repeats
        differs, counts = np.zeros(self._gathered.total, bool), Counter[str]()
        known.mark_rejected()
        for selection in self._gathered.selections(repeats.wins) if known.has_rows else ():
            sources, rows = selection.keys
            handles = known.handles_of(fingerprints := fingerprints_of(rows))
            found = (handles >= 0).nonzero()[0]
            known.add_mark(handles[found], LISTED)
            known.add_mark(known.handles_of_gone(fingerprints.take((handles < 0).nonzero()[0])), LISTED)
            of_found, numbers = rows["source"][found], selection.numbers[found]
            is_other = ~are_spelt_alike(known, known.rows_at(handles[found]), rows["digest"][found], sources, of_found)
            differs[numbers[is_other]] = True
            counts.update(dict(zip(sources, np.bincount(of_found[is_other]).tolist(), strict=False)))
            for source, count in zip(sources, np.bincount(of_found[~repeats.follows_same[numbers]]), strict=False):
                if count:
                    evidence_of(self._reports[source]).figures.known += int(count)
        return differs, counts

    def _measure_shifts(self, differs: Mask, counts: Counter[str]) -> None:
        """Measure how values moved, in a sample of each source. If under a tenth differ, no check could fail."""
        rates = {
            source: min(1, limits.compared_records / count)
            for source, count in counts.items()
            if count and 10 * count >= evidence_of(self._reports[source]).figures.known
        }
        moves: dict[str, list[Move]] = {source: [] for source in rates}
        sampled, taken_over = Counter[str](), Counter[str]()
        comparison, has_stamps = self._gathering.comparison or Comparison(), self._stage.config.output.shape.has_stamps
        left_out = (*_STAMPS, "id") if has_stamps else _STAMPS
        for selection, are_foreign, future in self._stage.pool.ahead(self._start_sampling(differs, rates)):
            for number, is_foreign, own in zip(
                selection.keys.rows["source"], are_foreign, future.result(), strict=True
            ):
                source = selection.keys.sources[number]
                checked = [move for move in own if move.field not in left_out and comparison.is_checked(move.field)]
                moves[source] += checked
                sampled[source] += 1
                if is_foreign and any(move.field != "source" for move in checked):
                    taken_over[source] += 1
        for source, size in sampled.items():
            figures, weight = evidence_of(self._reports[source]).figures, counts[source] / size
            figures.shifts = shifts_among(moves[source], weight)
            # Sources whose rounds end apart take the ids that they share from one another, day after day.
            is_clash = taken_over[source] * weight >= max(FEWEST_IDS, figures.known / 2)
            if is_clash and self._gathering.keep is None:
                figures.clashes = max(figures.clashes, round(taken_over[source] * weight))

    def _start_sampling(
        self, differs: Mask, rates: dict[str, float]
    ) -> Iterator[tuple[Selection, Mask, Future[list[list[Move]]]]]:
        known = self._rounds.known
        for selection in self._gathered.selections(differs) if rates else ():
            sources, rows = selection.keys
            chances = np.array([rates.get(source, 0) for source in sources]) * 2**32
            if len((sample := selection.take(rows["low"] < chances[rows["source"]])).positions):
                suspects = suspects_among(known, sample.keys, known.handles_of(fingerprints_of(sample.keys.rows)))
                are_foreign = suspects.rows["source"] != known.source_numbers(sources)[suspects.sources]
                yield sample, are_foreign, self._stage.pool.run(moves_in, sample.path, sample.positions, suspects)

    def _take_attendance(self, sources: list[str], are_completing: bool) -> None:
        if not sources:
            return
        checks = self._rounds.config.checks
        for source, attendance in Absences(self._rounds.known).take_attendance(sources, are_completing).items():
            report = self._reports[source]
            figures = evidence_of(report).figures
            figures.expected, figures.absent, figures.away, figures.back, missing, present = attendance
            if are_completing:
                figures.ids += present - figures.known
            if report.changes and checks and checks.gone_after != NEVER:
                report.changes.withheld = missing
