"""When a stage's rounds end."""

import logging
import time

from issuary import _clock
from issuary._alerts import Destination
from issuary._engine.run import Run, RunObserver
from issuary._rounds.caller import Caller
from issuary._rounds.crawl_marks import are_marks_wanted, send_mark
from issuary._rounds.input_signs import InputSigns
from issuary._rounds.job_crawls import JobCrawls
from issuary._rounds.lateness import date_in, date_of, sources_delivered_since
from issuary._rounds.news import RoundNews
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.rejected_ids import RejectedIds
from issuary._rounds.rekeying import rekey_pointed_records
from issuary._rounds.round_ends import RoundEnds
from issuary._rounds.slots import lagging_among
from issuary._rounds.upstream import Upstream
from issuary._rounds.writers import endless_mistake
from issuary._sources.files import FileSource
from issuary._sources.jobs import JobSource
from issuary._state.figures import Signs, loss
from issuary._state.states import states_writing_to
from issuary._storage import Entry
from issuary._storage.paths import bucket_of
from issuary.errors import ConfigurationError

logger = logging.getLogger("issuary")

_LOOK_FOR_FOLLOWER_SECS = 60
"""How often to look in a bucket, where each look is a request."""
_DAY_SECS = 86_400


class RoundKeeper(RunObserver):
    """Ends rounds, at each point of a run where one can end."""

    def __init__(self, run: Run, rounds: OpenRounds, caller: Caller, alerts: list[Destination]) -> None:
        """It adds itself to the run's observers, with those that collect the evidence."""
        self._run, self._rounds, self._config, self._caller = run, rounds, rounds.config, caller
        self._news = RoundNews(run, rounds, caller, alerts)
        self.ends = RoundEnds(run, rounds, self._news.has_listener)
        self.signs = InputSigns(run, rounds)
        self._jobs: JobCrawls | None = None
        self._upstream: Upstream | None = None
        self._followed: list[str] = []
        self._next_look_for_follower = 0.0
        source, rejected_ids = run.source, RejectedIds(run, rounds)
        if isinstance(source, JobSource):
            self._jobs = JobCrawls(run, rounds, source, self.signs.late_inputs, self.end)
        if isinstance(source, FileSource):
            source.arrange, source.crawled_at = self._in_order, self._config.crawled_at
        run.observers += [self.signs, *filter(None, [self._jobs]), rejected_ids, self]
        self._rejects = run.stage.rejects
        self._rejects.listeners.append(rejected_ids.note)

    # Before the inputs are listed

    def before_first_cycle(self) -> None:
        if self._rounds.has_pointed_records and self._run.config.id_fields != []:
            rekey_pointed_records(self._run.stage, self._rounds, self._run.parser.id_of)

    def before_cycle(self) -> None:
        """Finish what an earlier run left, which may have been killed between an input and the end of its round."""
        self._look_for_follower()
        self._send_mark()
        self.after_input()

    def before_retrying(self, round_number: int) -> None:
        self._rounds.is_counting = False
        if self._rounds.decides_changes:
            self._run.admission.stale_sources = sources_delivered_since(round_number, self._rounds.earlier())

    def after_retry(self) -> None:
        """Unless a round is open, what `--retry-rejects` has fed in must not count towards the next crawl."""
        state = self._rounds.state
        self._rounds.is_counting, self._run.admission.stale_sources = True, set()
        if not state.jobs and not any(tally.records or tally.rejected or tally.marks for tally in state.open.values()):
            self._end_outside_rounds()

    def before_listing(self) -> None:
        source = self._run.source
        if self._jobs:
            self._jobs.look_again()
        if not self._config.is_stand_in:
            self._check_rounds_can_end()
        if self._config.is_partial and source.is_one_delivery:
            self._rounds.state.is_partial = True
        if self._config.tracks_changes and isinstance(source, FileSource):
            self.signs.needs_line_breaks = not self.ends.accepts and self.signs.are_line_breaks_usual()
            source.expect_line_breaks(self.signs.needs_line_breaks)
            self._check_slots()

    def _look_for_follower(self, is_last_look: bool = False) -> None:
        config = self._run.config
        can_mark = not (self._config.tracks_changes or config.is_one_delivery or config.is_dry_run)
        is_time = is_last_look or time.monotonic() >= self._next_look_for_follower
        if can_mark and is_time and not self._rounds.is_followed:
            self._rounds.is_followed = are_marks_wanted(config.layout)
            if bucket_of(config.layout.folder):
                self._next_look_for_follower = time.monotonic() + _LOOK_FOR_FOLLOWER_SECS

    def _check_rounds_can_end(self) -> None:
        """Look at the marks of earlier stages, without which a stage that loops over files sees no crawl end."""
        run, source = self._run, self._run.source
        if self._rounds.decides_changes and isinstance(source, FileSource):
            if not self._upstream:
                folders = source.input_folders()
                self._upstream = Upstream(run, self._rounds, folders, self._end_due, self._end_outside_rounds)
                run.observers = [self._upstream, *run.observers]
            self._upstream.look()
        never_end = self._caller.needs_marks()
        if never_end and self._config.tracks_changes and not (self._upstream and self._upstream.writers):
            raise ConfigurationError(endless_mistake(self._caller.name))
        self._rounds.state.never_end = never_end

    def _check_slots(self) -> None:
        """Refuse a change in the input's number of slots, which would send this instance other ids than it knows."""
        stage = self._run.stage
        if not stage.config.input_folder or stage.config.input_slot is None:
            return
        writers = states_writing_to(stage.layout.store, stage.config.input_folder, [stage.config.real_layout.root])
        if not (slots := max((writer.head.output_slots or 0 for writer in writers), default=0)):
            return
        if (earlier := self._rounds.state.input_slots or slots) != slots and self._rounds.known.sources:
            raise ConfigurationError(
                f"This stage learnt its known records from one of {earlier} slots, and {stage.config.input_folder} "
                f"now has {slots}. It would deliver known ids as new, and others as gone. Go back to {earlier} slots, "
                "or start all its instances afresh with --restart."
            )
        self._rounds.state.input_slots = slots

    def _in_order(self, files: list[Entry]) -> list[Entry]:
        """Sort the files. If they should be of several crawls, the newest must come last."""
        if (gathering := self._config.gathering) and gathering.keep is None:
            # A file without a date in its name, such as latest.jl, has that of its time.
            files = sorted(files, key=lambda entry: (date_in(entry.path) or date_of(entry.modified), entry.modified))
        if not self._upstream:
            return files
        files = self._upstream.in_order(files)
        assert isinstance(self._run.source, FileSource)
        self._run.source.has_writers = bool(self._upstream.writers)
        return files

    # While inputs are read

    def begin_work(self) -> None:
        if self._rounds.decides_changes:
            self._rejects.round = self._rounds.ended + 1

    def after_input(self) -> None:
        if self._end_due():
            self._run.commit(retire=self._run.source.lists_inputs, at_rest=True)
            self._tell()

    def after_reading(self, is_idle: bool) -> None:
        run = self._run
        if run.source.is_one_delivery:
            self._end_at_close(run.read_all)
        else:
            self._end_after_cycle(is_idle, will_look_again=True)

    def _end_after_cycle(self, is_idle: bool, will_look_again: bool) -> None:
        """End the rounds that are due, and carry out people's decisions. The caller then commits."""
        self._end_due()
        if self._upstream and self._run.read_all and not self._run.was_declined and not self._run.is_full:
            self._upstream.take_in_rest(was_in_order=self._run.source.lists_inputs)
        self.ends.judge_waiting()
        self._followed += self.ends.follow_decisions()
        if not (is_idle and self._rounds.state.is_open) or self._config.is_stand_in:
            return
        # Under an end mark, the crawl may go on until the stage is told to close.
        is_looping = will_look_again and self._caller.loops() and not self._caller.is_told_when_to_close()
        if self._config.ends == "day":
            self._end_earlier_days()
        elif self._config.ends == "crawl" and is_looping and self._jobs and self._rounds.is_judged:
            self._end_all_but(self._jobs.crawls_that_go_on(will_look_again=True))

    def _end_earlier_days(self) -> None:
        """End the rounds of earlier days. A crawl that runs past midnight belongs to the day on which it began."""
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
                self._rounds.note(Signs(small_losses=["its crawl was still going on at noon"]), source)
        if due:
            self.end(None if len(due) == len(tallies) and not going_on else due)

    # At the close

    def before_last_commit(self) -> None:
        state = self._rounds.state
        if not self._run.source.is_one_delivery and (state.is_open or state.waiting() or self._config.accepts):
            self._end_at_close(self._run.has_read_all())

    def after_last_commit(self) -> None:
        if not self._run.was_cut_short:
            self._tell()
            self._help_other_slots()

    def _end_at_close(self, has_read_all: bool) -> None:
        """End the open rounds of a run that was not cut short. The run then commits."""
        has_read_all = has_read_all and not self._run.is_full and not self._run.source.some_are_unfinished()
        self._look_for_follower(is_last_look=True)
        self._end_after_cycle(is_idle=has_read_all, will_look_again=False)
        if self._run.config.is_dry_run and not has_read_all:
            self._rounds.note(loss("only a part of it was read"))
            self.end(None)
        elif has_read_all and self._config.ends != "day" and not self._config.is_partial:
            going_on = self._crawls_that_go_on()
            self._end_all_but(going_on)
            for source in self._rounds.state.open if going_on else ():
                logger.warning("The round of %s stays open, as its crawl goes on.", source or "this stage")
        if self._config.accepts:
            self.ends.decide("accept", {(report.round, report.source) for report in self.ends.acceptable()})

    def _crawls_that_go_on(self) -> set[str | None]:
        """Return the sources of which more ids are yet to come, which would seem gone now. None stands for all."""
        if not self._rounds.state.is_open:
            return set()
        if self._jobs and self._rounds.decides_changes:
            return self._jobs.crawls_that_go_on(will_look_again=False)
        if self._upstream and self._upstream.crawl_goes_on(have_writers_closed=self._caller.is_told_when_to_close()):
            return {None}
        if self._upstream:
            self._upstream.give_up_on()
        return set()

    def expects_more(self) -> bool:
        """Whether a mark is yet to be read, or a round waits for instances that `issuary up` runs beside this one."""
        is_behind = bool(self._upstream and self._upstream.has_fallen_behind)
        return is_behind or (self._caller.is_told_when_to_close() and bool(self._rounds.state.waiting()))

    def _help_other_slots(self) -> None:
        """Finish a crawl for the instances that have closed in the meantime."""
        if not self._has_judged_with_slots:
            return
        others = self.ends.other_slots()
        for state in others:
            waiting = [one.report for one in state.head.rounds.waiting()[:1]]
            if waiting and not lagging_among((other for other in others if other is not state), waiting):
                self._caller.stand_in_for(state)

    @property
    def _has_judged_with_slots(self) -> bool:
        return bool(self._upstream and self._upstream.writers and self._run.config.input_slot is not None)

    # Ending

    def _end_all_but(self, going_on: set[str | None]) -> None:
        if not going_on:
            self.end(None)
        elif None not in going_on and (over := [name for name in self._rounds.state.open if name not in going_on]):
            self.end(over)

    def _end_due(self) -> bool:
        due = self._rounds.due
        return bool(due) and self.end(None if None in due else [source for source in due if source is not None])

    def end(self, sources: list[str] | None) -> bool:
        """End the rounds of these sources, or of all. Say whether any was open."""
        if not self._rounds.state.is_open:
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
        """Commit and send a mark. Later inputs must find the round ended, and later batches must follow its mark."""
        if self._rounds.state.unsent_mark:
            self._run.commit(retire=self._run.source.lists_inputs, at_rest=True)
            self._send_mark()

    def _send_mark(self) -> None:
        if not self._rounds.state.unsent_mark or self._run.config.is_dry_run:
            return
        run, stage = self._run, self._run.stage
        send_mark(self._rounds, stage.layout, tells_counts=self._config.has_stock_names)
        if not stage.config.keeps_ids:
            stage.history.clear()  # The next crawl has the same ids, and the tracker must get them all.
        run.commit(retire=run.source.lists_inputs)

    # After a commit

    def after_cycle(self) -> None:
        self._tell()

    def _tell(self) -> None:
        if self._run.reader.attempt:
            return
        store = self._run.config.layout.store
        store.each(store.delete, self._followed)
        judged, self._followed, self.ends.judged = self.ends.judged, [], []
        self._news.remark_on(judged)
        self._news.tell()

    def needs_a_person(self) -> bool:
        state = self._rounds.state
        return bool(state.in_doubt() or state.unalerted or self.signs.late_inputs)
