"""The life of a worker process: it performs the tasks that its owner sends. It never writes state."""

import gc
import mmap
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

from issuary._engine.blocks.allocator import limit_arrow_memory
from issuary._engine.blocks.block import Block, Rules, Text
from issuary._limits import limits
from issuary._signals import STOP_SIGNALS
from issuary.errors import WorkerError

ParseBlock = Callable[[list[Text], Rules], Block]

WORKER_SIGNALS = (*STOP_SIGNALS, signal.SIGUSR1)
"""The signals that a worker ignores or handles. Until it has arranged that, any of them would kill it."""
NO_REPLY = -1
"""The number of a task whose result the owner does not wait for."""

_SHARED_BUFFERS = 2
_GENERATION_BYTES = 8
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""The garbage collector's threshold: more objects than parsing a block makes, as those are all freed with the block.

A worker that runs hooks keeps Python's threshold, because their cycles can hold any amount of memory.
"""


class Workspace(NamedTuple):
    """What a task finds in its worker."""

    parser: ParseBlock
    blocks: dict[int, Block]
    """The blocks that this worker has parsed, by the numbers that the owner gave them."""
    buffers: list[memoryview]
    """Shared memory, in which the owner puts the lines that are to be parsed."""


class WorkerCall(NamedTuple):
    """A call for a worker to make."""

    number: int
    call: Callable[[Workspace], Any]
    generation: int | None
    """Set for parsing, which is work ahead of time: it comes last, and is dropped when its generation is over."""


class _Dropped(BaseException):
    """Ends a parsing task whose result the owner no longer wants."""


def shared_bytes() -> int:
    """The size of the memory that a worker shares with its owner."""
    return _GENERATION_BYTES + _SHARED_BUFFERS * (5 * limits.block_bytes // 4)


def shared_parts(memory: mmap.mmap) -> tuple[memoryview, list[memoryview]]:
    """Divide the shared memory into the number of the current generation of parsing, and the buffers for lines."""
    whole = memoryview(memory)
    size = (len(whole) - _GENERATION_BYTES) // _SHARED_BUFFERS
    buffers = [whole[start : start + size] for start in range(_GENERATION_BYTES, len(whole), size)]
    return whole[:_GENERATION_BYTES].cast("q"), buffers


def serve(connection: Connection, parser: ParseBlock, memory: mmap.mmap, owner: int, runs_hooks: bool) -> NoReturn:
    """Perform the owner's tasks and reply to them, until the owner hangs up or dies. Then end the process.

    The process must have been started with `WORKER_SIGNALS` blocked.
    """
    limit_arrow_memory()
    generation, buffers = shared_parts(memory)
    workspace = Workspace(parser, {}, buffers)
    parsing: int | None = None

    def end_dropped_parsing(*_: object) -> None:
        nonlocal parsing
        if parsing not in (None, generation[0]):
            parsing = None
            raise _Dropped

    def perform(task: WorkerCall) -> tuple[Any, BaseException | None]:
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
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WORKER_SIGNALS)
        threading.Thread(target=_end_with, args=(owner,), daemon=True).start()
        gc.freeze()  # After a fork, a collection would copy every page that is shared with the owner.
        if not runs_hooks:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        urgent, ahead = deque[WorkerCall](), deque[WorkerCall]()
        while True:
            while not (urgent or ahead) or poller.poll(0):
                task = connection.recv()
                (urgent if task.generation is None else ahead).append(task)
            task = (urgent or ahead).popleft()
            result, error = perform(task)
            sys.stdout.flush()
            if task.number != NO_REPLY:
                try:
                    reply = pickle.dumps((task.number, result, error), pickle.HIGHEST_PROTOCOL)
                except Exception as unfit:
                    reply = pickle.dumps((task.number, None, portable(unfit)))
                connection.send_bytes(reply)
    finally:
        os._exit(0)


def _end_with(owner: int) -> NoReturn:
    """End this process as soon as its owner is gone, so that no task goes on after the owner was killed."""
    while os.getppid() == owner:
        time.sleep(0.1)
    os._exit(0)


def portable(error: BaseException) -> BaseException:
    """Return a copy of an exception that can be pickled for the owner, with its traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        return WorkerError(f"A worker failed:\n{trace}")
    copy.add_note(f"In a worker:\n{trace}")
    return copy
