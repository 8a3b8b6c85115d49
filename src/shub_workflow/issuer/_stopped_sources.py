"""When a partial batch stops waiting for more records."""

import logging

from issuary import _clock
from issuary._cloud.retries import single_attempt
from issuary.errors import MissingKeyError
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._types import Source
from shub_workflow.script import BaseScript

logger = logging.getLogger("shub_workflow.issuer")


def sources_to_flush(script: Script, queued: set[str], cycle_read_all: bool) -> set[str]:
    """Return the queued sources whose spiders have stopped, and whose grace time is over."""
    if not script.separate_output_by_source:
        queued = queued - {""}
    running = _running_sources(script, queued - {""})
    now, noticed, grace = (
        _clock.now(),
        script.running_spiders_check_time,
        script.min_wait_time_secs_to_flush_stopped_spiders,
    )
    can_ask, running, due = running is not None, running or set(), set()
    for source in map(Source, queued - running):
        waited = now - noticed.setdefault(source, now)
        # A spider that has only just stopped may have left an input that this cycle did not see.
        if int(waited) > grace if can_ask and source else waited >= grace and cycle_read_all:
            due.add(str(source))
    for source in noticed.keys() - (queued - running - due):
        del noticed[source]
    return due


def _running_sources(script: Script, sources: set[str]) -> set[str] | None:
    """The sources whose spiders are running. None if there is no project or no API key to ask with."""
    has_own_answer = (
        getattr(script.get_project_running_spiders, "__func__", None) is not BaseScript.get_project_running_spiders
    )
    if not sources or (script.project_id is None and not has_own_answer):
        return None
    try:
        with single_attempt():
            return set(script.get_project_running_spiders(canonical=True, crawlmanagers=script.source_crawlmanagers))
    except MissingKeyError:
        return None
    except Exception as error:
        logger.warning("Cannot tell which spiders are running (%s), so partial batches wait.", type(error).__name__)
        return sources
