"""When an issuer's rounds end, and how the log, the alerts and the script are told."""

import logging
import time
from collections.abc import Iterator

from shub_workflow._alerts import Alert, AlertError, Destination, deliver
from shub_workflow._engine.end_mark import EndMark
from shub_workflow._engine.round_ends import RoundEnds
from shub_workflow._engine.rounds.reporting import (
    fields_that_always_change,
    is_empty,
    title_of,
    trouble_with,
)
from shub_workflow._engine.run import Run
from shub_workflow._engine.state.rounds import RoundReport
from shub_workflow._engine.state.states import read_state, states_writing_to
from shub_workflow._inputs.jobs import JobReader
from shub_workflow._settings import value_of
from shub_workflow._storage.paths import shown
from shub_workflow.errors import ConfigurationError
from shub_workflow.issuer._options import StageOptions
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._records import Records
from shub_workflow.issuer._rejected_ids import RejectedIds
from shub_workflow.issuer._script import Script

logger = logging.getLogger("shub_workflow.issuer")

_PAUSE_AFTER_FAILED_ALERT_SECS = 300
_MOST_TOLD_AT_ONCE = 20


class RoundKeeper:
    """Ends rounds and reports them. The driver calls it at each point where a round can end."""

    def __init__(
        self,
        script: Script,
        run: Run,
        records: Records,
        options: StageOptions,
        end_mark: EndMark,
        alerts: list[Destination],
    ) -> None:
        self._script, self._run, self._options, self._end_mark, self._alerts = script, run, options, end_mark, alerts
        self._rounds, self._config = run.stage.rounds, run.stage.config.rounds
        self._leaves_untold = getattr(script, "_has_round_hook", False)
        """Set if a command acts for a script that has `on_round_end`. The script's next run calls that hook."""
        tells = overridden(script, "on_round_end") or self._leaves_untold or value_of(script, "snapshot_folder")
        self.ends = RoundEnds(run, records.issue_gathered, lambda: script.flush_files(), bool(tells))
        self.ends.accepts = bool(options["accept"])
        self._followed: list[str] = []
        self._logged: list[RoundReport] = []
        self._next_alert_at = 0.0
        rejected_ids = RejectedIds(run, records.id_of_rejected)
        run.stage.rejects.on_add, self._rounds.on_input = rejected_ids.note, rejected_ids.note_end_of_input

    def before_listing(self) -> None:
        """Refuse a change in the input's number of slots, which would send this instance other ids than it knows."""
        stage = self._run.stage
        if not (self._config.tracks_changes and stage.config.input_folder and stage.config.input_slot is not None):
            return
        writers = states_writing_to(stage.layout.store, stage.config.input_folder, [stage.config.real_layout.root])
        if not (slots := max((writer.head.output_slots or 0 for writer in writers), default=0)):
            return
        if (earlier := self._rounds.state.input_slots or slots) != slots and stage.known.sources:
            raise ConfigurationError(
                f"This stage learnt its known records from one of {earlier} slots, and {stage.config.input_folder} "
                f"now has {slots}. It would deliver known ids as new, and others as gone. Go back to {earlier} slots, "
                "or start all its instances afresh with --restart."
            )
        self._run.intake.settle().rounds.state.input_slots = slots

    def after_input(self) -> None:
        is_due = self._end_due()
        if not is_due and self._run.reader.commits_after_each_input() and self.ends.pass_on_what_need_not_wait():
            self._script.flush_files()
            is_due = True
        if is_due:
            self._run.commit(retire=self._run.reader.lists_inputs, at_rest=True)
            self.tell()

    def after_retry(self) -> None:
        """Close the rounds that `--retry-rejects` opened, so that its records do not count towards the next crawl."""
        if not any(tally.records or tally.rejected or tally.incomplete for tally in self._rounds.state.open.values()):
            self.ends.end(list(self._rounds.state.open), [])

    def after_cycle(self, is_idle: bool) -> None:
        """End the rounds that are due, and carry out people's verdicts. The caller then commits."""
        self._end_due()
        self._followed += self.ends.follow_verdicts()
        if is_idle and self._config.ends == "day" and (sources := self.ends.sources_of_earlier_days()):
            self._end(sources)
        self.ends.pass_on_what_need_not_wait()

    @property
    def has_open_rounds(self) -> bool:
        state = self._run.intake.settle().rounds.state
        has_doubts = state.doubts or (self._config.checks and self._end_mark.reasons())
        return bool(state.open or has_doubts or state.due or state.has_fresh_input or self._options["accept"])

    def at_close(self, has_read_all: bool) -> None:
        """End the open rounds of a run that was not cut short. The caller then commits."""
        self.after_cycle(is_idle=has_read_all)
        if self._options["dry_run"] and not has_read_all:
            self.ends.end(None, ["only a part of it was read"])
        elif has_read_all and self._config.ends != "day" and not self._options["partial"]:
            waiting = self._sources_being_crawled()
            self._end([source for source in self._rounds.state.open if source not in waiting] if waiting else None)
        if self._options["accept"]:
            self.ends.decide("accept", {(report.round, report.source) for report in self._rounds.state.in_doubt()})

    def _sources_being_crawled(self) -> set[str]:
        """The sources that have unread jobs. If their rounds ended now, the ids in those jobs would seem gone.

        A stage that waits for an end mark needs no such check, as the mark says that the crawl is over.
        """
        reader, tallies = self._run.reader, self._run.intake.settle().rounds.state.open
        if self._end_mark.is_expected or not (isinstance(reader, JobReader) and reader.lists_inputs):
            return set()
        if not (tallies and self._config.tracks_changes):
            return set()
        sources = set(_sources_with_unread_jobs(self._script, reader))
        # Records with a source of their own may come from any job.
        of_spiders = {source for source, _ in reader.spiders.values()} if reader.consuming.sets_source else set()
        sources = (set(tallies) & sources) | (set(tallies) - of_spiders) if sources else sources
        for source in sorted(sources):
            logger.warning("The round of %s stays open, as some of its jobs are yet to be read.", source)
        return sources

    def _end_due(self) -> bool:
        due = self._rounds.state.due
        return bool(due) and self._end(None if None in due else [source for source in due if source is not None])

    def _end(self, sources: list[str] | None) -> bool:
        run, stored_name = self._run, self._run.stage.inputs.stored_name
        for name, refusal in run.refusals.of_this_run.items() if self._config.ends != "job" else ():
            run.intake.settle().rounds.doubt(f"{refusal.shown_as} is unusable", stored_name(name))
        has_ended = self.ends.end(sources, [reason.rstrip(".") for reason in self._end_mark.reasons()])
        for report in self.ends.ended if has_ended else ():
            for name in fields_that_always_change(report):
                logger.warning(
                    "%s: nearly every record changed in %s. If that is no news, add --ignore %s (ignore_fields).",
                    *(title_of(report), name, name),
                )
        return has_ended

    # After a commit

    def tell(self) -> None:
        """Log and alert on the ended rounds, and call `on_round_end`.

        Each is told at least once, as it leaves the state only with the commit that follows.
        """
        run, layout = self._run, self._run.stage.layout
        layout.store.each(layout.store.delete, self._followed)
        self._followed, state = [], self._rounds.state
        if not (state.untold or state.unalerted) or run.attempt:
            return
        unalerted, untold = state.unalerted, state.untold
        for report in [report for report in unalerted if report not in self._logged][:_MOST_TOLD_AT_ONCE]:
            logger.error("%s", self._with_remedy(report))
        self._logged = unalerted
        if self._options["dry_run"]:
            return
        is_alerted = bool(unalerted) and not hasattr(self._script, "_has_round_hook") and self._alert(unalerted)
        if value_of(self._script, "snapshot_folder") and any(r.outcome in ("published", "released") for r in untold):
            self._script._write_snapshot(read_state(layout.store, layout.folder))
        if not self._leaves_untold:
            for report in untold:
                self._script.on_round_end(report)
        state = run.intake.settle().rounds.state
        state.unalerted, state.untold = unalerted * (not is_alerted), untold * self._leaves_untold
        run.commit(retire=False)

    def _alert(self, reports: list[RoundReport]) -> bool:
        if time.monotonic() < self._next_alert_at:
            return False
        messages = list(map(self._with_remedy, reports[:_MOST_TOLD_AT_ONCE]))
        messages += [f"And {len(reports) - len(messages):,} more."] * (len(reports) > len(messages))
        try:
            deliver(Alert(f"A crawl for {shown(self._run.stage.layout.output)} looks broken", messages), self._alerts)
        except AlertError as error:
            logger.error("%s It is kept, and is sent again later.", error)
            self._next_alert_at = time.monotonic() + _PAUSE_AFTER_FAILED_ALERT_SECS
            return False
        return True

    def _with_remedy(self, report: RoundReport) -> str:
        command = f"issuary release {shown(self._run.stage.config.real_layout.folder)}"
        if self._options["dry_run"] or not self._script._has_lasting_state:
            return trouble_with(report)
        if is_empty(report):
            return f"{trouble_with(report)} If that is right, `{command} --accept` says so."
        if report.outcome == "held":
            return f"{trouble_with(report)} `{command}` publishes it, and with --discard drops it."
        return f"{trouble_with(report)} If the round is right, `{command} --accept` says so."

    def needs_a_person(self) -> bool:
        state = self._rounds.state
        return bool(state.in_doubt() or state.unalerted)


def _sources_with_unread_jobs(script: Script, reader: JobReader) -> Iterator[str]:
    """The jobs are listed state by state, in the order of a job's life, so that none slips between two listings."""
    for state in ("pending", "running", "finished"):
        for spider, (source, _) in reader.spiders.items():
            jobs = script.get_jobs(spider=spider, state=[state], **reader.tag_filters)
            if any(not reader.is_settled(job["key"]) for job in jobs):
                yield source
