"""What one stage's state says of an id."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from issuary import _clock
from issuary._engine.blocks.ids import fingerprint
from issuary._engine.output.checkpoint import carried_lines
from issuary._engine.rejects.stored import read_rejected, rejected_files
from issuary._formats.records import decode_record
from issuary._formats.shape import CHANGE, digest_of
from issuary._provenance.wanted import Wanted
from issuary._rounds.known.asking import standing_of
from issuary._rounds.parcels import parcel_keys
from issuary._rounds.recall import day_seen
from issuary._state.state_files import StateFile, StateFiles
from issuary._state.states import State, keeping_up
from issuary.errors import RecordError

Kind = Literal[
    "written", "repeat", "queued", "rejected", "known", "withheld", "gathered", "held", "waiting", "gone",
    "never seen", "not remembered", "passes", "filtered", "would be rejected", "not tried",
]  # fmt: skip

GONE = "gone"

_MOST_REJECTIONS_TOLD = 5


class Finding(Struct, omit_defaults=True):
    """One thing that a stage knows of a record, or would do to it."""

    kind: Kind
    text: str
    """The finding in words, which follow the stage's name."""
    day: str | None = None
    round: int | None = None
    input: str | None = None
    line: int | None = None
    reason: str | None = None
    change: str | None = None
    """The record's `_change`, if it has come through a stage that tracks changes."""
    files: list[str] = []
    """The published files that hold the record: one batch, in each of its formats and folders."""

    @property
    def is_blank(self) -> bool:
        """Whether it only says that the stage's state has nothing on the id."""
        return self.kind in ("never seen", "not remembered")


def change_in(line: bytes) -> str | None:
    """What a stage that tracks changes says of the record in this line, if one has."""
    with suppress(RecordError):
        return change_of(decode_record(line).get(CHANGE))
    return None


def change_of(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def as_change(change: str | None) -> str:
    return f" as {change}" if change else ""


def day_text(day: int) -> str:
    """A day of a state, which counts from 1970, as an ISO date."""
    return _clock.date_of(day).isoformat()


def findings_of(state: State, wanted: Wanted) -> list[Finding]:
    found = keeping_up(state, lambda state: [*_waiting(state, wanted), *_gathered(state, wanted)])
    # The history has an id from when its record is queued.
    is_queued = any(finding.kind == "queued" for finding in found)
    if not is_queued and (day := day_seen(state, wanted.id) or day_seen(state, wanted.as_given)):
        text = day_text(day)
        found.insert(0, Finding("written", f"written on {text} (UTC)", day=text))
    found = [*_known(state, wanted), *found, *list(_rejected(state, wanted))[-_MOST_REJECTIONS_TOLD:]]
    if found:
        return found
    if state.head.lineage.tracks_changes:
        return [Finding("never seen", "not known: it never came, or has gone since")]
    if not state.head.keeps_ids:
        return [Finding("not remembered", "neither queued nor rejected; it keeps no ids, so it cannot say more")]
    return [
        Finding("never seen", f"not seen in the last {state.head.days:g} days" if state.head.days else "never seen")
    ]


def _known(state: State, wanted: Wanted) -> Iterator[Finding]:
    if standing := standing_of(state, wanted.id):
        missed = f", but missing from {standing.missed_rounds} of the latest rounds" if standing.missed_rounds else ""
        yield Finding("known", f"known{missed}: the stage writes it again only when it changes")
        if standing.is_withheld:
            yield Finding("withheld", "its removal is withheld; `issuary release --accept` lets it go")


def _waiting(state: State, wanted: Wanted) -> Iterator[Finding]:
    alias = b'{"id":"~~%b"' % digest_of(wanted.id, is_alias=False).hex().encode()
    lines = (line for block in carried_lines(*state) for line in block)
    found = [
        line
        for line in lines
        if line.startswith(alias) or wanted.is_in(line, state.head.stamps and not line.startswith(alias[:9]))
    ]
    if found:
        change = change_in(found[-1])
        yield Finding("queued", f"queued{as_change(change)}, in a batch that is not full yet", change=change)


def _gathered(state: State, wanted: Wanted) -> Iterator[Finding]:
    rounds = state.head.rounds
    high, low = fingerprint(wanted.id)
    found: dict[int | None, None] = {}
    with tempfile.TemporaryDirectory(prefix="issuary-") as scratch:
        files = StateFiles(state.layout, scratch)
        for number, ref in rounds.parcels.items():
            parcel = StateFile(ref)  # Its local copy is deleted once nothing refers to it.
            sources, rows = parcel_keys(files.path_of(parcel))
            for source in {sources[n] for n in rows["source"][(rows["high"] == high) & (rows["low"] == low)]}:
                for held in rounds.held:
                    if held.report.source == source and number in held.parcels:
                        found[held.report.round if held.report.outcome == "held" else None] = None
                if (tally := rounds.open.get(source)) and tally.gathered and number >= tally.first_parcel:
                    found[None] = None
    for round_ in found:
        if round_ is None:
            yield Finding("gathered", "gathered, and waits for its round to end")
        else:
            text = f"held with round {round_}, which failed its checks; `issuary release` publishes it"
            yield Finding("held", text, round=round_)


def _rejected(state: State, wanted: Wanted) -> Iterator[Finding]:
    for path in rejected_files(state.layout):
        for entry in read_rejected(*state, path):
            if wanted.is_in(entry.content() or b"", source=entry.source):
                where = f"{entry.input}, line {entry.line}" if entry.line else entry.input
                text = f"rejected in {where}: {entry.reason}"
                yield Finding("rejected", text, input=entry.input, line=entry.line, reason=entry.reason)
