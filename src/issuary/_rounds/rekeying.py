"""Known and gathered records that release 0.2 stored under an id such as `7.0` move to their present id, once."""

from collections.abc import Callable

import numpy as np

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.ids import all_to_utf8, fingerprint, fingerprints
from issuary._engine.blocks.pointed_ids import pointed_numbers, with_points, without_points
from issuary._engine.history.index import IdIndex
from issuary._engine.stage import Stage
from issuary._formats.records import Record, decode_record
from issuary._formats.spans import Positions
from issuary._rounds.known.packs import lines_at
from issuary._rounds.known.runs import Rows
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.parcels import fingerprints_of, parcel_keys, parcel_lines
from issuary._signals import stop_request

IdOf = Callable[[Record], str | None]
"""Gives the id that the stage makes for a record, or None if the record has too little for that."""


def rekey_pointed_records(stage: Stage, rounds: OpenRounds, id_of: IdOf) -> None:
    """Call it before any input is read. The next commit stores the result."""
    with stage.changing(may_stop=False):
        _rekey_known(stage, rounds, id_of)
        _rekey_gathered(stage, rounds, id_of)
        rounds.has_pointed_records = False
        stage.savepoint()


def _rekey_known(stage: Stage, rounds: OpenRounds, id_of: IdOf) -> None:
    known, taken = rounds.known, IdIndex(None, stage.scratch)
    for handles in known.in_pack_order(None):
        stop_request.check()
        rows = known.rows_at(handles)
        moved = _rekey(rows, lines_at(known.paths_for(rows), rows), stage, id_of)
        if len(moved):
            handles, rows = handles[moved], rows.take(moved)
            marks, ids = known.marks[handles], fingerprints_of(rows)
            # An id that is known in two spellings keeps one record.
            stays = (known.handles_of(ids) < 0) & taken.add_many(ids)
            known.remove(handles)
            known.add(rows.compress(stays), marks[stays])
    taken.close()
    known.finish_adding()


def _rekey_gathered(stage: Stage, rounds: OpenRounds, id_of: IdOf) -> None:
    parcels, files = rounds.parcels, rounds.files
    for number, file in parcels.items():
        stop_request.check()
        stored = parcel_keys(path := files.path_of(file)).rows
        if len(_rekey(rows := stored.copy(), parcel_lines(path)[0].texts(), stage, id_of)):
            with disk_errors("read", path), open(path, "rb") as parcel:
                parcels[number] = files.new([parcel.read().replace(stored.tobytes(), rows.tobytes(), 1)])


def _rekey(rows: Rows, lines: list[bytes], stage: Stage, id_of: IdOf) -> Positions:
    """Give the rows of these records their present fingerprints. Return the positions of those that changed."""
    has_stamps, moved = stage.config.output.shape.has_stamps, {}
    for position, (line, stored) in enumerate(zip(lines, rows[["high", "low"]].tolist(), strict=True)):
        record = decode_record(bytes(line))
        item_id = _id_of_stamped(record, stage, id_of) if has_stamps else id_of(record)
        # A stored record may have lost or converted fields, so only a new id that leads back to the old one counts.
        if item_id and stored in map(fingerprint, with_points(item_id)):
            moved[position] = item_id
    positions = np.array(list(moved), np.intp)
    rows["high"][positions], rows["low"][positions] = fingerprints(all_to_utf8(list(moved.values())))
    return positions


def _id_of_stamped(record: Record, stage: Stage, id_of: IdOf) -> str | None:
    if not (numbers := list(pointed_numbers(stamp := record["id"]))):
        return None
    if stage.config.id_fields != ["id"] and (item_id := id_of(record)):
        return item_id
    # The stamp is all that is left of the id. It was made of numbers, unless another field has one of them as text.
    is_text = any(value in numbers for name, value in record.items() if name != "id")
    return None if is_text else without_points(stamp)
