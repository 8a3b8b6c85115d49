"""The allocators of glibc and Arrow, held to the memory that a stage needs."""

import ctypes
import os

_M_ARENA_MAX = -8


def limit_arenas() -> None:
    """An arena keeps as much memory as it ever used, and by default each thread gets one. Only glibc has them."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)


def limit_arrow_memory() -> None:
    """Arrow's own allocator keeps tens of megabytes for each thread. Call this before Arrow is imported."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def release_free_memory() -> None:
    """Where threads free large buffers among small ones that stay, an arena grows holes that it does not use again."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
