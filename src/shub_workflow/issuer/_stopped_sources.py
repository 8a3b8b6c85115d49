"""When a partial batch stops waiting for more records."""

import logging
import time
from typing import TYPE_CHECKING

from shub_workflow.issuer._types import Source

if TYPE_CHECKING:
    from shub_workflow.issuer._settings import AnyIssuer

logger = logging.getLogger("shub_workflow.issuer")


def sources_to_flush(script: "AnyIssuer", queued: set[str], cycle_read_all: bool) -> set[str]:
    """Those of the queued sources whose spiders have stopped, and whose grace time is over."""
    if not script.separate_output_by_source:
        queued = queued - {""}
    ask = getattr(script, "get_project_running_spiders", None)
    can_ask = ask is not None
    running: set[str] = set()
    if ask and queued - {""}:
        try:
            running = set(ask(canonical=True, crawlmanagers=script.source_crawlmanagers))
        except Exception as error:
            logger.warning("Cannot tell which spiders are running, so partial batches wait: %s", error)
            running = queued - {""}

    now, noticed, grace = (
        time.time(),
        script.running_spiders_check_time,
        script.min_wait_time_secs_to_flush_stopped_spiders,
    )
    due = set()
    for source in map(Source, queued - running):
        waited = now - noticed.setdefault(source, now)
        # A spider that has only just stopped may have left an input that this cycle did not see.
        if int(waited) > grace if can_ask and source else waited >= grace and cycle_read_all:
            due.add(str(source))
    for source in noticed.keys() - (queued - running - due):
        del noticed[source]
    return due
