"""The owner's side of a block: decide which records are new, count them, and queue those that stay."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.block import Detail, Findings, Order, Repeat, Routing, Selection, Survey, queue_key
from shub_workflow._engine.id_index import Reservation
from shub_workflow._engine.queues import Queues
from shub_workflow._engine.stage import Stage
from shub_workflow._engine.workers import Job
from shub_workflow._formats.spans import Mask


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
            self._queue(job.selected(), survey, policy)
            job.close()
        return survey.findings

    def note(self, findings: Findings, first_line: int) -> None:
        self._stage.ledger.balance += findings.balance
        for rejection in findings.rejections:
            line = rejection.line and rejection.line + first_line - 1
            self._stage.rejects.add(rejection._replace(line=line))

    def absorbs(self, item_id: str, keywords: Any, dedupe: bool) -> bool:
        """Whether a repeat ends here: merged into the queued first record, or dropped."""
        if (keywords and self._stage.queues.merge_keywords(item_id, keywords)) or dedupe:
            self._stage.ledger.balance.duplicates += 1
            return True
        return False

    def make_room(self, key: QueueKey, size: int, batch_bytes: float, seal: Callable[[Any, Any], None]) -> None:
        """Seal the queue if a record of this size would take it past the limit."""
        if self._stage.queues.plain_bytes(key) + size > batch_bytes:
            seal(*key)

    def _order(self, survey: Survey, is_new: Mask, policy: Policy) -> Order:
        if survey.has_keywords and not is_new.all():
            # Where repeats are written, one that is merged instead changes when its queue is full.
            detail = Detail.IDS if policy.dedupe else Detail.ORDER
        else:
            detail = Detail.IDS if self._stage.queues.tracks_ids else Detail.LINES
        return Order(policy.routing, policy.dedupe, detail)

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

    def _queue(self, selection: Selection, survey: Survey, policy: Policy) -> None:
        queues, lines, ids = self._stage.queues, memoryview(selection.lines), selection.ids
        waiting = _WaitingKeywords(queues, selection.repeats if policy.dedupe else [])
        written_repeats = {} if policy.dedupe else {repeat.position: repeat for repeat in selection.repeats}
        bounds, offsets = selection.bounds.tolist(), selection.offsets[selection.bounds].tolist()
        for queue, (first, last), (start, end) in zip(
            selection.queues.tolist(), pairwise(bounds), pairwise(offsets), strict=True
        ):
            key = queue_key(queue, survey.sources, policy.routing)
            repeat = written_repeats and written_repeats.get(selection.positions[first])
            if repeat and self.absorbs(repeat.id, repeat.keywords, dedupe=False):
                self._stage.ledger.issued_by_source[survey.sources[survey.source_numbers[repeat.position]]] -= 1
            elif (
                queues.size(key) + last - first < policy.batch_size
                and queues.plain_bytes(key) + end - start <= policy.batch_bytes
            ):
                queues.append(key, lines[start:end], last - first, ids[first:last])
            else:
                self._queue_and_seal(key, first, last, selection, policy, waiting)
        waiting.merge_all()

    def _queue_and_seal(
        self, key: QueueKey, first: int, last: int, selection: Selection, policy: Policy, waiting: "_WaitingKeywords"
    ) -> None:
        """For a piece that fills its queue, perhaps several times."""
        queues, lines, offsets = self._stage.queues, memoryview(selection.lines), selection.offsets

        def seal_at(record: int, *key: Any) -> None:
            waiting.merge_into(key, before=selection.positions[record])
            policy.seal(*key)

        while first < last:
            self.make_room(key, offsets[first + 1] - offsets[first], policy.batch_bytes, partial(seal_at, first))
            limit = min(offsets[first] + policy.batch_bytes - queues.plain_bytes(key), offsets[last])
            fitting = int(offsets.searchsorted(int(limit), "right")) - 1 - first
            end = first + max(1, min(fitting, policy.batch_size - queues.size(key)))
            size = queues.append(key, lines[offsets[first] : offsets[end]], end - first, selection.ids[first:end])
            if size >= policy.batch_size:
                seal_at(end - 1, *key)
            first = end


class _WaitingKeywords:
    """A block is queued a queue at a time. Its repeats' keywords still reach just the records that they would find
    queued if it went record by record.
    """

    def __init__(self, queues: Queues, repeats: list[Repeat]) -> None:
        self._queues = queues
        self._repeats = repeats
        self._by_id: dict[str, list[Repeat]] = {}
        for repeat in repeats:
            self._by_id.setdefault(queues.shape.id_in_queue(repeat.id), []).append(repeat)

    def merge_into(self, key: QueueKey, before: int) -> None:
        """The queue is about to be sealed, at that position of the block."""
        if self._by_id:
            for queued_id in filter(self._by_id.__contains__, self._queues.ids_in(key)):
                for repeat in self._by_id[queued_id]:
                    if repeat.position < before:
                        self._queues.merge_keywords(repeat.id, repeat.keywords, only_in=key)

    def merge_all(self) -> None:
        for repeat in self._repeats:
            self._queues.merge_keywords(repeat.id, repeat.keywords)
