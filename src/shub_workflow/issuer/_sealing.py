"""When a queue becomes a batch, and what that is called."""

import logging
import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from shub_workflow import _clock
from shub_workflow._engine.name_pattern import NamePattern
from shub_workflow._engine.names import BatchNamer, could_break_a_path, safe_part
from shub_workflow._storage.paths import canonical
from shub_workflow.errors import HookError, InputError, IssuaryError, RecordError
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._records import queue_key
from shub_workflow.issuer._settings import field_names, output_format_of
from shub_workflow.issuer._stopped_sources import sources_to_flush

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver

logger = logging.getLogger("shub_workflow.issuer")

T = TypeVar("T")


class Sealing:
    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._script = driver.script
        self._namer = BatchNamer()

    @cached_property
    def pattern(self) -> NamePattern | None:
        name, has_jobs = self._script.output_name, self._driver.input_kind.has_jobs
        return NamePattern(name, output_format_of(self._script), has_jobs) if name else None

    def stock_name(self, slot: str | None, source: str) -> str:
        script = self._script
        if not self.pattern:
            source = "" if "source" in field_names(script, "drop_fields") else source
            return self._namer.name((slot, source), script.input_slot, output_format_of(script).extension)
        values = {"slot": slot, "source": source, "input_slot": script.input_slot}
        return self.pattern.path(self._namer.next_time(), values | self._driver.input_kind.name_values())

    def seal(self, slot: Any, source: Any) -> None:
        driver, script, stage, key = self._driver, self._script, self._driver.stage, queue_key(slot, source)
        if not (count := stage.queues.size(key)):
            return
        while stage.queues.unseen_fields and not stage.queues.open[key].is_restored:
            logger.warning("No record so far has the chosen field %r.", stage.queues.unseen_fields.popitem()[0])
        with stage.changing():
            # A script's own naming cannot be trusted to keep a record's text inside the folder.
            named = safe_part(key[1]) if could_break_a_path(key[1]) else key[1]
            destination = os.fspath(_call_batch_hook(script.compute_destination_filename, slot, named))
            if driver.dry_run:
                stage.seal(key, driver.dry_run.announce(destination, count), driver.dry_run.show)
                return
            if overridden(script, "compute_destination_filename"):
                # It may point a link elsewhere between two batches, and the stage follows each only now and then.
                destination = os.path.join(canonical(os.path.dirname(destination)), os.path.basename(destination))
            writer = partial(_call_batch_hook, script.write_items_file)
            paths = stage.seal(key, destination, writer if overridden(script, "write_items_file") else None)
            driver.seen.note_own_batches(stage, paths, hold_other_ids=driver.records.bypassed_seen)

    def seal_those_of_stopped_sources(self, cycle_read_all: bool) -> None:
        queued = self._driver.records.open_queues()
        due = sources_to_flush(self._script, {source for _, source in queued}, cycle_read_all)
        for slot, source in queued:
            if source in due:
                self._script.send_file(slot, source)  # type: ignore[arg-type]

    def seal_old_ones(self) -> float:
        """Return the seconds until the next one is too old."""
        if (limit := self._script.max_batch_age_secs) is None:
            return float("inf")
        batches, now = self._driver.records.settled_stage().queues.open, _clock.now()
        for batch in [batch for batch in batches.values() if now - batch.opened_at >= limit]:
            self._script.send_file(*batch.key)  # type: ignore[arg-type]
        waits = [batch.opened_at + limit - now for batch in batches.values()]
        return min((wait for wait in waits if wait > 0), default=float("inf"))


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
