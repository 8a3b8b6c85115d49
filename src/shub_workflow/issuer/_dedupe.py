"""The stage behind `issuary dedupe`: an issuer that remembers its inputs instead of retiring them."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from issuary._engine.files.listing import files_under
from issuary._engine.files.names import is_for_readers, is_manifest
from issuary._engine.rejects.judging import Keeping
from issuary._engine.rejects.loose import keep_loose
from issuary._engine.rejects.stored import rejected_files, whole_copy_of
from issuary._engine.run import Run
from issuary._engine.stage import Stage
from issuary._engine.state.counters import Balance
from issuary._engine.state.head import dump, read_head
from issuary._engine.state.layout import HEAD, REJECTED
from issuary._engine.state.rounds import RoundReport
from issuary._formats.kinds import format_of
from issuary._settings import settings_of
from issuary._settings.batching import BatchingSettings
from issuary._settings.reading import ReadingSettings
from issuary._settings.writing import WritingSettings
from issuary._signals import stop_request
from issuary._sources.given_files import Given, GivenFiles, check_given
from issuary._storage import Entry, Stores
from issuary._storage.paths import shown
from issuary.errors import NoUsableInputError
from shub_workflow.issuer._base import IssuerScript
from shub_workflow.issuer._config import declared_id, own_folders
from shub_workflow.issuer._driver import store_of
from shub_workflow.issuer._file_config import read_options
from shub_workflow.issuer._one_file import OneFile
from shub_workflow.issuer._overrides import stock
from shub_workflow.issuer._standalone import Standalone
from shub_workflow.issuer._types import InputSource

logger = logging.getLogger("shub_workflow.issuer")

_WRITING = {"stamp", *(name for group in (WritingSettings, BatchingSettings) for name, _ in settings_of(group))}
_CONTENT = ["stamp", *(name for name, _ in settings_of(WritingSettings) if name != "output_format")]


@dataclass
class DedupeReport:
    """What a run of the command did."""

    balance: Balance
    inputs_read: int
    inputs_known: int
    """How many inputs were skipped, as an earlier run has read them and they are unchanged."""
    refused: list[str]
    unfinished: list[str]
    batches: int
    resumed_records: int
    """How many records an interrupted run left queued, which this run has written."""
    earlier_rejects: int
    """How many records were rejected by an interrupted run that this run finishes."""
    rejected_folder: str
    stats: Mapping[str, int]
    stop_signal: int | None
    gathered: int
    """How many records wait for their round to end, or to be released."""
    tracks_changes: bool
    is_in_doubt: bool
    """Whether a round needs a person."""
    rounds: list[RoundReport]
    remarks: list[str]
    """What its owner should know of the rounds, although it needs no person."""
    earlier_output: Literal["gone", "other"] | None = None
    """Set if what earlier runs wrote is not in the output folder, or not as this run would write it."""


@dataclass
class DedupeJob:
    """What the command is asked to do."""

    inputs: list[str]
    attributes: dict[str, Any]
    """Attributes to set on the issuer."""
    argv: list[str]
    """The issuer's command line."""
    replay: bool
    progress: Callable[[int], Callable[[int], object] | None] = field(default=lambda total: None)
    """Is given the number of bytes to read, and returns a function to call as bytes are read, or None."""
    is_recursive: bool = False
    one_file: OneFile | None = None
    """Joins the batches, if the output is one file or standard output."""


class DedupeStage(Standalone, IssuerScript[Any, tuple[()]], ReadingSettings):
    """The issuer that `issuary dedupe` runs."""

    stamp = False
    _kind_of_reader = GivenFiles

    def __init__(self, job: DedupeJob) -> None:
        self._job = job
        self._batches = 0
        self._has_lasting_state = job.one_file is None
        self._stop_signal: int | None = None
        self._loose_rejects = ""
        self._remarks: list[str] = []
        vars(self).update(job.attributes)
        super().__init__(job.argv)
        check_given(store_of(self), job.inputs)
        self._remembered_options = {name: value for name, value in job.attributes.items() if name in _WRITING}
        if self._stage_driver.options["retry_rejects"] and not self._remembered_options:
            # Or the retried records would come in another format than the rest, and with fields that were dropped.
            layout = self._stage_driver.find_layout()
            layout.store.check(layout.root)
            head = read_head(layout.store, layout.path(HEAD))[0]
            self._remembered_options = head.options | {"copy_to": [layout.path(copy.name) for copy in head.copies]}
            vars(self).update(self._remembered_options)

    def run(self) -> None:
        if not (one_file := self._job.one_file) or self.is_dry_run:
            super().run()
            return
        is_through = False
        try:
            try:
                super().run()
            finally:
                if (run := self._stage_driver.run) and (paths := rejected_files(run.stage.layout)):
                    self._loose_rejects = keep_loose(run.stage.layout.store, paths)
            if run and not self._stop_signal:
                self._finish(one_file, run)
                is_through = True
        finally:
            if self._loose_rejects and not is_through:
                logger.warning("The records that were rejected so far are kept in %s", self._loose_rejects)
        return

    def _finish(self, one_file: OneFile, run: Run) -> None:
        lacking = [refusal.shown_as for refusal in run.refusals.of_this_run.values()] + self._unfinished()
        if run.stage.rounds.state.held and self.track_changes:
            logger.error("%s was not written. If the crawl is right, add --accept.", one_file.name)
            return
        if run.stage.rounds.state.held:
            raise NoUsableInputError(
                f"{one_file.name} was not written, as its round failed its checks. "
                "If the crawl is right, run the command again without --hold."
            )
        if lacking and not one_file.is_stream:
            others = f" and {len(lacking) - 1:,} more" * (len(lacking) > 1)
            raise NoUsableInputError(
                f"{one_file.name} was not written, as it would lack the records of {lacking[0]}{others}. "
                "Mend that or leave it out, or write to a folder, to which a later run can add."
            )
        with stop_request.listening():
            one_file.finish(self._write_empty)

    def _write_empty(self, extension: str, path: str) -> None:
        self.output_format = extension
        self.write_items_file(iter(()), path)

    def report(self) -> DedupeReport:
        if not (run := self._stage_driver.run):
            raise KeyboardInterrupt
        stage, files = run.stage, self._files
        head, balance = stage.head_at_start, stage.ledger.balance + Balance()
        resumed = min(head.balance.queued - head.rounds.gathered, balance.written)
        balance.written -= resumed
        is_here = stage.config.keeping is Keeping.ON_THIS_MACHINE
        return DedupeReport(
            balance,
            inputs_read=stage.ledger.stats["inputs/processed"],
            inputs_known=files.known,
            refused=[refusal.shown_as for refusal in run.refusals.of_this_run.values()],
            unfinished=self._unfinished(),
            batches=self._batches,
            resumed_records=resumed,
            earlier_rejects=head.balance.rejected - head.reported_rejects,
            rejected_folder=self._loose_rejects
            or shown(os.path.dirname(whole_copy_of(head, "_")) if is_here else stage.layout.path(REJECTED)),
            stats=stage.ledger.stats,
            stop_signal=self._stop_signal,
            gathered=stage.rounds.state.gathered,
            tracks_changes=stage.config.rounds.tracks_changes,
            is_in_doubt=self._has_rounds_in_doubt(),
            rounds=stage.rounds.state.in_doubt(),
            remarks=self._remarks,
            earlier_output=self._earlier_output(stage)
            if head.balance.written and not (stage.config.restart or self.track_changes)
            else None,
        )

    def _unfinished(self) -> list[str]:
        return [self._files.origin(path).input_source for path in sorted(self._files.unfinished)]

    def _earlier_output(self, stage: Stage) -> Literal["gone", "other"] | None:
        if not self._batches:
            files = files_under(stage.layout.store, stage.layout.output).files
            there = {kind[1:] for file in files if is_for_readers(file.path) and (kind := format_of(file.path))}
            if not there >= {kind[1:] for kind in stage.config.output.formats}:
                return "other" if there else "gone"
        then, now = (
            dump([options.get(name) for name in _CONTENT])
            for options in (stage.head_at_start.options, stage.config.options)
        )
        return "other" if then != now else None

    def get_new_inputs(self) -> Iterable[tuple[InputSource, tuple[()]]]:
        return self._as_inputs(self._files.listed())

    def _as_inputs(self, entries: list[Entry]) -> Iterable[tuple[InputSource, tuple[()]]]:
        self._stage_driver.claimed_run().on_progress = self._job.progress(sum(entry.size for entry in entries))
        return ((InputSource(path), ()) for path in self._files.in_turn(entries))

    @stock
    def process_input(self, inputsrc: InputSource, args: tuple[()], /) -> bool:
        return self._stage_driver.claimed_run().read(inputsrc)

    @stock
    def on_published(self, path: str) -> None:
        self._batches += not is_manifest(path)
        if self._job.one_file:
            self._job.one_file.add(path)

    def _remark(self, text: str) -> None:
        """The command's summary has it."""
        self._remarks.append(text)

    @property
    def _files(self) -> GivenFiles:
        return cast(GivenFiles, self._stage_driver.claimed_run().reader)

    def _make_reader(self, store: Stores) -> GivenFiles:
        job, given = self._job, Given(self._job.inputs, self._job.is_recursive)
        if one_file := job.one_file:
            given = given._replace(output_file="" if one_file.is_stream else one_file.path, are_streamed=one_file.flows)
        return self._kind_of_reader(
            store, read_options(self, declared_id(self)), given, own_folders(self), self.stamp, job.replay
        )

    def _loop_cut_short(self, error: BaseException) -> None:
        self._stop_signal = stop_request.signal_number
        super()._loop_cut_short(error)
        if self._job.one_file and (run := self._stage_driver.run):
            run.stage.failed = True  # No run goes on from here, so there is no point in a last commit.
