"""The owner's side of a block: decide which records are new, count them, and queue those that stay."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.block import Findings, Piece, Routing, Row, Survey
from shub_workflow._engine.ids import Mask
from shub_workflow._engine.stage import Stage
from shub_workflow._engine.workers import Job


@dataclass(frozen=True)
class Policy:
    dedupe: bool
    routing: Routing
    batch_size: int
    seal: Callable[[QueueKey], None]


class Intake:
    """Blocks are decided in input order and queued in input order, so the first record of an id always wins."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._selecting: deque[tuple[Job, Policy, Survey, Mask | None]] = deque()
        self._singly = False

    def admit(self, job: Job, policy: Policy, first_line: int = 1, overlap: int = 0) -> Findings:
        """Up to `overlap` blocks may be left with their workers, until `finish`."""
        with self._stage.changing():
            survey = job.survey()
            self._decide(job, survey, policy, first_line)
            self.finish(overlap)
        return survey.findings

    def _decide(self, job: Job, survey: Survey, policy: Policy, first_line: int) -> None:
        stage = self._stage
        self.note(survey.findings, first_line)
        is_new = stage.ids.add_many(survey.fingerprints)
        keep = is_new.copy() if policy.dedupe else np.ones_like(is_new)
        keep[survey.with_keywords] = True
        # Whether keywords find their record still queued depends on the order of records across queues.
        self._singly = self._singly or stage.queues.tracks_ids or not is_new[survey.with_keywords].all()
        job.select(keep, policy.routing, self._singly)

        stage.ledger.processed += len(keep)
        stage.ledger.balance.duplicates += len(keep) - int(np.count_nonzero(keep))
        _count(stage.ledger.processed_by_source, survey, None)
        _count(stage.ledger.repeats_by_source, survey, ~is_new)
        _count(stage.ledger.issued_by_source, survey, keep)
        self._selecting.append((job, policy, survey, is_new if self._singly else None))

    def note(self, findings: Findings, first_line: int) -> None:
        self._stage.ledger.balance += findings.balance
        for rejection in findings.rejections:
            line = rejection.line and rejection.line + first_line - 1
            self._stage.rejects.add(rejection._replace(line=line))

    def finish(self, overlap: int = 0) -> None:
        with self._stage.changing():
            while len(self._selecting) > overlap:
                job, policy, survey, is_new = self._selecting.popleft()
                if is_new is None:
                    for piece in cast(list[Piece], job.selected()):
                        self._queue_piece(piece, policy)
                else:
                    self._queue_rows(cast(list[Row], job.selected()), policy, survey, is_new)
                job.close()

    def abandon(self) -> None:
        """Forget the blocks that are not queued yet. Their workers must be stopped too."""
        self._selecting.clear()

    def absorbs(self, item_id: str, keywords: list[str] | None, dedupe: bool) -> bool:
        """Whether a repeat ends here: merged into the queued first record, or dropped."""
        if (keywords and self._stage.queues.merge_keywords(item_id, keywords)) or dedupe:
            self._stage.ledger.balance.duplicates += 1
            return True
        return False

    def _queue_piece(self, piece: Piece, policy: Policy) -> None:
        queues = self._stage.queues
        if queues.size(piece.key) + piece.records < policy.batch_size:
            queues.append(piece.key, piece.lines, piece.records)
            return
        lines = memoryview(piece.lines)
        starts = [0, *(np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1).tolist()]
        done = 0
        while done < piece.records:
            count = min(piece.records - done, max(1, policy.batch_size - queues.size(piece.key)))
            if queues.append(piece.key, lines[starts[done] : starts[done + count]], count) >= policy.batch_size:
                policy.seal(piece.key)
            done += count

    def _queue_rows(self, rows: list[Row], policy: Policy, survey: Survey, is_new: Mask) -> None:
        queues, new = self._stage.queues, is_new.tobytes()
        for position, key, item_id, line, keywords in rows:
            if not new[position] and self.absorbs(item_id, keywords, policy.dedupe):
                self._stage.ledger.issued_by_source[survey.sources[survey.source_numbers[position]]] -= 1
            elif queues.append(key, line, 1, item_id) >= policy.batch_size:
                policy.seal(key)


def _count(counter: Counter[str], survey: Survey, chosen: Mask | None) -> None:
    for source, count in zip(survey.sources, np.bincount(survey.source_numbers, chosen).tolist(), strict=True):
        if count:
            counter[source] += int(count)
