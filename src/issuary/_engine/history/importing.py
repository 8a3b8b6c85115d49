"""The ids of batch files that were written earlier, by this stage or by any other program."""

import logging
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np

from issuary._clock import day_of
from issuary._engine.blocks.block import source_text
from issuary._engine.blocks.cores import usable_cores
from issuary._engine.blocks.ids import Fingerprints, all_to_utf8, fingerprints, id_text
from issuary._engine.blocks.read_ahead import ReadAhead
from issuary._engine.files.listing import files_under, holds_records
from issuary._engine.files.names import time_in_name
from issuary._engine.files.reading import Event, Lines, files_ahead, read_file
from issuary._engine.history import sharing
from issuary._engine.history.history import History
from issuary._engine.history.index import IdIndex
from issuary._formats.fields import ABSENT, FieldReader
from issuary._formats.formulas import unguarded
from issuary._formats.lines import split_lines
from issuary._formats.options import OF_OWN_FILES
from issuary._formats.reading import is_table
from issuary._signals import stop_request
from issuary._state.layout import Layout
from issuary._state.state_files import digest_of
from issuary._state.states import states_writing_to
from issuary._storage import Entry, Stores
from issuary._storage.paths import bucket_of, canonical
from issuary._storage.transfer import chunks_of
from issuary.errors import InputError, MissingFileError, NotReadyError, RecordError, StateError

logger = logging.getLogger("issuary")

_IDS_PER_SEGMENT = 1 << 20


def published_mark(path: str) -> str:
    """The text by which the history remembers a published batch file."""
    return canonical(path)


def content_mark(digest: str) -> str:
    return f"content\n{digest}"


def _day_of(entry: Entry) -> int:
    """The day of the time in a file's name or, if the name has none, the day on which the file was modified."""
    return day_of(time_in_name(entry.path) or entry.modified)


@dataclass(frozen=True)
class Preload:
    """The files whose ids one call of `load_last_outputs` asks for."""

    folders: tuple[str, ...]
    prefix: str
    basename_pattern: re.Pattern[str] | None
    id_fields: tuple[str, ...]
    every_level: bool

    def load(self, layout: Layout, history: History, by_source: Counter[str]) -> None:
        """Add the files' ids to the history.

        The folders are read in order, so a record that moves down the chain meanwhile is met in a later one.
        """
        for folder in self.folders:
            if not bucket_of(folder) and not os.path.isdir(folder) and canonical(folder) != layout.output:
                logger.warning("load_last_outputs names %s, which does not exist, or not yet.", folder)
            covered = [history.files]
            listed = self.files(layout.store, folder, history.ids.first_day)
            if not self.prefix and not self.basename_pattern and self.id_fields[0] == "id":
                for state in states_writing_to(layout.store, folder, [layout.root]):
                    is_other = state.layout.folder != layout.folder
                    if is_other and (shared := sharing.borrow(state, history.ids.first_day, history.scratch)):
                        history.borrow(shared.ids)
                        covered.append(shared.files)
            self._add(layout.store, self._unread(layout.store, listed, history, covered), history, by_source)

    def skip(self, store: Stores, history: History) -> int:
        """Mark the files as loaded without reading them, and count them."""
        listed = [entry for folder in self.folders for entry in self.files(store, folder, history.ids.first_day)]
        return len(self._unread(store, listed, history, []))

    def files(self, store: Stores, folder: str, first_day: int) -> list[Entry]:
        """List the folder's batch files that date from `first_day` or later."""
        store.check(folder)
        return [
            entry
            for entry in files_under(
                store, *os.path.split(os.path.join(folder, self.prefix)), lambda _: False, self.every_level
            ).files
            if not self.basename_pattern or self.basename_pattern.match(os.path.basename(entry.path))
            if _day_of(entry) >= first_day and holds_records(store, entry)
        ]

    def ids_in(self, store: Stores, files: list[Entry], by_source: Counter[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield the files' ids, a block at a time, each block with its file's day."""
        reader = FieldReader([*self.id_fields, "source"])
        for entry, events in _read_ahead(store, files):
            day, records, found = _day_of(entry), 0, 0
            for lines in _blocks_of(store, events, entry.path):
                rows = reader.read(lines)[0]
                texts = self._first_ids(reader, rows)
                _count_sources(list(compress(reader.column(rows, "source"), texts)), by_source)
                texts = list(filter(None, texts))
                records += len(rows)
                found += len(texts)
                # An apostrophe in front may be a table's guard, or have come with the id from another table.
                yield day, list({*texts, *map(unguarded, texts)}) if is_table(entry.path) else texts
            if records and not found:
                logger.warning("No record of %s has the field %s.", entry.path, " or ".join(self.id_fields))

    def _first_ids(self, reader: FieldReader, rows: list[object]) -> list[str]:
        first = reader.column(rows, self.id_fields[0])
        if set(map(type, first)) == {str} and all(first):
            return first
        return list(map(_first_id, zip(*(reader.column(rows, name) for name in self.id_fields), strict=True)))

    def _unread(self, store: Stores, listed: list[Entry], history: History, covered: list[IdIndex]) -> list[Entry]:
        """Return the files whose ids must still be read, and mark them as loaded.

        A name with a time in it is never used twice, so the version of such a file is ignored.
        """
        unread = []
        for entry in listed:
            path = published_mark(entry.path)
            is_reliable = _day_of(entry) >= history.complete_from
            is_covered = is_reliable and self.id_fields[0] == "id" and any(path in files for files in covered)
            if is_covered and time_in_name(path):
                continue
            mark = "\n".join((path, "" if time_in_name(path) else entry.version, *self.id_fields))
            if is_new := mark not in history.files:
                history.files.add(mark)
            if is_new and is_covered:
                with suppress(MissingFileError):
                    content = content_mark(digest_of(chunks_of(store, entry.path)))
                    is_new = not any(content in files for files in covered)
            if is_new or not is_reliable:
                unread.append(entry)
        return unread

    def _add(self, store: Stores, files: list[Entry], history: History, by_source: Counter[str]) -> None:
        waiting: dict[int, list[Fingerprints]] = {}
        count = 0

        def add_waiting() -> None:
            while waiting:
                day, parts = waiting.popitem()
                prints = Fingerprints(*map(np.concatenate, zip(*parts, strict=True)))
                known_until = np.maximum(
                    history.ids.days_in_segments(prints), history.forgotten_ids.days_in_segments(prints)
                )
                history.loaded_ids.add_dated(prints.take(np.flatnonzero(known_until < day)), day)

        for day, texts in self.ids_in(store, sorted(files, key=_day_of, reverse=True), by_source):
            waiting.setdefault(day, []).append(fingerprints(all_to_utf8(texts)))
            count += len(texts)
            if count >= _IDS_PER_SEGMENT:
                add_waiting()
                count = 0
        add_waiting()


def _read_ahead(store: Stores, files: list[Entry]) -> Iterator[tuple[Entry, ReadAhead[Event]]]:
    started = ((entry, ReadAhead(read_file(store, entry.path, None, OF_OWN_FILES), 4)) for entry in files)
    ahead = deque(islice(started, files_ahead(files, usable_cores())))
    try:
        while ahead:
            yield ahead.popleft()
            ahead.extend(islice(started, 1))
    finally:
        for _, events in ahead:
            events.cancel()


def _blocks_of(store: Stores, events: Iterable[Event], path: str) -> Iterator[list[bytes]]:
    try:
        for event in events:
            stop_request.check()
            if isinstance(event, Lines):
                yield split_lines(event.data)
    except InputError as error:
        # A file that has gone was taken by the next stage, whose folders are listed after this one.
        if not isinstance(error, NotReadyError) or store.stat(path):
            raise StateError(
                f"The ids of {path} cannot be loaded, and would be written again: {error}. "
                "Or move the file out of its folder."
            ) from None


def _count_sources(sources: list[object], by_source: Counter[str]) -> None:
    by_source.update(sources if set(map(type, sources)) == {str} else map(source_text, sources))  # type: ignore[arg-type]


def _first_id(values: tuple[object, ...]) -> str:
    for value in values:
        if value is not ABSENT:
            with suppress(RecordError):
                return id_text(value)
    return ""
