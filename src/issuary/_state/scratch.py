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
            folder = held.enter_context(temporary_folder(layout.scratch_root))
        else:
            folder = os.path.join(layout.folder, "scratch")
            shutil.rmtree(folder, ignore_errors=True)
            with disk_errors("create", folder):
                os.makedirs(folder, exist_ok=True)
            held.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def temporary_folder(root: str | None = None, is_hidden: bool = False) -> Iterator[str]:
    """Yield a new folder, and remove it afterwards. Also remove those that killed runs left beside it.

    Without a `root`, it is in the system's temporary folder.
    """
    root = root or tempfile.gettempdir()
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
            if may_be_left_over(folder, _TIME_TO_LOCK_SECS):
                shutil.rmtree(folder)


def may_be_left_over(folder: str, time_to_lock_secs: float) -> bool:
    """Whether a folder is this user's, and its maker has had the time to lock it. An empty one may be just made."""
    status = os.lstat(folder)
    return status.st_uid == os.getuid() and (
        bool(os.listdir(folder)) or status.st_mtime < time.time() - time_to_lock_secs
    )
