"""The time and the memory of whole processes."""

import os
import shutil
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


def peak_megabytes(command: list, folder: Path) -> float:
    """The resident memory of the process and its children, added up, so pages that they share count for each."""
    process, log = _start(command, folder)
    parent, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in [parent, *parent.children(recursive=True)]))
        time.sleep(0.01)
    _finish(process, log)
    return peak / 1e6
