"""Inputs that a script lists, reads and removes by itself."""

import logging
import os
from collections.abc import Callable

from issuary._engine.source import Source

logger = logging.getLogger("issuary")


class RemovedByHook(Source):
    """A source whose inputs are retired by the script's `remove_inputs`."""

    def __init__(self, remove_inputs: Callable[[list[str]], None]) -> None:
        self._remove_inputs = remove_inputs

    def retire(self, names: list[str]) -> None:
        try:
            self._remove_inputs(list(names))
        except FileNotFoundError:
            done_earlier = set(self._run.head_at_start.done)
            names = [name for name in names if name in done_earlier]
            if self.has_versions or not names:
                raise
            for name in names:
                self._retire_again(name)
        self.forget(names)

    def _retire_again(self, name: str) -> None:
        """Remove one input that an earlier run may have removed already, which the script's hook need not expect."""
        try:
            self._remove_inputs([name])
        except FileNotFoundError as error:
            # If the input is still there, something else is missing, such as the folder to move it to.
            if any(map(os.path.lexists, (name, error.filename or ""))):
                raise
            logger.warning("%s is taken to have been retired by an earlier run: %s", name, error)
