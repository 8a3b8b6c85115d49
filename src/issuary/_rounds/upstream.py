"""Reading the marks of the stages that write a stage's input, so that it ends each round where they did."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from issuary._engine.run import Run, RunObserver
from issuary._rounds.archive import with_marks
from issuary._rounds.crawl_marks import batch_key
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.writers import ask_all_for_marks, state_at, writers_of
from issuary._state.figures import Signs, loss
from issuary._state.rounds import CrawlMark, Tally
from issuary._state.states import State
from issuary._storage import Entry
from issuary._storage.paths import canonical, shown

_MARKS_THAT_TELL_SOURCES = 50


class EarlierStage(NamedTuple):
    """A stage that writes the input, as it was at one moment."""

    state: State
    marks: list[CrawlMark]

    @property
    def is_in_mid_crawl(self) -> bool:
        head = self.state.head
        return bool(head.rounds.is_open or head.rounds.unsent_mark or head.open_batches or head.outbox)

    def sources(self) -> set[str]:
        recent = self.marks[-_MARKS_THAT_TELL_SOURCES:]
        return {*self.state.head.rounds.open, *(source for mark in recent for source in mark.sources)}


class Upstream(RunObserver):
    """Puts the input files in the order of the marks, and takes in each mark once the files before it are read."""

    def __init__(
        self,
        run: Run,
        rounds: OpenRounds,
        folders: Sequence[str],
        end_due: Callable[[], object],
        end_outside_rounds: Callable[[], object],
    ) -> None:
        self.writers: dict[str, EarlierStage] = {}
        """The stages that write the input, by the names that this stage has for their states."""
        self.has_fallen_behind = False
        """Whether a mark came while the files were being listed, so that some of them wait for the next listing."""
        self._run, self._rounds = run, rounds
        self._layout = run.config.real_layout
        self._folders, self._named_states = folders, list(map(canonical, rounds.config.followed_states))
        self._end_due, self._end_outside_rounds = end_due, end_outside_rounds
        self._ends_rounds = self._rounds.config.ends == "crawl"
        self._asked: dict[str, bool] = {}
        self._has_looked = False
        self._unread: list[tuple[str, CrawlMark]] = []
        self._marks_before: dict[str, int] = {}
        """For each listed file, how many of the marks come before it, counting those that have been taken in since."""
        self._taken_in = 0

    # Looking

    def look(self) -> None:
        """Read the marks. Call it before the files are listed, so that all their batches are in the listing."""
        self.writers = self._find_writers(searches=not self._has_looked)
        self._has_looked, self.has_fallen_behind, self._marks_before, self._taken_in = True, False, {}, 0
        self._find_unread_marks()

    def _find_writers(self, searches: bool) -> dict[str, EarlierStage]:
        store, own = self._layout.store, self._layout.folder
        folders = [*self._named_states, *(writer.state.layout.folder for writer in self.writers.values())]
        states = {folder: state_at(store, folder) for folder in folders}
        for folder in self._folders if searches else ():
            found = writers_of(store, folder, [self._layout.root], looks_around=not self._has_looked)
            states |= {state.layout.folder: state for state in found if state.layout.folder not in (own, *states)}
        is_real = not self._run.config.is_dry_run
        marking = [
            state
            for state in states.values()
            if not is_real or ask_all_for_marks(state, self._asked) or state.layout.folder in self._named_states
        ]
        return {self._layout.name(state.layout.folder): self._with_marks(state) for state in marking}

    def _with_marks(self, state: State) -> EarlierStage:
        known = self.writers.get(self._layout.name(state.layout.folder))
        if known and known.state.head.rounds.marks == state.head.rounds.marks:
            return EarlierStage(state, known.marks)
        return EarlierStage(*with_marks(state))

    def _find_unread_marks(self) -> None:
        read = self._rounds.state.marks_read
        unread = [
            (name, mark)
            for name, writer in self.writers.items()
            for mark in writer.marks
            if name in read and mark.number > read[name]
        ]
        self._unread = sorted(unread, key=lambda pair: pair[1].at)

    def _meet_new_writers(self, listed: list[Entry]) -> None:
        """Of a stage that is met for the first time, the marks whose batches have all gone are of no concern."""
        state, there = self._rounds.state, set(map(batch_key, listed))
        for name, writer in self.writers.items():
            made = writer.state.head.rounds.marks_made
            if state.marks_read.get(name, made + 1) > made:
                useful = [mark.number for mark in writer.marks if there.intersection(mark.files)]
                useful += [mark.number for mark in writer.marks[-1:] if not mark.files and not mark.written]
                if not state.marks_read:
                    state.read_by_marks = self._run.stage.records_read
                state.marks_read = state.marks_read | {name: min(useful, default=made + 1) - 1}

    def in_order(self, listed: list[Entry]) -> list[Entry]:
        """Return the files that may be read now, with the ones of each crawl before those of the next."""
        if listed:
            later = self._find_writers(searches=True)
            self.has_fallen_behind = _marks_made(later) != _marks_made(self.writers)
            if self.has_fallen_behind:
                later = {name: self.writers.get(name, writer) for name, writer in later.items()}
            self.writers = later
        if not self.writers:
            return listed
        if not self.has_fallen_behind:
            self._meet_new_writers(listed)
            self._find_unread_marks()
        places = {key: place for place, (_, mark) in reversed(list(enumerate(self._unread))) for key in mark.files}
        self._marks_before = {entry.path: places.get(batch_key(entry), len(self._unread)) for entry in listed}
        self._taken_in = 0
        # A file that no mark names may be of the next crawl, while another writer has yet to end this one.
        is_ahead = self._rounds.config.tracks_changes and self._awaited() and self._is_being_written
        if self.has_fallen_behind or is_ahead:
            listed = [entry for entry in listed if batch_key(entry) in places]
        return sorted(listed, key=lambda entry: self._marks_before[entry.path])

    # Taking in

    def before_input(self, name: str) -> None:
        while self._taken_in < self._marks_before.get(name, 0):
            self._take_in(1)
        if self._unread and name in self._marks_before:
            self._end_overtaken(*self._unread[0])

    def take_in_rest(self, was_in_order: bool) -> None:
        """Take in the marks that are left after the files. Unless reading `was_in_order`, their crawls are one."""
        if not was_in_order and self.writers:
            self._meet_new_writers([])
        while self._unread:
            self._take_in(1 if was_in_order else len(self._unread))
        self._end_agreed(is_last=False)

    def _take_in(self, count: int) -> None:
        self._end_overtaken(*self._unread[0])
        marks, self._unread = self._unread[:count], self._unread[count:]
        self._taken_in += count
        state = self._rounds.state
        for name, mark in marks:
            self._note_sources(name, mark)
            if mark.number > state.marks_read[name] + 1:
                self._rounds.note(loss("the ends of some crawls are no longer stored"))
            state.marks_read = state.marks_read | {name: mark.number}
        self._check_totals([mark for _, mark in marks])
        if any(mark.sources for _, mark in marks):
            self._end_agreed(is_last=marks[-1][1].is_last)
        elif self._ends_rounds and not any(tally.marks for tally in state.open.values()):
            self._end_outside_rounds()

    def _note_sources(self, name: str, mark: CrawlMark) -> None:
        rounds = self._rounds
        for source, end in mark.sources.items():
            tally = rounds.tally(source)
            losses = {reason: reason for reason in end.losses}
            tally.signs += Signs(losses, end.small_losses, is_doubled=end.is_doubled or name in tally.marks)
            tally.is_announced, tally.completes_last = True, end.completes_last and not tally.marks
            tally.marks = tally.marks | {name: mark.number}
        announced = {source for writer in self.writers.values() for source in writer.sources()} if mark.is_last else ()
        for source in [source for source in rounds.state.open if mark.is_last and source not in announced]:
            tally = rounds.tally(source)
            tally.marks = tally.marks | {name: mark.number}
            tally.completes_last = all(end.completes_last for end in mark.sources.values() if end.records)

    def _check_totals(self, marks: list[CrawlMark]) -> None:
        state, slot, read = self._rounds.state, self._run.config.input_slot, self._run.stage.records_read
        written = sum(sum(mark.written.values()) if slot is None else mark.written.get(slot, 0) for mark in marks)
        if self._run.source.reads_all_batches and (lacking := state.read_by_marks + written - read) > 0:
            self._rounds.note(loss(f"{lacking:,} of the {written:,} records that were written for it never arrived"))
        # With several writers, what was read beyond these marks may belong to another's.
        state.read_by_marks = read if len(self.writers) == 1 else min(read, state.read_by_marks + written)

    # Ending

    def _writers_of(self, source: str, tally: Tally) -> set[str]:
        """Return the writers whose marks a source's round waits for. A stage's instances carry the same sources."""
        if len(self.writers) == 1 or not tally.is_announced:
            return set(self.writers)
        heads = {name: writer.state.head for name, writer in self.writers.items()}
        own = {name for name, writer in self.writers.items() if source in writer.sources() or not heads[name].sequence}
        inputs = {heads[name].input for name in own if heads[name].input_slot is not None}
        return own | {name for name, head in heads.items() if head.input_slot is not None and head.input in inputs}

    def _awaited(self) -> dict[str, set[str]]:
        """For each source that some of its writers have ended, the others."""
        marked = {source: tally for source, tally in self._rounds.state.open.items() if tally.marks}
        others = {source: self._writers_of(source, tally) - tally.marks.keys() for source, tally in marked.items()}
        return {source: names for source, names in others.items() if names}

    def _end_agreed(self, is_last: bool) -> None:
        """End the rounds that all their writers have ended."""
        tallies, awaited = self._rounds.state.open, self._awaited()
        agreed = [source for source, tally in tallies.items() if tally.marks and source not in awaited]
        if agreed and self._ends_rounds:
            is_whole = is_last and len(agreed) == len(tallies) and (len(self.writers) == 1 or not self._unread)
            self._rounds.set_due([None] if is_whole else agreed)
            self._end_due()

    def _end_overtaken(self, name: str, mark: CrawlMark) -> None:
        """The next crawl of a writer has come, so the rounds that still wait for another writer cannot go on."""
        tallies = self._rounds.state.open
        overtaken = [source for source in mark.sources if source in tallies and name in tallies[source].marks]
        if overtaken and self._ends_rounds:
            self.give_up_on(overtaken)
            self._rounds.set_due(overtaken)
            self._end_due()

    def give_up_on(self, sources: Sequence[str] | None = None) -> None:
        """Note that these rounds, or all, are to end without the marks that they wait for."""
        for source, names in self._awaited().items():
            for name in sorted(names) if sources is None or source in sources else ():
                folder = shown(self._layout.path(name))
                reason = f"the stage in {folder} has not ended its crawl. If it is retired, delete that folder"
                self._rounds.note(loss(reason), source)

    @property
    def _is_being_written(self) -> bool:
        return any(writer.is_in_mid_crawl for writer in self.writers.values())

    def crawl_goes_on(self, have_writers_closed: bool) -> bool:
        """Whether more of the open rounds is to come from a writer."""
        is_awaiting = bool(self._awaited()) and not have_writers_closed
        return self._is_being_written or self.has_fallen_behind or bool(self._unread) or is_awaiting


def _marks_made(writers: dict[str, EarlierStage]) -> dict[str, int]:
    return {name: count for name, writer in writers.items() if (count := writer.state.head.rounds.marks_made)}
