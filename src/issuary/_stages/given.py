"""The stage behind a function that writes. It reads what it is given, and remembers that instead of retiring it."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Literal, NamedTuple

from issuary._disk_errors import disk_errors
from issuary._engine.files.listing import files_under
from issuary._engine.files.names import is_for_readers
from issuary._engine.rejects.judging import Keeping
from issuary._engine.rejects.loose import keep_loose
from issuary._engine.rejects.stored import rejected_files, whole_copy_of
from issuary._engine.run import Report, Run, RunObserver
from issuary._engine.source import Source
from issuary._formats.kinds import format_of
from issuary._formats.records import encode_line
from issuary._formats.shape import PREVIOUS
from issuary._rounds.caller import Caller
from issuary._rounds.round_policy import RoundPolicy
from issuary._settings import settings_of, value_of
from issuary._settings.batching import BatchingSettings
from issuary._settings.writing import WritingSettings
from issuary._sinks.dry_run import Preview
from issuary._sinks.folder import FolderSink
from issuary._sinks.memory import MemorySink
from issuary._sinks.one_file import OneFileSink
from issuary._sources.given_files import Given, GivenFiles, check_given
from issuary._stages.assembly import folder_sink, policy_for, run_plan
from issuary._stages.file_config import read_options
from issuary._stages.outcome import Outcome
from issuary._stages.outputs import stateless_sink
from issuary._stages.plan import Plan, declared_id, layout_of, own_folders, plan_of
from issuary._stages.settings import Settings
from issuary._state.counters import Balance
from issuary._state.head import head_of
from issuary._state.layout import REJECTED
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores
from issuary._storage.paths import shown
from issuary.errors import NoUsableInputError

logger = logging.getLogger("issuary")

_REMEMBERED = {"stamp", *(name for group in (WritingSettings, BatchingSettings) for name, _ in settings_of(group))}
_CONTENT = [name for name, _ in settings_of(WritingSettings) if name != "output_format"]
_MOST_FAITHFUL_FIRST = ("jl", "json", "parquet", "xlsx", "csv", "tsv")

MakeSource = Callable[[Stores, Settings, MemorySink | None], Source]


class Watch(NamedTuple):
    """The functions through which a caller follows a run."""

    on_progress: Callable[[int, int], object] | None = None
    on_preview: Callable[[Preview], object] | None = None


class Additions(NamedTuple):
    """What one function adds to the stage that they all share."""

    make_source: MakeSource
    kind_of_folder: type[FolderSink] = FolderSink
    observers: Sequence[RunObserver] = ()


def given_files(given: Given, kind: type[GivenFiles] = GivenFiles, command: str = "") -> MakeSource:
    def make(store: Stores, settings: Settings, sink: MemorySink | None) -> GivenFiles:
        check_given(store, given.paths)
        inputs = given
        if isinstance(sink, OneFileSink):
            inputs = given._replace(output_file="" if sink.is_stream else sink.path, are_streamed=sink.flows)
        options = read_options(settings, declared_id(settings))
        if given.is_spooled:
            options = read_options(Settings(), declared_id(settings))
        source = kind(store, options, inputs, own_folders(settings), settings.stamp, settings.replay)
        source.command = command or source.command
        return source

    return make


def run_given(additions: Additions, settings: Settings, store: Stores, keeps_state: bool, watch: Watch) -> Outcome:
    """Run a stage once. Unless it `keeps_state`, it runs in a temporary folder."""
    began = time.monotonic()
    with ExitStack() as held:
        stateless = None if keeps_state else stateless_sink(store, settings, held)
        settings, source, plan = planned(additions.make_source, settings, store, stateless)
        caller = Caller()
        policy, sink = policy_for(plan, caller), stateless or folder_sink(plan, source, additions.kind_of_folder)
        if isinstance(sink, FolderSink):
            sink.keeps_files = True
        previews, rejects = _Previews(held), _RejectFiles(held)
        observers = [*additions.observers, _BytesRead(source, watch.on_progress), rejects]
        loose_rejects, is_through = "", False
        try:
            try:
                report = run_plan(plan, settings, source, policy, sink, observers, watch.on_preview or previews.add)
            finally:
                if stateless and (paths := rejected_files(plan.config.layout)):
                    loose_rejects = keep_loose(store, paths)
            outcome = _outcome_of(report, plan, source, policy, caller, sink)
            if stateless and not (outcome.stop_signal or outcome.is_dry_run):
                _finish_stateless(stateless, outcome, is_held=bool(policy.rounds.state.held))
            is_through = not outcome.stop_signal
        finally:
            if loose_rejects and not is_through:
                logger.warning("The records that were rejected so far are kept in %s", loose_rejects)
        outcome.rejects_place = loose_rejects or outcome.rejects_place
        outcome.reject_files = [loose_rejects] if loose_rejects else rejects.paths
        outcome.record_files += previews.paths
        outcome.seconds = time.monotonic() - began
        if outcome.kind_of_output == "memory" or outcome.is_dry_run:
            outcome.temporary = held.pop_all()
        return outcome


def planned(
    make_source: MakeSource, settings: Settings, store: Stores, stateless: MemorySink | None
) -> tuple[Settings, Source, Plan]:
    """Return the settings with what the output and earlier runs add to them, and the source and plan that follow."""
    if stateless:
        settings = settings.updated(**stateless.settings(), has_lasting_state=False)
    source = make_source(store, settings, stateless)
    if (with_earlier := _with_remembered(settings, source, store)).stamp != settings.stamp:
        source = make_source(store, with_earlier, stateless)
    return with_earlier, source, plan_of(with_earlier, with_earlier, source, store)


def _with_remembered(settings: Settings, source: Source, store: Stores) -> Settings:
    """Note the settings that shape the files. A retry that gives none takes those of the earlier runs.

    Or the retried records would come in another format than the rest, and with fields that were dropped.
    """
    remembered = {name: value for name, value in vars(settings).items() if name in _REMEMBERED}
    if settings.retry_rejects and not remembered:
        layout = layout_of(settings, source, store)
        store.check(layout.root)
        head = head_of(layout)
        remembered = head.options | {"copy_to": [layout.path(copy.name) for copy in head.copies]}
    return settings.updated(**remembered, remembered=remembered)


class _BytesRead(RunObserver):
    """Tells a caller how many bytes of the listed inputs have been read."""

    def __init__(self, source: Source, on_progress: Callable[[int, int], object] | None) -> None:
        self._source, self._on_progress, self._done = source, on_progress, 0

    def note_bytes(self, count: int) -> None:
        if self._on_progress and isinstance(self._source, GivenFiles) and self._source.listed_bytes:
            self._done += count
            self._on_progress(self._done, self._source.listed_bytes)


class _Previews:
    """Keeps the records of a dry run for its result."""

    def __init__(self, held: ExitStack) -> None:
        self.paths: list[str] = []
        self._held = held

    def add(self, preview: Preview) -> None:
        if not self.paths:
            self.paths = [os.path.join(self._held.enter_context(temporary_folder()), "dry.jl")]
        with open(self.paths[0], "ab") as file:
            file.writelines(map(encode_line, preview.records))


class _RejectFiles(RunObserver):
    """Notes the files that hold a run's rejects. Those of a dry run would go with it, so they are copied."""

    def __init__(self, held: ExitStack) -> None:
        self.paths: list[str] = []
        self._held = held

    def start(self, run: Run) -> None:
        self._run = run

    def after_last_commit(self) -> None:
        run = self._run
        if not run.books.ledger.balance.rejected:
            return
        self.paths = rejected_files(run.config.layout)
        if run.config.keeping is Keeping.ON_THIS_MACHINE:
            self.paths = [whole_copy_of(run.head_at_start, path) for path in self.paths]
        if run.config.is_dry_run:
            folder = self._held.enter_context(temporary_folder())
            with disk_errors("write in", folder):
                self.paths = [shutil.copy(path, folder) for path in self.paths]


def _finish_stateless(sink: MemorySink, outcome: Outcome, is_held: bool) -> None:
    """Put the one file in its place, unless it would lack records that no later run could add."""
    lacking = outcome.refused + outcome.unfinished
    if not isinstance(sink, OneFileSink):
        outcome.record_files += sink.parts
    elif is_held and outcome.tracks_changes:
        logger.error("%s was not written. If the crawl is right, add --accept.", sink.name)
    elif is_held:
        raise NoUsableInputError(
            f"{sink.name} was not written, as its round failed its checks. "
            "If the crawl is right, run the command again without --hold."
        )
    elif lacking and not sink.is_stream:
        others = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
        raise NoUsableInputError(
            f"{sink.name} was not written, as it would lack the records of {lacking[0]}{others}. "
            "Mend that or leave it out, or write to a folder, to which a later run can add."
        )
    else:
        sink.finish_file()
        if not sink.is_stream:
            outcome.files, outcome.record_files = [sink.name], [sink.path]


def _outcome_of(
    report: Report, plan: Plan, source: Source, policy: RoundPolicy, caller: Caller, sink: MemorySink | FolderSink
) -> Outcome:
    config, head, rounds = report.config, report.head_at_start, policy.rounds.state
    resumed = min(head.balance.queued - head.rounds.gathered, report.balance.written)
    is_here = config.keeping is Keeping.ON_THIS_MACHINE
    given = source if isinstance(source, GivenFiles) else None
    # With a decimal comma, numbers are read back as text that no longer has their type.
    types = {} if config.output.csv_style.has_decimal_comma else dict(config.output.types)
    outcome = Outcome(
        balance=report.balance - Balance(written=resumed),
        stats=report.stats,
        stop_signal=report.stop_signal,
        output=plan.output_folder if isinstance(sink, FolderSink) else sink.name,
        kind_of_output=_kind_of(sink),
        is_dry_run=config.is_dry_run,
        is_restart=config.restart,
        tracks_changes=plan.rounds.tracks_changes,
        drops_repeats=config.handling.dedupe,
        input_noun="input" if given and given.is_spooled else "file",
        files=sink.files if isinstance(sink, FolderSink) else [],
        record_files=list(map(_most_faithful, sink.files_by_batch)) if isinstance(sink, FolderSink) else [],
        column_types=types | {PREVIOUS: "json"},
        csv_style=config.output.csv_style,
        seconds=0,
        inputs_known=given.known if given else 0,
        refused=report.refused,
        unfinished=[given.origin(path).input_source for path in sorted(given.unfinished)] if given else [],
        resumed_records=resumed,
        earlier_rejects=head.balance.rejected - head.reported_rejects,
        rejects_place=shown(os.path.dirname(whole_copy_of(head, "_")) if is_here else config.layout.path(REJECTED)),
        gathered=rounds.gathered,
        rounds=caller.judged,
        in_doubt=rounds.in_doubt(),
        needs_a_person=policy.keeper.needs_a_person(),
        remarks=caller.remarks,
    )
    if head.balance.written and not (config.restart or outcome.tracks_changes or report.stop_signal):
        outcome.earlier_output = _earlier_output(report, has_written=bool(outcome.files))
    return outcome


def _most_faithful(paths: list[str]) -> str:
    """Among the files of one batch, return that which gives its records back with the least change."""
    by_syntax = {kind.syntax: path for path in paths if (kind := format_of(path))}
    return next((by_syntax[syntax] for syntax in _MOST_FAITHFUL_FIRST if syntax in by_syntax), paths[0])


def _kind_of(sink: MemorySink | FolderSink) -> Literal["folder", "file", "stream", "memory"]:
    if isinstance(sink, OneFileSink):
        return "stream" if sink.is_stream else "file"
    return "folder" if isinstance(sink, FolderSink) else "memory"


def _earlier_output(report: Report, has_written: bool) -> Literal["gone", "other"] | None:
    config = report.config
    if not has_written:
        files = files_under(config.layout.store, config.layout.output).files
        there = {kind[1:] for file in files if is_for_readers(file.path) and (kind := format_of(file.path))}
        if not there >= {kind[1:] for kind in config.output.formats}:
            return "other" if there else "gone"
    then, now = Settings(**report.head_at_start.options), Settings(**config.options)
    is_alike = then.stamp == now.stamp and all(repr(value_of(then, n)) == repr(value_of(now, n)) for n in _CONTENT)
    return None if is_alike else "other"
