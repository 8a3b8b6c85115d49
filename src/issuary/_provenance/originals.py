"""Finding an input again after a stage has read it: a job, a file given to a command, or a file that was retired."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from issuary._cloud.client import build_client
from issuary._cloud.items import stream_items
from issuary._cloud.retries import retrying, status_of
from issuary._engine.files.reading import line_blocks, read_file
from issuary._formats.lines import split_lines
from issuary._formats.options import ReadOptions
from issuary._provenance.place import Member
from issuary._state.lineage import Reading
from issuary._state.receipts import starts_with
from issuary._storage import Entry, Stores

if TYPE_CHECKING:
    from scrapinghub import ScrapinghubClient

_NUMBER = re.compile(r"-\d+(?=(\.[A-Za-z]\w*)*$)")
"""The number that a file's name gains if the name is taken in the processed folder."""


class Originals:
    """Finds the inputs that stages have read.

    A name may have been used again, so a file is known by its content, and a job by when it was scheduled.
    """

    def __init__(self, store: Stores) -> None:
        self._store = store
        self._processed: dict[str, dict[str, list[Entry]]] = {}

    @cached_property
    def client(self) -> "ScrapinghubClient":
        return build_client()

    def locate(self, member: Member, reading: Reading) -> str | None:
        """The job's key, or the file's present path. It is None if the input has gone or changed."""
        if member.consumed_tag:
            return reading.name if self.holds(member, reading.name, reading) else None
        if not reading.version:
            return None
        path = member.input_path(reading.name)
        candidates = [*filter(None, [self._store.stat(path)]), *self._retired_as(member.use.processed, path)]
        return next((entry.path for entry in candidates if self._starts_with(entry, reading)), None)

    def holds(self, member: Member, location: str, reading: Reading) -> bool:
        if member.consumed_tag:
            # A job that was deleted keeps its metadata for a while.
            is_there = self.job_value(location, "state") == "finished"
            return is_there and reading.version in ("", str(self.job_value(location, "pending_time")))
        entry = self._store.stat(location)
        return bool(entry and self._starts_with(entry, reading))

    def _starts_with(self, entry: Entry, reading: Reading) -> bool:
        """Whether the file still has all that was read of it. It may have grown."""
        return starts_with(self._store, entry, reading.size, reading.version)

    def _retired_as(self, folder: str, path: str) -> list[Entry]:
        if folder and folder not in self._processed:
            by_name = self._processed.setdefault(folder, {})
            for entry in self._store.list_folder(folder).files:
                own = os.path.basename(entry.path)
                for name in {own, _NUMBER.sub("", own)}:
                    by_name.setdefault(name, []).append(entry)
        return self._processed.get(folder, {}).get(os.path.basename(path), [])

    def job_value(self, key: str, name: str) -> Any:
        """A value of the job's metadata, or None if there is no such job."""
        try:
            return retrying(lambda: self.client.get_job(key).metadata.get(name))
        except Exception as error:
            if status_of(error) != 404:
                raise
            return None

    def source_of(self, member: Member, location: str) -> str | None:
        """The `source` that the stage gives to the records of this job, if it gives one and its script is known."""
        sources = member.instance.job_sources
        return sources.get(self.job_value(location, "spider")) if sources else None

    def lines_of(self, member: Member, location: str) -> Iterator[bytes]:
        if member.consumed_tag:
            blocks: Iterator[list[bytes]] = map(split_lines, stream_items(self.client, location, None))
        else:
            options = ReadOptions(id_keys=tuple(member.state.head.id_fields or ()))
            blocks = line_blocks(read_file(self._store, location, None, options))
        for block in blocks:
            yield from block
