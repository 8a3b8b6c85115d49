"""The stage's state as the mappings that hooks read. Any key can be looked up, and may then be empty."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from itertools import chain
from typing import Any

from issuary._engine.blocks.block import QueueKey
from issuary._engine.blocks.ids import fingerprint
from issuary._engine.output.queues import Queues
from issuary._formats.lines import split_lines
from issuary._formats.records import Record, decode_record
from issuary._signals import stop_request
from issuary._state.inputs import Inputs
from shub_workflow.issuer._routing import queue_key

CurrentQueues = Callable[[], Queues | None]
"""Gives the queues, with every record read so far placed in them. It gives None until the stage is claimed."""


def _keys(queues: CurrentQueues) -> list[tuple[str | None, str]]:
    return list(dict.fromkeys(key[:2] for key in current.open)) if (current := queues()) else []


class QueueView(Mapping[str, Record]):
    """One queue, from id to item. Its length costs nothing; its items are read back from disk."""

    def __init__(self, queues: CurrentQueues, key: QueueKey) -> None:
        self._queues = queues
        self._key = key

    def __len__(self) -> int:
        return sum([batch.records for batch in queues.shown(self._key)]) if (queues := self._queues()) else 0

    def __iter__(self) -> Iterator[str]:
        return (item.get("id", "") for item in self.values())

    def __contains__(self, item_id: object) -> bool:
        if not (queues := self._queues()) or not (numbers := {batch.number for batch in queues.shown(self._key)}):
            return False
        with stop_request.shield():
            return any(number in numbers for number, _ in queues.queued_ids().of(*fingerprint(str(item_id))))

    def __getitem__(self, item_id: str) -> Record:
        if item_id not in self:
            raise KeyError(item_id)
        return next(item for found, item in self.items() if found == item_id)

    def values(self) -> ValuesView[Record]:
        return _Values(self)

    def items(self) -> ItemsView[str, Record]:
        return _Items(self)

    def _read(self) -> Iterator[tuple[str, Record]]:
        if queues := self._queues():
            for block in chain.from_iterable(map(queues.blocks_of, queues.shown(self._key))):
                yield from ((item.get("id", ""), item) for item in map(decode_record, split_lines(bytes(block))))


# The stock views would look each id up, and so read the queue once for each.
class _Values(ValuesView[Record]):
    """A queue's items."""

    _mapping: QueueView

    def __iter__(self) -> Iterator[Record]:
        return (item for _, item in self._mapping._read())

    def __contains__(self, wanted: object) -> bool:
        return any(item == wanted for item in self)


class _Items(ItemsView[str, Record]):
    """A queue's ids and items."""

    _mapping: QueueView

    def __iter__(self) -> Iterator[tuple[str, Record]]:
        return self._mapping._read()


class SlotView(Mapping[str, QueueView]):
    """One slot's queues, by source."""

    def __init__(self, queues: CurrentQueues, slot: Any) -> None:
        self._queues = queues
        self._slot = queue_key(slot, "")[0]

    def __getitem__(self, source: str) -> QueueView:
        return QueueView(self._queues, queue_key(self._slot, source))

    def __contains__(self, source: Any) -> bool:
        return bool(self[source])

    def __iter__(self) -> Iterator[str]:
        return iter([source for slot, source in _keys(self._queues) if slot == self._slot])

    def __len__(self) -> int:
        return sum(1 for _ in self)


class QueuesView(Mapping[str | None, SlotView]):
    """All queues, by slot."""

    def __init__(self, queues: CurrentQueues) -> None:
        self._queues = queues

    def __getitem__(self, slot: str | None) -> SlotView:
        return SlotView(self._queues, slot)

    def __contains__(self, slot: Any) -> bool:
        return bool(self[slot])

    def __iter__(self) -> Iterator[str | None]:
        return iter(dict.fromkeys(slot for slot, _ in _keys(self._queues)))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class PendingView(MutableMapping[str, set[QueueKey]]):
    """`pending_inputs_to_remove`. Writes to it are ignored, as only the stage decides which inputs are retired."""

    def __init__(self, inputs: Inputs, queues: CurrentQueues) -> None:
        self._inputs, self._pending, self._queues = inputs, inputs.pending, queues

    def __getitem__(self, name: str) -> set[QueueKey]:
        queues = self._queues() if name in self._pending else None
        return queues.holding(self._inputs.stored_name(name)) | queues.holding(name) if queues else set()

    def __contains__(self, name: object) -> bool:
        return name in self._pending

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._pending else default

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._pending))

    def __len__(self) -> int:
        return len(self._pending)

    def __setitem__(self, name: str, queues: set[QueueKey]) -> None:
        pass

    def __delitem__(self, name: str) -> None:
        pass

    def clear(self) -> None:
        pass
