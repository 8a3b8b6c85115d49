"""The local folder in which a run keeps what it can do without afterwards."""

import fcntl
import glob
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from issuary._disk_errors import disk_errors
from issuary._state.layout import Layout
from issuary._storage.local import locked
from issuary._storage.paths import bucket_of

_PREFIX = "issuary-scratch-"
_TIME_TO_LOCK_SECS = 2


@contextmanager
def scratch_folder(layout: Layout) -> Iterator[str]:
    """Yield an empty scratch folder for a claimed stage, and remove it afterwards.

    By default it is inside a local state, where storing a file costs no more than a link.
    """
    with ExitStack() as held:
        if layout.scratch_root or bucket_of(layout.folder):
            folder = held.enter_context(temporary_folder(layout.scratch_root or tempfile.gettempdir()))
        else:
            folder = os.path.join(layout.folder, "scratch")
            shutil.rmtree(folder, ignore_errors=True)
            with disk_errors("create", folder):
                os.makedirs(folder, exist_ok=True)
            held.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def temporary_folder(root: str, is_hidden: bool = False) -> Iterator[str]:
    """Yield a new folder in `root`, and remove it afterwards. Also remove those that killed runs left there."""
    prefix = f".{_PREFIX}" if is_hidden else _PREFIX
    with ExitStack() as held:
        with disk_errors("create a folder in", root):
            os.makedirs(root, exist_ok=True)
            _remove_those_of_killed_runs(root, prefix)
            folder = tempfile.mkdtemp(prefix=prefix, dir=os.path.realpath(root))
            held.enter_context(locked(folder, os.O_RDONLY, fcntl.LOCK_EX))
        held.callback(_remove_own, folder, os.getpid())
        yield folder


def _remove_own(folder: str, owner: int) -> None:
    """Remove a folder. A forked copy of the program leaves it to the process that made it."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_those_of_killed_runs(root: str, prefix: str) -> None:
    for folder in glob.glob(os.path.join(glob.escape(root), f"{prefix}*")):
        with suppress(OSError), locked(folder, os.O_RDONLY, fcntl.LOCK_EX | fcntl.LOCK_NB):
            status = os.lstat(folder)
            if status.st_uid == os.getuid() and (
                os.listdir(folder) or status.st_mtime < time.time() - _TIME_TO_LOCK_SECS
            ):
                shutil.rmtree(folder)
