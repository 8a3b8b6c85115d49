"""Inputs that were unusable, and the point at which that is the stage's fault."""

import logging
from typing import NamedTuple

from shub_workflow._engine.inputs import Inputs
from shub_workflow._engine.rejects import MostlyRejectedError
from shub_workflow._formats.reading import is_table
from shub_workflow.errors import HookError, InputError, NoUsableInputError

logger = logging.getLogger("shub_workflow.issuer")

_FIELDS_LISTED = 40
_HOOK_FAILURES_IN_A_ROW = 3


class Refusal(NamedTuple):
    shown_as: str
    version: str | None
    error: InputError
    known_before: bool


class Refusals:
    def __init__(self, inputs: Inputs) -> None:
        self.of_this_run: dict[str, Refusal] = {}
        self.some_input_was_usable = False
        self._inputs = inputs
        self._hook_failures = 0

    def add(self, name: str, shown_as: str, version: str | None, error: InputError) -> None:
        logger.error("%s is left where it is, and none of it is used: %s.", shown_as, error)
        known_before = version is not None and self._inputs.refused.get(name) == version
        self.of_this_run[name] = Refusal(shown_as, version, error.with_traceback(None), known_before)
        if version is not None:
            self._inputs.refused[name] = version
        self._hook_failures += isinstance(error, MostlyRejectedError) and error.by_hooks
        if self._hook_failures >= _HOOK_FAILURES_IN_A_ROW:
            self.fail_if_nothing_was_usable(run_ends=True, stage_has_worked=False)
            raise HookError(
                f"Hooks failed on most of {self._hook_failures} inputs in a row, so the stage stops. The last was "
                f"{shown_as}: {error}. Nothing is lost: correct the hook and start again."
            )

    def accept(self, name: str) -> None:
        self.some_input_was_usable, self._hook_failures = True, 0
        self.of_this_run.pop(name, None)

    def covers(self, name: str, version: str) -> bool:
        return name in self.of_this_run and self.of_this_run[name].version == version

    def fail_if_nothing_was_usable(self, run_ends: bool, stage_has_worked: bool) -> None:
        """A stage that goes on waits for damaged files to be replaced, and one that has worked ignores old cases."""
        counted = {
            refusal.shown_as: refusal.error
            for refusal in self.of_this_run.values()
            if (run_ends or (isinstance(refusal.error, MostlyRejectedError) and refusal.error.fields))
            and not (refusal.known_before and stage_has_worked)
        }
        if self.some_input_was_usable or not counted:
            return
        name, first = next(iter(counted.items()))
        message = f"No input was usable, and all are left where they are. {name}: {first}."
        rejected = [error for error in counted.values() if isinstance(error, MostlyRejectedError)]
        if fields := list(dict.fromkeys(field for error in rejected for field in error.fields)):
            listed = ", ".join(fields[:_FIELDS_LISTED]) + (", ..." if len(fields) > _FIELDS_LISTED else "")
            message += f" Compare the fields that you use with those that the records have: {listed}."
            if is_table(name):
                message += " If those are not the columns, set --header-row or --delimiter."
        raise NoUsableInputError(message)
