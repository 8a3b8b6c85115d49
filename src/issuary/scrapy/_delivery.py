"""Delivering the spool of a crawl that has ended, as one round."""

import logging
import os
from collections.abc import Collection
from contextlib import suppress

from issuary import _clock
from issuary._disk_errors import disk_errors
from issuary._engine.attempt import Attempt
from issuary._engine.blocks.ids import id_digest
from issuary._engine.rejects.judging import Rejection
from issuary._engine.run import Run, RunObserver
from issuary._formats.records import decode_record
from issuary._rounds.round_policy import RoundPolicy
from issuary._stages.given import Additions, Watch, run_given
from issuary._stages.outcome import Outcome
from issuary._state.figures import Signs, loss
from issuary._state.layout import Layout
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores
from issuary.errors import IssuaryError, NoUsableInputError, RecordError
from issuary.scrapy._memory import forget, forget_all, ids_in, remember
from issuary.scrapy._options import Options
from issuary.scrapy._owner import check_owner, store_owner
from issuary.scrapy._spool import ITEMS, LEADING, SCRAPED, SKIPPED, UNSKIPPABLE, Spool
from issuary.scrapy._stage import spooled_source

logger = logging.getLogger("issuary")


def deliver(spool: Spool, options: Options, layout: Layout) -> Outcome:
    """Run the stage on the spool, and then remember what was delivered.

    After a failure it can be called again. The round has the same date then, so it confirms none of its own absences.
    """
    if len(classes := sorted(spool.notes.item_classes)) > 1 and not options.item_classes:
        raise NoUsableInputError(
            f"Nothing is delivered, as the crawl has items of the classes {' and '.join(classes)}. "
            "Where two share an id, one would be lost or pass for a change of the other. List those to deliver in "
            "ISSUARY's 'item_classes'."
        )
    settings = options.stage.updated(at=spool.notes.started_at)
    rejects = _RejectedIds()
    observers = [_Ownership(spool, options.ignored_arguments), _Forgetting(spool, options), _CrawlSigns(spool), rejects]
    additions = Additions(spooled_source(settings, [spool.path(ITEMS)]), observers=observers)
    outcome = run_given(additions, settings, Stores(), True, Watch())
    if options.skip_days and _is_delivered(outcome) and rejects.are_all_known:
        try:
            _remember(spool, layout, rejects.digests, options.skip_days)
        except IssuaryError as error:
            logger.warning("The crawl is delivered, but the next one will fetch its pages again. %s", error)
    return outcome


def _is_delivered(outcome: Outcome) -> bool:
    """Whether each record that was not rejected is now with the customer, or was so already."""
    is_passed_over = outcome.is_dry_run or outcome.refused or outcome.stop_signal or outcome.stats["records/stale"]
    return not is_passed_over and all(report.is_delivered for report in outcome.rounds)


def _remember(spool: Spool, layout: Layout, rejected: bytearray, days: int) -> None:
    with temporary_folder() as scratch:
        with disk_errors("write in", scratch), open(path := os.path.join(scratch, "rejected.ids"), "wb") as file:
            file.write(rejected)
        exceptions = [spool.path(SKIPPED), spool.path(UNSKIPPABLE), path]
        if spool.notes.gaps:
            exceptions.append(spool.path(LEADING))  # A request that was lost may have led to other records.
        remember(layout, spool.path(SCRAPED), exceptions, _clock.day_of(spool.notes.started_at), days, scratch)


class _Ownership(RunObserver):
    """Checks again whose the state is, once it is claimed. Another spider may have begun it during the crawl."""

    def __init__(self, spool: Spool, ignored_arguments: Collection[str]) -> None:
        self._owner, self._ignored_arguments = spool.notes.owner, ignored_arguments

    def start(self, run: Run) -> None:
        layout = run.config.layout
        if not run.config.restart:
            check_owner(layout, self._owner, self._ignored_arguments)
        store_owner(layout, self._owner)


class _Forgetting(RunObserver):
    """Has the pages that led to other records fetched again, before the delivery makes those records known."""

    def __init__(self, spool: Spool, options: Options) -> None:
        self._spool, self._skips = spool, bool(options.skip_days)

    def start(self, run: Run) -> None:
        if run.config.is_dry_run:
            return
        # Without skip_known, a crawl does not note where its pages led.
        if run.config.restart or not self._skips:
            forget_all(run.config.layout)
        else:
            with temporary_folder() as scratch:
                forget(run.config.layout, self._spool.path(UNSKIPPABLE), scratch)


class _CrawlSigns(RunObserver):
    """Notes the crawl's gaps and its skipped ids in the round, so that they count together with its records."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def start(self, run: Run) -> None:
        self._rounds = next(one for one in run.observers if isinstance(one, RoundPolicy)).rounds

    def finish(self, attempt: Attempt) -> None:
        notes = self._spool.notes
        for gap in notes.gaps:
            self._rounds.note(Signs(small_losses=[gap.reason]) if gap.is_small else loss(gap.reason))
        # A resumed spider makes its start requests again. Of two records of an id, the later one is to win.
        self._rounds.note(Signs(is_doubled=notes.is_resumed))
        if self._rounds.config.tracks_changes:
            for ids in ids_in(self._spool.path(SKIPPED)):
                self._rounds.count_skipped(ids)


class _RejectedIds(RunObserver):
    """Collects the ids of rejected records, whose pages must be fetched again."""

    def __init__(self) -> None:
        self.digests = bytearray()
        self.are_all_known = True
        """False if a record was rejected as it was being written, and no longer showed its id."""

    def start(self, run: Run) -> None:
        self._id_of = run.parser.id_of_rejected
        run.stage.rejects.listeners.append(self._note)

    def _note(self, rejection: Rejection) -> None:
        item_id = rejection.item_id
        with suppress(RecordError):
            item_id = item_id or self._id_of(decode_record(rejection.original))
        if item_id:
            self.digests += id_digest(item_id)
        elif rejection.line is None:
            self.are_all_known = False
