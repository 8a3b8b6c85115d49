"""Time each interface beside its peers, as whole processes that take turns, and check what each one wrote."""

import argparse
import compileall
import itertools
import json
import os
import platform
import shutil
from importlib.metadata import version
from pathlib import Path

import addon
import buckets
import changes
import comparison
import contenders
import formats
import frontier
import functions
import history
import jobs
import managers
import pipelines
import scaling
import shell
import startup
from contenders import HERE, STAGE, TITLES
from corpora import USUAL_FORMAT, Corpora
from inputs import CORPORA, FEEDS, INPUTS, VARIATIONS
from job import Job

GROUPS = {"corpora": [*CORPORA], "inputs": [*VARIATIONS, *FEEDS], "scaling": ["tenfold", "cores", "startup"]}
OTHER_PARTS = [
    "jobs",
    "formats",
    "buckets",
    "history",
    "changes",
    "functions",
    "addon",
    "daily",
    "example",
    "pipelines",
    "huge",
    "frontier",
    "managers",
]
OTHER_PARTS += ["shell"]
FOR_THE_INCUMBENT = ("products", "small")  # It does some 5,000 records a second.
CODECS = {"jl.gz": "gzip", "jl.zst": "zstd", "jl": "plain"}
SHARE = 0.4  # Of the products, for the parts that would take too long with all.


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*GROUPS, *itertools.chain(*GROUPS.values()), *OTHER_PARTS]
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=[*GROUPS, *OTHER_PARTS], metavar="PART", help=", ".join(parts)
    )
    parser.add_argument("--contenders", nargs="+", choices=TITLES, default=[*TITLES], help="on corpora and inputs")
    parser.add_argument("--formats", nargs="+", choices=CODECS, default=[*CODECS], help="of the corpora")
    parser.add_argument("--shapes", nargs="+", choices=CORPORA, default=[*CORPORA], help="for tenfold and cores")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the number of records")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, default=HERE.parent / "build" / "benchmark", help="keeps the corpora")
    parser.add_argument("--incumbent", type=os.path.abspath, metavar="PYTHON", help="an interpreter with shub-workflow")
    parser.add_argument("--dlt", type=os.path.abspath, metavar="PYTHON", help="an interpreter with dlt[duckdb]")
    parser.add_argument("--feeds", type=Path, metavar="FOLDER", help="has the real feeds that inputs.py names")
    return parser.parse_args()


def compare(
    name: str, extension: str, scratch: Path, corpora: Corpora, args: argparse.Namespace
) -> dict[str, comparison.Result]:
    recipe, corpus = INPUTS[name], corpora.in_format(name, extension)
    job = recipe.job._replace(format=extension)
    has_incumbent = args.incumbent and name in FOR_THE_INCUMBENT and extension == USUAL_FORMAT
    entered = [who for who in args.contenders if who != "incumbent" or has_incumbent]
    obstacles = {who: reason for who in entered if (reason := contenders.obstacle(who, job))}
    commands = {who: contenders.command(who, job, args.incumbent) for who in entered if who not in obstacles}
    who_goes_on = comparison.on_a_corpus if name in CORPORA else comparison.on_a_variation
    results = comparison.race(scratch, corpus, commands, args.rounds, who_goes_on)
    size = f"{corpus.facts['records']:,} {recipe.shape}"
    title = f"{size}, {CODECS[extension]}" if name in CORPORA else f"{recipe.title}: {size}"
    comparison.print_rows(title, results, obstacles)
    return results


def compare_corpora(names: list[str], scratch: Path, corpora: Corpora, args: argparse.Namespace) -> None:
    print(comparison.HEADER)
    figures: dict[str, dict] = {CODECS[extension]: {} for extension in args.formats}
    for extension, name in itertools.product(args.formats, names):
        results = compare(name, extension, scratch, corpora, args)
        figures[CODECS[extension]][f"{corpora.get(name).facts['records']:,} {name}"] = {
            who: {"seconds": result.seconds, "megabytes": result.megabytes} for who, result in results.items()
        }
    (corpora.work / "speed.json").write_text(json.dumps(figures, indent=1))


def main() -> None:
    args = arguments()
    parts = [part for chosen in args.parts for part in GROUPS.get(chosen, [chosen])]
    corpora = Corpora(args.work.resolve(), args.scale, args.feeds)
    (scratch := corpora.work / f"scratch-{os.getpid()}").mkdir(parents=True)
    # As pip does for an installed package, the peers included. An editable install has no bytecode yet.
    compileall.compile_dir(HERE.parent / "src", quiet=1)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", end=", ")
    print(f"Polars {version('polars')}, DuckDB {version('duckdb')}")

    if names := [part for part in parts if part in CORPORA]:
        compare_corpora(names, scratch, corpora, args)
    if names := [part for part in parts if part in VARIATIONS or (part in FEEDS and args.feeds)]:
        print(comparison.HEADER)
        for name in names:
            compare(name, USUAL_FORMAT, scratch, corpora, args)
    if "tenfold" in parts:
        scaling.tenfold(scratch, corpora, args.shapes, args.rounds)
    if "cores" in parts:
        scaling.cores(scratch, corpora, args.shapes, args.rounds)
    if "startup" in parts:
        startup.compare(scratch, args.incumbent)
    if "jobs" in parts:
        file_stage = contenders.command("id_field", Job())
        jobs.compare(scratch, *corpora.get("products", SHARE), file_stage, args.rounds, args.incumbent)
    if "formats" in parts:
        formats.compare(scratch, corpora, SHARE, args.rounds)
    if "shell" in parts:
        shell.compare(scratch, corpora, args.rounds)
    if "buckets" in parts:
        buckets.compare(scratch, *corpora.get("products"), [*STAGE, "declared"], args.rounds)
    if "history" in parts:
        history.compare(scratch, corpora.get("products"), corpora.get("links"), args.scale, args.rounds)
    if "changes" in parts:
        changes.compare(scratch, corpora, args.rounds, args.dlt)
    if "functions" in parts:
        functions.compare(scratch, corpora, args.rounds)
    if "addon" in parts:
        addon.compare(scratch, rounds=args.rounds)
    if "daily" in parts:
        history.daily_job(scratch, corpora, args.rounds)
    if "example" in parts:
        pipelines.example_chain(scratch, corpora.get("crawled"), args.rounds)
    if "pipelines" in parts:
        pipelines.compare(scratch, args.rounds)
    if "huge" in parts:
        pipelines.huge_delivery(scratch, corpora.get("articles").folder, args.scale)
    if "frontier" in parts:
        frontier.fill(scratch, args.scale)
    if "managers" in parts:
        managers.compare(scratch, args.rounds, args.incumbent)
    shutil.rmtree(scratch)  # After a failure it stays, to be looked at.


if __name__ == "__main__":
    main()
