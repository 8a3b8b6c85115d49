"""What a run has counted."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct

from issuary._limits import limits


class Balance(Struct):
    """Where the records went: read + created = written + duplicates + filtered + rejected + those still queued."""

    read: int = 0
    created: int = 0
    written: int = 0
    duplicates: int = 0
    filtered: int = 0
    rejected: int = 0

    @property
    def queued(self) -> int:
        return self.read + self.created - self.written - self.duplicates - self.filtered - self.rejected

    def __add__(self, other: "Balance") -> "Balance":
        return Balance(*map(int.__add__, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))

    def __sub__(self, other: "Balance") -> "Balance":
        return Balance(*map(int.__sub__, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


class Ledger:
    """The counts of one run, which roll back with the stage."""

    def __init__(self) -> None:
        self.balance = Balance()
        self.processed = 0
        """How many records got an id, repeats included."""
        self.processed_by_source: Counter[str] = Counter()
        self.repeats_by_source: Counter[str] = Counter()
        self.issued_by_source: Counter[str] = Counter()
        self.stats: Counter[str] = Counter()
        """Counts that are kept under their stats keys."""
        self._written_by_queue: Counter[tuple[str | None, str]] = Counter()
        self._of_dropped_sources: Counter[str] = Counter()
        self._at_last_pruning: dict[str, int] = {}
        self.savepoint()

    def _counters(self) -> tuple[Counter[Any], ...]:
        by_source = self.processed_by_source, self.repeats_by_source, self.issued_by_source
        return *by_source, self.stats, self._written_by_queue, self._of_dropped_sources

    def savepoint(self) -> None:
        self._saved = msgspec.structs.replace(self.balance), self.processed, [dict(c) for c in self._counters()]

    def rollback(self) -> None:
        balance, self.processed, counters = self._saved
        self.balance = msgspec.structs.replace(balance)
        for counter, saved in zip(self._counters(), counters, strict=True):
            counter.clear()
            counter.update(saved)

    def count_written(self, slot: str | None, source: str, count: int) -> None:
        self.balance.written += count
        self.stats["records/wrote"] += count
        if source:
            self._written_by_queue[slot, source] += count

    def count_repeats(self, sources: list[str], counts: list[int]) -> None:
        """Count repeats that are dropped before they get to the queues."""
        self.balance.duplicates += sum(counts)
        self.repeats_by_source.update({source: count for source, count in zip(sources, counts, strict=False) if count})

    def count_stale(self, count: int) -> None:
        """Count records that are dropped because newer ones of their source have been delivered."""
        self.balance.filtered += count
        self.stats["records/stale"] += count

    def prune_sources(self) -> bool:
        """Keep the number of counted sources within its limit, and return whether any was dropped.

        The oldest sources that had no record since the last call are merged into one total.
        """
        counts, earlier = self.processed_by_source, self._at_last_pruning
        idle = [source for source, count in counts.items() if earlier.get(source) == count]
        dropped = set(idle[: max(0, len(counts) - limits.sources_counted)])
        for source in dropped:
            self._of_dropped_sources.update(
                processed=counts.pop(source),
                repeats=self.repeats_by_source.pop(source, 0),
                issued=self.issued_by_source.pop(source, 0),
            )
        if dropped:
            for queue in [queue for queue in self._written_by_queue if queue[1] not in counts]:
                del self._written_by_queue[queue]
        self._at_last_pruning = dict(counts)
        return bool(dropped)

    def as_stats(self) -> dict[str, float]:
        stats, dropped = Counter(self.stats), self._of_dropped_sources
        for (slot, source), count in self._written_by_queue.items():
            stats[f"records/{source}/wrote"] += count
            if slot is not None:
                stats[f"records/{slot}/{source}/wrote"] += count
        for source, issued in (*self.issued_by_source.items(), ("", dropped["issued"])):
            for key in ("urls/issued", "urls/seen"):
                stats[key] += issued
                if source:
                    stats[f"{key}/{source}"] += issued
        stats["urls/dupes"] = repeats = self.repeats_by_source.total() + dropped["repeats"]
        for name in ("read", "created", "duplicates", "filtered", "rejected"):
            stats[f"records/{name}"] = getattr(self.balance, name)
        rates = {
            f"urls/dupesrate/{source}": round(self.repeats_by_source[source] / processed, 2)
            for source, processed in self.processed_by_source.items()
            if source and processed
        }
        if processed := self.processed_by_source.total() + dropped["processed"]:
            rates["urls/dupesrate"] = round(repeats / processed, 2)
        return {**+stats, **rates}
