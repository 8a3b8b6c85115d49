"""Time each interface beside Polars, as whole processes that take turns, and check what each one wrote."""

import argparse
import compileall
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import buckets
import formats
import history
import jobs
import measure
import pipelines
import reference

HERE = Path(__file__).resolve().parent
CORPORA = {"links": 2_000_000, "products": 500_000, "articles": 50_000}
PARTS = [*CORPORA, "jobs", "formats", "buckets", "history", "pipelines", "huge"]
PEER = "Polars"

_STAGE = [sys.executable, HERE / "stage.py"]
_FOLDERS = ["--input-folder", "in", "--output-folder", "out"]
_COMMAND = [Path(sys.executable).with_name("issuary"), "dedupe", "in", "--to", "out", "--id", "url", "--slots", "10"]
CONTENDERS = {
    PEER: [sys.executable, HERE / "polars_dedupe.py", "in", "out", "--stamp"],
    "`issuary dedupe --stamp`": [*_COMMAND, "--stamp"],
    "issuer with `id_field`": [*_STAGE, "declared", *_FOLDERS],
    "issuer with `build_item_id`": [*_STAGE, "hooks", *_FOLDERS],
    "the same with `parallel_workers`": [*_STAGE, "parallel", *_FOLDERS],
}


def make_corpus(work: Path, shape: str, records: int) -> tuple[Path, dict]:
    corpus = work / f"{shape}-{records}"
    facts_file = corpus.with_suffix(".json")
    if not facts_file.exists():
        print(f"Making {corpus} and its reference", file=sys.stderr)
        command = [sys.executable, HERE / "make_corpus.py", corpus, "--shape", shape, "--records", str(records)]
        facts = json.loads(subprocess.check_output(command))
        facts_file.write_text(json.dumps(facts | {"digests": reference.expected(corpus)}))
    return corpus, json.loads(facts_file.read_text())


def check(name: str, output: Path, facts: dict) -> None:
    if name in CONTENDERS and name != PEER:
        right = reference.found(output) == facts["digests"]
    else:
        right = reference.line_count(output) == facts["unique"]
    if not right:
        raise SystemExit(f"{name} wrote the wrong records in {output}")


def compare(work: Path, corpus: Path, facts: dict, contenders: dict, rounds: int) -> None:
    megabytes, sizes, times = {}, {}, {name: [] for name in contenders}
    # Watching memory takes time, so it has a run of its own, which is also the warm-up and the one that is checked.
    for name, command in contenders.items():
        folder = measure.fresh_folder(work, corpus)
        megabytes[name] = measure.peak_megabytes(command, folder)
        sizes[name] = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
        check(name, folder / "out", facts)
    for number in range(rounds):
        for name, command in contenders.items():
            if name in CONTENDERS or not number:
                times[name].append(measure.seconds(command, measure.fresh_folder(work, corpus)))
    for name in contenders:
        ratios = [peer / own for peer, own in zip(times[PEER], times[name], strict=False)]
        print(
            f"| {corpus.name.replace('-', ', ')} | {name} | {statistics.median(times[name]):.2f} "
            f"| {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) "
            f"| {megabytes[name]:,.0f} | {sizes[name] / sizes[PEER]:.0%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="a factor for the number of records")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=HERE.parent / "build" / "benchmark")
    parser.add_argument("--incumbent", metavar="PYTHON", help="an interpreter with shub-workflow, to time on products")
    args = parser.parse_args()

    work = args.work.resolve()
    # As pip does for an installed package, Polars included. An editable install has no bytecode yet.
    compileall.compile_dir(HERE.parent / "src", quiet=1)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", end=", ")
    print(f"Polars {version('polars')}\n")
    if set(args.parts) & set(CORPORA):
        print("| Corpus | Interface | Seconds | Speed against Polars | Memory, MB | Output size |")
        print("|---|---|--:|--:|--:|--:|")
    incumbent = args.incumbent and os.path.abspath(args.incumbent)

    def corpus(shape: str) -> tuple[Path, dict]:
        return make_corpus(work, shape, int(CORPORA[shape] * args.scale))

    for shape in [part for part in args.parts if part in CORPORA]:
        contenders = dict(CONTENDERS)
        if incumbent and shape == "products":
            contenders["shub-workflow"] = [incumbent, HERE / "incumbent_stage.py", "in", "out"]
        compare(work, *corpus(shape), contenders, args.rounds)
    if "jobs" in args.parts:
        jobs.compare(work, *corpus("products"), CONTENDERS["issuer with `id_field`"], args.rounds, incumbent)
    if "formats" in args.parts:
        formats.compare(work, *corpus("products"), [*_COMMAND, "--stamp"], args.rounds)
    if "buckets" in args.parts:
        buckets.compare(work, *corpus("products"), [*_STAGE, "declared"], args.rounds)
    if "history" in args.parts:
        history.compare(work, corpus("products"), corpus("links"), args.scale, args.rounds)
    if "pipelines" in args.parts:
        pipelines.compare(work, args.rounds)
    if "huge" in args.parts:
        pipelines.huge_delivery(work, corpus("articles")[0], args.scale)
    shutil.rmtree(work / "run", ignore_errors=True)


if __name__ == "__main__":
    main()
