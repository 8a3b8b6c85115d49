"""The stage's state as the mappings that hooks read. Any key can be looked up, and may then be empty."""

from collections.abc import ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.ids import packed_fingerprint
from shub_workflow._engine.inputs import Inputs
from shub_workflow._formats.records import Record, decode_record
from shub_workflow.issuer._records import queue_key

if TYPE_CHECKING:
    from shub_workflow.issuer._records import RecordFlow


class QueueView(Mapping[str, Record]):
    """One queue, from id to item. Its length costs nothing; its items are read back from disk."""

    def __init__(self, flow: "RecordFlow", key: QueueKey) -> None:
        self._flow = flow
        self._key = key

    def __len__(self) -> int:
        return self._flow.queue_size(*self._key)

    def __iter__(self) -> Iterator[str]:
        return (item.get("id", "") for item in self.values())

    def __contains__(self, item_id: object) -> bool:
        return self._flow.settled_stage().queues.holds(self._key, packed_fingerprint(str(item_id)))

    def __getitem__(self, item_id: str) -> Record:
        if item_id not in self:
            raise KeyError(item_id)
        return next(item for found, item in self.items() if found == item_id)

    def values(self) -> ValuesView[Record]:
        return _Values(self)

    def items(self) -> ItemsView[str, Record]:
        return _Items(self)

    def _read(self) -> Iterator[tuple[str, Record]]:
        queues = self._flow.settled_stage().queues
        if batch := queues.open.get(self._key):
            for lines in queues.line_blocks(batch):
                yield from ((item.get("id", ""), item) for item in map(decode_record, lines))


# The stock views would look each id up, and so read the queue once for each.
class _Values(ValuesView[Record]):
    _mapping: QueueView

    def __iter__(self) -> Iterator[Record]:
        return (item for _, item in self._mapping._read())

    def __contains__(self, wanted: object) -> bool:
        return any(item == wanted for item in self)


class _Items(ItemsView[str, Record]):
    _mapping: QueueView

    def __iter__(self) -> Iterator[tuple[str, Record]]:
        return self._mapping._read()


class SlotView(Mapping[str, QueueView]):
    """One slot's queues, by source."""

    def __init__(self, flow: "RecordFlow", slot: Any) -> None:
        self._flow = flow
        self._slot = queue_key(slot, "")[0]

    def __getitem__(self, source: str) -> QueueView:
        return QueueView(self._flow, queue_key(self._slot, source))

    def __contains__(self, source: Any) -> bool:
        return bool(self[source])

    def __iter__(self) -> Iterator[str]:
        return iter([source for slot, source in self._flow.open_queues() if slot == self._slot])

    def __len__(self) -> int:
        return sum(1 for _ in self)


class QueuesView(Mapping[str | None, SlotView]):
    """All queues, by slot."""

    def __init__(self, flow: "RecordFlow") -> None:
        self._flow = flow

    def __getitem__(self, slot: str | None) -> SlotView:
        return SlotView(self._flow, slot)

    def __contains__(self, slot: Any) -> bool:
        return bool(self[slot])

    def __iter__(self) -> Iterator[str | None]:
        return iter(dict.fromkeys(slot for slot, _ in self._flow.open_queues()))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class PendingView(MutableMapping[str, set[QueueKey]]):
    """`pending_inputs_to_remove`. Only the stage decides what is retired, so looking or writing changes nothing."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._pending = inputs, inputs.pending

    def __getitem__(self, name: str) -> set[QueueKey]:
        return self._inputs.queues_holding(name) if name in self._pending else set()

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
