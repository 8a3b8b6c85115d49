"""Which open batches hold a record of an id."""

from collections.abc import Sequence

from shub_workflow._engine.batch import Batch


class Holders:
    def __init__(self) -> None:
        self._batches_of: dict[str, tuple[Batch, ...]] = {}
        self._ids_of: dict[Batch, list[str]] = {}

    def of(self, ids: Sequence[str]) -> list[tuple[Batch, ...]]:
        return list(map(self._batches_of.get, ids, [()] * len(ids)))

    def add(self, batch: Batch, ids: Sequence[str]) -> None:
        gained: dict[str, tuple[Batch, ...]] = dict.fromkeys(ids, (batch,))
        for item_id in list(filter(self._batches_of.__contains__, gained)):
            if batch in self._batches_of[item_id]:
                del gained[item_id]
            else:
                gained[item_id] = (*self._batches_of[item_id], batch)
        self._batches_of |= gained
        self._ids_of.setdefault(batch, []).extend(gained)

    def remove(self, batch: Batch) -> None:
        for item_id in self._ids_of.pop(batch, ()):
            if len(batches := self._batches_of.pop(item_id)) > 1:
                self._batches_of[item_id] = tuple(other for other in batches if other is not batch)
