"""`status.json`: what a stage says of itself, for whoever can read its folder. No record depends on it."""

import heapq
import json
import threading
from collections import Counter
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from issuary import _clock
from issuary._signals import stop_request
from issuary._state.counters import Ledger
from issuary._state.head import Head, dump, read_if_there
from issuary._state.layout import STATUS, Layout
from issuary._state.migrations import migrated_beat
from issuary._storage.paths import bucket_of
from issuary.errors import StorageError

LOCAL_INTERVAL_SECS = 2
BUCKET_INTERVAL_SECS = 10
_SAMPLES_KEPT = 150
_SOURCES_SAMPLED = 8
MISSED_BEATS = 5


class Throughput(Struct, array_like=True):
    """What happened in the seconds up to `at`."""

    at: float
    seconds: float
    read: int
    waiting: int
    by_source: dict[str, tuple[int, int]]
    """For each source, its records and how many of them were repeats."""


class FolderUse(Struct):
    """How a script treats its input folder."""

    processed: str = ""
    takes_any_name: bool = False
    lists_by_itself: bool = False


class JobSelection(Struct, frozen=True):
    """Which spider jobs a stage reads."""

    target: str
    consumed_tag: str

    def __str__(self) -> str:
        return f"jobs of {self.target} that lack {self.consumed_tag}"


class Beat(Struct):
    """The content of `status.json`. Its folders are relative to the stage's."""

    state: Literal["running", "idle", "stopped", "failed"] = "running"
    """A stage is `idle` if it stopped for lack of input."""
    at: float = 0
    interval: float = 0
    busy_since: float = 0
    """When the stage last got a step further, or will when its pause ends."""
    folder: str = ""
    """The folder that the stage drains, if it drains one."""
    jobs: JobSelection | None = None
    slot: str | None = None
    use: FolderUse | None = None
    waiting: int = 0
    oldest_waiting: float | None = None
    samples: list[Throughput] = []

    @property
    def is_silent(self) -> bool:
        return _clock.now() - self.at > MISSED_BEATS * self.interval


def read_beat(layout: Layout) -> Beat | None:
    with suppress(ValueError, TypeError):
        return msgspec.convert(migrated_beat(json.loads(read_if_there(layout.store, layout.path(STATUS)) or b"")), Beat)
    return None


class Heartbeat:
    """Stores a running stage's beat, on a thread of its own."""

    def __init__(self, ledger: Ledger) -> None:
        self.waiting: dict[str, float] = {}
        """The inputs that are yet to be read, each with the time at which it arrived."""
        self._beat = Beat()
        self._ledger = ledger
        self._counted = 0, Counter[str](), Counter[str]()
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, layout: Layout, head: Head, jobs: JobSelection | None, use: FolderUse) -> None:
        interval = BUCKET_INTERVAL_SECS if bucket_of(layout.folder) else LOCAL_INTERVAL_SECS
        self._beat = Beat(at=_clock.now(), interval=interval, busy_since=_clock.now())
        self._beat.folder, self._beat.slot, self._beat.jobs = head.input, head.input_slot, jobs
        self._beat.use = replace(use, processed=use.processed and layout.name(use.processed))
        with suppress(StorageError):
            self._beat.samples = (read_beat(layout) or self._beat).samples
        with stop_request.shield():
            self._store_beat(layout)
            self._thread = threading.Thread(target=self._run, args=(layout,), name="issuary-heartbeat", daemon=True)
            self._thread.start()

    def note_progress(self, pause: float = 0) -> None:
        self._beat.busy_since = _clock.now() + pause

    def end(self, state: Literal["idle", "stopped", "failed"]) -> None:
        self._beat.state = state
        self._ended.set()
        if self._thread:
            # A store that made the stage fail must not hold up its exit as well.
            self._thread.join(2 if state == "failed" else None)

    def _run(self, layout: Layout) -> None:
        is_last = False
        while not is_last:
            is_last = self._ended.wait(self._beat.interval)
            self._store_beat(layout)

    def _store_beat(self, layout: Layout) -> None:
        ledger, (read, processed, repeats) = self._ledger, self._counted
        # Copying a dict is one step for the interpreter, so the stage may go on counting.
        self._counted = now = (
            ledger.balance.read,
            Counter(dict(ledger.processed_by_source)),
            Counter(dict(ledger.repeats_by_source)),
        )
        self._take_sample(now[0] - read, now[1] - processed, now[2] - repeats)
        with suppress(StorageError):
            layout.store.write(layout.path(STATUS), [dump(self._beat)])

    def _take_sample(self, read: int, processed: Counter[str], repeats: Counter[str]) -> None:
        beat, now, arrivals = self._beat, _clock.now(), list(self.waiting.values())
        beat.waiting, beat.oldest_waiting = len(arrivals), min(arrivals, default=None)
        if read > 0:
            beat.busy_since = max(beat.busy_since, now)  # One input can take hours.
        # The page draws the sources with the most repeats, however many others there are.
        worst = heapq.nlargest(_SOURCES_SAMPLED, processed, key=lambda source: repeats[source] / processed[source])
        by_source = {source: (processed[source], repeats[source]) for source in worst}
        sample = Throughput(round(now, 2), round(now - beat.at, 2), max(0, read), beat.waiting, by_source)
        beat.at, beat.samples = now, [*beat.samples, sample][-_SAMPLES_KEPT:]
