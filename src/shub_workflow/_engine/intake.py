"""The owner's side of a block: decide which records are new, count them, and queue those that stay."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shub_workflow._engine.block import Findings, Order, Survey
from shub_workflow._engine.id_index import Reservation
from shub_workflow._engine.queueing import Policy, Queueing
from shub_workflow._engine.stage import Stage
from shub_workflow._engine.workers import Job
from shub_workflow._formats.spans import Mask


class _Plan(NamedTuple):
    """A block whose records were chosen ahead of its turn, so that its worker can get on with them."""

    survey: Survey
    reservation: Reservation
    order: Order


class Intake:
    """Blocks count in input order, so the first record of an id always wins."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._plans: WeakKeyDictionary[Job, _Plan] = WeakKeyDictionary()

    def plan(self, job: Job, policy: Policy) -> bool:
        """Decide on a block early, in the order in which blocks are expected. False if that has to wait."""
        if job not in self._plans:
            with self._stage.changing():
                survey = job.survey()
                if not (reservation := self._stage.ids.reserve(survey.fingerprints)):
                    return False
                job.select(reservation.is_new, order := self._order(survey, reservation.is_new, policy))
                self._plans[job] = _Plan(survey, reservation, order)
        return True

    def admit(self, job: Job, policy: Policy, first_line: int = 1) -> Findings:
        stage = self._stage
        with stage.changing():
            plan = self._plans.pop(job, None)
            if plan and stage.ids.confirm(plan.reservation):
                survey, is_new, ordered = plan.survey, plan.reservation.is_new, plan.order
            else:
                survey = job.survey()
                is_new, ordered = stage.ids.add_many(survey.fingerprints), None
            if (order := self._order(survey, is_new, policy)) != ordered:
                job.select(is_new, order)
            self.note(survey.findings, first_line)
            self._count(survey, is_new, policy.dedupe)
            Queueing(stage, job.selected(), survey, policy).run()
            job.close()
        return survey.findings

    def note(self, findings: Findings, first_line: int) -> None:
        self._stage.ledger.balance += findings.balance
        for rejection in findings.rejections:
            line = rejection.line and rejection.line + first_line - 1
            self._stage.rejects.add(rejection._replace(line=line))

    def _order(self, survey: Survey, is_new: Mask, policy: Policy) -> Order:
        # Where repeats are written, one that is merged instead changes when its queue is full.
        return Order(policy.routing, policy.dedupe, not policy.dedupe and survey.has_keywords and not is_new.all())

    def _count(self, survey: Survey, is_new: Mask, dedupe: bool) -> None:
        ledger, size = self._stage.ledger, len(survey.sources)
        all_counts = np.bincount(survey.source_numbers, minlength=size).tolist()
        repeat_counts = np.bincount(survey.source_numbers[~is_new], minlength=size).tolist()
        ledger.processed += len(is_new)
        for source, count, repeats in zip(survey.sources, all_counts, repeat_counts, strict=True):
            dropped = repeats if dedupe else 0
            ledger.balance.duplicates += dropped
            ledger.processed_by_source[source] += count
            if repeats:
                ledger.repeats_by_source[source] += repeats
            if count > dropped:
                ledger.issued_by_source[source] += count - dropped
