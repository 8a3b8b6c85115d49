"""Frontiers, which the platform also calls HCF."""

import asyncio
import re
from collections.abc import Iterator
from functools import partial

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from issuary._formats.records import decode_record, encode_line
from issuary._local.api.replies import database_of, json_lines, optional_number, streamed
from issuary._local.api.writing import parse_value, store_lines
from issuary._local.db.frontiers import FrontierRequest, Slot
from issuary.errors import RecordError

_BATCH_ID = re.compile("000[0-9a-f]{15}")
_SLOT = "/hcf/{project:int}/{frontier}/s/{name}"


def _slot(request: Request) -> Slot:
    return Slot(**request.path_params)


def _frontier_request(line: bytes) -> FrontierRequest:
    field = decode_record(line).get
    fp, priority = field("fp"), field("p") or 0
    if not isinstance(fp, str):
        raise RecordError("its `fp` must be text")
    if not isinstance(priority, int) or not -(2**63) <= priority < 2**63:
        raise RecordError("its `p` must be a whole number")
    return FrontierRequest(fp, field("qdata"), field("fdata"), priority)


def _batch_ids(line: bytes) -> list[str]:
    value = parse_value(line)
    ids = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in ids):
        raise RecordError("not the id of a batch, or a list of such")
    return ids


async def list_frontiers(request: Request) -> Response:
    return json_lines([database_of(request).frontiers.names(**request.path_params)])


async def list_slots(request: Request) -> Response:
    return json_lines([database_of(request).frontiers.slots(**request.path_params)])


async def add(request: Request) -> Response:
    frontiers = database_of(request).frontiers
    newcount = await store_lines(request, _frontier_request, partial(frontiers.add, _slot(request)))

    async def while_the_client_makes_its_next_batch() -> None:
        frontiers.keep_up(newcount)

    reply = json_lines([{"newcount": newcount}])
    reply.background = BackgroundTask(while_the_client_makes_its_next_batch)
    return reply


async def read_queue(request: Request) -> Response:
    """Reply with whole batches, until they have `mincount` requests. Nothing is taken or locked."""
    mincount = optional_number(request.query_params, "mincount")

    def lines() -> Iterator[bytes]:
        count = 0
        for batch in database_of(request).frontiers.batches(_slot(request)):
            yield b'{"id":"%018x","requests":%b}\n' % (batch.number, batch.requests)
            count += batch.size
            if mincount is not None and count >= mincount:
                return

    return await streamed(lines())


async def count_queue(request: Request) -> Response:
    return json_lines([{"count": database_of(request).frontiers.waiting(_slot(request))}])


async def delete_batches(request: Request) -> Response:
    def delete(lines: list[list[str]]) -> int:
        numbers = [int(each, 16) for ids in lines for each in ids if _BATCH_ID.fullmatch(each)]
        database_of(request).frontiers.delete_batches(_slot(request), numbers)
        return 0

    await store_lines(request, _batch_ids, delete)
    return Response()


async def read_fingerprints(request: Request) -> Response:
    def line(fp: str, fdata: bytes) -> bytes:
        return b'{"fp":%b%b}\n' % (encode_line(fp)[:-1], b',"fdata":' + fdata if fdata else b"")

    pages = database_of(request).frontiers.fingerprints(_slot(request))
    return await streamed(b"".join(line(*row) for row in page) for page in pages)


async def delete_slot(request: Request) -> Response:
    frontiers = database_of(request).frontiers
    frontiers.delete_slot(_slot(request))
    while frontiers.purge():
        await asyncio.sleep(0)
    return Response()


ROUTES = [
    Route("/hcf/{project:int}/list", list_frontiers),
    Route("/hcf/{project:int}/{frontier}/list", list_slots),
    Route(_SLOT, add, methods=["POST"]),
    Route(_SLOT, delete_slot, methods=["DELETE"]),
    Route(f"{_SLOT}/q", read_queue),
    Route(f"{_SLOT}/q/count", count_queue),
    Route(f"{_SLOT}/q/deleted", delete_batches, methods=["POST"]),
    Route(f"{_SLOT}/f", read_fingerprints),
]
