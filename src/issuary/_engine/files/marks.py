"""Small files beside a folder, by which the stage that writes it tells other stages how to read it."""

import os
from pathlib import PurePath

from issuary._state.layout import Layout, side_of
from issuary._storage import Stores
from issuary._storage.paths import STATE_SUFFIX, bucket_of, canonical, is_root, key_of

_SUBFOLDERS, _RESERVED = "subfolders", "reserved"


def note_subfolders(layout: Layout, has_slots: bool) -> None:
    """Tell the output's reader that batches go into subfolders too.

    A bucket is read at every level anyway, so there the note is needed only with slots.
    """
    if has_slots or not bucket_of(layout.output):
        note = b"A stage writes batches into subfolders of this folder.\n"
        _write_once(layout.store, _mark(layout.store, layout.output, _SUBFOLDERS), note)


def reserve_output(layout: Layout) -> None:
    """Reserve the stage's output folder, unless its state lies beside it and so does that already.

    A top folder of a bucket that holds no state is taken for a customer's. It gets nothing but batches.
    """
    output = layout.output
    is_a_customers = bucket_of(output) not in ("", bucket_of(layout.folder)) and "/" not in key_of(output)
    if layout.root != output + STATE_SUFFIX and not is_a_customers:
        reserve(layout.store, output)


def has_subfolders(store: Stores, folder: str) -> bool:
    return store.stat(_mark(store, folder, _SUBFOLDERS)) is not None


def reserve(store: Stores, folder: str) -> None:
    """Keep a stage that drains every level of a parent folder out of this one, by putting a file beside it."""
    folder = canonical(folder)
    parents = () if bucket_of(folder) else PurePath(folder).parents
    if not is_root(folder) and (bucket_of(folder) or any(os.path.isdir(f"{path}{STATE_SUFFIX}") for path in parents)):
        _write_once(store, _mark(store, folder, _RESERVED), b"No stage drains this folder as a part of another.\n")


def _mark(store: Stores, folder: str, name: str) -> str:
    return os.path.join(side_of(store, canonical(folder)), name)


def _write_once(store: Stores, path: str, content: bytes) -> None:
    if not store.stat(path):
        store.write(path, [content])
