"""The ids that a stage must forget: just those of its batches that go.

Those batches have often been drained, so their ids are worked out from what is left. A stage wrote each id once, so
the result is right only if it has as many ids as the batches had records.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from issuary._engine.blocks.ids import Fingerprints, IdFields, all_to_utf8, fingerprints
from issuary._engine.clean_ids import from_stored
from issuary._formats.records import decode_record
from issuary._provenance.batch_ids import ids_in, maker_of_ids
from issuary._provenance.originals import Originals
from issuary._provenance.place import Member, Place
from issuary._provenance.reach import BY_HAND, BatchNode, Reach, refusal
from issuary._rounds.recall import days_written
from issuary.errors import ConfigurationError, RecordError

Packed = NDArray[np.bytes_]
"""Fingerprints, of 12 bytes each."""

_FIELDS = np.dtype([("high", "<u8"), ("low", "<u4")])
_IDS_AT_A_TIME = 1 << 18


def unpacked(packed: bytes) -> Fingerprints:
    rows = np.frombuffer(packed, _FIELDS)
    return Fingerprints(rows["high"].copy(), rows["low"].copy())


def _packed(ids: Iterable[str]) -> Packed:
    parts, texts = [np.empty(0, _FIELDS)], iter(ids)
    while some := list(islice(texts, _IDS_AT_A_TIME)):
        rows = np.empty(len(some), _FIELDS)
        parts.append(rows)
        rows["high"], rows["low"] = fingerprints(all_to_utf8(some))
    return np.unique(np.concatenate(parts).view("S12"))


def going_ids(place: Place, reach: Reach, originals: Originals, slots: list[Member]) -> Packed:
    """The ids that `slots` must forget. Those are stages that keep ids and share one output, and so may share ids."""
    if not (going := [batch for batch in reach.batches if batch.goes and batch.member in slots]):
        return _packed([])
    count = sum(batch.published.records for batch in going)
    asker = going[0].member
    steps = {id(batch.step): batch for batch in going}.values()
    first_day = min(reach.feeders_of(batch.member, batch.step)[0].step.day for batch in steps) - 1
    last_day = max(batch.step.day for batch in going)
    later = place.from_here_on([one.instance for one in slots])
    deliveries = [batch for batch in reach.batches if batch.delivered and batch.member.instance in later]

    def remembered(ids: Packed) -> Packed:
        days = np.max([days_written(member.state, unpacked(ids.tobytes())) for member in slots], axis=0)
        kept: Packed = ids[(days > 0) & (days >= first_day) & (days <= last_day)]
        return kept

    def ids_of(batches: Iterable[BatchNode]) -> Iterator[str]:
        for batch in batches:
            if path := next(filter(place.store.stat, batch.delivered), None):
                with suppress(ConfigurationError):
                    yield from ids_in(asker.state, batch.member.state, place.states, path)

    ids = remembered(_packed(ids_of(batch for batch in deliveries if batch.goes)))
    if len(ids) < count:
        # A later stage has dropped some, or the files lack their ids.
        staying = _packed(ids_of(batch for batch in deliveries if not batch.goes and batch.step.day >= first_day))
        of_originals = remembered(_packed(_ids_of_originals(place, reach, originals, asker)))
        ids = np.union1d(ids, np.setdiff1d(of_originals, staying))
    if len(ids) != count:
        raise refusal(
            f"{asker.name} wrote {count:,} of those records, but the files and the originals give {len(ids):,} ids "
            "that it remembers, so it is not sure which to forget. They may have expired or been forgotten, or the "
            f"files may lack them. {BY_HAND}"
        )
    return ids


def _ids_of_originals(place: Place, reach: Reach, originals: Originals, asker: Member) -> Iterator[str]:
    if (maker := maker_of_ids(asker.state, place.states).head).id_fields:
        fields = IdFields(maker.id_fields, from_stored(maker.cleaning))
        for member, location in dict.fromkeys((one.member, one.location) for one in reach.needed_originals()):
            source = originals.source_of(member, location)
            added = {} if source is None else {"source": source}
            for text in originals.lines_of(member, location):
                with suppress(RecordError):
                    yield fields.of(decode_record(text) | added)
