"""The names of batches in a folder."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from issuary._engine.blocks.block import QueueKey
from issuary._engine.blocks.partitions import NO_VALUE, NULL
from issuary._engine.files.names import BatchNamer, could_break_a_path, readable, safe_part
from issuary._engine.output.name_pattern import NamePattern, path_in
from issuary._engine.output.partition_checks import check_queued_with_partitions

logger = logging.getLogger("issuary")


class Naming(NamedTuple):
    """The settings that make up a batch's name."""

    pattern: NamePattern | None
    partitioned_name: str
    """The text of the pattern, if it has fields of the record."""
    extension: str
    extension_as_spelt: str
    input_slot: str | None
    has_source: bool


class BatchNames:
    """Gives each batch its path within the output folder."""

    def __init__(self, naming: Naming, values_of_input: Callable[[], Mapping[str, object]]) -> None:
        self.naming, self._values_of_input, self._namer = naming, values_of_input, BatchNamer()

    def of(self, slot: str | None, source: str, partition: str = "") -> str:
        naming = self.naming
        if not (partition or naming.pattern):
            return self._namer.name((slot, source if naming.has_source else ""), naming.input_slot, naming.extension)
        values = {"slot": slot, "source": source, "input_slot": naming.input_slot, **self._values_of_input()}
        if naming.pattern and not partition:
            return naming.pattern.path(self._namer.next_time(), values)
        return path_in(partition, self._namer.next_time(), values, naming.extension_as_spelt)


class SafeNames:
    """Calls a function that names batches, which may be a script's, and guards what goes in and comes out."""

    def __init__(self, path_of: Callable[[str | None, str, str], str], names: Callable[[], BatchNames]) -> None:
        """`path_of` gets a slot, a source and a partition, and returns a full path."""
        self._path_of, self._names = path_of, names
        self._has_warned_of_missing_values = False

    def path_of(self, key: QueueKey) -> str:
        (slot, source), partition = key[:2], "".join(key[2:])
        check_queued_with_partitions(self._names().naming.partitioned_name, [partition])
        # A script's own naming cannot be trusted to keep a record's text inside the folder.
        path = self._path_of(slot, readable(safe_part(source)) if could_break_a_path(source) else source, partition)
        if partition and not self._has_warned_of_missing_values and (NULL in path or NO_VALUE in path):
            self._has_warned_of_missing_values = True
            logger.warning("Records that have no usable value for the name pattern go to files such as %s.", path)
        return path
