"""Recent fingerprints: a hash table of fixed size that takes whole arrays, and forgets back to any earlier length."""

import numpy as np
from numpy.typing import NDArray

from issuary._engine.blocks.ids import Fingerprints
from issuary._formats.spans import Mask, Positions


class IdTable:
    """Open addressing with double hashing. A bucket holds a position in the log of entries; position 0 means empty."""

    def __init__(self, capacity: int) -> None:
        """`capacity` is a power of two. Pages are touched only as they are used."""
        self.capacity = capacity
        self.count = 0
        self._high = np.zeros(capacity + 1, np.uint64)
        self._low = np.zeros(capacity + 1, np.uint32)
        self._buckets = np.zeros(2 * capacity, np.int32)
        self._wrap = 2 * capacity - 1
        # One element of a memoryview is read several times faster than one of an array.
        self._views = self._high.data, self._low.data, self._buckets.data

    def entries(self, start: int, end: int) -> Fingerprints:
        """Return a range of the fingerprints, in the order in which they were added."""
        return Fingerprints(self._high[start + 1 : end + 1], self._low[start + 1 : end + 1])

    def truncate(self, count: int) -> None:
        # An entry never probes past a later one, so removing the latest breaks no chain.
        self._buckets[self._buckets > count] = 0
        self.count = count

    def entry_of(self, high: int, low: int) -> int:
        """Return a fingerprint's position in the log, or 0 if it is not there."""
        return self._views[2][self._probe(high, low)]

    def entries_of(self, batch: Fingerprints) -> Positions:
        (high, low), entries = batch, np.zeros(len(batch.high), np.intp)
        asking, bucket = np.arange(len(high)), high.view(np.int64) & self._wrap
        while len(asking):
            entries[asking] = occupant = self._buckets.take(bucket)
            going_on = ((occupant != 0) & self._differs(occupant, high, low)).nonzero()[0]
            asking, high, low = asking.take(going_on), high.take(going_on), low.take(going_on)
            bucket = (bucket.take(going_on) + (low | 1)) & self._wrap
        return entries

    def add(self, high: int, low: int) -> int:
        """Add a fingerprint unless it is there. Return its position in the log."""
        highs, lows, buckets = self._views
        bucket = self._probe(high, low)
        if not buckets[bucket]:
            self.count += 1
            highs[self.count], lows[self.count], buckets[bucket] = high, low, self.count
        return buckets[bucket]

    def _differs(self, entries: NDArray[np.int32], high: NDArray[np.uint64], low: NDArray[np.uint32]) -> Mask:
        differs: Mask = (self._high.take(entries) != high) | (self._low.take(entries) != low)
        return differs

    def _probe(self, high: int, low: int) -> int:
        highs, lows, buckets = self._views
        bucket = high & self._wrap
        while (entry := buckets[bucket]) and (highs[entry] != high or lows[entry] != low):
            bucket = (bucket + (low | 1)) & self._wrap
        return bucket

    def add_many(self, batch: Fingerprints) -> Mask:
        """Add no more than there is room for, and say which were new. Of equal ones the first is."""
        size, base = len(batch.high), self.count
        # All enter the log on trial, in reverse, so that the largest position that wants a bucket is the earliest.
        self._high[base + 1 : base + size + 1] = batch.high[::-1]
        self._low[base + 1 : base + size + 1] = batch.low[::-1]
        trial = np.arange(base + size, base, -1, dtype=np.int32)
        high, low = batch
        bucket = high.view(np.int64) & self._wrap
        won_bucket = np.full(size, -1)
        while len(trial):
            vacant = (self._buckets.take(bucket) == 0).nonzero()[0]
            np.maximum.at(self._buckets, bucket.take(vacant), trial.take(vacant))
            occupant = self._buckets.take(bucket)
            won = (occupant == trial).nonzero()[0]
            won_bucket.put(base + size - trial.take(won), bucket.take(won))
            going_on = self._differs(occupant, high, low).nonzero()[0]
            trial, high, low = trial.take(going_on), high.take(going_on), low.take(going_on)
            bucket = (bucket.take(going_on) + (low | 1)) & self._wrap
        is_new: Mask = won_bucket >= 0
        new = is_new.nonzero()[0]
        self.count = base + len(new)
        self._high[base + 1 : self.count + 1], self._low[base + 1 : self.count + 1] = batch.take(new)
        self._buckets.put(won_bucket.take(new), np.arange(base + 1, self.count + 1, dtype=np.int32))
        return is_new
