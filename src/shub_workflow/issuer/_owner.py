"""What a stage asks of its script: the name of each batch, and what follows a commit."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from issuary._engine.blocks.block import QueueKey
from issuary._engine.blocks.partitions import NO_VALUE, NULL
from issuary._engine.files.names import BatchNamer, could_break_a_path, readable, safe_part
from issuary._engine.output.name_pattern import path_in
from issuary._engine.output.outbox import Target
from issuary._engine.reader import Reader
from issuary._engine.stage import Stage
from issuary._formats.kinds import format_of
from issuary._formats.records import encode_line
from issuary._formats.schema import Schema
from issuary._formats.writing import TABLES, write_batch
from issuary._limits import limits
from issuary._settings import value_of
from issuary._storage.paths import bucket_of, canonical
from issuary.errors import HookError, InputError, IssuaryError, RecordError
from shub_workflow.issuer._config import name_pattern
from shub_workflow.issuer._file_config import csv_style, output_formats
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._partitions import check_queued_with_partitions
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen

logger = logging.getLogger("shub_workflow.issuer")

T = TypeVar("T")


class StockNames:
    """The default names of batches, which the base `compute_destination_filename` returns."""

    def __init__(self, script: Script, reader: Reader) -> None:
        self.pattern = name_pattern(script, reader)
        self._reader, self._namer = reader, BatchNamer()
        self._input_slot, self._extension = value_of(script, "input_slot"), output_formats(script)[0].extension
        self._spelt_extension = named.extension if (named := format_of(script.output_name or "")) else self._extension
        self._has_source = "source" not in value_of(script, "drop_fields")

    def of(self, slot: str | None, source: str, partition: str = "") -> str:
        if partition:
            return path_in(partition, self._namer.next_time(), self._values(slot, source), self._spelt_extension)
        if self.pattern:
            return self.pattern.path(self._namer.next_time(), self._values(slot, source))
        return self._namer.name((slot, source if self._has_source else ""), self._input_slot, self._extension)

    def _values(self, slot: str | None, source: str) -> dict[str, Any]:
        return {"slot": slot, "source": source, "input_slot": self._input_slot} | self._reader.name_values()


class Owner:
    """Answers a stage's calls with the script's hooks: it names batches, announces them, and retires inputs."""

    stage: Stage

    def __init__(self, script: Script, reader: Reader, seen: Seen, on_step: Callable[[str], None]) -> None:
        self.spelt_slots: dict[str | None, Any] = {}
        """Each slot as the script passed it to `send_file`, such as an int, so that its hooks get the same back."""
        self.partition = ""
        """The partition of the batch that is being named."""
        self._has_warned_of_missing_values = False
        self._script, self._reader, self._seen, self._on_step = script, reader, seen, on_step
        self._names_by_hook = bool(overridden(script, "compute_destination_filename"))

    def target_of(self, key: QueueKey, records: int) -> Target:
        script, (slot, source), self.partition = self._script, key[:2], "".join(key[2:])
        if not self.partition and "{record[" in (script.output_name or ""):
            check_queued_with_partitions(script, [self.partition])
        # A script's own naming cannot be trusted to keep a record's text inside the folder.
        named = readable(safe_part(source)) if could_break_a_path(source) else source
        path = os.fspath(_call_batch_hook(script.compute_destination_filename, self.spelt_slots.get(slot, slot), named))
        if self._names_by_hook:
            # The script may repoint a symbolic link between two batches, and the stage caches where links lead.
            path = os.path.join(canonical(os.path.dirname(path)), os.path.basename(path))
        if self.partition and not self._has_warned_of_missing_values and (NULL in path or NO_VALUE in path):
            self._has_warned_of_missing_values = True
            logger.warning("Records that have no usable value for the name pattern go to files such as %s.", path)
        has_writer = self.stage.config.output.has_own_writer
        return Target(path, partial(_call_batch_hook, script.write_items_file) if has_writer else None)

    def note_staged(self, paths: list[str]) -> None:
        self._seen.note_own_batches(self.stage, paths)

    def reach(self, step: str) -> None:
        if step == "processed":
            self._seen.review_lending(self.stage)
        self._on_step(step)

    def announce(self, path: str, digest: str) -> None:
        self._seen.note_own_content(self.stage, path, digest)
        output_folder, real_output = os.fspath(self._script.output_folder), self.stage.layout.output + os.sep
        if not bucket_of(path) and path.startswith(real_output):
            path = os.path.join(output_folder, path.removeprefix(real_output))
        elif not bucket_of(path):
            path = os.path.join(output_folder, os.path.relpath(path, os.path.realpath(output_folder)))
        logger.info("Published %s", path)
        self._script.on_published(path)

    def accept_ids(self, path: str) -> None:
        self._seen.tell_replacement(self.stage, path)
        if self._seen.is_replaced:
            self.stage.ids.clear()

    def retire(self, names: list[str]) -> None:
        self._reader.retire(names)


def write_items(script: Script, stage: Stage | None, items: Iterable[Any], path: str) -> int:
    """What the base `write_items_file` does. A table's columns are known only after its last item."""
    output_format, count = output_formats(script)[0], 0
    schema = (stage and stage.schema) or Schema({}, output_format.syntax == "parquet")
    with tempfile.TemporaryFile() as lines, open(path, "wb") as file:
        for count, line in enumerate(map(encode_line, items), 1):  # noqa: B007
            if output_format.syntax in TABLES:
                schema.admit(line)
            lines.write(line)
        stage.settle_columns() if stage and stage.schema else schema.publish()
        lines.seek(0)
        blocks = map(b"".join, iter(partial(lines.readlines, limits.block_bytes), []))
        style = stage.config.output.csv_style if stage else csv_style(script)
        write_batch(blocks, output_format, schema.published, style, file)
    return count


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
