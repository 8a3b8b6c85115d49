"""The parameters that every read of entries takes, be they items, records or events."""

import json
from collections.abc import Collection
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from issuary._formats.records import decode_record, encode_line, with_fields
from issuary._local.api.filters import conditions_in
from issuary._local.api.replies import JSON_LINES, optional_number, streamed
from issuary._local.db.entries import Pages, StoredEntry

_MSGPACK = "application/x-msgpack"
_PARAMETERS = {"count", "startts", "endts", "filter", "meta", "nodata"}


class EntrySelection:
    """Which entries a request asks for, and in what form. An entry that is a list has no fields to filter or add."""

    def __init__(self, request: Request, own_parameters: Collection[str] = ()) -> None:
        query = request.query_params
        if unknown := sorted(set(query) - _PARAMETERS - set(own_parameters)):
            raise HTTPException(501, f"The local cloud has no {unknown[0]} parameter here.")
        self.count = optional_number(query, "count")
        self._since = optional_number(query, "startts") or 0
        self._before = optional_number(query, "endts")
        self._conditions = conditions_in(query)
        self._meta: list[str] = [name for name in ("_key", "_ts") if name in query.getlist("meta")]
        self._wants_data = query.get("nodata", "0") in ("0", "False", "")
        self._wants_msgpack = _MSGPACK in request.headers.get("accept", "")
        self.skips_some = bool(self._conditions or self._since or self._before is not None)
        self.is_verbatim = self._wants_data and not (self.skips_some or self._meta or self._wants_msgpack)
        self.needs_times = "_ts" in self._meta or "startts" in query or "endts" in query

    def matching(self, pages: Pages) -> Pages:
        return (list(filter(self._matches, page)) for page in pages) if self.skips_some else pages

    def of(self, pages: Pages) -> Pages:
        return first_entries(self.matching(pages), self.count)

    async def reply(self, pages: Pages) -> Response:
        parts = (b"".join(map(self._encoded, page)) for page in pages)
        return await streamed(parts, _MSGPACK if self._wants_msgpack else JSON_LINES)

    def _matches(self, entry: StoredEntry) -> bool:
        if entry.ts < self._since or (self._before is not None and entry.ts >= self._before):
            return False
        record = decode_record(entry.line) if self._conditions and _is_object(entry) else {}
        return all(holds(record) for holds in self._conditions)

    def _encoded(self, entry: StoredEntry) -> bytes:
        line = entry.line
        meta = {name: entry.key if name == "_key" else entry.ts for name in self._meta}
        if not self._wants_data:
            line = encode_line(meta)
        elif meta and _is_object(entry):
            line = with_fields(line, meta)
        return _as_msgpack(line) if self._wants_msgpack else line


def first_entries(pages: Pages, count: int | None) -> Pages:
    """The first `count` entries, still in pages. With None, all of them."""
    while count != 0 and (page := next(pages, None)) is not None:
        yield page[:count]
        if count is not None:
            count = max(0, count - len(page))


def _is_object(entry: StoredEntry) -> bool:
    return entry.line.lstrip().startswith(b"{")


def _as_msgpack(line: bytes) -> bytes:
    try:
        return msgspec.msgpack.encode(json.loads(line))
    except (OverflowError, UnicodeEncodeError):
        # MessagePack has no form for a huge number or a lone surrogate, so they go as text and as a question mark.
        text = json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")
        return msgspec.msgpack.encode(json.loads(text, parse_int=_number_or_text))


def _number_or_text(digits: str) -> Any:
    return int(digits) if -(2**63) <= int(digits) < 2**64 else digits
