"""The owner's side of a block: decide which records are new, count them, and queue those that stay."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.block import Findings, Piece, Routing, Row, Survey
from shub_workflow._engine.id_index import Reservation
from shub_workflow._engine.ids import Mask
from shub_workflow._engine.stage import Stage
from shub_workflow._engine.workers import Job


class Policy(NamedTuple):
    dedupe: bool
    routing: Routing
    batch_size: int
    batch_bytes: float
    seal: Callable[[str | None, str], None]


class _Plan(NamedTuple):
    """A block whose records were chosen ahead of its turn, so that its worker can get on with them."""

    survey: Survey
    reservation: Reservation
    policy: Policy
    singly: bool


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
                singly = self._select(job, survey, reservation.is_new, policy)
                self._plans[job] = _Plan(survey, reservation, policy, singly)
        return True

    def admit(self, job: Job, policy: Policy, first_line: int = 1) -> Findings:
        stage = self._stage
        with stage.changing():
            plan = self._plans.pop(job, None)
            if plan and stage.ids.confirm(plan.reservation):
                survey, is_new, singly = plan.survey, plan.reservation.is_new, plan.singly
                is_selected = plan.policy == policy and (singly or not stage.queues.tracks_ids)
            else:
                survey = job.survey()
                is_new, is_selected = stage.ids.add_many(survey.fingerprints), False
            if not is_selected:
                singly = self._select(job, survey, is_new, policy)
            self.note(survey.findings, first_line)
            self._count(survey, is_new, _kept(survey, is_new, policy))
            if singly:
                self._queue_rows(cast(list[Row], job.selected()), policy, survey, is_new)
            else:
                for piece in cast(list[Piece], job.selected()):
                    self._queue_piece(piece, policy)
            job.close()
        return survey.findings

    def note(self, findings: Findings, first_line: int) -> None:
        self._stage.ledger.balance += findings.balance
        for rejection in findings.rejections:
            line = rejection.line and rejection.line + first_line - 1
            self._stage.rejects.add(rejection._replace(line=line))

    def absorbs(self, item_id: str, keywords: list[str] | None, dedupe: bool) -> bool:
        """Whether a repeat ends here: merged into the queued first record, or dropped."""
        if (keywords and self._stage.queues.merge_keywords(item_id, keywords)) or dedupe:
            self._stage.ledger.balance.duplicates += 1
            return True
        return False

    def _select(self, job: Job, survey: Survey, is_new: Mask, policy: Policy) -> bool:
        # Whether keywords find their record still queued depends on the order of records across queues.
        singly = self._stage.queues.tracks_ids or not is_new[survey.with_keywords].all()
        job.select(_kept(survey, is_new, policy), policy.routing, singly)
        return singly

    def _count(self, survey: Survey, is_new: Mask, kept: Mask) -> None:
        ledger = self._stage.ledger
        ledger.processed += len(kept)
        ledger.balance.duplicates += len(kept) - int(np.count_nonzero(kept))
        for counter, chosen in (
            (ledger.processed_by_source, None),
            (ledger.repeats_by_source, ~is_new),
            (ledger.issued_by_source, kept),
        ):
            for source, count in zip(survey.sources, np.bincount(survey.source_numbers, chosen).tolist(), strict=True):
                if count:
                    counter[source] += int(count)

    def _queue_piece(self, piece: Piece, policy: Policy) -> None:
        queues = self._stage.queues
        key, lines = piece.key, memoryview(piece.lines)
        if (
            queues.size(key) + piece.records < policy.batch_size
            and queues.plain_bytes(key) + len(lines) <= policy.batch_bytes
        ):
            queues.append(key, piece.lines, piece.records)
            return
        starts = [0, *(np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1).tolist()]
        done = 0
        while done < piece.records:
            self.make_room(key, starts[done + 1] - starts[done], policy.batch_bytes, policy.seal)
            fitting = bisect_right(starts, starts[done] + policy.batch_bytes - queues.plain_bytes(key)) - 1 - done
            count = max(1, min(fitting, policy.batch_size - queues.size(key)))
            if queues.append(key, lines[starts[done] : starts[done + count]], count) >= policy.batch_size:
                policy.seal(*key)
            done += count

    def make_room(self, key: QueueKey, size: int, batch_bytes: float, seal: Callable[[Any, Any], None]) -> None:
        """Seal the queue if a record of this size would take it past the limit."""
        if self._stage.queues.plain_bytes(key) + size > batch_bytes:
            seal(*key)

    def _queue_rows(self, rows: list[Row], policy: Policy, survey: Survey, is_new: Mask) -> None:
        queues, new = self._stage.queues, is_new.tobytes()
        for position, key, item_id, line, keywords in rows:
            if not new[position] and self.absorbs(item_id, keywords, policy.dedupe):
                self._stage.ledger.issued_by_source[survey.sources[survey.source_numbers[position]]] -= 1
                continue
            self.make_room(key, len(line), policy.batch_bytes, policy.seal)
            if queues.append(key, line, 1, item_id) >= policy.batch_size:
                policy.seal(*key)


def _kept(survey: Survey, is_new: Mask, policy: Policy) -> Mask:
    """Repeats with keywords stay for now, since they may have something to merge."""
    kept = is_new.copy() if policy.dedupe else np.ones_like(is_new)
    kept[survey.with_keywords] = True
    return kept
