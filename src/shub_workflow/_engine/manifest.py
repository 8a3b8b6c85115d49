"""Manifests: which files were published, with their counts and checksums."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from shub_workflow._engine.head import Listed
from shub_workflow._storage import Stores
from shub_workflow._storage.paths import STATE_SUFFIX
from shub_workflow._storage.transfer import chunks_of
from shub_workflow.errors import ConfigurationError, MissingFileError

PREFIX = "_manifest_"
FORMAT = 1


class _Manifest(msgspec.Struct):
    format: int
    files: list[Listed]


class Verdict(NamedTuple):
    manifests: int
    files: int
    records: int
    faults: list[str]


def is_manifest(path: str) -> bool:
    return os.path.basename(path).lower().startswith(PREFIX)


def size_and_checksum(chunks: Iterable[bytes]) -> tuple[int, str]:
    size, digest = 0, hashlib.sha256()
    for chunk in chunks:
        size += len(chunk)
        digest.update(chunk)
    return size, digest.hexdigest()


def manifest_of(files: list[Listed]) -> bytes:
    manifest = _Manifest(FORMAT, files)
    return json.dumps(msgspec.to_builtins(manifest), indent=2).encode() + b"\n"


def verify(store: Stores, folder: str) -> Verdict:
    store.check(folder)
    present = set(_names_under(store, folder))
    manifests = sorted(name for name in present if name.startswith(PREFIX))
    if not manifests and not store.is_folder(folder):
        raise ConfigurationError(f"There is no folder {folder}. Check its spelling.")
    if not manifests:
        raise ConfigurationError(f"{folder} has no manifest. Write it with --manifest, or write_manifest = True.")
    listed: dict[str, Listed] = {}
    faults = []
    for name in manifests:
        try:
            manifest = msgspec.convert(json.loads(store.read(os.path.join(folder, name))), _Manifest)
            if manifest.format > FORMAT:
                faults.append(f"{name}: its format, {manifest.format}, needs a newer Issuary")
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
    faults += (f"{name}: in no manifest" for name in sorted(present - listed.keys() - set(manifests)))
    return Verdict(len(manifests), len(listed), sum(file.records for file in listed.values()), faults)


def _names_under(store: Stores, folder: str, way: str = "") -> Iterator[str]:
    files, folders = store.list_folder(folder)
    yield from (way + name for entry in files if not (name := os.path.basename(entry.path)).startswith("."))
    for path in folders:
        if not path.endswith(STATE_SUFFIX) and not os.path.islink(path):
            yield from _names_under(store, path, f"{way}{os.path.basename(path)}/")
