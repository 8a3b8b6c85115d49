"""Which requests `skip_known` leaves out, and which ids a crawl notes for the next one."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from scrapy import Request
from scrapy.http import Response

from issuary._engine.blocks.ids import IdFields, fingerprint, id_digest
from issuary._engine.history.segments import Segment
from issuary._formats.items import ItemEncoder
from issuary._formats.records import decode_record
from issuary._stages.plan import Plan
from issuary._state.scratch import temporary_folder
from issuary.errors import IssuaryError, RecordError
from issuary.scrapy._evidence import has_come_full_circle
from issuary.scrapy._memory import skippable_ids
from issuary.scrapy._spool import LEADING, SCRAPED, SKIPPED, UNSKIPPABLE, SpoolWriter

logger = logging.getLogger("issuary")

META_KEY = "issuary_id"
_LED_FROM = "_issuary_led_from"
"""In a request's meta, this has the id of the nearest page before it that named one."""


class Skipper:
    """Decides on requests by the ids that were skippable at the start, so a page's later requests fare as it did."""

    def __init__(self, id_fields: IdFields, writer: SpoolWriter) -> None:
        self._id_fields, self._writer = id_fields, writer
        self._skippable: list[Segment] = []
        self._held, self._warnings = ExitStack(), set[str]()
        self._has_met_an_id = False
        self._always_reached: set[int] = set()
        """The hashes of the requests that name no id, and that are made whatever is skipped."""
        self._unanswered: set[str] = set()
        """The ids whose pages were asked for, and have neither come nor been called gone by the site."""

    def load(self, plan: Plan, days: int) -> None:
        """Find the ids to skip. That reads the state, so call it off the reactor's thread."""
        try:
            scratch = self._held.enter_context(temporary_folder())
            self._skippable = skippable_ids(plan, days, scratch)
        except IssuaryError as error:
            logger.warning("Every page is fetched, as the known ids cannot be read. %s", error)

    def close(self) -> None:
        if not self._has_met_an_id:
            logger.warning("skip_known is set, but no request had meta[%r]. Set that to its record's id.", META_KEY)
        for page_id in self._unanswered:
            self._note(SKIPPED, page_id)  # A listing has it, so it is as present as if its page had been skipped.
        self._skippable = []
        self._held.close()

    def skips(self, request: Request, origin: Mapping[str, Any]) -> bool:
        """Say whether the request is to be left out. If so, its id is noted as present.

        `origin` is the meta of the request whose callback made it.
        """
        item_id, page_id = self._id_in(request.meta), self._page_id_in(origin)
        if item_id is None:
            key = hash((request.method, request.url, request.body))
            if page_id is None:
                self._always_reached.add(key)
            elif key in self._always_reached and not request.dont_filter:
                return False  # Such as a product's link back to its listing.
        if page_id is not None:
            self._note(LEADING, page_id)
            request.meta[_LED_FROM] = page_id
            if item_id not in (None, page_id):
                self._never_skip(page_id, item_id)
        if item_id is None:
            return False
        high, low = fingerprint(item_id)
        if not any(segment.day_of(high, low) for segment in self._skippable):
            return False
        self._note(SKIPPED, item_id)
        return True

    def request_reached_downloader(self, request: Request) -> None:
        """Scrapy's signal for each attempt at a page."""
        if page_id := self._page_id_in(request.meta):
            self._unanswered.add(page_id)

    def response_received(self, response: Response, request: Request) -> None:
        """Scrapy's signal for a request's last answer, after any retries and redirects."""
        if response.status < 400 or response.status in (404, 410):
            self._unanswered.discard(self._page_id_in(request.meta))

    def note_failure(self, origin: Mapping[str, Any]) -> None:
        """Keep an id present although its page's callback or an item pipeline has raised."""
        if page_id := self._page_id_in(origin):
            self._note(SKIPPED, page_id)

    def request_dropped(self, request: Request) -> None:
        """Scrapy's signal that a request repeats another, so that nothing shows which records it leads to.

        The page that made the first request may go. Then the page that made this one is the only way to them.
        """
        if "redirect_urls" in request.meta and not has_come_full_circle(request):
            self._unanswered.discard(self._page_id_in(request.meta))  # The site has sent it to another page.
        if (page_id := request.meta.get(_LED_FROM)) is not None:
            self._note(UNSKIPPABLE, page_id)
            self._warn_once(
                "The page of the id %r links to %s, as another page does, and no listing leads there. Records behind "
                "that link could seem gone if the page were skipped. Such pages are always fetched.",
                page_id,
                request.url,
            )

    def note_item(self, line: bytes, origin: Mapping[str, Any]) -> None:
        """Note an item's id. `origin` is the meta of the request whose callback made the item."""
        page_id = self._page_id_in(origin)
        try:
            item_id = self._id_fields.of(decode_record(line))
        except RecordError:
            if page_id is not None:
                self._note(UNSKIPPABLE, page_id)
            return
        self._note(SCRAPED, item_id)
        if page_id is not None and page_id != item_id:
            self._never_skip(page_id, item_id)

    def _page_id_in(self, meta: Mapping[str, Any]) -> str | None:
        """The id whose skipping would have left this request out: its own, or that of a page that led to it."""
        return self._id_in(meta) or meta.get(_LED_FROM)

    def _never_skip(self, page_id: str, other_id: str) -> None:
        self._note(UNSKIPPABLE, page_id)
        self._warn_once(
            "The page of the id %r led to the id %r, which could seem gone if the page were skipped. "
            "Such pages are always fetched.",
            page_id,
            other_id,
        )

    def _note(self, file: str, item_id: str) -> None:
        self._writer.add(file, id_digest(item_id))

    def _id_in(self, meta: Mapping[str, Any]) -> str | None:
        """The id that a request names, spelt and cleaned as that of a record would be."""
        if (value := meta.get(META_KEY)) is None:
            return None
        self._has_met_an_id = True
        try:
            return self._id_fields.of(self._record_with(value))
        except RecordError as error:
            self._warn_once(
                "meta[%r] is %r, which is no id: %s. Such pages are always fetched.", META_KEY, value, error
            )
            return None

    def _record_with(self, value: Any) -> dict[str, Any]:
        names = self._id_fields.names
        parts = [value] if len(names) == 1 else value
        if not isinstance(parts, list | tuple) or len(parts) != len(names):
            raise RecordError(f"it needs a tuple of {', '.join(names)}")
        record = dict(zip(names, parts, strict=True))
        if all(type(part) in (str, int) for part in parts):
            return record
        return decode_record(ItemEncoder().line(record))  # As a UUID or a date is spelt in a record.

    def _warn_once(self, message: str, *values: object) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message, *values)
