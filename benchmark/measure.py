"""The time and the memory of whole processes."""

import os
import re
import shutil
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil


def _finish(process: subprocess.Popen, log: Path) -> None:
    if process.wait():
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


def peak_megabytes(command: list, folder: Path, with_mapped_files: bool = True) -> float:
    """The resident memory of the process and its children, added up, so pages that they share count for each."""
    process, log = _start(command, folder)
    parent, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            family = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(_bytes_of(member, with_mapped_files) for member in family))
        time.sleep(0.01)
    _finish(process, log)
    return peak / 1e6
