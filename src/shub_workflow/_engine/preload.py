"""Ids out of batch files that were written earlier, by this stage or by any other program."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np

from shub_workflow._engine.block import source_text
from shub_workflow._engine.file_reader import Lines, read_file
from shub_workflow._engine.id_index import IdIndex, day_of
from shub_workflow._engine.ids import Fingerprints, all_to_utf8, fingerprints, id_text
from shub_workflow._engine.listing import holds_records
from shub_workflow._engine.names import time_in_name
from shub_workflow._formats.fields import ABSENT, FieldReader
from shub_workflow._formats.lines import split_lines
from shub_workflow._signals import stop_request
from shub_workflow._storage import Entry, store_for
from shub_workflow.errors import InputError, NotReadyError, RecordError, StateError

logger = logging.getLogger("shub_workflow.issuer")

_IDS_PER_SEGMENT = 1 << 20


def loaded_mark(path: str, id_fields: tuple[str, ...] = ("id",), version: str = "") -> str:
    """Stands for a batch file whose ids are known. A name with a time in it is never used twice."""
    return "\n".join((os.path.realpath(path), "" if time_in_name(path) else version, *id_fields))


@dataclass(frozen=True)
class Preload:
    """One call of `load_last_outputs`."""

    folders: tuple[str, ...]
    prefix: str
    basename_pattern: re.Pattern[str] | None
    id_fields: tuple[str, ...]

    def files(self, first_day: int) -> Iterator[tuple[Entry, int]]:
        """The batch files of the window, each with its day. One with no time in its name is as old as its content."""
        for folder in self.folders:
            for entry in store_for(folder).list_folder(*os.path.split(os.path.join(folder, self.prefix))).files:
                day = day_of(time_in_name(entry.path) or entry.modified)
                wanted = not self.basename_pattern or self.basename_pattern.match(os.path.basename(entry.path))
                if wanted and day >= first_day and holds_records(entry):
                    yield entry, day

    def unread_files(self, loaded_files: IdIndex) -> Iterator[tuple[Entry, int]]:
        """Those that are not marked as loaded yet. They are marked as they are given out."""
        for entry, day in self.files(loaded_files.first_day):
            if (mark := loaded_mark(entry.path, self.id_fields, entry.version)) not in loaded_files:
                loaded_files.add(mark)
                yield entry, day

    def load(self, ids: IdIndex, loaded_files: IdIndex, by_source: Counter[str]) -> None:
        waiting: dict[int, list[Fingerprints]] = {}
        count = 0

        def add_waiting() -> None:
            while waiting:
                day, parts = waiting.popitem()
                ids.add_dated(Fingerprints(*map(np.concatenate, zip(*parts, strict=True))), day)

        for entry, day in self.unread_files(loaded_files):
            for texts in self.ids_in(entry, by_source):
                waiting.setdefault(day, []).append(fingerprints(all_to_utf8(texts)))
                count += len(texts)
                if count >= _IDS_PER_SEGMENT:
                    add_waiting()
                    count = 0
        add_waiting()

    def ids_in(self, entry: Entry, by_source: Counter[str]) -> Iterator[list[str]]:
        reader = FieldReader([*self.id_fields, "source"])
        records = found = 0
        try:
            for event in read_file(entry.path):
                stop_request.check()
                if isinstance(event, Lines):
                    rows = reader.read(split_lines(event.data))[0]
                    candidates = zip(*(reader.column(rows, name) for name in self.id_fields), strict=True)
                    texts = list(map(_first_id, candidates))
                    by_source.update(map(source_text, compress(reader.column(rows, "source"), texts)))
                    texts = list(filter(None, texts))
                    records, found = records + len(rows), found + len(texts)
                    yield texts
        except InputError as error:
            # A file that has gone was taken by the next stage, whose folders are listed after this one.
            if not isinstance(error, NotReadyError) or store_for(entry.path).stat(entry.path):
                raise StateError(
                    f"The ids of {entry.path} cannot be loaded, and would be written again: {error}. "
                    "Or move the file out of its folder."
                ) from None
        if records and not found:
            logger.warning("No record of %s has the field %s.", entry.path, " or ".join(self.id_fields))


def _first_id(values: tuple[object, ...]) -> str:
    for value in values:
        if value is not ABSENT:
            with suppress(RecordError):
                return id_text(value)
    return ""
