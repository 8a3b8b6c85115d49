"""What became of a record, as `issuary trace` tells it."""

import json
from typing import Any

from msgspec import Struct

from issuary._provenance.tracing import trace
from issuary._state.states import read_state
from issuary._storage import Stores
from issuary._web.commands import output_of
from issuary._web.replies import Query, parsed
from issuary._web.stages import Stages

_MOST_BATCHES = 10
"""How many files of each stage a view may read. The action reads as many as the command does."""


class _SearchRequest(Struct, forbid_unknown_fields=True):
    """The id, or the value of each of its fields."""

    values: list[str]


class Traces:
    """Traces an id. Reading states and files is a view; finding the original runs scripts, so it is an action."""

    def __init__(self, store: Stores, stages: Stages) -> None:
        self._store, self._stages = store, stages

    def in_states(self, query: Query) -> dict[str, Any]:
        pipeline = self._stages.snapshot().pipeline
        values = [value for _, value in query.multi_items()]
        folders = [instance.state for instance in pipeline.instances if instance.state]
        states = list(filter(None, self._store.each(lambda folder: read_state(self._store, folder), folders)))
        declared = [state.head.id_fields for state in states if state.head.id_fields not in (None, [], ["id"])]
        return {
            "has_run": bool(states),
            "fields": max(declared, key=len, default=["id"]),
            "trace": trace(self._store, pipeline, values, most_batches=_MOST_BATCHES) if states and values else None,
        }

    def with_original(self, body: bytes) -> Any:
        file = self._stages.snapshot().pipeline.file
        return json.loads(output_of("trace", "--json", "--", str(file), *parsed(body, _SearchRequest).values))
