"""Reading ahead: inputs are inflated on threads, and their blocks are with the workers before their turn comes."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shub_workflow._engine.block import Origin
from shub_workflow._engine.file_reader import End, Event, Lines, Start
from shub_workflow._engine.workers import TRAYS_PER_WORKER, Job, Workers, usable_cores
from shub_workflow._signals import stop_request
from shub_workflow._storage import Entry
from shub_workflow._storage.paths import bucket_of

_BYTES_AHEAD_PER_INPUT = 8 << 20
_BYTES_WITH_WORKERS = 20 << 20
_OBJECT_BYTES_AHEAD = 6 << 20
_MOST_OBJECTS_AHEAD = 16


class Arrival(NamedTuple):
    lines: Lines
    job: Job | None
    """Set if a worker has the block."""


Delivered = Start | Arrival | End


def files_ahead(entries: list[Entry]) -> int:
    """How many to read at a time: enough to keep the cores busy and, for a bucket, to hide the wait for each."""
    for_cores = min(4, max(2, usable_cores() // 2))
    if not any(bucket_of(entry.path) for entry in entries):
        return for_cores
    average = sum(entry.size for entry in entries) // len(entries)
    return max(for_cores + 1, min(_MOST_OBJECTS_AHEAD, _OBJECT_BYTES_AHEAD // (average + 1)))


class _Reading:
    """One input, read on a thread of its own, a bounded way ahead."""

    def __init__(self, name: str, events: Iterator[Event]) -> None:
        self.name = name
        self._ready: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
        self._room = threading.Condition()
        self._bytes_ahead = 0
        self._cancelled = False
        self._thread = threading.Thread(target=self._read, args=(events,), name="issuary-read", daemon=True)
        self._thread.start()

    def next(self, wait: bool) -> Event | BaseException | None:
        while True:
            try:
                event = self._ready.get(wait, 0.1)
                break
            except queue.Empty:
                if not wait:
                    return None
                stop_request.check()
        if isinstance(event, Lines):
            with self._room:
                self._bytes_ahead -= len(event.data)
                self._room.notify()
        return event

    def cancel(self) -> None:
        with self._room:
            self._cancelled = True
            self._room.notify()

    def _read(self, events: Iterator[Event]) -> None:
        try:
            for event in events:
                with self._room:
                    self._bytes_ahead += len(event.data) if isinstance(event, Lines) else 0
                    self._ready.put(event)
                    self._room.wait_for(lambda: self._cancelled or self._bytes_ahead < _BYTES_AHEAD_PER_INPUT)
                if self._cancelled:
                    return
        except BaseException as error:
            self._ready.put(error)


class Feed:
    """Gives the inputs in any order, and is fast when that is the order of `expect`."""

    def __init__(
        self,
        read: Callable[[str], Iterator[Event]],
        origin_of: Callable[[str, Lines], Origin] = lambda name, lines: Origin(name),
    ) -> None:
        self.workers: Workers | None = None
        self._smallest_for_worker = 0
        self._read = read
        self._origin_of = origin_of
        self._inputs_ahead = 1
        self._expected: deque[str] = deque()
        self._expected_names: set[str] = set()
        self._readings: deque[_Reading] = deque()
        self._arrived: deque[tuple[str, Delivered | BaseException]] = deque()

    def start_workers(self, start: Callable[[], Workers], smallest_block: int) -> None:
        """Unless they are running. Smaller blocks are left to the consumer."""
        if self.workers is None:
            self.reset()
            self.workers, self._smallest_for_worker = start(), smallest_block

    def expect(self, names: list[str], inputs_ahead: int) -> None:
        with stop_request.shield():
            self.reset()
        self._inputs_ahead = inputs_ahead
        self._expected, self._expected_names = deque(names), set(names)

    def events(self, name: str) -> Iterator[Delivered]:
        """A consumer that stops before the `End` or an error must call `reset`."""
        if self._next_name() != name:
            self._restart_at(name)
        while True:
            self._pull_ahead()
            event = self._arrived.popleft()[1]
            if isinstance(event, BaseException):
                raise event
            yield event
            if isinstance(event, End):
                return

    def jobs_ahead(self) -> Iterator[Job]:
        """The blocks that are with workers and next in line."""
        for _, event in self._arrived:
            if isinstance(event, Arrival) and event.job:
                yield event.job
            elif not isinstance(event, Start | End):
                return

    def reset(self) -> None:
        """Drop all that was read ahead. The inputs are still expected."""
        names = [name for name, _ in self._arrived] + [reading.name for reading in self._readings]
        self._expected.extendleft(reversed(dict.fromkeys(names)))
        self._expected_names.update(names)
        while self._readings:
            self._readings.pop().cancel()
        while self._arrived:
            event = self._arrived.pop()[1]
            if isinstance(event, Arrival) and event.job and self.workers:
                event.job.close()

    def close(self) -> None:
        """Stop the workers too, whatever they are doing."""
        if self.workers:
            self.workers.close()
        self.workers = None
        self.reset()

    def _next_name(self) -> str | None:
        return self._arrived[0][0] if self._arrived else self._readings[0].name if self._readings else None

    def _restart_at(self, name: str) -> None:
        self.reset()
        while name in self._expected_names:
            self._expected_names.discard(self._expected.popleft())
        self._expected.appendleft(name)

    def _has_room(self, window: int) -> bool:
        sizes = [len(event.lines.data) for _, event in self._arrived if isinstance(event, Arrival)]
        return len(self._arrived) < 3 * window and len(sizes) < window and sum(sizes) < _BYTES_WITH_WORKERS

    def _pull_ahead(self) -> None:
        # One tray is left for the block that the consumer has.
        window = max(1, TRAYS_PER_WORKER * len(self.workers or ()) - 1)
        while self._has_room(window):
            while self._expected and len(self._readings) < self._inputs_ahead:
                name = self._expected.popleft()
                self._expected_names.discard(name)
                self._readings.append(_Reading(name, self._read(name)))
            if not self._readings:
                return
            reading = self._readings[0]
            event = reading.next(wait=not self._arrived)
            if event is None:
                return
            if isinstance(event, Lines):
                worthwhile = self.workers and len(event.data) >= self._smallest_for_worker
                job = (
                    self.workers.submit(event.data, self._origin_of(reading.name, event))
                    if self.workers and worthwhile
                    else None
                )
                self._arrived.append((reading.name, Arrival(event, job)))
            else:
                self._arrived.append((reading.name, event))
                if not isinstance(event, Start):
                    self._readings.popleft()
