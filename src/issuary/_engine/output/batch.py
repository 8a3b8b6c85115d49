"""One queue's records on their way to one batch file."""

import os
from contextlib import suppress
from typing import NamedTuple

from issuary import _clock
from issuary._disk_errors import disk_errors
from issuary._engine.blocks.block import QueueKey
from issuary._formats.amendments import Amendment


class Mark(NamedTuple):
    """How far a batch had come. A batch only grows, so two marks give what it gained between them."""

    records: int = 0
    plain_bytes: int = 0
    file_bytes: int = 0
    appends: int = 0
    inputs: int = 0
    amendments: int = 0


class Batch:
    """The records of one output file. The first are in a file of its own, and any others are pieces in the spool."""

    __slots__ = (
        "amendments",
        "appends",
        "codec",
        "file_bytes",
        "has_aliases",
        "has_pieces",
        "id",
        "inputs",
        "is_restored",
        "key",
        "number",
        "opened_at",
        "path",
        "plain_bytes",
        "records",
    )

    def __init__(self, number: int, batch_id: str, key: QueueKey, scratch: str, codec: str, has_aliases: bool) -> None:
        self.number = number
        """Within this run, from 1."""
        self.id = batch_id
        self.key = key
        self.path = f"{scratch}/{batch_id}"
        self.codec = codec
        self.has_aliases = has_aliases
        self.opened_at = _clock.now()
        self.is_restored = self.has_pieces = False
        self.records = self.plain_bytes = self.file_bytes = self.appends = 0
        self.inputs: dict[str, None] = {}
        """The inputs that fed it, up to the last commit."""
        self.amendments: dict[Amendment, None] = {}

    @property
    def partition(self) -> str:
        return "".join(self.key[2:])

    def mark(self) -> Mark:
        return Mark(
            self.records, self.plain_bytes, self.file_bytes, self.appends, len(self.inputs), len(self.amendments)
        )

    def go_back(self, mark: Mark) -> None:
        self.records, self.plain_bytes, self.file_bytes, self.appends = mark[:4]
        while len(self.amendments) > mark.amendments:
            self.amendments.popitem()
        with disk_errors("write", self.path), suppress(FileNotFoundError):
            os.truncate(self.path, mark.file_bytes) if mark.file_bytes else os.unlink(self.path)
