"""When an issuer's rounds end."""

import logging
import time

from issuary import _clock
from issuary._alerts import Destination
from issuary._engine.end_mark import EndMark
from issuary._engine.input_signs import InputSigns
from issuary._engine.round_ends import RoundEnds
from issuary._engine.rounds.crawl_marks import are_marks_wanted, send_mark
from issuary._engine.rounds.lateness import date_in, date_of
from issuary._engine.rounds.slots import lagging_among
from issuary._engine.run import Run
from issuary._engine.state.figures import Signs, loss
from issuary._engine.state.states import states_writing_to
from issuary._engine.upstream import Upstream
from issuary._engine.writers import endless_mistake
from issuary._sources.files import FileReader
from issuary._sources.jobs import JobReader
from issuary._storage import Entry
from issuary._storage.paths import bucket_of
from issuary.errors import ConfigurationError
from shub_workflow.issuer._job_crawls import JobCrawls
from shub_workflow.issuer._options import StageOptions
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._records import Records
from shub_workflow.issuer._rejected_ids import RejectedIds
from shub_workflow.issuer._round_config import needs_marks
from shub_workflow.issuer._round_news import RoundNews
from shub_workflow.issuer._script import Script

logger = logging.getLogger("shub_workflow.issuer")

_LOOK_FOR_FOLLOWER_SECS = 60
"""In a bucket, where each look is a request."""
_DAY_SECS = 86_400


class RoundKeeper:
    """Ends rounds. The driver calls it at each point where one can end."""

    def __init__(
        self,
        script: Script,
        run: Run,
        records: Records,
        options: StageOptions,
        end_mark: EndMark,
        alerts: list[Destination],
    ) -> None:
        self._script, self._run, self._options, self._end_mark = script, run, options, end_mark
        self._rounds, self._config, reader = run.stage.rounds, run.stage.config.rounds, run.reader
        self._news = RoundNews(script, run, alerts, bool(options["dry_run"]))
        self.ends = RoundEnds(run, records.issue_gathered, lambda: script.flush_files(), self._news.has_listener)
        self.ends.accepts = bool(options["accept"])
        self.signs = InputSigns(run)
        self._jobs = (
            JobCrawls(script, run, reader, self.signs.late_inputs, self.end) if isinstance(reader, JobReader) else None
        )
        self._upstream: Upstream | None = None
        self._followed: list[str] = []
        self._next_look_for_follower = 0.0
        run.watchers = [
            self.signs,
            *filter(None, [self._jobs]),
            rejected_ids := RejectedIds(run, records.id_of_rejected),
        ]
        run.stage.rejects.on_add = rejected_ids.note
        if isinstance(reader, FileReader):
            reader.arrange, reader.crawled_at = self._in_order, options["at"]

    # Before the inputs are listed

    def before_cycle(self) -> None:
        """Finish what an earlier run left, which may have been killed between an input and the end of its round."""
        self._look_for_follower()
        self._send_mark()
        self.after_input()

    def before_listing(self) -> None:
        run, reader = self._run, self._run.reader
        if self._jobs:
            self._jobs.look_again()
        if not self._script._is_stand_in:
            self._check_rounds_can_end()
        if self._options["partial"] and reader.is_one_delivery:
            run.intake.settle().rounds.state.is_partial = True
        if self._config.tracks_changes and isinstance(reader, FileReader):
            self.signs.needs_line_breaks = not self.ends.accepts and self.signs.are_line_breaks_usual()
            reader.expect_line_breaks(self.signs.needs_line_breaks)
            self._check_slots()

    def _look_for_follower(self, is_last_look: bool = False) -> None:
        stage = self._run.stage
        can_mark = not (self._config.tracks_changes or self._run.reader.is_one_delivery or self._options["dry_run"])
        if (
            can_mark
            and not self._rounds.is_followed
            and (is_last_look or time.monotonic() >= self._next_look_for_follower)
        ):
            self._rounds.is_followed = are_marks_wanted(stage.layout)
            if bucket_of(stage.layout.folder):
                self._next_look_for_follower = time.monotonic() + _LOOK_FOR_FOLLOWER_SECS

    def _check_rounds_can_end(self) -> None:
        """Look at the marks of earlier stages, without which a stage that loops over files sees no crawl end."""
        run, reader = self._run, self._run.reader
        if self._rounds.decides_changes and isinstance(reader, FileReader):
            if not self._upstream:
                states = self._options["follows"] or ()
                self._upstream = Upstream(run, reader.input_folders(), states, self._end_due, self._end_outside_rounds)
                run.watchers = [self._upstream, *run.watchers]
            self._upstream.look()
        loops_for_ever = self._script.args.loop_mode and not (self._end_mark.is_expected or self._options["until_idle"])
        never_end = bool(loops_for_ever) and needs_marks(self._script, reader, self._config)
        if never_end and self._config.tracks_changes and not (self._upstream and self._upstream.writers):
            raise ConfigurationError(endless_mistake(type(self._script).__name__))
        self._rounds.state.never_end = never_end

    def _check_slots(self) -> None:
        """Refuse a change in the input's number of slots, which would send this instance other ids than it knows."""
        stage = self._run.stage
        if not stage.config.input_folder or stage.config.input_slot is None:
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

    def _in_order(self, files: list[Entry]) -> list[Entry]:
        """If the files should be of several crawls, the newest must come last."""
        if (gathering := self._config.gathering) and gathering.keep is None:
            # A file without a date in its name, such as latest.jl, has that of its time.
            files = sorted(files, key=lambda entry: (date_in(entry.path) or date_of(entry.modified), entry.modified))
        if not self._upstream:
            return files
        files = self._upstream.in_order(files)
        assert isinstance(self._run.reader, FileReader)
        self._run.reader.has_writers = bool(self._upstream.writers)
        return files

    # While inputs are read

    def after_input(self) -> None:
        if self._end_due():
            self._run.commit(retire=self._run.reader.lists_inputs, at_rest=True)
            self.tell()

    def after_retry(self) -> None:
        """Unless a round is open, what `--retry-rejects` has fed in must not count towards the next crawl."""
        state = self._run.intake.settle().rounds.state
        if not state.jobs and not any(tally.records or tally.rejected or tally.marks for tally in state.open.values()):
            self._end_outside_rounds()

    def after_cycle(self, is_idle: bool, will_look_again: bool = True) -> None:
        """End the rounds that are due, and carry out people's decisions. The caller then commits."""
        self._end_due()
        if self._upstream and self._run.read_all and not self._run.was_declined and not self._run.is_full:
            self._upstream.after_reading(was_in_order=self._run.reader.lists_inputs)
        self.ends.judge_waiting()
        self._followed += self.ends.follow_decisions()
        if not (is_idle and self._rounds.state.is_open) or self._script._is_stand_in:
            return
        # Under an end mark, the crawl may go on until the stage is told to close.
        is_looping = will_look_again and self._script.args.loop_mode and not self._end_mark.is_expected
        if self._config.ends == "day":
            self._end_earlier_days()
        elif self._config.ends == "crawl" and is_looping and self._jobs and self._rounds.is_judged:
            self._end_all_but(self._jobs.crawls_that_go_on(will_look_again=True))

    def _end_earlier_days(self) -> None:
        """A crawl that runs past midnight belongs to the day on which it began."""
        today, tallies = _clock.today(), self._rounds.state.open
        if not (due := [source for source, tally in tallies.items() if tally.day < today]):
            return
        going_on = self._jobs.crawls_from_before(today) if self._jobs and self._rounds.is_judged else set()
        if self._upstream and self._upstream.crawl_goes_on(have_writers_closed=False):
            going_on = {None}
        late = [source for source in due if going_on & {None, source}]
        if _clock.now() - today * _DAY_SECS < _DAY_SECS / 2 and all(tallies[name].day == today - 1 for name in late):
            due = [source for source in due if source not in late]
        else:
            for source in late:
                self._run.intake.settle().rounds.note(
                    Signs(small_losses=["its crawl was still going on at noon"]), source
                )
        if due:
            self.end(None if len(due) == len(tallies) and not going_on else due)

    # At the close

    @property
    def has_open_rounds(self) -> bool:
        state = self._run.intake.settle().rounds.state
        return bool(state.is_open or state.waiting() or self._options["accept"])

    def at_close(self, has_read_all: bool) -> None:
        """End the open rounds of a run that was not cut short. The caller then commits."""
        self._look_for_follower(is_last_look=True)
        self.after_cycle(is_idle=has_read_all, will_look_again=False)
        if self._options["dry_run"] and not has_read_all:
            self._run.intake.settle().rounds.note(loss("only a part of it was read"))
            self.end(None)
        elif has_read_all and self._config.ends != "day" and not self._options["partial"]:
            going_on = self._crawls_that_go_on()
            self._end_all_but(going_on)
            for source in self._rounds.state.open if going_on else ():
                logger.warning("The round of %s stays open, as its crawl goes on.", source or "this stage")
        if self._options["accept"]:
            self.ends.decide("accept", {(report.round, report.source) for report in self.ends.acceptable()})

    def _crawls_that_go_on(self) -> set[str | None]:
        """If their rounds ended now, the ids that are yet to come would seem gone. None stands for all sources."""
        if not self._run.intake.settle().rounds.state.is_open:
            return set()
        if self._jobs and self._rounds.decides_changes:
            return self._jobs.crawls_that_go_on(will_look_again=False)
        if self._upstream and self._upstream.crawl_goes_on(have_writers_closed=self._end_mark.is_expected):
            return {None}
        if self._upstream:
            self._upstream.give_up_on()
        return set()

    def expects_more(self) -> bool:
        """Whether a mark is yet to be read, or a round waits for instances that `issuary up` runs beside this one."""
        is_behind = bool(self._upstream and self._upstream.has_fallen_behind)
        return is_behind or (self._end_mark.is_expected and bool(self._rounds.state.waiting()))

    def help_other_slots(self) -> None:
        """The last instance to end a crawl finishes it for those that have closed in the meantime."""
        if not self._has_judged_with_slots:
            return
        others = self.ends.other_slots()
        for state in others:
            waiting = [one.report for one in state.head.rounds.waiting()[:1]]
            if waiting and not lagging_among((other for other in others if other is not state), waiting):
                self._script._stand_in_for(state)

    @property
    def _has_judged_with_slots(self) -> bool:
        return bool(self._upstream and self._upstream.writers and self._run.stage.config.input_slot is not None)

    # Ending

    def _end_all_but(self, going_on: set[str | None]) -> None:
        if not going_on:
            self.end(None)
        elif None not in going_on and (over := [name for name in self._rounds.state.open if name not in going_on]):
            self.end(over)

    def _end_due(self) -> bool:
        due = self._rounds.state.due
        return bool(due) and self.end(None if None in due else [source for source in due if source is not None])

    def end(self, sources: list[str] | None) -> bool:
        """End the rounds of these sources, or of all. Say whether any was open."""
        if not self._run.intake.settle().rounds.state.is_open:
            return False
        self.signs.note_temporary_files()
        if self._jobs:
            self._jobs.before_end(sources)
        self.ends.end(sources)
        self._commit_end()
        return True

    def _end_outside_rounds(self) -> None:
        self.ends.end_outside_rounds()
        self._commit_end()

    def _commit_end(self) -> None:
        """Later inputs must find the round ended in the state, and later batches must come after its mark."""
        if self._rounds.state.unsent_mark:
            self._run.commit(retire=self._run.reader.lists_inputs, at_rest=True)
            self._send_mark()

    def _send_mark(self) -> None:
        run, stage = self._run, self._run.stage
        if not self._rounds.state.unsent_mark or self._options["dry_run"]:
            return
        has_own_names = self._script.output_name or overridden(self._script, "compute_destination_filename")
        send_mark(run.intake.settle().rounds, stage.layout, tells_counts=not has_own_names)
        if not stage.config.keeps_ids:
            stage.history.clear()  # The next crawl has the same ids, and the tracker must get them all.
        run.commit(retire=run.reader.lists_inputs)

    # After a commit

    def tell(self) -> None:
        if self._run.attempt:
            return
        store = self._run.stage.layout.store
        store.each(store.delete, self._followed)
        judged, self._followed, self.ends.judged = self.ends.judged, [], []
        self._news.remark_on(judged)
        self._news.tell()

    def needs_a_person(self) -> bool:
        state = self._rounds.state
        return bool(state.in_doubt() or state.unalerted or self.signs.late_inputs)
