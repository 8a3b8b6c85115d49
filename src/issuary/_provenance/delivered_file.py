"""Finding the published file that holds a record. A state has no index of that, so the likely files are read."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from issuary._formats.records import Record
from issuary._provenance.batch_ids import change_field_of, records_in
from issuary._provenance.findings import GONE, Finding, as_change, change_of, day_text
from issuary._provenance.place import Member, Place
from issuary._provenance.wanted import Wanted
from issuary._state.lineage import Published
from issuary._storage.paths import shown
from issuary.errors import IssuaryError


class _PublishedBatch(NamedTuple):
    """The day on which a batch was published, and its files in every format and folder."""

    day: str
    """The day in ISO format, which sorts."""
    paths: list[str]


def name_file(place: Place, member: Member, wanted: Wanted, findings: list[Finding], most_batches: int) -> str | None:
    """Add the record's file to the stage's `findings`. Return a note if the stage wrote it, but no file was found."""
    written = next((finding for finding in findings if finding.kind in ("written", "known")), None)
    if member.keeps_ids and not written:
        return None
    batches = list(_standing_batches(place, member))
    searched = 0
    if member.keeps_ids and written and written.day:
        # The id was written once, so its batch is among the first from that day on.
        batches = [batch for batch in reversed(batches) if batch.day >= written.day]
    for batch in batches[:most_batches]:
        if paths := [path for path in batch.paths if place.store.stat(path)]:
            searched += 1
            if record := _last_record(place, member, wanted, paths[0]):
                change = change_of(record.get(change_field_of(member.state, place.states) or ""))
                _add(member, findings, written, _PublishedBatch(batch.day, list(map(shown, paths))), change)
                return None
    if not written or not batches:
        return None
    if len(batches) > most_batches:
        return f"To search {len(batches) - most_batches:,} more of the batches of {member.name}, raise --batches."
    return (
        f"The id is in none of the files of {member.name} that were searched ({searched:,}). "
        "Its file may have been taken away or changed, or may lack the fields of the id."
    )


def _standing_batches(place: Place, member: Member) -> Iterator[_PublishedBatch]:
    """Yield the stage's delivered batches, the latest first. Withdrawn ones and drained ones are left out."""
    withdrawn: set[tuple[str, str]] = set()

    def delivered(published: Published) -> list[str]:
        paths = (member.output_path(file) for file in published.files if file not in withdrawn)
        return [path for path in paths if not place.is_drained(path)]

    for step in reversed(member.steps):
        yield from (
            _PublishedBatch(day_text(step.day), paths) for paths in map(delivered, reversed(step.batches)) if paths
        )
        withdrawn.update(step.withdrawn)


def _last_record(place: Place, member: Member, wanted: Wanted, path: str) -> Record | None:
    """The last record with the id. A file can have several, such as the changes of two days."""
    last = None
    # The file may lack the ids, or a reader may just have taken it.
    with suppress(IssuaryError):
        for item_id, record in records_in(member.state, member.state, place.states, path, wanted.clue):
            if item_id in (wanted.id, wanted.as_given):
                last = record
    return last


def _add(
    member: Member, findings: list[Finding], written: Finding | None, batch: _PublishedBatch, change: str | None
) -> None:
    day, files = batch
    listed = " and ".join(files)
    if written:
        where = f", to {listed}" if written.kind == "written" else f"; last written{as_change(change)} to {listed}"
        findings[findings.index(written)] = replace(written, text=written.text + where, files=files, change=change)
        return
    last = Finding(
        "written", f"last written{as_change(change)} on {day} (UTC), to {listed}", day, files=files, change=change
    )
    if change == GONE:
        last.kind, last.text = "gone", f"gone: its removal was written on {day} (UTC), to {listed}"
    elif member.state.head.lineage.tracks_changes:
        last.text = f"gone or forgotten; {last.text}"
    findings[:] = [last, *(finding for finding in findings if not finding.is_blank)]
