"""What a long history costs."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import buckets
import contenders
import measure
import numpy as np
import polars as pl
import reference
from corpora import Corpora
from history_stage import DAYS
from job import Job

from issuary._formats.compression import encoded

STAGE = [sys.executable, Path(__file__).resolve().parent / "history_stage.py"]
SIZES = (2_000_000, 20_000_000, 200_000_000)
NEW_IDS = 10_000_000


@contextmanager
def memory_cap(size: int):
    """A command prefix that caps memory and page cache together, or None without a control group of our own."""
    group = None
    with suppress(OSError, StopIteration):
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        _, kind, own = next(line for wanted in ("memory", "") for line in lines if line[1] == wanted)
        folder = Path("/sys/fs/cgroup", kind, own.lstrip("/"), f"issuary-benchmark-{os.getpid()}")
        folder.mkdir()
        try:
            with open(folder / ("memory.limit_in_bytes" if kind else "memory.max"), "r+") as limit:
                limit.write(str(size))
            group = folder
        except OSError:
            folder.rmdir()
    try:
        yield group and ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        if group:
            group.rmdir()


def drop_from_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def new_ids(folder: Path, count: int) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for start in range(0, count, 100_000):
        lines = b"".join(
            b'{"url": "%d/%d"}\n' % (count, number) for number in range(start, min(count, start + 100_000))
        )
        (folder / f"{start:09}.jl.gz").write_bytes(encoded(lines, "gz"))
    return folder


def invent_history(work: Path, size: int) -> tuple[Path, float]:
    """A state that remembers so many ids, and the longest step of making it."""
    folder = measure.fresh_folder(work, new_ids(work / "one", 1))
    longest = float(subprocess.check_output([*STAGE, "--invent", str(size)], cwd=folder))
    shutil.rmtree(state := work / "state", ignore_errors=True)
    (folder / "out.state").rename(state)
    return state, longest


def daily_job(work: Path, corpora: Corpora, rounds: int) -> None:
    """The usual job against 30 days of history, beside Polars with as many hashes of its own."""
    size, rng = int(SIZES[-1] * corpora.scale), np.random.default_rng(1)
    state, _ = invent_history(work, size)
    (hashes := work / "hashes").mkdir()
    for day in range(DAYS):
        columns = {name: rng.integers(0, 2**64, size // DAYS, np.uint64) for name in ("high", "low")}
        pl.DataFrame(columns).write_parquet(hashes / f"{day:02}.parquet", compression="uncompressed")
    peer = contenders.command("polars-text", Job(remembers_ids=True))
    entries = {"polars-text": (peer, hashes, "history"), "id_field": (STAGE, state, "out.state")}

    print(f"\n| With {size:,} ids of history | Polars, s | MB | Issuary, s | MB | Speed |\n|---|--:|--:|--:|--:|--:|")
    for name in ("links", "products"):
        corpus, usages = corpora.get(name), {who: [] for who in entries}
        for who, (command, history, place) in [*entries.items()] * rounds:
            shutil.copytree(
                history, (folder := measure.fresh_folder(work, corpus.folder)) / place, copy_function=os.link
            )
            usages[who].append(measure.watched(command, folder, with_mapped_files=False))
            contenders.check(who, folder / "out", corpus.facts)
        theirs, ours = ([usage.seconds for usage in own] for own in usages.values())
        cells = (
            f"{statistics.median(u.seconds for u in own):.2f} | {own[0].megabytes:,.0f} |" for own in usages.values()
        )
        print(f"| {corpus.facts['records']:,} {name} |", *cells, f"{measure.ratio(theirs, ours):.2f}x |", flush=True)
    shutil.rmtree(state)
    shutil.rmtree(hashes)


def figures(work: Path, size: int, products: Path, facts: dict, many: Path, rounds: int) -> dict[str, str]:
    (state, longest), one = invent_history(work, size), work / "one"

    def with_history(corpus: Path) -> Path:
        folder = measure.fresh_folder(work, corpus)
        shutil.copytree(state, folder / "out.state", copy_function=os.link)
        return folder

    def timed(folder: Path, prefix=()) -> float:
        seconds = measure.seconds([*prefix, *STAGE], folder)
        if reference.line_count(folder / "out") != facts["unique"]:
            raise SystemExit(f"The stage wrote the wrong number of records in {folder}")
        return seconds

    def timed_cold(prefix: list) -> float:
        drop_from_page_cache(folder := with_history(products))
        return timed(folder, prefix)

    found = {"Stored bytes per id": f"{sum(path.stat().st_size for path in state.glob('*/ids/*')) / size:.2f}"}
    found["Longest step of 250,000 ids and a commit, s"] = f"{longest:.2f}"
    measure.seconds(STAGE, folder := with_history(many))
    found["False duplicates among the new ids"] = str(reference.line_count(many) - reference.line_count(folder / "out"))
    megabytes = measure.watched(STAGE, with_history(products), with_mapped_files=False).megabytes
    found["Memory that cannot be reclaimed, MB"] = f"{megabytes:.0f}"
    restarts = [measure.seconds(STAGE, with_history(one)) for _ in range(rounds)]
    found["Restart from local disk, s"] = f"{statistics.median(restarts):.2f}"
    with buckets.bucket_holding(state, "out.state"):
        found["Restart from a bucket, s"] = f"{measure.seconds([*STAGE, *buckets.FOLDERS], work):.2f}"
    pairs = [(timed(measure.fresh_folder(work, products)), timed(with_history(products))) for _ in range(rounds)]
    empty, full = zip(*pairs, strict=True)
    found["Speed on products, against an empty history"] = f"{measure.ratio(empty, full):.0%}"
    with memory_cap(10**9) as prefix:
        capped = prefix and f"{measure.ratio(empty, [timed_cold(prefix) for _ in range(rounds)]):.0%}"
    found["The same within 1 GB, from a cold page cache"] = capped or "no cap here"
    shutil.rmtree(state)
    return found


def compare(work: Path, products: tuple[Path, dict], links: tuple[Path, dict], scale: float, rounds: int) -> None:
    many, sizes = new_ids(work / "many", int(NEW_IDS * scale)), [int(size * scale) for size in SIZES]
    columns = [figures(work, size, *products, many, rounds) for size in sizes]
    print("\n| Remembered ids |", *(f"{size:,} |" for size in sizes), "\n|---|--:|--:|--:|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]} |" for column in columns))
    print(f"\nA first load from plain batch files: {ids_loaded_a_second(work, *links, rounds):,.0f} ids a second")


def ids_loaded_a_second(work: Path, corpus: Path, facts: dict, rounds: int) -> float:
    def timed() -> float:
        folder = measure.fresh_folder(work, work / "one")
        (folder / "earlier").mkdir()
        for number, path in enumerate(corpus.iterdir()):
            shutil.copyfile(path, folder / "earlier" / f"{number}.jl.gz")  # As of today, whatever its name said.
        seconds = measure.seconds([*STAGE, "--load", "earlier"], folder)
        (head,) = folder.glob("out.state/*/head.json")
        if sum(segment["count"] for segment in json.loads(head.read_text())["loaded_ids"]) < facts["unique"]:
            raise SystemExit(f"The stage in {folder} did not load all the ids")
        return seconds

    return facts["records"] / statistics.median(timed() for _ in range(rounds))
