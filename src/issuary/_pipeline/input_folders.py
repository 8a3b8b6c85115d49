"""What lies in the folders that a pipeline drains, by the listing that its stages use."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from issuary._engine.files.listing import files_under, holds_records, is_in_slot
from issuary._engine.files.marks import has_subfolders, reserve
from issuary._engine.files.names import is_for_readers
from issuary._pipeline.order import Order, is_inside
from issuary._pipeline.plan import Instance
from issuary._storage import Entry, Listing, Stores
from issuary._storage.paths import STATE_SUFFIX, bucket_of, canonical


class Stranded(NamedTuple):
    """A file of records, or a subfolder with some, that no instance will read."""

    path: str
    reason: str


def files_for(store: Stores, reader: Instance) -> list[Entry]:
    """The inputs that an instance would list now."""
    listing = _listing(store, reader.reads, _folders_of(reader), "" if reader.slot is None else f"{reader.slot}_")
    return [entry for entry in listing.files if _is_input(store, reader, entry)]


def is_of_slot(relative_path: str, slot: str | None, in_subfolders: bool) -> bool:
    """Whether a slot reads a file, given its path from the input folder and whether a stage writes subfolders there."""
    return slot is None or (
        is_in_slot(relative_path, f"{slot}_") if in_subfolders else relative_path.startswith(f"{slot}_")
    )


def stranded_in(store: Stores, folder: str, instances: list[Instance]) -> list[Stranded]:
    readers = [one for one in instances if one.kind == "files" and one.reads == folder]
    if any(reader.use and reader.use.lists_by_itself for reader in readers):
        return []
    slots = {reader.slot for reader in readers}
    if None in slots and bucket_of(folder):
        return []
    spoken_for = {place for one in instances for place in _folders_of(one)}
    listing = _listing(store, folder, spoken_for)
    found = list(_in_no_slot(store, listing.files, readers, instances)) if None not in slots else []
    # A state that does not tell its `processed_folder` leaves open whether a subfolder is that one.
    if not bucket_of(folder) and all(reader.use for reader in readers):
        reason = "it is a subfolder with records, and only one level is read. Move them up, or move it elsewhere"
        found += [Stranded(path, reason) for path in listing.folders if _has_records(store, path, spoken_for)]
    return found


def _in_no_slot(
    store: Stores, files: list[Entry], readers: list[Instance], instances: list[Instance]
) -> Iterator[Stranded]:
    folder, slots = readers[0].reads, list(dict.fromkeys(str(reader.slot) for reader in readers))
    reads_all = any(reader.is_one_of_slots for reader in readers) or any(folder in one.fills for one in instances)
    starts, in_subfolders = tuple(f"{slot}_" for slot in slots), has_subfolders(store, folder)
    reason = f"it is in no slot that is read. Start its name with one, such as {starts[0]}"
    for entry in files:
        relative_path = entry.path[len(os.path.join(folder, "")) :]
        # Where a pipeline takes only some slots of a folder, the others may be read elsewhere.
        if relative_path.startswith(starts) or (not reads_all and "_" in relative_path):
            continue
        if not any(is_of_slot(relative_path, slot, in_subfolders) for slot in slots) and _is_input(
            store, readers[0], entry
        ):
            yield Stranded(entry.path, reason)


def _has_records(store: Stores, folder: str, spoken_for: set[str]) -> bool:
    if os.path.islink(folder) or os.path.isdir(folder + STATE_SUFFIX) or not os.access(folder, os.R_OK | os.X_OK):
        return False
    files, folders = _listing(store, folder, spoken_for)
    return any(holds_records(store, entry) for entry in files) or any(
        _has_records(store, below, spoken_for) for below in folders
    )


def reads_every_level(store: Stores, order: Order, folder: str) -> bool:
    is_promised = any(writer.has_subfolders and folder in writer.outputs for writer in order.writers.get(folder, ()))
    return bool(bucket_of(folder)) or is_promised or has_subfolders(store, folder)


def reserve_nested_folders(store: Stores, order: Order) -> None:
    """Have each stage pass over the folders that others fill inside its input, before any of them has started."""
    for drained in order.readers:
        nested = [folder for folder in order.writers if is_inside(folder, drained)]
        for folder in nested if nested and reads_every_level(store, order, drained) else ():
            if bucket_of(folder):
                reserve(store, folder)
            else:
                os.makedirs(folder + STATE_SUFFIX, exist_ok=True)


def _listing(store: Stores, folder: str, excluded: set[str], prefix: str = "") -> Listing:
    return files_under(store, folder, prefix, lambda path: canonical(path) in excluded, drains=True)


def _folders_of(instance: Instance) -> set[str]:
    folders = {*instance.fills, os.path.dirname(instance.state)}
    if instance.kind == "files":
        folders.add(instance.reads)
    return folders


def _is_input(store: Stores, reader: Instance, entry: Entry) -> bool:
    return is_for_readers(entry.path) if reader.use and reader.use.takes_any_name else holds_records(store, entry)
