"""Another number of slots sends an id to another reader, so none of its records may still wait for the old one."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from issuary._engine.blocks.ids import hash_mod
from issuary._engine.files.listing import files_under
from issuary._engine.files.names import is_batch_name
from issuary._engine.files.reading import line_blocks, read_file
from issuary._formats.kinds import format_of
from issuary._formats.records import decode_record
from issuary._state.head import Head
from issuary._state.layout import Layout
from issuary._storage.paths import shown
from issuary.errors import ConfigurationError, InputError, RecordError

_SLOT = re.compile(r"(\d{1,5})_")
_FILES_SAMPLED = 200
_RECORDS_SAMPLED = 20


def check_slot_change(layout: Layout, head: Head, slots: int) -> None:
    earlier = head.output_slots
    if earlier == slots or not head.balance.read:
        return
    waiting = dict(_waiting_batches(layout))
    if earlier is not None:
        is_mixed = bool(waiting or head.open_batches or head.outbox)
    else:
        # The number was not noted, but the records show it.
        is_mixed = any(hash_mod(item_id, slots) != slot for slot, item_id in _sampled_ids(layout, waiting))
    if is_mixed:
        folders = " or ".join(map(shown, (layout.output, *layout.copies)))
        raise ConfigurationError(
            f"parallel_outputs is {slots}, but records that were spread over {earlier or 'another number of'} slots "
            f"still wait in or for {folders}, so an id could come out of two slots. Drain them first: run "
            "this stage and its readers with the old number until they are idle. "
            "If no stage reads those files by slot, pass --new-slots."
        )


def _waiting_batches(layout: Layout) -> Iterator[tuple[str, int]]:
    """Each with the slot that its name, or that of its folder, starts with."""
    for folder in (layout.output, *layout.copies):
        for entry in files_under(layout.store, folder, drains=True).files:
            way = entry.path.removeprefix(folder + "/")
            if format_of(way) and (slot := _SLOT.match(way) or _SLOT.match(os.path.basename(way))):
                yield entry.path, int(slot[1])


def _sampled_ids(layout: Layout, slots: dict[str, int]) -> Iterator[tuple[int, str]]:
    for path in list(slots)[:: len(slots) // _FILES_SAMPLED + 1]:
        with suppress(InputError, RecordError):
            lines = next(line_blocks(read_file(layout.store, path)), [])
            for record in map(decode_record, islice(filter(bytes.strip, lines), _RECORDS_SAMPLED)):
                if isinstance(record.get("id"), str) and is_batch_name(path):
                    yield slots[path], record["id"]
