"""The functions of `import issuary` beside the command. `function_caller.py` is the program that is timed."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import changes
import measure
from contenders import HERE
from corpora import Corpora

SIZES = (1_000, 500_000)
INPUTS = {
    "path": "A path, from a plain script",
    "threads": "A path, from a process with threads",
    "dicts": "A list of dicts",
    "pandas": "pandas",
    "polars": "Polars",
}
WAYS = ("function", "command")


def timed(folder: Path, job: str, kind: str, way: str) -> dict:
    """The seconds that one call took in its own process, and its counts."""
    program = [sys.executable, HERE / "function_caller.py", job, kind, way]
    return json.loads(subprocess.run(program, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


def race(work: Path, crawl: Path, state: Path | None, kind: str, expected: dict, rounds: int) -> str:
    """The cells of a row. With a `state` the job is `changes`, and otherwise `dedupe`."""
    times: dict[str, list[float]] = {way: [] for way in WAYS}
    for way in WAYS * rounds:
        outcome = timed(changes.with_state(work, crawl, state), "changes" if state else "dedupe", kind, way)
        if not expected.items() <= outcome.items():
            raise SystemExit(f"The {way} counted {outcome} for {kind}, and not {expected}")
        times[way].append(outcome["seconds"])
    medians = " | ".join(f"{statistics.median(times[way]):.2f}" for way in WAYS)
    return f"{medians} | {measure.ratio(times['command'], times['function']):.2f}x"


def first_state(work: Path, crawl: Path, kind: str) -> Path:
    """The state after a first day that came by the same route, as it would for a user."""
    timed(folder := measure.fresh_folder(work, crawl), "changes", kind, "function")
    return (folder / "state").rename(work / "first-state")


def compare(work: Path, corpora: Corpora, rounds: int) -> None:
    print("\n| Work | Input | The function, s | The command, s | Of the command's speed |\n|---|---|--:|--:|--:|")
    for count in (max(100, int(size * corpora.scale)) for size in SIZES):
        first, second = changes.two_days(corpora.work, "products", count)
        measure.into_page_cache(second)
        for kind, title in INPUTS.items():
            cells = race(work, second, None, kind, {"written": count}, rounds)
            print(f"| `dedupe` of {count:,} products | {title} | {cells} |", flush=True)
        for kind, title in INPUTS.items():
            state = first_state(work, first, kind)
            cells = race(work, second, state, kind, {"new": count // 50, "changed": count // 20}, rounds)
            print(f"| A later day of {count:,} products | {title} | {cells} |", flush=True)
            shutil.rmtree(state)
