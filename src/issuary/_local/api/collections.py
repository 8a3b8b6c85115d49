"""Collections."""

import asyncio
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from issuary._formats.records import decode_record, encode_line
from issuary._local.api.reading import EntrySelection, first_entries
from issuary._local.api.replies import database_of, json_lines, optional_number
from issuary._local.api.writing import parse_value, store_lines
from issuary._local.db.collections import TYPES, Collection, KeyRange
from issuary._local.db.entries import Pages
from issuary.errors import RecordError

_COLLECTION = "/collections/{project:int}/{type}/{name}"
_SCAN_PARAMETERS = ("key", "prefix", "prefixcount", "start", "startafter")


def _collection(request: Request) -> Collection:
    collection = Collection(*(request.path_params[part] for part in Collection._fields))
    if collection.type not in TYPES or not re.fullmatch(r"\w+", collection.name):
        raise HTTPException(
            400, f"A collection's type is one of {', '.join(TYPES)}, and its name has letters, digits and underscores."
        )
    return collection


def _keyed(line: bytes) -> tuple[str, bytes]:
    record = decode_record(line)
    key = record.pop("_key", None)
    if not key or not isinstance(key, str):
        raise RecordError("its `_key` must be text, and not empty")
    return key, encode_line(record)


def _key(line: bytes) -> str:
    key = parse_value(line)
    if not isinstance(key, str):
        raise RecordError("not a key, which is text")
    return key


def _scan(request: Request, selection: EntrySelection) -> Pages:
    """The records with one of the keys or prefixes, each once, in the order of their keys."""
    query, collection = request.query_params, _collection(request)
    most_for_prefix = optional_number(query, "prefixcount")
    ranges: dict[KeyRange, int | None] = {KeyRange.only(key): None for key in query.getlist("key")}
    ranges |= {KeyRange.with_prefix(prefix): most_for_prefix for prefix in query.getlist("prefix")}
    low = KeyRange.only(query.get("start", "")).low
    if "startafter" in query:
        low = KeyRange.only(query["startafter"]).high
    for keys in sorted(ranges) or [KeyRange()]:
        pages = database_of(request).collections.pages(collection, keys._replace(low=max(low, keys.low)))
        for page in first_entries(selection.matching(pages), ranges.get(keys)):
            yield page
            low = KeyRange.only(page[-1].key).high if page else low


async def list_collections(request: Request) -> Response:
    found = database_of(request).collections.of(request.path_params["project"])
    return json_lines({"type": collection.type, "name": collection.name} for collection in found)


async def read(request: Request) -> Response:
    selection = EntrySelection(request, _SCAN_PARAMETERS)
    return await selection.reply(first_entries(_scan(request, selection), selection.count))


async def count(request: Request) -> Response:
    selection = EntrySelection(request, _SCAN_PARAMETERS)
    total = 0
    for page in first_entries(_scan(request, selection), selection.count):
        total += len(page)
        await asyncio.sleep(0)
    return json_lines([{"count": total, "scanned": total}])


async def get(request: Request) -> Response:
    selection = EntrySelection(request)
    collection = _collection(request)
    key = request.path_params["key"]
    pages = list(selection.of(database_of(request).collections.pages(collection, KeyRange.only(key))))
    if not any(pages):
        raise HTTPException(404, f"The collection {collection.name} has no record with the key {key!r}.")
    return await selection.reply(iter(pages))


async def put(request: Request) -> Response:
    collection = _collection(request)

    def store(lines: list[tuple[str, bytes]]) -> int:
        database_of(request).collections.put(collection, lines)
        return len(lines)

    await store_lines(request, _keyed, store)
    return Response()


async def delete(request: Request) -> Response:
    collection = _collection(request)

    def store(keys: list[str]) -> int:
        database_of(request).collections.delete(collection, keys)
        return 0

    await store_lines(request, _key, store)
    return Response()


async def drop(request: Request) -> Response:
    if not (name := request.query_params.get("name")):
        raise HTTPException(400, "Give the `name` of the collection to delete.")
    database_of(request).collections.drop(request.path_params["project"], name)
    return json_lines([{"status": "success", "deleted": name}], 202)


ROUTES = [
    Route("/collections/{project:int}/list", list_collections),
    Route("/collections/{project:int}/delete", drop, methods=["POST"]),
    Route(_COLLECTION, read),
    Route(_COLLECTION, put, methods=["POST"]),
    Route(f"{_COLLECTION}/count", count),
    Route(f"{_COLLECTION}/deleted", delete, methods=["POST"]),
    Route(f"{_COLLECTION}/{{key:path}}", get),
]
