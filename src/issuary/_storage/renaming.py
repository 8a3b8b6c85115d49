"""A rename that never replaces a file. Python's own does, and a lock on the folder could be held by anyone."""

import ctypes
import errno
import os

_AT_FDCWD, _RENAME_NOREPLACE = -100, 1
_RENAME_EXCL = 4

_libc = ctypes.CDLL(None, use_errno=True)


def rename_without_replacing(source: str, destination: str) -> None:
    """Raises `FileExistsError` if the name is taken."""
    old, new, code = os.fsencode(source), os.fsencode(destination), errno.ENOSYS
    if hasattr(_libc, "renameat2"):
        code = _libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_NOREPLACE) and ctypes.get_errno()
    elif hasattr(_libc, "renamex_np"):
        code = _libc.renamex_np(old, new, _RENAME_EXCL) and ctypes.get_errno()
    if code in (errno.ENOSYS, errno.EINVAL, errno.ENOTSUP):
        # This file system cannot do both in one step.
        os.lstat(source)
        code = errno.EEXIST if os.path.lexists(destination) else os.rename(source, destination) or 0  # type: ignore[func-returns-value]
    if code:
        raise OSError(code, os.strerror(code), source)
