"""glibc's allocator, held to the memory that a stage needs."""

import ctypes

_M_ARENA_MAX = -8


def limit_arenas() -> None:
    """An arena keeps as much memory as it ever used, and by default each thread gets one. Only glibc has them."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)


def release_free_memory() -> None:
    """Where threads free large buffers among small ones that stay, an arena grows holes that it does not use again."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
