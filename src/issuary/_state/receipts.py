"""Knowing an input again after it was copied or moved, which changes its version or its path but not its content."""

import os
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cache

from msgspec.structs import replace
from xxhash import xxh3_128

from issuary._state.head import Receipt
from issuary._storage import Entry, Stores
from issuary._storage.transfer import chunks_of
from issuary.errors import StorageError

MOST_ABSENT_KEPT = 20_000


def content_digest(store: Stores, path: str) -> str:
    """The digest of a file, in the form that a receipt has. Empty if the file cannot be read."""
    digest = xxh3_128()
    with suppress(StorageError):
        for chunk in chunks_of(store, path):
            digest.update(chunk)
        return digest.hexdigest()
    return ""


def starts_with(store: Stores, entry: Entry, size: int, digest: str) -> bool:
    """Whether the file's first `size` bytes have this digest, so that it is the same file or has only grown."""
    if entry.size < size:
        return False
    found, left = xxh3_128(), size
    for chunk in chunks_of(store, entry.path):
        found.update(chunk[:left])
        if (left := left - len(chunk)) <= 0:
            break
    return found.hexdigest() == digest


def renew(store: Stores, receipts: dict[str, Receipt], entry: Entry) -> None:
    """Give the receipt the file's present version, if its content is the same."""
    receipt = receipts.get(entry.path)
    may_be_same = receipt and receipt.digest and receipt.version != entry.version and receipt.size == entry.size
    if receipt and may_be_same and not receipt.batch_id and content_digest(store, entry.path) == receipt.digest:
        receipts[entry.path] = replace(receipt, version=entry.version)


def follow_moves(store: Stores, receipts: dict[str, Receipt], entries: Iterable[Entry], listed: Container[str]) -> None:
    """Give each new file the receipt of a vanished file of the same name, if it may be that file."""
    absent = [path for path in receipts if path not in listed]
    by_size: dict[tuple[str, int], list[str]] = {}
    for path in absent:
        by_size.setdefault((os.path.basename(path), receipts[path].size), []).append(path)
    by_ending = {_ending(path): path for path in absent}
    has_gone = cache(lambda path: not store.stat(path))
    for entry in entries:
        if entry.path not in receipts:
            alike = by_size.get((os.path.basename(entry.path), entry.size), [])
            digest = content_digest(store, entry.path) if alike else None
            if same := next((path for path in alike if receipts[path].digest == digest and has_gone(path)), None):
                receipts[entry.path] = replace(receipts[same], version=entry.version)
            elif (earlier := by_ending.get(_ending(entry.path))) and has_gone(earlier):
                receipts[entry.path] = receipts[earlier]  # Reading finds out whether it has only grown.
    for path in absent[:-MOST_ABSENT_KEPT]:
        if has_gone(path):
            del receipts[path]


def follow_rotations(store: Stores, receipts: dict[str, Receipt], entries: Iterable[Entry], written_by: float) -> None:
    """Recognise an old file that was renamed to make way for a new one, as `latest.jl` is to `monday.jl`."""
    changed = [
        entry for entry in entries if entry.path not in receipts or receipts[entry.path].version != entry.version
    ]
    replaced = {entry.path: receipts[entry.path] for entry in changed if entry.path in receipts}
    by_content = {(receipt.size, receipt.digest): path for path, receipt in replaced.items() if receipt.digest}
    sizes = {size for size, _ in by_content}
    for entry in changed:
        if entry.modified <= written_by and entry.size in sizes:
            origin = by_content.get((entry.size, content_digest(store, entry.path)), entry.path)
            if origin != entry.path:
                receipts[entry.path] = replace(replaced[origin], version=entry.version)


def _ending(path: str) -> tuple[str, ...]:
    return tuple(path.split("/")[-2:])
