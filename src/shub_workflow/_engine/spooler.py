"""The threads that compress and write behind the stage's back."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from shub_workflow._engine.batch import Batch
from shub_workflow._engine.parking import Parked, joined
from shub_workflow._formats.compression import MEMBER_BYTES, compress

_MAX_BYTES_ON_THEIR_WAY = 24 << 20
_MAX_TASKS_ON_THEIR_WAY = 256
_MOST_MEMBERS_TOGETHER = 256
_STORING_THREADS = 8
_CONVERTING_THREADS = 2

_Waiting = tuple[Batch, tuple[Parked, ...], list[bytes]]
_Task = Callable[[], None]


class Spooler:
    """Members are compressed on any core and appended in order. A failure surfaces in a later call."""

    def __init__(self, cores: int) -> None:
        self._compressing = ThreadPoolExecutor(cores, "issuary-compress")
        self._appending = ThreadPoolExecutor(1, "issuary-append")
        self.converting = ThreadPoolExecutor(_CONVERTING_THREADS, "issuary-convert")
        self._storing = ThreadPoolExecutor(_STORING_THREADS, "issuary-store")
        self._appends: deque[tuple[Future[None], int]] = deque()
        self._stores: deque[Future[None]] = deque()
        self._bytes_on_their_way = 0
        self._gathered: list[_Waiting] = []
        self._gathered_bytes = 0
        self._gathered_tasks: list[_Task] = []
        self._quick_tasks: list[_Task] = []

    def spool(self, batch: Batch) -> None:
        """Turn the batch's waiting lines into one member. Small ones travel together."""
        self._gathered.append((batch, batch.parked, batch.buffer))
        self._gathered_bytes += batch.waiting_bytes
        batch.members += 1
        batch.spooled_bytes += batch.waiting_bytes
        batch.parked, batch.buffer, batch.waiting_bytes = (), [], 0
        if self._gathered_bytes >= MEMBER_BYTES or len(self._gathered) >= _MOST_MEMBERS_TOGETHER:
            self._send_gathered()

    def after_appends(self, task: _Task, is_quick: bool) -> None:
        """Run the task once all that has been spooled so far is on disk. A quick one is worth no thread of its own."""
        (self._quick_tasks if is_quick and self._gathered else self._gathered_tasks).append(task)
        if not self._gathered:
            self._send_gathered()

    def _send_gathered(self) -> None:
        if self._gathered:
            self._send_members(self._gathered, self._gathered_bytes)
        tasks, self._gathered_tasks = self._gathered_tasks, []
        for task in tasks:
            self._send_task(task)

    def _send_members(self, gathered: list[_Waiting], size: int) -> None:
        tasks, self._quick_tasks, self._gathered, self._gathered_bytes = self._quick_tasks, [], [], 0
        batches = [batch for batch, _, _ in gathered]
        members = self._compressing.submit(lambda: [compress(joined(parked, buffer)) for _, parked, buffer in gathered])

        def append() -> None:
            for batch, member in zip(batches, members.result(), strict=True):
                batch.append_member(member)
            for task in tasks:
                task()

        self._appends.append((self._appending.submit(append), size))
        self._bytes_on_their_way += size
        while self._appends and (
            self._appends[0][0].done()
            or self._bytes_on_their_way > _MAX_BYTES_ON_THEIR_WAY
            or len(self._appends) > _MAX_TASKS_ON_THEIR_WAY
        ):
            self._await_append()

    def _send_task(self, task: _Task) -> None:
        latest = self._appends[-1][0] if self._appends else None

        def run() -> None:
            if latest:
                latest.result()
            task()

        self._stores.append(self._storing.submit(run))
        while self._stores and (self._stores[0].done() or len(self._stores) > _MAX_TASKS_ON_THEIR_WAY):
            self._await_store()

    def wait_for_appends(self) -> None:
        self._send_gathered()
        while self._appends:
            self._await_append()

    def wait(self) -> None:
        self.wait_for_appends()
        while self._stores:
            self._await_store()

    def close(self) -> None:
        for pool in (self._storing, self.converting, self._appending, self._compressing):
            pool.shutdown(cancel_futures=True)

    # A failed task stays first in line, so that no later wait can pass.
    def _await_append(self) -> None:
        self._appends[0][0].result()
        self._bytes_on_their_way -= self._appends.popleft()[1]

    def _await_store(self) -> None:
        self._stores[0].result()
        self._stores.popleft()
