"""Which local files some program has open for writing."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys

_PATHS_PER_CALL = 500


def being_written(paths: list[str]) -> set[str]:
    answers = {path: _ask_kernel(path) for path in paths}
    unknown = [path for path, answer in answers.items() if answer is None]
    busy = {path for path, answer in answers.items() if answer}
    if unknown and (lsof := shutil.which("lsof")):
        for start in range(0, len(unknown), _PATHS_PER_CALL):
            busy |= _ask_lsof(lsof, unknown[start : start + _PATHS_PER_CALL])
    return busy


def _ask_kernel(path: str) -> bool | None:
    """Whether a file is open for writing, or None if the kernel does not say.

    Linux refuses a read lease on such a file. Only the file's owner may ask for a lease.
    """
    if sys.platform != "linux":
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that arrives during the lease has us signalled, and the default signal would kill us.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False


def _ask_lsof(lsof: str, paths: list[str]) -> set[str]:
    by_inode = {}
    for path in paths:
        try:
            by_inode[os.stat(path).st_ino] = path
        except OSError:
            continue
    if not by_inode:
        return set()
    # One field a line: each open file gives its access mode (a), and later its inode (i).
    report = subprocess.run([lsof, "-w", "-n", "-F", "ai", "--", *by_inode.values()], capture_output=True, check=False)
    busy = set()
    writing = False
    for field in report.stdout.splitlines():
        if field.startswith(b"a"):
            writing = field in (b"aw", b"au")
        elif field.startswith(b"i") and writing and int(field[1:]) in by_inode:
            busy.add(by_inode[int(field[1:])])
    return busy
