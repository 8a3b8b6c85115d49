"""Behind `issuary release`: a person's decision on rounds is stored, and carried out at once where that can be done."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from issuary._engine.rounds.archive import by_source, stored_reports
from issuary._engine.rounds.decisions import Action, leave_decision, with_waiting_ids
from issuary._engine.rounds.slots import key_of, other_slots
from issuary._engine.state.rounds import RoundReport, evidence_of
from issuary._engine.state.states import State
from shub_workflow.issuer._base import IssuerScript
from shub_workflow.issuer._stand_in import stand_in_for


class Outcome(NamedTuple):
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


def decide(state: State, action: Action, reports: list[RoundReport]) -> Outcome:
    """Store the decision for the stage. Carry it out here, unless the stage is running or its script is needed."""
    leave_decision(state.layout, action, reports)
    if ledger := stand_in_for(state, IssuerScript):
        return Outcome("", ledger.stats["changes/gone"], ledger.balance.rejected)
    if state.head.rounds.settings is None:
        return Outcome("by the stage in its next cycle or run, as its script writes in a way of its own")
    return Outcome("by the running stage, in its next cycle")
