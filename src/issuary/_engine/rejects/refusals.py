"""Inputs that were unusable, and the point at which that is the stage's fault."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from issuary._engine.rejects.judging import MostlyRejectedError
from issuary._engine.rejects.notices import Notices
from issuary._formats.reading import is_table
from issuary._state.head import Refused
from issuary._state.inputs import Inputs
from issuary.errors import HookError, InputError, NoUsableInputError

_FIELDS_LISTED = 40
_HOOK_FAILURES_IN_A_ROW = 3
_LONGEST_REASON = 1000


class Refusal(NamedTuple):
    """An unusable input. It has only the text of its error, since an exception holds on to all that was being read."""

    shown_as: str
    version: str | None
    reason: str
    fields: list[str]
    """The fields of its records, if most were rejected."""
    known_before: bool


class Refusals:
    """The inputs that this run found unusable."""

    def __init__(self, inputs: Inputs) -> None:
        self.of_this_run: dict[str, Refusal] = {}
        self.some_input_was_usable = False
        self._inputs = inputs
        self._hook_failures = 0
        self._notices = Notices(logging.ERROR, "inputs were unusable")

    def add(
        self, name: str, shown_as: str, version: str | None, error: InputError, is_final: bool, used_lines: int
    ) -> None:
        """Note an unusable input. Unless that `is_final`, the next cycle tries it again."""
        reason, earlier = str(error)[:_LONGEST_REASON], self._inputs.refused.get(name)
        if is_final or name not in self.of_this_run:
            used = f"only its first {used_lines:,} lines are" if used_lines else "none of it is"
            self._notices.log(f"{shown_as} is left where it is, and {used} used: {reason}.")
        fields = error.fields[: _FIELDS_LISTED + 1] if isinstance(error, MostlyRejectedError) else []
        is_known = not is_final or (earlier is not None and earlier.version == version)
        self.of_this_run[name] = Refusal(shown_as, version if is_final else None, reason, fields, is_known)
        self._inputs.refused[name] = Refused(version or "", reason)
        if isinstance(error, MostlyRejectedError) and error.by_hooks:
            self._hook_failures += 1
        if self._hook_failures >= _HOOK_FAILURES_IN_A_ROW:
            self.fail_if_nothing_was_usable(run_ends=True, stage_has_worked=False)
            raise HookError(
                f"Hooks failed on most of {self._hook_failures} inputs in a row, so the stage stops. The last was "
                f"{shown_as}: {error}. Nothing is lost: correct the hook and start again."
            )

    def accept(self, name: str) -> None:
        self.some_input_was_usable, self._hook_failures = True, 0
        self.of_this_run.pop(name, None)

    def keep_only(self, is_still_there: Callable[[str], bool]) -> None:
        for known in (self.of_this_run, self._inputs.refused):
            for name in [name for name in known if not is_still_there(name)]:
                del known[name]

    def covers(self, name: str, version: str) -> bool:
        return name in self.of_this_run and self.of_this_run[name].version == version

    def needs_a_person(self) -> bool:
        return bool(self.of_this_run)

    def fail_if_nothing_was_usable(self, run_ends: bool, stage_has_worked: bool) -> None:
        """A stage that goes on waits for damaged files to be replaced, and one that has worked ignores old cases."""
        counted = [
            refusal
            for refusal in self.of_this_run.values()
            if (run_ends or refusal.fields) and not (refusal.known_before and (stage_has_worked or not refusal.version))
        ]
        if self.some_input_was_usable or not counted:
            return
        message = f"No input was usable, and all are left where they are. {counted[0].shown_as}: {counted[0].reason}."
        if fields := list(dict.fromkeys(field for refusal in counted for field in refusal.fields)):
            listed = ", ".join(fields[:_FIELDS_LISTED]) + (", ..." if len(fields) > _FIELDS_LISTED else "")
            message += f" Compare the fields that you use with those that the records have: {listed}."
            if is_table(counted[0].shown_as):
                message += " If those are not the columns, set --header-row or --delimiter."
        raise NoUsableInputError(message)
