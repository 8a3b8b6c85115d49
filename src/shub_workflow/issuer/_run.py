"""A script's side of the engine's run and of its rounds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from issuary._engine.blocks.block import QueueKey
from issuary._engine.config import Handling, StageConfig
from issuary._engine.input_reader import Process
from issuary._engine.policy import Policy
from issuary._engine.run import Run
from issuary._engine.sink import Sink
from issuary._engine.source import Source
from issuary._engine.stage import Books
from issuary._rounds.config import RoundConfig
from issuary._stages.stand_in import TrackerCaller
from issuary._state.rounds import RoundReport
from issuary.errors import ConfigurationError
from shub_workflow.issuer._end_mark import EndMark
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._parser import ScriptParser
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen


class ScriptParts(NamedTuple):
    """A script, and what its driver keeps for it from before the claim."""

    script: Script
    parser: ScriptParser
    seen: Seen
    books: Books
    end_mark: EndMark
    current_handling: Callable[[], Handling]
    """Gives the same object for as long as the script has changed no setting."""
    on_step: Callable[[str], None]


class ScriptRun(Run):
    """A run whose steps go through a script's hooks."""

    def __init__(self, config: StageConfig, source: Source, policy: Policy, sink: Sink, parts: ScriptParts) -> None:
        self._parts, self._script = parts, parts.script
        super().__init__(config, source, parts.parser, policy, sink, parts.books)

    def reconfigure(self) -> None:
        if (handling := self._parts.current_handling()) is not self.handling:
            if handling != self.handling:
                self.admission.configure(handling)
            self.admission.handling = handling

    def waiting_inputs(self) -> Iterator[tuple[str, Process]]:
        for name, args in self._script.get_new_inputs():
            if not isinstance(name, str):
                raise ConfigurationError(f"get_new_inputs named an input {name!r}. Names are stored, so use text.")
            yield name, partial(self._script.process_input, name, args)

    def after_input(self) -> None:
        self.parser.go_one_by_one()
        super().after_input()
        self._script._upload_stats_if_due()

    def send_queue(self, key: QueueKey) -> None:
        self._parts.parser.stage.queues.send(key, self._script.send_file)

    def flush_queues(self) -> None:
        self._script.flush_files()

    def has_read_all(self) -> bool:
        return not self._parts.end_mark.is_awaited and super().has_read_all()

    def reach(self, step: str) -> None:
        super().reach(step)
        self._parts.on_step(step)

    def accept_ids(self, path: str) -> None:
        if not self.config.is_dry_run:
            self._parts.seen.tell_replacement(self.stage, path)
            if self._parts.seen.is_replaced:
                self.stage.ids.clear()


class ScriptCaller(TrackerCaller):
    """Tells the rounds how a script loops, and tells the script of its rounds."""

    def __init__(
        self, script: Script, source: Source, rounds: RoundConfig, end_mark: EndMark, until_idle: bool
    ) -> None:
        super().__init__(script)
        self.name, self._script, self._source, self._rounds = type(script).__name__, script, source, rounds
        self._end_mark, self._until_idle = end_mark, until_idle

    def loops(self) -> bool:
        return bool(self._script.args.loop_mode)

    def is_told_when_to_close(self) -> bool:
        return self._end_mark.is_expected

    def needs_marks(self) -> bool:
        loops_for_ever = self.loops() and not (self._end_mark.is_expected or self._until_idle)
        return loops_for_ever and not sees_crawls_end(self._script, self._source, self._rounds)

    def has_round_hook(self) -> bool:
        return bool(overridden(self._script, "on_round_end"))

    def on_round_end(self, report: RoundReport) -> None:
        self._script.on_round_end(report)


def sees_crawls_end(script: Script, source: Source, rounds: RoundConfig) -> bool:
    """Whether, if the script loops, its rounds end even without the marks of earlier stages."""
    closes_by_itself = script.close_on_no_inputs or script.args.max_running_time
    return rounds.ends != "crawl" or bool(source.jobs or closes_by_itself)
