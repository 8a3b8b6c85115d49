"""One worker process: the owner's handle on it, and its whole life. It never writes state.

It is forked, because a class defined in a Scrapy Cloud script cannot be pickled.
"""

import gc
import itertools
import mmap
import os
import pickle
import queue
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, NoReturn

from issuary._engine.blocks.block import Block, Rules, Text
from issuary._limits import limits
from issuary._signals import STOP_SIGNALS
from issuary.errors import WorkerError

Parser = Callable[[list[Text], Rules], Block]

SHARED_BUFFERS = 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""More than a block makes, as those all die with it. Not for hooks, whose cycles can hold any amount of memory."""


class Workspace(NamedTuple):
    """What a task finds in its worker."""

    parser: Parser
    blocks: dict[int, Block]
    buffers: list[memoryview]
    """Shared with the owner, who puts lines there."""


class _Task(NamedTuple):
    """A call for a worker to make."""

    number: int
    call: Callable[[Workspace], Any]
    generation: int | None
    """Set for parsing, which is work ahead of time: it comes last, and is dropped when its generation is over."""


class _Dropped(BaseException):
    """Ends a hook whose result nobody wants any more."""


class Worker:
    """The owner's side. Two threads pass the messages, so that neither process ever waits for the other to read."""

    def __init__(self, parser: Parser, runs_hooks: bool, siblings: list["Worker"]) -> None:
        size = 5 * limits.block_bytes // 4
        shared = memoryview(mmap.mmap(-1, 8 + SHARED_BUFFERS * size))
        self._generation = shared[:8].cast("q")
        self.buffers = [shared[8 + n * size : 8 + (n + 1) * size] for n in range(SHARED_BUFFERS)]
        self.free_buffers = list(range(SHARED_BUFFERS))
        self._connection, far_end = Pipe()
        self._numbers = itertools.count()
        self._awaited: dict[int, Future[Any]] = {}
        self._outgoing: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._has_ended = False
        owner = os.getpid()
        sys.stdout.flush()
        # A signal that came before the worker has its handler would kill it.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            # Python warns of other threads. The child needs none of them, nor any lock that they may hold.
            self.pid = os.fork()
        if not self.pid:
            for worker in (*siblings, self):
                worker._connection.close()
            _serve(far_end, Workspace(parser, {}, self.buffers), self._generation, owner, runs_hooks)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        far_end.close()

    def start_talking(self) -> None:
        """Once all workers are forked."""
        self._threads = [
            threading.Thread(target=work, name="issuary-pool", daemon=True) for work in (self._send, self._receive)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def load(self) -> int:
        return len(self._awaited)

    def submit(self, call: Callable[[Workspace], Any], is_parsing: bool = False) -> Future[Any]:
        future: Future[Any] = Future()
        self._awaited[number := next(self._numbers)] = future
        self._outgoing.put(_Task(number, call, self._generation[0] if is_parsing else None))
        if self._has_ended:
            self._fail_all()
        return future

    def tell(self, call: Callable[[Workspace], Any]) -> None:
        """A task with no reply. A finalizer may call this."""
        self._outgoing.put(_Task(-1, call, None))

    def drop_parsing(self) -> None:
        """Hooks can take any time, and neither a stop nor a commit must wait for one that is no longer wanted."""
        self._generation[0] += 1
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)

    def stop(self) -> None:
        self._outgoing.put(None)
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def _send(self) -> None:
        while task := self._outgoing.get():
            with suppress(OSError):  # If the worker is gone, the other thread finds that out.
                self._connection.send_bytes(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
        self._threads[1].join()
        self._connection.close()

    def _receive(self) -> None:
        try:
            while True:
                number, result, error = self._connection.recv()
                future = self._awaited.pop(number)
                future.set_exception(error) if error else future.set_result(result)
        except (EOFError, OSError):
            pass
        finally:
            self._has_ended = True
            self._fail_all()

    def _fail_all(self) -> None:
        with suppress(KeyError):
            while True:
                self._awaited.popitem()[1].set_exception(
                    WorkerError(
                        f"Worker process {self.pid} ended unexpectedly, perhaps for lack of memory. "
                        "Nothing is lost: start again, with fewer workers if it recurs."
                    )
                )


def _serve(
    connection: Connection, workspace: Workspace, generation: memoryview, owner: int, runs_hooks: bool
) -> NoReturn:
    parsing: int | None = None

    def end_dropped_parsing(*_: object) -> None:
        nonlocal parsing
        if parsing not in (None, generation[0]):
            parsing = None
            raise _Dropped

    def perform(task: _Task) -> tuple[Any, BaseException | None]:
        nonlocal parsing
        try:
            try:
                parsing = task.generation
                end_dropped_parsing()
                return task.call(workspace), None
            finally:
                parsing = None
        except _Dropped:
            return None, CancelledError()
        except BaseException as error:
            return None, portable(error)

    try:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGUSR1, end_dropped_parsing if runs_hooks else signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
        threading.Thread(target=_end_with, args=(owner,), daemon=True).start()
        gc.freeze()  # A collection would copy every page that is shared with the owner.
        if not runs_hooks:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        urgent, ahead = deque[_Task](), deque[_Task]()
        while True:
            while not (urgent or ahead) or poller.poll(0):
                task = connection.recv()
                (urgent if task.generation is None else ahead).append(task)
            task = (urgent or ahead).popleft()
            result, error = perform(task)
            sys.stdout.flush()
            if task.number >= 0:
                try:
                    reply = pickle.dumps((task.number, result, error), pickle.HIGHEST_PROTOCOL)
                except Exception as unfit:
                    reply = pickle.dumps((task.number, None, portable(unfit)))
                connection.send_bytes(reply)
    finally:
        os._exit(0)


def _end_with(owner: int) -> NoReturn:
    """A hook must not go on after its owner was killed."""
    while os.getppid() == owner:
        time.sleep(0.1)
    os._exit(0)


def portable(error: BaseException) -> BaseException:
    """A copy that can be sent to the owner."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        return WorkerError(f"A worker failed:\n{trace}")
    copy.add_note(f"In a worker:\n{trace}")
    return copy
