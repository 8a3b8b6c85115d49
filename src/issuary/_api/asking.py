"""The functions that ask about a stage's state, or decide on its rounds."""

import os
from dataclasses import dataclass
from datetime import date
from typing import Literal

from issuary import _clock
from issuary._api.logs import collected_warnings
from issuary._api.places import stages_at
from issuary._provenance.wanted import Wanted
from issuary._rounds.archive import stored_reports
from issuary._rounds.known.asking import standing_of
from issuary._rounds.recall import day_seen
from issuary._settings.functions import path_of
from issuary._state.rounds import RoundReport, for_others
from issuary._storage import Stores
from issuary.errors import ConfigurationError, RecordError

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class StageRounds:
    """The rounds of one stage."""

    stage: str
    rounds: list[RoundReport]
    """Its stored reports, oldest first."""
    in_doubt: list[RoundReport]
    """The rounds that need a person."""


def report(place: Place, *, source: str | None = None) -> list[StageRounds]:
    """Return the rounds of each stage, as `issuary report` shows them.

    `place` is an output folder, a state folder, or a pipeline file. `source` leaves out the rounds of other sources.
    """

    def wanted(reports: list[RoundReport]) -> list[RoundReport]:
        return [for_others(one) for one in reports if source in (None, one.source)]

    store = Stores()
    with collected_warnings():
        stages = stages_at(store, path_of(place, "place"))
        stored = store.each(stored_reports, stages.values())
    return [
        StageRounds(name, wanted(reports), wanted(state.head.rounds.in_doubt()))
        for (name, state), reports in zip(stages.items(), stored, strict=True)
    ]


@dataclass(frozen=True)
class Decided:
    """What came of a decision on the rounds of one stage."""

    stage: str
    action: Literal["release", "discard", "accept"]
    rounds: list[RoundReport]
    """The rounds as they were before the decision."""
    pending: str
    """When the stage will carry the decision out. It is empty if that has been done."""
    gone: int
    rejected: int


def release(
    place: Place, *, round: int | None = None, source: str | None = None, discard: bool = False, accept: bool = False
) -> list[Decided]:
    """Publish the rounds that are held, as `issuary release` does. A running stage does that in its next cycle.

    `round` and `source` choose among them. With `discard` they are dropped instead. With `accept`, their missing ids
    also go at once, and a round that failed its checks counts as the usual one.
    """
    from issuary._stages.release import decide, rounds_meant

    if discard and accept:
        raise ConfigurationError("discard and accept contradict each other. Give one of them.")
    action: Literal["release", "discard", "accept"] = "discard" if discard else "accept" if accept else "release"
    with collected_warnings():
        if not (meant := rounds_meant(stages_at(Stores(), path := path_of(place, "place")), action, round, source)):
            wanted = "is in doubt, or has ids that wait" if accept else "is held"
            raise ConfigurationError(f"No such round of {path} {wanted}. `issuary report {path}` shows its rounds.")
        return [
            Decided(name, action, list(map(for_others, reports)), *decide(state, action, reports))
            for name, state, reports in meant
        ]


@dataclass(frozen=True)
class Sighting:
    """What the stages of a place remember of an id. It is true if the id was seen."""

    id: str
    seen: bool
    day: date | None
    """The day on which it was written, in UTC. A stage that tracks changes does not know that."""
    stage: str | None
    keeps_ids: bool
    """False if no stage there keeps ids between runs, so that none can tell."""
    tracks_changes: bool
    """Whether a stage there tracks changes. An id that has gone is not seen."""
    id_fields: list[list[str]]
    """The fields that make up an id, for each stage that declares them."""

    def __bool__(self) -> bool:
        return self.seen


def seen(place: Place, *id: str | int) -> Sighting:
    """Say whether an id was written, as `issuary seen` does. Give the id, or the value of each of its fields."""
    store, values = Stores(), list(map(str, id))
    if not id or any(value is None or isinstance(value, list | tuple | set | dict | bytes) for value in id):
        raise ConfigurationError("seen needs one id. Give it after the place, or the value of each of its fields.")
    with collected_warnings():
        stages = stages_at(store, path_of(place, "place"))
    states = list(stages.values())
    try:
        wanted = {name: Wanted(values, state, states) for name, state in stages.items()}
    except RecordError as error:
        raise ConfigurationError(f"{' '.join(values)!r} is no id: {error}. Give each id field's value.") from None
    as_given = next(iter(wanted.values())).as_given
    days = store.each(lambda name: day_seen(stages[name], wanted[name].id) or day_seen(stages[name], as_given), stages)
    day, stage = max((day or 0, name) for day, name in zip(days, stages, strict=True))
    knowing = [name for name, state in stages.items() if standing_of(state, wanted[name].id)]
    has_tracker = any(state.head.lineage.tracks_changes or state.head.known.runs for state in states)
    return Sighting(
        id=as_given,
        seen=bool(day or knowing),
        day=_clock.date_of(day) if day else None,
        stage=stage if day else knowing[-1] if knowing else None,
        keeps_ids=has_tracker or any(state.head.keeps_ids or state.head.ids for state in states),
        tracks_changes=has_tracker,
        id_fields=[one.field_names for one in wanted.values() if one.field_names],
    )
