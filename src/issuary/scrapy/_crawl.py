"""One run of a spider as the add-on sees it, from its checks to its delivery. Nothing here knows of the reactor."""

import logging
import os
from typing import NamedTuple

from issuary import _clock, _exit_statuses
from issuary._api.summary import counts_of, summary_of
from issuary._stages.outcome import Outcome
from issuary._stages.plan import Plan
from issuary.errors import IssuaryError, NoUsableInputError
from issuary.scrapy._delivery import deliver
from issuary.scrapy._evidence import Ending
from issuary.scrapy._options import Options
from issuary.scrapy._owner import Owner, check_owner
from issuary.scrapy._spool import ITEMS, Notes, Spool, SpoolWriter
from issuary.scrapy._spools import (
    UNUSABLE_DAYS,
    default_folder,
    moved_out_of_job,
    new_spool,
    remove_spent,
    spool_in_job,
    waiting_spools,
)

logger = logging.getLogger("issuary")


class News(NamedTuple):
    """What came of a run, for its stats and its exit status."""

    outcome: str
    exit_status: int
    counts: dict[str, int] = {}


FAILED = News("failed", _exit_statuses.FAILURE)


class Crawl:
    """A spool that is being filled, and the stage that it is for."""

    def __init__(self, options: Options, plan: Plan, owner: Owner, jobdir: str | None) -> None:
        """Start or resume the spool. Raises if the state or the `JOBDIR` is that of another crawl."""
        self._options, self._layout, self._jobdir = options, plan.config.layout, jobdir
        self._root = os.path.abspath(options.spool_folder or default_folder())
        if not plan.config.restart:
            check_owner(self._layout, owner, options.ignored_arguments)
        remove_spent(self._root)
        notes = Notes(self._layout.folder, owner, _clock.now())
        self._spool = new_spool(self._root, notes)
        if jobdir:
            self._spool.remove()  # It has shown that the crawl can be put there at its end.
            needs_all_pages = plan.rounds.tracks_changes
            self._spool = spool_in_job(os.path.abspath(jobdir), notes, options.ignored_arguments, needs_all_pages)
        self.writer = SpoolWriter(self._spool)

    def begin(self) -> None:
        """Note that requests are about to be made. Until now, a run that died has lost none."""
        if self._jobdir:
            self._spool.save()

    def abandon(self) -> None:
        """Let go of a run that never began."""
        if self._jobdir:
            self._spool.release()
        else:
            self._spool.remove()

    def note_class(self, item_class: type) -> None:
        self._spool.notes.item_classes.add(f"{item_class.__module__}.{item_class.__qualname__}")

    def close(self, ending: Ending) -> News:
        """Pause the crawl, or deliver it. This takes a while, so call it off the reactor's thread."""
        try:
            self._finish_writing()
            if self._jobdir and not ending.is_at_end_of_site(self._options.gap_rule):
                return self._pause(ending)
            self._end(ending)
            return self._deliver_all()
        except IssuaryError as error:
            logger.error("Nothing is delivered, as the crawl cannot be kept in %s. %s", self._spool.folder, error)
            return FAILED
        finally:
            self._spool.release()

    def _finish_writing(self) -> None:
        self.writer.close()
        if failure := self.writer.failure:
            logger.error("Items are lost, as %s cannot be written: %s. Mend that.", self._spool.folder, failure)
            self._spool.cut_torn_ends()
            self._spool.notes.evidence.losses.append("some of the crawl's items could not be written to disk")

    def _pause(self, ending: Ending) -> News:
        self._spool.notes.evidence.add_pause(ending)
        self._spool.notes.status = "paused"
        self._spool.save()
        message = "The crawl ended as %s, and nothing is delivered until it is resumed from the JOBDIR %s."
        if ending.is_plain_pause:
            logger.info(message, ending.reason, self._jobdir)
            return News("paused", _exit_statuses.CLEAN)
        logger.error(
            f"{message} If that is its proper end, list it in 'complete_outcomes'.", ending.reason, self._jobdir
        )
        return News("paused", _exit_statuses.FINISHED_WITH_FAULTS)

    def _end(self, ending: Ending) -> None:
        """Store the crawl's gaps. From then on the spool is kept until it has been delivered."""
        in_job = self._spool if self._jobdir else None
        if in_job:
            self._spool = moved_out_of_job(in_job, self._root)
        notes = self._spool.notes
        notes.gaps, notes.status = notes.evidence.add_end(ending, self._options.gap_rule), "ended"
        self._spool.save()
        if in_job:
            in_job.remove()

    def _deliver_all(self) -> News:
        """Deliver this crawl, after any earlier ones whose delivery failed. The counts are those of this one."""
        stage = self._options.stage
        earlier = [] if stage.dry_run or stage.restart else waiting_spools(self._root, self._layout.folder)
        statuses = set()
        for spool in sorted(earlier, key=lambda spool: spool.notes.started_at):
            logger.info("Delivering the earlier crawl in %s.", spool.folder)
            statuses.add(self._deliver(spool).exit_status)
        news = self._deliver(self._spool)
        statuses.add(news.exit_status)
        return news._replace(exit_status=FAILED.exit_status if FAILED.exit_status in statuses else max(statuses))

    def _deliver(self, spool: Spool) -> News:
        try:
            outcome = deliver(spool, self._options, self._layout)
        except NoUsableInputError as error:
            # Trying again would only add a broken round to each later crawl.
            logger.error("%s The crawl's items are kept for %d days in %s.", error, UNUSABLE_DAYS, spool.path(ITEMS))
            spool.notes.status = "unusable"
            spool.save()
            spool.release()
            return FAILED
        except Exception as error:
            logger.error(
                "The crawl is not delivered: %s Its items are kept in %s. Once the cause is mended, the spider's next "
                "crawl delivers them before its own. To drop them instead, delete that folder.",
                error,
                spool.folder,
                exc_info=not isinstance(error, IssuaryError),
            )
            if self._options.stage.dry_run:
                spool.remove()
            spool.release()
            return FAILED
        spool.remove()
        outcome.temporary.close()
        return _told(outcome, spool.notes)


def _told(outcome: Outcome, notes: Notes) -> News:
    """Log what a delivery did."""
    has_losses = any(not gap.is_small for gap in notes.gaps)
    if has_losses and not outcome.in_doubt:
        logger.warning("A part of the site may be missing: %s.", "; ".join(gap.reason for gap in notes.gaps))
    if outcome.stats["records/stale"]:
        logger.error(
            "This crawl is passed over, as one that started later has been delivered. Nothing needs mending, since the "
            "next crawl delivers what has changed. To avoid it, let each crawl end before the next one starts."
        )
    logger.log(logging.ERROR if outcome.has_faults else logging.INFO, "%s", "\n".join(summary_of(outcome)))
    counts = counts_of(outcome) | {"written": outcome.balance.written, "held": outcome.gathered}
    if outcome.has_faults:
        return News("doubted", _exit_statuses.FINISHED_WITH_FAULTS, counts)
    return News("ok", _exit_statuses.CLEAN, counts)
