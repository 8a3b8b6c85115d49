"""`head.json`: the one file of a stage's state that changes. Swapping it is the commit."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from shub_workflow._engine.ledger import Balance
from shub_workflow._storage import Stores
from shub_workflow.errors import MissingFileError, StateError

FORMAT = 1


class SegmentRef(Struct):
    name: str
    count: int
    last_day: int


class OpenBatch(Struct):
    id: str
    slot: str | None
    source: str
    opened_at: float


class Listed(Struct):
    """A file as a manifest lists it."""

    name: str = ""
    records: int = 0
    bytes: int = 0
    sha256: str = ""


class Delivery(Struct):
    """A staged file that is due at its destination. It has arrived once the staged file is gone."""

    kind: Literal["batch", "manifest", "rejected", "ids", "retried"]
    staged: str
    destination: str
    listed: Listed | None = None


class Receipt(Struct):
    """Which version of an input was read, and enough to tell whether a later one merely continues it."""

    version: str
    size: int = 0
    digest: str = ""
    plain_bytes: int = 0
    lines: int = 0
    batch_id: str = ""


class Head(Struct, kw_only=True):
    format: int = FORMAT
    sequence: int = 0
    token: str = ""
    output: str = ""
    id_fields: list[str] | None = None
    days: float | None = None
    stamps: bool = True
    lends: bool = False
    balance: Balance = msgspec.field(default_factory=Balance)
    outbox: list[Delivery] = []
    open_batches: list[OpenBatch] = []
    unlisted: list[Listed] = []
    carry: list[str] = []
    ids: list[SegmentRef] = []
    loaded_ids: list[SegmentRef] = []
    forgotten_ids: list[SegmentRef] = []
    files: list[SegmentRef] = []
    batch_ids: list[SegmentRef] = []
    committed_state: dict[str, Any] = {}
    done: list[str] = []
    receipts: dict[str, Receipt] = {}
    refused: dict[str, str] = {}

    def objects(self) -> set[str]:
        """The immutable files that make up the state."""
        segments = self.ids + self.loaded_ids + self.forgotten_ids + self.files + self.batch_ids
        return {*self.carry, *(ref.name for ref in segments)}

    def is_unfinished(self) -> bool:
        return bool(self.outbox or self.open_batches or self.done)


def dump(value: Any) -> bytes:
    # Python's json, because a file name or an id can hold a lone surrogate.
    return json.dumps(value, default=_fields_of, separators=(",", ":")).encode()


def dump_head(head: Head) -> bytes:
    """As `dump`, but fast with thousands of receipts. A user's values may hold NaN, which msgspec would not keep."""
    try:
        return msgspec.json.encode(
            msgspec.structs.replace(head, committed_state=msgspec.Raw(dump(head.committed_state)))
        )
    except UnicodeEncodeError:
        return dump(head)


def _fields_of(value: Struct) -> Any:
    return (msgspec.structs.astuple if value.__struct_config__.array_like else msgspec.structs.asdict)(value)


def read_if_there(store: Stores, path: str) -> bytes | None:
    try:
        return store.read(path)
    except MissingFileError:
        return None


def read_head(store: Stores, path: str) -> tuple[Head, bytes | None]:
    """The head and its stored form. A stage that never ran has an empty head."""
    if (content := read_if_there(store, path)) is None:
        return Head(), None
    try:
        fields = json.loads(content)
        if fields["format"] > FORMAT:
            raise StateError(
                f"{path} has format {fields['format']}, and this version knows formats up to {FORMAT}. Upgrade Issuary."
            )
        return msgspec.convert(fields, Head), content
    except (ValueError, KeyError, TypeError) as error:
        raise StateError(
            f"{path} is damaged ({error}). Restore it from a copy, or move its folder away to start afresh."
        ) from None
