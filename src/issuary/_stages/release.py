"""Behind `issuary release`: a person's decision on rounds is stored, and carried out at once where that can be done."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from issuary._rounds.archive import by_source, stored_reports
from issuary._rounds.decisions import Action, leave_decision, with_waiting_ids
from issuary._rounds.slots import key_of, other_slots
from issuary._stages.stand_in import stand_in_for
from issuary._state.rounds import RoundReport, evidence_of
from issuary._state.states import State


class Consequence(NamedTuple):
    """What came of a person's decision."""

    when: str = ""
    """When the stage will carry it out. Empty if that has been done."""
    gone: int = 0
    rejected: int = 0


def open_to_decision(state: State, action: Action, is_in_doubt: bool) -> list[RoundReport]:
    """The rounds that the action could be meant for: those in doubt, or else those whose missing ids merely wait."""
    if is_in_doubt:
        return [report for report in state.head.rounds.in_doubt() if report.outcome == "held" or action == "accept"]
    return with_waiting_ids(by_source(stored_reports(state))) if action == "accept" else []


def in_other_slots(
    state: State, action: Action, reports: Sequence[RoundReport]
) -> Iterator[tuple[State, list[RoundReport]]]:
    """The shares that the stage's other instances have of the same crawls. One decision covers them all."""
    crawls = {(key_of(report), report.source) for report in reports if evidence_of(report).marks}
    for other in other_slots(*state) if crawls else ():
        candidates = [*open_to_decision(other, action, True), *open_to_decision(other, action, False)]
        if shares := [report for report in candidates if (key_of(report), report.source) in crawls]:
            yield other, shares


def rounds_meant(
    stages: Mapping[str, State], action: Action, number: int | None, source: str | None
) -> list[tuple[str, State, list[RoundReport]]]:
    """Return the rounds of each instance, after its name. Ids that merely wait are meant only if none is in doubt."""
    for is_in_doubt in (True, False):
        meant = {}
        for name, state in stages.items():
            reports = open_to_decision(state, action, is_in_doubt)
            if chosen := [one for one in reports if number in (None, one.round) and source in (None, one.source)]:
                meant[state.layout.folder] = name, state, chosen
        for _, state, chosen in list(meant.values()):
            for other, shares in in_other_slots(state, action, chosen):
                meant.setdefault(other.layout.folder, (other.name, other, shares))
        if meant:
            return list(meant.values())
    return []


def decide(state: State, action: Action, reports: list[RoundReport]) -> Consequence:
    """Store the decision for the stage. Carry it out here, unless the stage is running or its script is needed."""
    leave_decision(state.layout, action, reports)
    if report := stand_in_for(state):
        return Consequence("", report.stats["changes/gone"], report.balance.rejected)
    if state.head.rounds.settings is None:
        return Consequence("by the stage in its next cycle or run, as its script writes in a way of its own")
    return Consequence("by the running stage, in its next cycle")
