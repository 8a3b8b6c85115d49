"""What a run has counted."""

from collections import Counter

import msgspec
from msgspec import Struct


class Balance(Struct):
    """read + created = written + duplicates + filtered + rejected + the records still queued."""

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


class Ledger:
    def __init__(self) -> None:
        self.balance = Balance()
        self.processed = 0
        """Records that got an id, repeats included."""
        self.processed_by_source: Counter[str] = Counter()
        self.repeats_by_source: Counter[str] = Counter()
        self.issued_by_source: Counter[str] = Counter()
        self.stats: Counter[str] = Counter()
        """Counts that are kept under their stats keys."""
        self.savepoint()

    def _counters(self) -> tuple[Counter[str], ...]:
        return self.processed_by_source, self.repeats_by_source, self.issued_by_source, self.stats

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
            self.stats[f"records/{source}/wrote"] += count
            if slot is not None:
                self.stats[f"records/{slot}/{source}/wrote"] += count

    def as_stats(self) -> dict[str, float]:
        stats = Counter(self.stats)
        for source, issued in self.issued_by_source.items():
            for key in ("urls/issued", "urls/seen"):
                stats[key] += issued
                if source:
                    stats[f"{key}/{source}"] += issued
        stats["urls/dupes"] = repeats = self.repeats_by_source.total()
        for name in ("read", "created", "duplicates", "filtered", "rejected"):
            stats[f"records/{name}"] = getattr(self.balance, name)
        rates = {
            f"urls/dupesrate/{source}": round(self.repeats_by_source[source] / processed, 2)
            for source, processed in self.processed_by_source.items()
            if source and processed
        }
        if processed := self.processed_by_source.total():
            rates["urls/dupesrate"] = round(repeats / processed, 2)
        return {**+stats, **rates}
