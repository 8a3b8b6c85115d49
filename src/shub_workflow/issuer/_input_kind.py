"""What the driver needs to know about a kind of input, beyond the public hooks."""

import logging
import os
import sys
from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING

from shub_workflow._engine.file_reader import Event
from shub_workflow._engine.head import Receipt
from shub_workflow.errors import InputError
from shub_workflow.issuer._types import InputSource

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver
    from shub_workflow.issuer._lines import LineInputs

logger = logging.getLogger("shub_workflow.issuer")


class InputKind:
    """The inputs of a direct subclass of `IssuerScript`, of which only the names are known."""

    keeps_history = False
    """Whether ids outlive a clean close although no number of days is set."""
    has_jobs = False
    lines: "LineInputs | None" = None
    stamps = True
    """Whether records gain `id` and `input_source`."""
    retires_in_mid_cycle = False
    """A script's own `get_new_inputs` may be walking the very collection that its `remove_inputs` changes."""
    has_versions = False
    """Whether a name that comes again can be told from the input that had it before."""

    def __init__(self, driver: "Driver") -> None:
        self.driver = driver
        self.script = driver.script

    def default_stage_name(self) -> str:
        kind = type(self.script)
        module = PurePath(sys.argv[0]).stem if kind.__module__ == "__main__" else kind.__module__.rpartition(".")[2]
        return self.with_slot(self.script.name or f"{module}.{kind.__name__}")

    def with_slot(self, name: str) -> str:
        return name if self.script.input_slot is None else f"{name}.slot-{self.script.input_slot}"

    def drained_folder(self) -> str | None:
        return None

    def what_it_reads(self) -> str:
        """In words, if that is no folder."""
        return ""

    def other_folders(self) -> list[str]:
        """Those, besides the output and the state, that must be within reach."""
        return []

    def name_prefix(self) -> str:
        """What the inputs' names start with in this run, and may not in the next."""
        return ""

    def shown_as(self, name: str) -> str:
        """What messages, rejected records and `input_source` call an input."""
        return name

    def places_shown_as(self, shown_as: str) -> list[str]:
        """The inputs that an earlier run may have called so, the likeliest first."""
        return [shown_as]

    def start(self, restart: bool) -> None:
        """The stage has been claimed and loaded."""

    def is_settled(self, name: str) -> bool:
        """Whether reading this input now would only repeat what was done."""
        return name in self.driver.inputs.pending

    def receipt(self, name: str) -> Receipt | None:
        """The version of an input that is about to be read."""
        return None

    def is_repeat(self, receipt: Receipt | None) -> bool:
        """Whether this is a batch that was read before, and then published a second time."""
        return False

    def outlasts_reading(self, bucket: str) -> bool:
        """Whether the inputs lie outside this bucket and stay there, so that a rejected record needs no copy in it."""
        return False

    def read_again(self, shown_as: str) -> Iterator[Event]:
        raise InputError("the stage no longer reads that kind of input")

    def before_retrying(self, shown_as: str, /) -> None:
        """Rejected records of this input come next."""

    def name_values(self) -> dict[str, object]:
        """What the input in hand gives to a name pattern."""
        return {}

    def commits_after_each_input(self) -> bool:
        return False

    def retire(self, names: list[str]) -> None:
        try:
            self.script.remove_inputs(list(map(InputSource, names)))
        except FileNotFoundError:
            done_earlier = set(self.driver.stage.head_at_start.done)
            names = [name for name in names if name in done_earlier]
            if self.has_versions or not names:
                raise
            for name in names:
                self._retire_again(name)
        self.forget(names)

    def _retire_again(self, name: str) -> None:
        """An earlier run may have got part of the way, and a hook need not expect that."""
        try:
            self.script.remove_inputs([InputSource(name)])
        except FileNotFoundError as error:
            # If the input is still there, something else is missing, such as the folder to move it to.
            if any(map(os.path.lexists, (name, error.filename or ""))):
                raise
            logger.warning("%s is taken to have been retired by an earlier run: %s", name, error)

    def forget(self, names: list[str]) -> None:
        for name in names:
            self.driver.inputs.pending.pop(name, None)
            self.driver.inputs.receipts.pop(name, None)

    def some_are_unfinished(self) -> bool:
        """Whether the last cycle passed over inputs that are still being written."""
        return False

    def some_are_waiting(self, cycle_read_all: bool) -> bool:
        return not cycle_read_all

    def stop_reading(self) -> None:
        """Drop whatever was read ahead, and end the workers."""
