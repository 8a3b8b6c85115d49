"""A script's batch hooks, as the engine's sink."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from issuary._engine.blocks.block import QueueKey
from issuary._engine.sink import Target
from issuary._sinks.batch_names import BatchNames, SafeNames
from issuary._sinks.folder import FolderSink
from issuary._stages.plan import Plan
from issuary._state.head import Delivery
from issuary._storage.paths import canonical
from issuary.errors import HookError, InputError, IssuaryError, RecordError
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._script import Script

T = TypeVar("T")


class ScriptFolder(FolderSink):
    """The output folder of a script, whose hooks name, write and announce the batches."""

    def __init__(self, script: Script, plan: Plan, stock_names: Callable[[], BatchNames]) -> None:
        super().__init__(plan.output_folder, SafeNames(self._path_of, stock_names), plan.has_subfolders, plan.reliance)
        self.spelt_slots: dict[str | None, Any] = {}
        """Each slot as the script passed it to `send_file`, such as an int, so that its hooks get the same back."""
        self.partition = ""
        """The partition of the batch that is being named."""
        self._script, self._has_own_writer = script, plan.config.output.has_own_writer
        self._names_by_hook = bool(overridden(script, "compute_destination_filename"))

    def _path_of(self, slot: str | None, source: str, partition: str) -> str:
        self.partition, spelt_slot = partition, self.spelt_slots.get(slot, slot)
        path = os.fspath(_call_batch_hook(self._script.compute_destination_filename, spelt_slot, source))
        if not self._names_by_hook:
            return path
        # The script may repoint a symbolic link between two batches, and the stage caches where links lead.
        return os.path.join(canonical(os.path.dirname(path)), os.path.basename(path))

    def target_of(self, key: QueueKey, records: int) -> Target:
        writer = partial(_call_batch_hook, self._script.write_items_file) if self._has_own_writer else None
        return super().target_of(key, records)._replace(writer=writer)

    def announce(self, path: str, delivery: Delivery) -> None:
        super().announce(path, delivery)
        self._script.on_published(path)


def _call_batch_hook(hook: Callable[..., T], *args: Any) -> T:
    try:
        return hook(*args)
    except Exception as error:
        if isinstance(error, IssuaryError) and not isinstance(error, RecordError | InputError):
            raise
        raise HookError(
            f"{getattr(hook, '__name__', hook)} raised {type(error).__name__}: {error}. "
            "Nothing is lost: correct it and start again."
        ) from error
