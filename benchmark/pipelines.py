"""Chains of stages under `issuary up`, how long `status` takes, and the memory of one huge delivery."""

import gzip
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import measure
import polars as pl
from contenders import HERE, ISSUARY
from corpora import Corpus

STAGE = """from shub_workflow.issuer import IssuerScriptWithFileSystemInput
class Stage(IssuerScriptWithFileSystemInput):
    id_field = "url"
Stage().run()
"""
ENTRY = '[[stage]]\nscript = "stage.py"\nname = "to-{1}"\nargs = ["--input-folder", "{0}", "--output-folder", "{1}"]\n'
STARTER = HERE.parent / "src" / "issuary" / "_pipeline" / "starter"
EXAMPLE_STAGES = {"filter": "", "deduplicator": "slots = 4", "balancer": "", "delivery": ""}
HUGE_BYTES = 5 * 10**9


@contextmanager
def project(folder: Path, entries: str):
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "a").mkdir(parents=True)
    (folder / "stage.py").write_text(STAGE)
    (folder / "pipeline.toml").write_text(entries)
    yield folder
    shutil.rmtree(folder)


def crossing_seconds(work: Path, rounds: int) -> list[float]:
    times, chain = [], "".join(ENTRY.format(*pair) for pair in ("ab", "bc", "cd"))
    with (
        project(work / "pipeline", chain) as root,
        subprocess.Popen([ISSUARY, "up"], cwd=root, stdout=subprocess.DEVNULL) as up,
    ):
        time.sleep(3)
        for number in range(rounds):
            time.sleep(1.37)  # Out of step with the stages' polling.
            began = time.perf_counter()
            (root / "a" / f"{number}.jl").write_text(f'{{"url": {number}, "source": "s"}}\n')
            while len(list(root.glob("d/*"))) <= number and up.poll() is None:
                time.sleep(0.01)
            times.append(time.perf_counter() - began)
        up.terminate()
    return times


def status_seconds(work: Path, rounds: int) -> float:
    with project(work / "pipeline", ENTRY.format("a", "b") + "slots = 100\n") as root:
        for slot in range(100):
            (root / "a" / f"{slot}_a.jl").write_text('{"url": 1}\n')
            folders = ["--input-folder", "a", "--output-folder", "b", "--input-slot", str(slot)]
            subprocess.run([sys.executable, "stage.py", *folders], cwd=root, check=True)
        return statistics.median(measure.seconds([ISSUARY, "status"], root) for _ in range(rounds))


def compare(work: Path, rounds: int) -> None:
    times = crossing_seconds(work, 2 * rounds)
    print("\n| Pipelines | Seconds |\n|---|--:|")
    print(f"| A record crosses three idle local stages | {statistics.median(times):.2f} (at most {max(times):.2f}) |")
    print(f"| `issuary status` over 100 instances | {status_seconds(work, rounds):.2f} |")


def example_seconds(work: Path, crawled: Corpus, extension: str, issuary: Path = ISSUARY) -> float:
    """The file stages of `issuary init`, with the filter and the delivery in `chain/`, and this format between them."""
    folder = measure.fresh_folder(work, crawled.folder)
    (folder / "work").mkdir()
    (folder / "in").rename(folder / "work" / "crawled")
    entries = []
    for name, more in EXAMPLE_STAGES.items():
        own = HERE / "chain" / f"{name}.py"
        script = (own if own.exists() else STARTER / own.name).read_text()
        setting = "" if name == "delivery" else f"    output_format = {extension!r}\n"
        (folder / f"{name}.py").write_text(script.replace("    id_field =", f"{setting}    id_field ="))
        entries.append(f'[[stage]]\nscript = "{name}.py"\n{more}\n')
    (folder / "pipeline.toml").write_text("".join(entries))
    seconds = measure.seconds([issuary, "up", "--until-idle"], folder)
    skus = pl.read_parquet(folder / "delivery" / "*.parquet")["sku"]
    if not len(skus) == skus.n_unique() == crawled.facts["unique"]:
        raise SystemExit(f"The wrong records are in {folder}")
    return seconds


def example_chain(work: Path, crawled: Corpus, rounds: int) -> None:
    print(f"\n| Four file stages on {crawled.facts['records']:,} products | Seconds |\n|---|--:|")
    for extension in ("jl.gz", "jl.zst"):
        times = [example_seconds(work, crawled, extension) for _ in range(rounds)]
        print(f"| With {extension} between them | {statistics.median(times):.2f} |", flush=True)


def huge_delivery(work: Path, articles: Path, scale: float) -> None:
    """Articles, again and again under other ids, into one file."""
    print("\n| One file as | Records, GB | Memory, MB |\n|---|--:|--:|")
    (source := work / "huge").mkdir(exist_ok=True)
    size = 0
    with open(source / "all.jl", "wb") as file:
        while size < HUGE_BYTES * scale:
            for path in articles.iterdir():
                size += file.write(gzip.decompress(path.read_bytes()).replace(b'"url": "', b'"url": "%d' % size))
    for extension in ("jl.gz", "csv", "parquet"):
        options = ["--id", "url", "--id", "title", "--mix-sources", "--batch-size", str(10**12), "--format", extension]
        folder = measure.fresh_folder(work, source)
        megabytes = measure.watched([ISSUARY, "dedupe", "in", "--to", "out", "--manifest", *options], folder).megabytes
        (_,) = folder.glob(f"out/*.{extension}")
        print(f"| {extension} | {size / 1e9:.1f} | {megabytes:.0f} |", flush=True)
    shutil.rmtree(source)
