"""What only an entry point may do to its process. A function that is called from a program leaves it alone."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from issuary._engine.blocks.allocator import limit_arenas, limit_arrow_memory

_SWITCH_INTERVAL_SECS = 0.0005
_THREADS = "/proc/self/task"

_is_ours: ContextVar[bool] = ContextVar("is_ours", default=False)


@contextmanager
def tuned_process() -> Iterator[None]:
    """Tune a process that exists to run a stage, as that of a command or an issuer does."""
    usual_interval, token = sys.getswitchinterval(), _is_ours.set(True)
    # The threads that read and talk to workers need the interpreter only for moments, but need it promptly.
    sys.setswitchinterval(_SWITCH_INTERVAL_SECS)
    limit_arenas()
    limit_arrow_memory()
    try:
        yield
    finally:
        sys.setswitchinterval(usual_interval)
        _is_ours.reset(token)


def is_own_process() -> bool:
    """Whether the caller is a command or an issuer, and not someone else's program."""
    return _is_ours.get()


def native_threads() -> set[str]:
    """The ids of all this process's threads. Only Linux shows them, so elsewhere there are none."""
    return set(os.listdir(_THREADS)) if os.path.isdir(_THREADS) else set()


def may_fork() -> bool:
    """Whether workers may be forked. In someone else's process, another thread could hold a lock that they need.

    Only Linux shows the threads of native libraries, so elsewhere such a process is never forked.
    """
    return is_own_process() or (threading.active_count() == 1 and len(native_threads()) == 1)
