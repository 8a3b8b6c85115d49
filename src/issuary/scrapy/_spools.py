"""Where spools lie, and what becomes of those that earlier runs have left."""

import glob
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress

from scrapy.exceptions import NotConfigured
from scrapy.utils.project import data_path

from issuary import _clock
from issuary._disk_errors import disk_errors
from issuary._state.scratch import may_be_left_over
from issuary.errors import ConfigurationError, StageBusyError
from issuary.scrapy._spool import FILES, Notes, Spool

UNUSABLE_DAYS = 7
"""For how long the items of an unusable crawl are kept."""

_PREFIX = "issuary-crawl-"
_TIME_TO_LOCK_SECS = 60


def default_folder() -> str:
    """`.scrapy/issuary` in the project, which outlasts a reboot. A deployed project has no folder of its own."""
    try:
        return data_path("issuary")
    except (NotConfigured, OSError):
        return tempfile.gettempdir()


def new_spool(root: str, notes: Notes) -> Spool:
    with disk_errors("create a folder in", root):
        os.makedirs(root, exist_ok=True)
        spool = Spool(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
    spool.notes = notes
    spool.save()
    return spool


def remove_spent(root: str) -> None:
    """Delete the spools of crawls that were killed, and of those that were found unusable long ago."""
    for spool in _unused_spools(root):
        if spool.load() and _is_to_be_kept(spool.notes):
            spool.release()
        else:
            spool.remove()


def _is_to_be_kept(notes: Notes) -> bool:
    is_recent = _clock.today() - _clock.day_of(notes.started_at) <= UNUSABLE_DAYS
    return notes.status == "ended" or (notes.status == "unusable" and is_recent)


def waiting_spools(root: str, state: str) -> list[Spool]:
    """Lock and return the spools for this state whose crawls have ended, and were not delivered."""
    waiting = []
    for spool in _unused_spools(root):
        if spool.load() and spool.notes.status == "ended" and spool.notes.state == state:
            waiting.append(spool)
        else:
            spool.release()
    return waiting


def _unused_spools(root: str) -> Iterator[Spool]:
    for folder in glob.glob(os.path.join(glob.escape(root), f"{_PREFIX}*")):
        spool = None
        with suppress(OSError):
            if may_be_left_over(folder, _TIME_TO_LOCK_SECS):
                spool = Spool(folder)
        if spool:
            yield spool


# Under JOBDIR


def spool_in_job(jobdir: str, notes: Notes, ignored_arguments: Collection[str], needs_all_pages: bool) -> Spool:
    """Resume the spool in a `JOBDIR`, or start one with these notes. Save it before the first request."""
    with disk_errors("create a folder in", jobdir):
        os.makedirs(folder := os.path.join(jobdir, "issuary"), exist_ok=True)
    try:
        spool = Spool(folder)
    except BlockingIOError:
        raise StageBusyError(f"Another crawl is running with the JOBDIR {jobdir}. Let it end, or stop it.") from None
    try:
        if spool.load():
            _resume(spool, notes, ignored_arguments)
        elif needs_all_pages and _has_seen_requests(jobdir):
            raise ConfigurationError(
                f"The JOBDIR {jobdir} is left from an earlier crawl. Scrapy would not fetch that crawl's pages again, "
                "and their records would seem gone. Delete it, or give each crawl a JOBDIR of its own."
            )
        else:
            spool.notes = notes
    except BaseException:
        spool.release()
        raise
    return spool


def _resume(spool: Spool, wanted: Notes, ignored_arguments: Collection[str]) -> None:
    notes = spool.notes
    is_same = (notes.state, notes.owner.spider) == (wanted.state, wanted.owner.spider)
    if not is_same or notes.owner.differing_arguments(wanted.owner, ignored_arguments):
        raise ConfigurationError(
            f"The JOBDIR {os.path.dirname(spool.folder)} has a crawl of {notes.owner.spider} with other arguments or "
            "another 'to'. Resume it as it was started, or give this crawl a JOBDIR of its own."
        )
    if notes.status == "running":
        spool.cut_torn_ends()
        notes.evidence.add_kill()
    notes.status, notes.is_resumed = "running", True


def _has_seen_requests(jobdir: str) -> bool:
    return any(map(os.path.getsize, glob.glob(os.path.join(glob.escape(jobdir), "requests.seen*"))))


def moved_out_of_job(spool: Spool, root: str) -> Spool:
    """Move a crawl that has ended to where it can wait for its delivery, as its `JOBDIR` is about to be deleted."""
    moved = new_spool(root, spool.notes)
    with disk_errors("write in", moved.folder):
        for name in FILES:
            try:
                os.unlink(moved.path(name))
                os.link(spool.path(name), moved.path(name))
            except OSError:
                shutil.copyfile(spool.path(name), moved.path(name))
    return moved
