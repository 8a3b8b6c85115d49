"""Manifests: which files were published, with their counts and checksums."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from issuary._engine.files.names import is_manifest
from issuary._state.head import Listed
from issuary._state.layout import Layout
from issuary._state.rounds import RoundReport
from issuary._storage import Stores
from issuary._storage.paths import STATE_SUFFIX, canonical, relative
from issuary._storage.transfer import chunks_of
from issuary.errors import ConfigurationError, MissingFileError

FORMAT = 1
FORMAT_WITH_WITHDRAWALS = 2
"""A reader that knows only the first must not overlook them."""


class Writer(msgspec.Struct):
    """Which stage wrote a manifest. From this the stage can tell that its state is older than its output."""

    place: str
    """A hash of the way from the output folder to the state, which a new state in that place has too."""
    state: str
    """The state's identity."""
    number: int
    """How many manifests the state had with this one."""


def place_of(layout: Layout) -> str:
    return xxh3_64_hexdigest(os.fsencode(relative(canonical(layout.folder), layout.output)))


class _Manifest(msgspec.Struct, omit_defaults=True):
    """What a manifest's file holds."""

    format: int
    files: list[Listed]
    added_columns: list[str] = []
    rounds: list[RoundReport] = []
    withdrawn: list[str] = []
    writer: Writer | None = None


class Verification(NamedTuple):
    """What `verify` found: how much the manifests list, and each way in which the folder differs."""

    manifests: int
    files: int
    records: int
    faults: list[str]


def size_and_checksum(chunks: Iterable[bytes]) -> tuple[int, str]:
    size, digest = 0, hashlib.sha256()
    for chunk in chunks:
        size += len(chunk)
        digest.update(chunk)
    return size, digest.hexdigest()


def manifest_of(files: list[Listed], added_columns: list[str], rounds: list[RoundReport], writer: Writer) -> bytes:
    return _dumped(_Manifest(FORMAT, files, added_columns, rounds, writer=writer))


def withdrawal_of(names: list[str]) -> bytes:
    """A manifest that takes back files of earlier ones."""
    return _dumped(_Manifest(FORMAT_WITH_WITHDRAWALS, [], withdrawn=names))


def _dumped(manifest: _Manifest) -> bytes:
    return json.dumps(msgspec.to_builtins(manifest), indent=2).encode() + b"\n"


def verify(store: Stores, folder: str) -> Verification:
    store.check(folder)
    present = set(_names_under(store, folder))
    manifests = sorted(name for name in present if "/" not in name and is_manifest(name))
    if not manifests and not store.is_folder(folder):
        raise ConfigurationError(f"There is no folder {folder}. Check its spelling.")
    if not manifests:
        raise ConfigurationError(f"{folder} has no manifest. Write it with --manifest, or write_manifest = True.")
    listed: dict[str, Listed] = {}
    faults, withdrawn = [], set[str]()
    for name in manifests:
        try:
            manifest = msgspec.convert(json.loads(store.read(os.path.join(folder, name))), _Manifest)
            if manifest.format > FORMAT_WITH_WITHDRAWALS:
                faults.append(f"{name}: its format, {manifest.format}, needs a newer Issuary")
            withdrawn.update(manifest.withdrawn)
            for gone in manifest.withdrawn:
                listed.pop(gone, None)
            listed |= {file.name: file for file in manifest.files}
        except ValueError as error:
            faults.append(f"{name}: damaged ({error})")

    def fault_of(file: Listed) -> str | None:
        try:
            # Only names that the listing gave are opened, so a manifest cannot point outside its folder.
            if file.name not in present:
                raise MissingFileError(file.name)
            size, checksum = size_and_checksum(chunks_of(store, os.path.join(folder, file.name)))
        except MissingFileError:
            return f"{file.name}: missing"
        if size != file.bytes:
            return f"{file.name}: {size:,} bytes instead of {file.bytes:,}"
        return None if checksum == file.sha256 else f"{file.name}: its checksum differs"

    faults += filter(None, store.each(fault_of, listed.values()))
    for name in sorted(present - listed.keys() - set(manifests)):
        faults.append(f"{name}: {'withdrawn, but still there' if name in withdrawn else 'in no manifest'}")
    return Verification(len(manifests), len(listed), sum(file.records for file in listed.values()), faults)


def _names_under(store: Stores, folder: str, way: str = "") -> Iterator[str]:
    files, folders = store.list_folder(folder)
    yield from (way + name for entry in files if not (name := os.path.basename(entry.path)).startswith("."))
    for path in folders:
        if not path.endswith(STATE_SUFFIX) and not os.path.islink(path):
            yield from _names_under(store, path, f"{way}{os.path.basename(path)}/")
