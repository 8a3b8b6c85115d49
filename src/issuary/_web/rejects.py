"""The rejected records that a stage keeps, counted by reason."""

import threading
import time
from collections.abc import Iterator
from typing import Any, cast

from starlette.responses import Response

from issuary._engine.rejects.stored import Group, Rejected, grouped, read_rejected, rejected_files
from issuary._state.states import State, read_state
from issuary._storage import Stores
from issuary._web.replies import ROWS_ON_A_PAGE, Query, download, start_in
from issuary._web.stages import Stages
from issuary.errors import StateError

_SAMPLES = 3
_COUNTING_SECS = 1


class RejectViews:
    """The views of rejects. Their files never change, so each is counted once, and a request counts a few more."""

    def __init__(self, store: Stores, stages: Stages) -> None:
        self._store, self._stages = store, stages
        self._counted: dict[str, dict[str, list[Group]]] = {}
        """For each stage, the groups of each file."""
        self._turn = threading.Lock()

    def _files(self, stage: str) -> list[tuple[State, str]]:
        folders = [seen.instance.state for seen in self._stages.instances_of(stage) if seen.status]
        states = filter(None, self._store.each(lambda folder: read_state(self._store, folder), folders))
        return [(state, path) for state in states for path in rejected_files(state.layout)]

    def by_reason(self, query: Query) -> dict[str, Any]:
        stage, start = query.get("stage", ""), start_in(query)
        files, damaged = self._files(stage), []
        with self._turn:
            earlier = self._counted.get(stage, {})
            deadline = time.monotonic() + _COUNTING_SECS
            counted = self._counted[stage] = {path: earlier[path] for _, path in files if path in earlier}
            for state, path in files:
                if path not in counted and time.monotonic() < deadline:
                    try:
                        counted[path] = grouped(read_rejected(*state, path), _SAMPLES)
                    except StateError as error:
                        damaged.append(str(error))
            groups = _merged([group for own in counted.values() for group in own])
        return {
            "records": sum(group.count for group in groups),
            "files": len(files),
            "uncounted_files": len(files) - len(counted) - len(damaged),
            "damaged": damaged,
            "total": len(groups),
            "start": start,
            "rows": groups[start : start + ROWS_ON_A_PAGE],
        }

    def download(self, query: Query) -> Response:
        files = self._files(query.get("stage", ""))

        def parts() -> Iterator[bytes]:
            for _, path in files:
                yield self._store.read(path)

        return download(parts())


def _merged(groups: list[Group]) -> list[Group]:
    """Merge groups that have like reasons. Each is passed to `grouped` as one record, with its index as the line."""
    merged = []
    for alike in grouped((Rejected(None, number, group.reason) for number, group in enumerate(groups)), len(groups)):
        members = [groups[cast(int, sample["line"])] for sample in alike.samples]
        samples = [sample for member in members[-_SAMPLES:] for sample in member.samples][-_SAMPLES:]
        merged.append(Group(alike.reason, sum(member.count for member in members), samples))
    return sorted(merged, key=lambda group: -group.count)
