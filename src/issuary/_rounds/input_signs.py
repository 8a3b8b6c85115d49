"""What each input tells about its crawl: how old it is, and whether a part of it is missing."""

import logging
import os

from issuary._engine.attempt import Attempt
from issuary._engine.run import Run, RunObserver
from issuary._rounds.checks.usual import counts_as_usual
from issuary._rounds.expected import Earlier
from issuary._rounds.lateness import date_in, is_of_next_crawl, is_older, latest_delivered
from issuary._rounds.open_rounds import OpenRounds
from issuary._state.figures import Signs
from issuary._state.rounds import Evidence, RoundReport, evidence_of

logger = logging.getLogger("issuary")


class InputSigns(RunObserver):
    """Notes each input's signs in the open rounds. `JobCrawls` notes those of a job's outcome."""

    def __init__(self, run: Run, rounds: OpenRounds) -> None:
        self.late_inputs: list[str] = []
        """The inputs that this run has passed over, as they are older than a round that was delivered."""
        self.needs_line_breaks = False
        self._run, self._rounds = run, rounds
        self._delivered: tuple[Earlier, dict[str, RoundReport], dict[tuple[float, str], list[str]]] = {}, {}, {}
        self._latest: tuple[Earlier, Evidence | None] = {}, None
        self._stale_before = self._processed_before = 0

    def are_line_breaks_usual(self) -> bool:
        """Whether the tables of the last good crawl all ended in one, so that a table without one was cut."""
        reports = [report for own in self._rounds.earlier().values() for report in own[-10:] if counts_as_usual(report)]
        with_tables = [report for report in reports if evidence_of(report).has_line_breaks is not None]
        return bool(with_tables and evidence_of(max(with_tables, key=lambda report: report.round)).has_line_breaks)

    def begin(self, attempt: Attempt) -> None:
        if self._rounds.decides_changes and (stale := self._sources_with_newer_records(attempt.name)):
            ledger = self._run.stage.ledger
            self._run.admission.stale_sources = stale
            self._stale_before, self._processed_before = ledger.stats["records/stale"], ledger.processed

    def _sources_with_newer_records(self, name: str) -> set[str]:
        stored_name = self._run.inputs.stored_name(name)
        if (earlier := self._rounds.earlier()) is not self._delivered[0]:
            latest, by_crawl = latest_delivered(earlier), dict[tuple[float, str], list[str]]()
            for source, report in latest.items():
                by_crawl.setdefault((evidence_of(report).crawled_at, evidence_of(report).last_input), []).append(source)
            self._delivered = earlier, latest, by_crawl
        _, latest, by_crawl = self._delivered
        if self._run.source.is_in_crawl(name) or not (dating := self._run.source.dating(name)):
            return set()
        stale = {
            source
            for sources in by_crawl.values()
            if is_older(stored_name, *dating, evidence_of(latest[sources[0]]))
            for source in sources
        }
        # A file that is mended has a new time, but is as old as the crawl that could not use it.
        if dating.margin and (lack := self._rounds.lacked.get(stored_name)):
            stale |= {source for source, report in latest.items() if report.round > lack.round}
        return stale

    def finish(self, attempt: Attempt) -> None:
        rounds = self._rounds
        if self._run.admission.stale_sources and self._was_passed_over(attempt):
            return
        if self._run.source.jobs:
            return
        stored_name = self._run.inputs.stored_name(attempt.name)
        rounds.make_up_for(stored_name)
        signs = Signs(inputs=1, mended_inputs=1 if rounds.note_mended(stored_name) else 0)
        if rounds.decides_changes:
            signs += self._signs_of_age(attempt.name, stored_name) + self._signs_at_end(attempt, stored_name)
        rounds.note(signs)

    def _signs_of_age(self, name: str, stored_name: str) -> Signs:
        if not (dating := self._run.source.dating(name)):
            return Signs()
        dated_name = stored_name if dating.margin else ""  # A time that a person gave outranks the name.
        is_doubled = is_of_next_crawl(dated_name, dating.time, self._rounds.signs, self._last_round())
        return Signs(
            crawled_at=dating.time, last_input=stored_name, first_date=date_in(dated_name), is_doubled=is_doubled
        )

    def _last_round(self) -> Evidence | None:
        if (earlier := self._rounds.earlier()) is not self._latest[0]:
            latest = (evidence_of(own[-1]) for own in earlier.values())
            self._latest = earlier, max(latest, key=lambda evidence: evidence.crawled_at, default=None)
        return self._latest[1]

    def _was_passed_over(self, attempt: Attempt) -> bool:
        """Whether the input had nothing but records that are out of date."""
        ledger, shown_as = self._run.stage.ledger, self._run.source.origin(attempt.name).input_source
        self._run.admission.stale_sources = set()
        if not (count := ledger.stats["records/stale"] - self._stale_before):
            return False
        news = f"{shown_as} is older than a crawl that has been delivered, so {count:,} of its records are passed over."
        logger.warning("%s", f"{news} {self._run.source.keep_late(attempt.name)}".rstrip())
        self.late_inputs.append(shown_as)
        state = self._rounds.state
        state.files = {path: file for path, file in state.files.items() if path != attempt.name}
        self._rounds.note(Signs(small_losses=[f"{shown_as} was passed over"]))
        self._rounds.note_mended(self._run.inputs.stored_name(attempt.name))
        return ledger.processed == self._processed_before

    def _signs_at_end(self, attempt: Attempt, stored_name: str) -> Signs:
        counts, shown_as = self._run.admission.counts, self._run.source.origin(attempt.name).input_source
        if not (end := attempt.end):
            return Signs()
        is_table, losses = end.open_line_may_change, {}
        is_open_ended = is_table and bool(end.open_line_bytes)
        if end.is_unclosed:
            losses[stored_name] = f"{shown_as} breaks off before its end"
        elif is_open_ended and self.needs_line_breaks:
            losses[stored_name] = f"{shown_as} ends in the middle of a row"
        has_no_items = counts.filtered >= counts.read + counts.created > 0 and self._run.handling.explodes
        is_empty = (
            not attempt.start.continues_earlier and not attempt.without_list and (has_no_items or not counts.read)
        )
        return Signs(
            losses,
            small_losses=[f"a run in {shown_as} was cut short"] if end.unclosed_runs else [],
            blank_inputs=[shown_as] if end.is_blank else [],
            empty_lists=1 if is_empty and not end.is_blank else 0,
            tables=1 if is_table else 0,
            open_ended_tables=1 if is_open_ended else 0,
            lost_lines=attempt.without_list,
        )

    def refuse(self, attempt: Attempt) -> None:
        """An unusable file that lies about counts only against the crawl that it belongs to."""
        refusal = self._run.refusals.of_this_run[attempt.name]
        stored_name = self._run.inputs.stored_name(attempt.name)
        is_left_over = refusal.known_before and not self._run.source.is_in_crawl(attempt.name)
        if not self._run.source.jobs and not is_left_over:
            self._rounds.note(Signs({stored_name: f"{refusal.shown_as} is unusable"}, inputs=1))

    def note_temporary_files(self) -> None:
        """Note that the ending round lacks each file that was begun since the last crawl, and never got its name."""
        rounds, inputs = self._rounds, self._run.inputs
        if not (rounds.decides_changes and (files := self._run.source.temporary_files())):
            return
        last_crawl = last.crawled_at if (last := self._last_round()) else 0
        for entry in (entry for entry in files if entry.modified > last_crawl):
            final_name = inputs.stored_name(os.path.splitext(entry.path)[0])
            reason = f"{os.path.basename(entry.path)} still has its temporary name"
            rounds.note(Signs({final_name: reason}, inputs=1, crawled_at=entry.modified))
