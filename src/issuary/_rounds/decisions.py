"""What a person has decided about a round. It waits as a file, for the stage may be running."""

import json
import os
from collections.abc import Iterator
from typing import Literal

import msgspec

from issuary._rounds.expected import Earlier
from issuary._state.head import dump, read_if_there
from issuary._state.layout import DECISIONS, Layout
from issuary._state.rounds import RoundReport, Rounds
from issuary.errors import StateError

Action = Literal["release", "discard", "accept"]


class StoredDecision(msgspec.Struct):
    """A person's decision on some rounds. To accept is to release, and also to let the withheld ids go."""

    action: Action
    rounds: list[tuple[int, str]]
    """Each with its source."""


def with_waiting_ids(earlier: Earlier) -> list[RoundReport]:
    """The latest round of each source, where it has passed and lacks ids that have not gone yet."""
    latest = (reports[-1] for reports in earlier.values())
    return [
        one for one in latest if one.is_delivered and not one.needs_a_person and one.changes and one.changes.withheld
    ]


def acceptable_among(rounds: Rounds, earlier: Earlier) -> list[RoundReport]:
    """The rounds that a person who accepts means: those in doubt or, if there are none, those whose ids wait."""
    return rounds.in_doubt() or with_waiting_ids(earlier)


def leave_decision(layout: Layout, action: Action, reports: list[RoundReport]) -> str:
    """Return the path of its file, which the stage deletes when it has acted."""
    path = layout.path(f"{DECISIONS}/{os.urandom(8).hex()}.json")
    layout.store.write(path, [dump(StoredDecision(action, [(report.round, report.source) for report in reports]))])
    layout.store.sync()
    return path


def waiting_decisions(layout: Layout) -> Iterator[tuple[str, StoredDecision]]:
    for entry in sorted(layout.store.list_folder(layout.path(DECISIONS)).files, key=lambda entry: entry.modified):
        if not os.path.basename(entry.path).startswith(".") and (content := read_if_there(layout.store, entry.path)):
            try:
                yield entry.path, msgspec.convert(json.loads(content), StoredDecision)
            except ValueError as error:
                raise StateError(f"{entry.path} is damaged ({error}). Delete it, and release again.") from None
