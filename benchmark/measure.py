"""The time and the memory of whole processes."""

import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event
from typing import NamedTuple

import psutil

FINISHED = (0, 3)  # The second is the command's status when it has rejected records.


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def _finish(process: subprocess.Popen, log: Path) -> None:
    if process.wait() not in FINISHED:
        raise SystemExit(f"{' '.join(map(str, process.args))} failed:\n{log.read_text()}")


def _start(command: list, folder: Path) -> tuple[subprocess.Popen, Path]:
    log = folder / "log"
    with log.open("w") as file:
        return subprocess.Popen(command, cwd=folder, stdout=file, stderr=file), log


def fresh_folder(work: Path, corpus: Path) -> Path:
    """Issuers delete what they read, so each run gets links to the corpus. No run pays for an earlier one's writes."""
    folder = work / "run"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(corpus, folder / "in", copy_function=os.link)
    os.sync()
    return folder


def into_page_cache(corpus: Path) -> None:
    """So that the first contender does not pay for the disk alone."""
    for path in corpus.iterdir():
        with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere)


def seconds(command: list, folder: Path) -> float:
    began = time.perf_counter()
    _finish(*_start(command, folder))
    return time.perf_counter() - began


def ratio(others: list[float], own: list[float]) -> float:
    """The median of how many times as fast `own` was, round by round."""
    return statistics.median(other / mine for other, mine in zip(others, own, strict=False))


def _bytes_of(process: psutil.Process, with_mapped_files: bool) -> int:
    if with_mapped_files:
        return process.memory_info().rss
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)))


def _peak_bytes(process: subprocess.Popen, ended: Event, with_mapped_files: bool) -> int:
    family, peak = [parent := psutil.Process(process.pid)], 0
    for tick in count(1):
        with suppress(psutil.Error, OSError):
            if tick % 10 == 0:  # Finding children costs far more than asking for their size.
                family = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(_bytes_of(member, with_mapped_files) for member in family))
        if ended.wait(0.01):
            break
    return peak


def watched(command: list, folder: Path, with_mapped_files: bool = True) -> Usage:
    """Memory is the resident size of the process and its children, added up, so pages they share count for each."""
    began, ended = time.perf_counter(), Event()
    process, log = _start(command, folder)
    with ThreadPoolExecutor(1) as watcher:
        peak = watcher.submit(_peak_bytes, process, ended, with_mapped_files)
        try:
            _finish(process, log)
        finally:
            ended.set()
        return Usage(time.perf_counter() - began, peak.result() / 1e6)


def owner_shares(command: list, folder: Path) -> tuple[float, float]:
    """The parts of all CPU time that the first process used, and its main thread alone. Linux only."""
    process, log = _start(command, folder)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # Until it is reaped, its totals can be read.
    times = psutil.Process(process.pid).cpu_times()
    (main,) = psutil.Process(process.pid).threads()
    _finish(process, log)
    own = times.user + times.system
    total = own + times.children_user + times.children_system
    return own / total, (main.user_time + main.system_time) / total


@contextmanager
def on_cores(number: int) -> Iterator[None]:
    """Holds the processes that start meanwhile to that many cores. Linux only."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:number])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
