"""The stage behind `issuary dedupe`: an issuer that remembers its inputs instead of retiring them."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from shub_workflow._engine.layout import REJECTED
from shub_workflow._engine.ledger import Balance
from shub_workflow._engine.manifest import is_manifest
from shub_workflow._engine.names import is_batch_name
from shub_workflow._engine.preload import published_mark
from shub_workflow._signals import stop_request
from shub_workflow._storage import Entry
from shub_workflow._storage.paths import bucket_of, canonical, shown
from shub_workflow.errors import ConfigurationError
from shub_workflow.issuer._base import IssuerScript
from shub_workflow.issuer._driver import Driver
from shub_workflow.issuer._file_kinds import INPUT_FORMATS, FileInputs
from shub_workflow.issuer._types import InputSource
from shub_workflow.script import ArgumentParserScript


@dataclass
class DedupeReport:
    balance: Balance
    inputs_read: int
    inputs_known: int
    """Read by an earlier run, and unchanged since."""
    refused: list[str]
    unfinished: list[str]
    batches: int
    resumed_records: int
    """Left queued by a run that was cut short, and written by this one."""
    rejected_folder: str
    stop_signal: int | None


@dataclass
class DedupeJob:
    inputs: list[str]
    attributes: dict[str, Any]
    """Those of an issuer."""
    argv: list[str]
    """An issuer's options."""
    stamp: bool
    replay: bool
    progress: Callable[[int], Callable[[int], object] | None] = field(default=lambda total: None)
    """Gets the bytes to be read, and returns what is to be told of each step."""


class _GivenFiles(FileInputs):
    """The state knows a file by its real path, so it is the same input from any working directory."""

    keeps_history = True
    retires_in_mid_cycle = True

    def __init__(self, driver: Driver, job: DedupeJob) -> None:
        super().__init__(driver, job.stamp)
        self.known = 0
        self._job = job
        self._as_typed: dict[str, str] = {}

    def default_stage_name(self) -> str:
        return "dedupe"

    def check_inputs(self) -> None:
        self._store.check_all(filter(bucket_of, self._job.inputs))
        for path in self._job.inputs:
            if not self._store.stat(path) and not self._store.is_folder(path):
                raise ConfigurationError(f"The input {path} does not exist. Check its spelling.")
            if not bucket_of(path) and not os.path.isdir(path) and not os.path.isfile(path):
                raise ConfigurationError(f"The input {path} is not a file or a folder. Save it as a file first.")

    def start(self, restart: bool) -> None:
        super().start(restart)
        if restart or self._job.replay:
            self.driver.inputs.receipts.clear()

    def listed(self) -> list[Entry]:
        entries, output = {}, canonical(self.script.output_folder)
        for entry in self._typed_files():
            path = canonical(entry.path)
            if os.path.dirname(path) == output and self._is_batch(path):
                self.mention(os.path.dirname(entry.path) or ".", "batches in the output folder are never read")
            elif not path.startswith(self.driver.stage.layout.folder + os.sep) and path not in entries:
                entries[path], self._as_typed[path] = entry._replace(path=path), entry.path
        if not entries and not self.driver.inputs.receipts and not self.driver.stage.head_at_start.balance.read:
            raise ConfigurationError(
                f"There is nothing to read in {', '.join(self._job.inputs)}. "
                f"Name files of {INPUT_FORMATS}, or folders that have some, outside the output folder."
            )
        new = self.new_among(list(entries.values()))
        self.known = len(entries) - len(new) - len(self.unfinished)
        self.driver.refusals.some_input_was_usable = self.known > 0
        self.lines.on_progress = self._job.progress(sum(entry.size for entry in new))
        return new

    def _is_batch(self, path: str) -> bool:
        return is_batch_name(path) or published_mark(path) in self.driver.stage.history.files

    def outlasts_reading(self, bucket: str) -> bool:
        return any(bucket_of(path) != bucket for path in self._job.inputs)

    def shown_as(self, name: str) -> str:
        return self._as_typed.get(name, name)

    def places_shown_as(self, shown_as: str) -> list[str]:
        """That run may have had another working directory."""
        way = os.path.normpath(os.path.join(os.sep, shown_as))
        namesakes = [path for path in self.driver.inputs.receipts if os.path.basename(path) == os.path.basename(way)]
        return list(dict.fromkeys([canonical(shown_as), *sorted(namesakes, key=lambda path: not path.endswith(way))]))

    def retire(self, names: list[str]) -> None:
        for name in names:
            del self.driver.inputs.pending[name]

    def _typed_files(self) -> Iterable[Entry]:
        for path in self._job.inputs:
            if self._store.is_folder(path):
                yield from self.files_in(path)
            elif entry := self._store.stat(path):
                yield entry


class DedupeStage(IssuerScript[Any, tuple[()]]):
    MAX_ITEMS = 1 << 62

    def __init__(self, job: DedupeJob) -> None:
        self._job = job
        self._batches = 0
        self._stop_signal: int | None = None
        vars(self).update(job.attributes)
        super().__init__(job.argv)
        self._files.check_inputs()

    def report(self) -> DedupeReport:
        driver = self._stage_driver
        if not driver.is_claimed:
            raise KeyboardInterrupt
        balance = driver.ledger.balance + Balance()
        resumed = min(driver.stage.head_at_start.balance.queued, balance.written)
        balance.written -= resumed
        return DedupeReport(
            balance,
            inputs_read=driver.ledger.stats["inputs/processed"],
            inputs_known=self._files.known,
            refused=list(map(self._files.shown_as, driver.refusals.of_this_run)),
            unfinished=list(map(self._files.shown_as, sorted(self._files.unfinished))),
            batches=self._batches,
            resumed_records=resumed,
            rejected_folder=shown(driver.stage.layout.path(REJECTED)),
            stop_signal=self._stop_signal,
        )

    def get_new_inputs(self) -> Iterable[tuple[InputSource, tuple[()]]]:
        return [(InputSource(entry.path), ()) for entry in self._files.listed()]

    def process_input(self, inputsrc: InputSource, args: tuple[()], /) -> bool:
        return self._files.lines.process(inputsrc)

    def remove_inputs(self, inputs: list[InputSource], /) -> None:
        """The command never changes its inputs."""

    def parse_args(self) -> Namespace:
        """The command has nothing to do with a project or a job that happens to be around."""
        return ArgumentParserScript.parse_args(self)

    def set_flow_id_name(self, args: Namespace) -> None:
        pass

    def on_start(self) -> None:
        """There are no earlier outputs to load: the stage's own history is all that the command knows."""

    def on_published(self, path: str) -> None:
        self._batches += not is_manifest(path)

    def print_stats(self) -> None:
        """The command prints a summary of its own."""

    @property
    def _files(self) -> _GivenFiles:
        return cast(_GivenFiles, self._stage_driver.input_kind)

    def _make_input_kind(self) -> _GivenFiles:
        return _GivenFiles(self._stage_driver, self._job)

    def _loop_cut_short(self, error: BaseException) -> None:
        self._stop_signal = stop_request.signal_number
        super()._loop_cut_short(error)
