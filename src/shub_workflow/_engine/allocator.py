"""glibc's allocator, set up for large buffers that pass from thread to thread."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

_SETTINGS = {
    # An arena keeps as much memory as it ever used, and by default each thread gets one.
    _M_ARENA_MAX: 2,
    # Freed blocks are used again, instead of fresh pages being faulted in for each.
    _M_MMAP_THRESHOLD: 20 << 20,
    _M_TRIM_THRESHOLD: 40 << 20,
}


def tune_allocator() -> None:
    """Other C libraries have no such settings."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting, value in _SETTINGS.items():
            mallopt(setting, value)
