"""A rename that never replaces a file. Python's own does, and a lock on the folder could be held by anyone."""

import ctypes
import errno
import os

_AT_FDCWD, _RENAME_NOREPLACE = -100, 1
_RENAME_EXCL = 4

_libc = ctypes.CDLL(None, use_errno=True)


def rename_without_replacing(source: str, destination: str) -> None:
    """Rename a file, or raise `FileExistsError` if the new name is taken."""
    old, new = os.fsencode(source), os.fsencode(destination)
    if hasattr(_libc, "renameat2"):
        code = _error_code(_libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_NOREPLACE))
    elif hasattr(_libc, "renamex_np"):
        code = _error_code(_libc.renamex_np(old, new, _RENAME_EXCL))
    else:
        code = errno.ENOSYS
    if code in (errno.ENOSYS, errno.EINVAL, errno.ENOTSUP):
        # This file system cannot do both in one step.
        os.lstat(source)
        if not os.path.lexists(destination):
            os.rename(source, destination)
            return
        code = errno.EEXIST
    if code:
        raise OSError(code, os.strerror(code), source)


def _error_code(result: int) -> int:
    """The `errno` of the C call that has just returned this result, or 0 if it succeeded."""
    return ctypes.get_errno() if result else 0
