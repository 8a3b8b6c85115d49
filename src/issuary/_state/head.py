"""`head.json`: the one file of a stage's state that changes. Swapping it is the commit."""

import json
import os
from typing import Any, Literal

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from issuary._state.counters import Balance
from issuary._state.layout import HEAD, Layout
from issuary._state.lineage import Lineage
from issuary._state.migrations import FORMAT, migrated
from issuary._state.receipt import Receipt as Receipt
from issuary._state.rounds import KnownRef, Rounds
from issuary._storage import Stores
from issuary.errors import MissingFileError, StateError

_CHECKSUM_BYTES = len(b',"checksum":""}') + 16


class SegmentRef(Struct):
    """A stored segment of fingerprints."""

    name: str
    count: int
    last_day: int
    has_checksums: bool = True


class CarryRef(Struct):
    """A stored part of the open batches."""

    name: str
    digest: str


class OpenBatch(Struct):
    """A batch whose records are in the carry."""

    id: str
    slot: str | None
    source: str
    opened_at: float
    has_aliases: bool | None = False
    """Whether its records have aliases in place of their ids. None if that was not noted."""
    codec: str = "gz"
    is_sealed: bool = False
    """A table that waits for its run to end, which fixes the columns."""
    partition: str = ""


class Listed(Struct):
    """A file as a manifest lists it."""

    name: str = ""
    records: int = 0
    bytes: int = 0
    sha256: str = ""


class Delivery(Struct):
    """A staged file that is due at its destination."""

    kind: Literal["batch", "manifest", "copy", "rejected", "ids", "retried"]
    staged: str
    destination: str
    """The path from the output folder for a batch or a manifest, and otherwise from the stage's folder.

    It is empty for a file that is not moved anywhere, such as a batch for a sink that is no folder.
    """
    listed: Listed | None = None
    digest: str = ""
    witnesses: list[str] = []
    """A file for each run that was to move it, written just before. Only beside one does absence mean arrival."""
    may_have_arrived: bool = False
    """If this is set, absence means arrival even without a witness."""
    is_lost: bool = False
    folder: str = ""
    """For a copy of a batch or of a manifest, the name of the folder to which its destination is relative."""
    records: int | None = None
    """Set for the first file of each batch. Its other formats and its copies follow it."""
    commit: int = 0
    """The number of the commit that first listed it."""

    @property
    def is_for_sink(self) -> bool:
        return self.kind in ("batch", "manifest", "copy")

    @property
    def is_for_output(self) -> bool:
        return self.kind in ("batch", "manifest")


class CopyFolder(Struct):
    """A folder of `copy_to`: from the stage's folder, and in full."""

    name: str
    path: str
    unlisted: list[Listed] = []


class Refused(Struct):
    """A version of an input that was found unusable."""

    version: str
    reason: str


class StoredSchema(Struct):
    """The columns of a delivery of tables: with those of queued records, and as its files have them."""

    is_typed: bool
    columns: dict[str, Any]
    published: dict[str, Any]


class Head(Struct, kw_only=True):
    """All that a stage has committed, or the names of the files that hold it."""

    format: int = FORMAT
    sequence: int = 0
    identity: str = ""
    tokens: list[str] = []
    """The random marks of the latest runs. The last is that of the run that wrote this."""
    input: str = ""
    input_slot: str | None = None
    output: str = ""
    copies: list[CopyFolder] = []
    output_slots: int | None = None
    id_fields: list[str] | None = None
    cleaning: list[str] = []
    """How ids are cleaned: the kind, and then the user's tracking parameters."""
    pointed_until: int | None = None
    """The last day on which the history took the number 7.0 for the id `7.0`. None if it has done so until now."""
    has_pointed_records: bool = True
    """Whether known and gathered records may still be under such ids."""
    days: float | None = None
    keeps_ids: bool = False
    stamps: bool = True
    titles: dict[str, str] = {}
    """The fields that are renamed in its files."""
    found_fields: list[str] = []
    """The fields that settings have named, and that a record has had."""
    has_shareable_ids: bool = msgspec.field(default=False, name="lends")
    """Whether other stages may use its history in place of reading its batches."""
    options: dict[str, Any] = {}
    balance: Balance = msgspec.field(default_factory=Balance)
    reported_rejects: int = 0
    """`balance.rejected` when a run last came to its end."""
    schema: StoredSchema | None = None
    outbox: list[Delivery] = []
    undo: "Head | None" = None
    """The head to go back to if the outbox is lost."""
    open_batches: list[OpenBatch] = []
    unlisted: list[Listed] = []
    unlisted_columns: list[str] = []
    manifests: int = 0
    """How many it has committed. An undone one still counts, as it may have appeared."""
    checked_manifest: str = ""
    """The name of the latest manifest in the output that is known not to contradict this state."""
    carry: list[CarryRef] = []
    ids: list[SegmentRef] = []
    loaded_ids: list[SegmentRef] = []
    forgotten_ids: list[SegmentRef] = []
    files: list[SegmentRef] = []
    batch_ids: list[SegmentRef] = []
    committed_state: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"{}"))
    """A script's own values, as Python's json writes them, since they may hold NaN."""
    rounds: Rounds = msgspec.field(default_factory=Rounds)
    known: KnownRef = msgspec.field(default_factory=KnownRef)
    lineage: Lineage = msgspec.field(default_factory=Lineage)
    done: list[str] = []
    receipts: dict[str, Receipt] = {}
    refused: dict[str, Refused] = {}

    def objects(self) -> set[str]:
        """The immutable files that make up the state."""
        segments = self.ids + self.loaded_ids + self.forgotten_ids + self.files + self.batch_ids
        names = {ref.name for ref in segments} | {ref.name for ref in self.carry}
        names |= self.rounds.objects() | self.known.objects() | {ref.name for ref in self.lineage.files}
        witnesses = {name for delivery in self.outbox for name in delivery.witnesses}
        return names | witnesses | (self.undo.objects() if self.undo else set())

    def last_day_of_pointed_ids(self) -> int:
        if self.pointed_until is None:
            return max((ref.last_day for ref in self.ids + self.loaded_ids), default=0)
        return self.pointed_until

    def has_lost_files(self) -> bool:
        return any(delivery.is_lost for delivery in self.outbox)

    def is_unfinished(self) -> bool:
        return bool(self.outbox or self.open_batches or self.done)


def dump(value: Any) -> bytes:
    # Python's json, because a file name or an id can hold a lone surrogate.
    return json.dumps(value, default=_fields_of, separators=(",", ":")).encode()


def dump_head(head: Head) -> bytes:
    """Encode a head, with a checksum at its end. Unlike `dump`, this is fast with thousands of receipts."""
    try:
        content = msgspec.json.encode(head)
    except UnicodeEncodeError:
        content = dump(head)
    return _with_checksum(content[:-1])


def _with_checksum(opening: bytes) -> bytes:
    return b'%b,"checksum":"%b"}' % (opening, xxh3_64_hexdigest(opening).encode())


def _fields_of(value: Struct | msgspec.Raw) -> Any:
    if isinstance(value, msgspec.Raw):
        return json.loads(bytes(value))
    if value.__struct_config__.array_like:
        return msgspec.structs.astuple(value)
    fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    return {name: field for name, field in fields if field is not msgspec.UNSET}


def read_if_there(store: Stores, path: str) -> bytes | None:
    try:
        return store.read(path)
    except MissingFileError:
        return None


def head_of(layout: Layout) -> Head:
    """A stage's head as it is stored now."""
    return read_head(layout.store, layout.path(HEAD))[0]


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
        if (fields["format"] > 1 or "checksum" in fields) and content != _with_checksum(content[:-_CHECKSUM_BYTES]):
            raise ValueError("its checksum differs")
        fields = migrated(fields, os.path.dirname(path))
        for head in filter(None, (fields, fields.get("undo"))):
            head["committed_state"] = msgspec.Raw(dump(head["committed_state"]))
        return msgspec.convert(fields, Head, str_keys=True), content
    except (ValueError, KeyError, TypeError) as error:
        raise StateError(
            f"{path} is damaged ({error}). Restore it from a copy, or move its folder away to start afresh."
        ) from None
