"""The end of a round: measure it, have it judged, and deliver or hold what it gathered.

All that follows from one round's end is a single piece of work, and goes into a single commit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from msgspec.structs import replace

from issuary._engine.run import Run
from issuary._rounds import record_keeping
from issuary._rounds.checks.judge import NEVER, judge
from issuary._rounds.checks.usual import excused_checks_after
from issuary._rounds.closing import close_tallies
from issuary._rounds.crawl_marks import make_mark
from issuary._rounds.decisions import Action, acceptable_among, waiting_decisions
from issuary._rounds.gathered import Gathered
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.policies.absences import Absences
from issuary._rounds.record_keeping import revised, without
from issuary._rounds.repeats import Repeats
from issuary._rounds.reporting import note_judgement, note_losses, report_of
from issuary._rounds.second_pass import SecondPass
from issuary._rounds.slots import Whole, lagging_among, other_slots, whole_of
from issuary._rounds.survey import Survey
from issuary._signals import stop_request
from issuary._state.figures import Signs
from issuary._state.rounds import Changes, HeldRound, RoundReport, Tally, evidence_of
from issuary._state.states import State


class RoundEnds:
    """Ends rounds, and carries out decisions on them. No input may be being read, and the caller commits."""

    def __init__(self, run: Run, rounds: OpenRounds, tells_script: bool) -> None:
        self.accepts = rounds.config.accepts
        self.judged: list[RoundReport] = []
        """The rounds that this run has judged, for the caller to take away."""
        self._run, self._rounds, self._config, self._tells_script = run, rounds, rounds.config, tells_script
        self._absences = Absences(rounds.known)
        self._withheld: dict[str, int] = {}

    # Ending

    def end(self, sources: list[str] | None) -> bool:
        """End the rounds of these sources, or the whole crawl. Say whether anything was open."""
        rounds, gathering = self._rounds, self._config.gathering
        if not rounds.state.is_open:
            return False
        with self._piece_of_work():
            state, closed = rounds.state, close_tallies(rounds, sources, self._run.stage.records_read)
            record_keeping.clear_troubles(rounds, set(closed.quiet))
            self._write_outside_rounds(closed.quiet)
            if closed.rounds:
                state.count += 1
                ended = [self._sealed(source, tally) for source, tally in closed.rounds.items()]
                completing = {source for source, tally in closed.rounds.items() if tally.completes_last}
                survey = (
                    Survey(self._run.stage, self._rounds, ended, gathering, completing)
                    if gathering and gathering.comparison
                    else None
                )
                state.held = [*state.held, *ended]
                self._judge_waiting(survey)
            self._run.flush_queues()
            if rounds.is_followed and (closed.rounds or closed.quiet):
                make_mark(rounds, closed.rounds | closed.quiet, is_last=sources is None)
        return True

    def end_outside_rounds(self) -> None:
        """Write what is open as no round. It has only retried records, which say nothing of a crawl."""
        rounds = self._rounds
        with self._piece_of_work():
            state = rounds.state
            self._write_outside_rounds({source: rounds.close_tally(source) for source in list(state.open)})
            state.signs, state.unplaced_rejects, state.read_before = Signs(), 0, self._run.stage.records_read
            if rounds.is_followed:
                self._run.flush_queues()
                make_mark(rounds, {}, is_last=False)

    def _write_outside_rounds(self, tallies: dict[str, Tally]) -> None:
        with_records = {source: tally for source, tally in tallies.items() if tally.gathered or tally.changes.unchanged}
        if with_records and self._config.tracks_changes:
            self._absences.clear_sightings(with_records)
        if ended := [self._sealed(source, tally) for source, tally in with_records.items()]:
            self._write_gathered(ended, None).tidy()

    def _sealed(self, source: str, tally: Tally) -> HeldRound:
        state = self._rounds.state
        earlier = self._rounds.earlier().get(source) if tally.completes_last or self._config.tracks_changes else None
        report = report_of(state.count, source, tally, self._config, earlier[-1] if earlier else None)
        return HeldRound(report, tally.first_parcel, state.next_parcel, tally.gathered)

    # Judging

    def judge_waiting(self) -> None:
        """Judge the rounds that waited for other slots, as far as those have caught up."""
        waiting = self._rounds.state.waiting()
        if waiting and not lagging_among(self.other_slots(), [waiting[0].report]):
            with self._piece_of_work():
                self._judge_waiting(None)
                self._run.flush_queues()

    def other_slots(self) -> list[State]:
        stage = self._run.stage
        is_real = not stage.config.is_dry_run
        head = replace(stage.head_at_start, lineage=stage.lineage.state)
        return other_slots(stage.layout, head) if is_real and self._config.checks else []

    def _judge_waiting(self, survey: Survey | None) -> None:
        """Judge the rounds that have ended. `survey` is that of the latest, if it has just been made."""
        state = self._rounds.state
        has_marks = any(evidence_of(waiting.report).marks for waiting in state.waiting())
        others = self.other_slots() if has_marks else []
        by_round = [list(own) for _, own in groupby(state.waiting(), lambda waiting: waiting.report.round)]
        for waiting in by_round:
            if lagging_among(others, [one.report for one in waiting]):
                return
            ended = [
                replace(one, report=revised(one.report, evidence=replace(evidence_of(one.report)))) for one in waiting
            ]
            self._give_verdicts([one.report for one in ended], others)
            held = [one for one in ended if one.report.outcome == "held"]
            state.held = sorted([*without(state.held, ended), *held], key=lambda one: one.report.round)
            self._deliver(without(ended, held), survey if len(by_round) == 1 and not held else None, self.accepts)
            self._record([one.report for one in ended], are_new=True)

    def _give_verdicts(self, reports: list[RoundReport], others: list[State]) -> None:
        if not (checks := self._config.checks):
            for report in reports:
                note_losses(report)
                report.outcome = "published"
            return
        earlier = self._rounds.earlier()
        whole = whole_of(reports, earlier, others)
        judgements = judge(whole.figures, whole.earlier, checks._replace(covers=self._config.is_checked))
        for report in reports:
            note_judgement(report, judgements[report.source])
            _follow_other_slot(report, whole)
            evidence_of(report).excused_checks = sorted(excused_checks_after(earlier.get(report.source, ())))
            report.is_accepted = self.accepts
            is_held = report.verdict in self._config.held_verdicts and whole.figures[report.source].records
            report.outcome = "held" if is_held and not self.accepts else "published"

    # A person's decisions

    def follow_decisions(self) -> list[str]:
        """Carry out the stored decisions. Return their files, which are to go after the commit."""
        paths = []
        for path, decision in waiting_decisions(self._run.config.layout) if self._config.checks else ():
            self.decide(decision.action, set(decision.rounds))
            paths.append(path)
        return paths

    def acceptable(self) -> list[RoundReport]:
        return acceptable_among(self._rounds.state, self._rounds.earlier())

    def decide(self, action: Action, named: set[tuple[int, str]]) -> None:
        """Carry out a decision on rounds that are each named by their number and source."""
        for number in sorted({number for number, _ in named}):
            with self._piece_of_work():
                state, sources = self._rounds.state, {source for own, source in named if own == number}
                held = [one for one in state.held if one.report.round == number and one.report.source in sources]
                held = [one for one in held if one.report.outcome == "held"]
                state.held = without(state.held, held)
                if action == "discard":
                    self._record([self._dropped(one, "discarded") for one in held], are_new=False)
                    continue
                ended = [replace(one, report=_released(one.report, action)) for one in held]
                if action == "accept":
                    latest = (own[-1] for own in self._rounds.earlier().values() if own[-1].is_delivered)
                    delivered = {(one.round, one.source): one for one in (*latest, *state.troubled)}
                    chosen = [one for (own, source), one in delivered.items() if own == number and source in sources]
                    ended += [HeldRound(revised(report, is_accepted=True), 0, 0, 0) for report in chosen]
                self._deliver(ended, None, lets_go=action == "accept")
                self._record([one.report for one in ended], are_new=False)
                self._run.flush_queues()

    # Delivering

    def _deliver(self, ended: list[HeldRound], survey: Survey | None, lets_go: bool) -> None:
        """Write these rounds' records, and the removals that are due. With `lets_go`, all ids that they lack go."""
        if not ended:
            return
        gone_before = {one.report.source: one.report.changes.gone for one in ended if one.report.changes}
        second_pass, known, checks = self._write_gathered(ended, survey), self._rounds.known, self._config.checks
        if self._config.tracks_changes and checks and checks.gone_after != NEVER:
            latest = self._latest_among([one.report for one in ended])
            if lets_go:
                second_pass.removals(self._absences.missing([report.source for report in latest]), known.remove)
            elif counting := {report.source: evidence_of(report) for report in latest if _counts_absences(report)}:
                self._absences.count_absences({source: own.fresh_wait for source, own in counting.items()})
                due = self._absences.due({source: own.least_wait for source, own in counting.items()})
                second_pass.removals(due, known.let_go)
            for report in latest:
                assert report.changes
                gone = report.changes.gone - gone_before.get(report.source, 0)
                report.changes.withheld = max(0, report.changes.withheld - gone)
        second_pass.tidy()

    def _latest_among(self, reports: list[RoundReport]) -> list[RoundReport]:
        """Return the reports that are the latest of their sources. Marks tell only what the latest round lacks."""
        earlier = self._rounds.earlier()
        numbers = {source: own[-1].round for source, own in earlier.items()}
        numbers |= {one.report.source: one.report.round for one in self._rounds.state.waiting()}
        return [report for report in reports if report.round >= numbers.get(report.source, 0)]

    def _write_gathered(self, ended: list[HeldRound], survey: Survey | None) -> SecondPass:
        gathering, gathered = self._config.gathering, Gathered(self._rounds, ended)
        reports = {one.report.source: one.report for one in ended}
        for report in reports.values() if self._config.tracks_changes else ():
            report.changes = report.changes or Changes()
        second_pass = SecondPass(self._run, self._rounds, lambda source: reports[source].changes or Changes())
        if not gathered.total:
            return second_pass
        if not (gathering and gathering.comparison):
            second_pass.winners(gathered)
        elif survey:
            second_pass.changes(gathered, survey.repeats, are_latest=True)
        else:
            repeats = Repeats(self._run.stage.pool, self._rounds, gathered, gathering)
            repeats.choose({source for source, report in reports.items() if evidence_of(report).is_doubled})
            second_pass.changes(gathered, repeats, len(self._latest_among(list(reports.values()))) == len(reports))
        return second_pass

    # Noting down

    def _dropped(self, held: HeldRound, outcome: str) -> RoundReport:
        self._run.stage.ledger.balance.filtered += held.gathered
        return revised(held.report, outcome=outcome)

    def _record(self, reports: list[RoundReport], are_new: bool) -> None:
        rounds, state = self._rounds, self._rounds.state
        if not reports:
            return
        superseded = [self._dropped(held, "superseded") for held in record_keeping.take_superseded(rounds, reports)]
        record_keeping.archive(rounds, [*reports, *superseded])
        record_keeping.update_troubles(rounds, reports, are_new)
        if self._run.config.output.has_manifest:
            state.unlisted = [*state.unlisted, *(report for report in reports if report.is_delivered)]
        if self._tells_script:
            state.pending_reports = [*state.pending_reports, *reports]
        if are_new:
            self.judged += reports
        self._withheld |= {report.source: report.changes.withheld for report in reports if report.changes}
        self._run.stage.ledger.stats["changes/withheld"] = sum(self._withheld.values())

    @contextmanager
    def _piece_of_work(self) -> Iterator[None]:
        run, rounds = self._run, self._rounds
        try:
            run.reader.begin(None, None)
            run.admission.flush()
            rounds.is_counting = False
            yield
            with stop_request.shield():
                rounds.drop_spent_parcels()
                run.keep_work()
        except BaseException:
            run.reader.abandon()
            raise
        finally:
            rounds.is_counting = True


def _follow_other_slot(report: RoundReport, whole: Whole) -> None:
    """The verdict of the slot that was first stands, even if a person has since changed what is usual."""
    if first := whole.judged.get(report.source):
        report.verdict, report.incomplete, report.failures = first.verdict, first.incomplete, first.failures
        own, other = evidence_of(report), evidence_of(first)
        own.fresh_wait, own.least_wait, own.failed_checks = other.fresh_wait, other.least_wait, other.failed_checks


def _released(report: RoundReport, action: Action) -> RoundReport:
    """A crawl with signs of loss does not become the usual one merely because its records are wanted."""
    return revised(report, outcome="released", is_accepted=action == "accept" or not report.incomplete)


def _counts_absences(report: RoundReport) -> bool:
    evidence = evidence_of(report)
    if evidence.is_dated_like_last and not evidence.figures.absent:
        return False  # It is the last crawl read again, which cannot confirm its own absences.
    return report.verdict in ("ok", "shrunk") or (report.outcome == "released" and not report.incomplete)
