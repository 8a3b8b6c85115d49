"""The command on ten times the input, and on one core."""

import statistics
from pathlib import Path

import comparison
import contenders
import measure
from corpora import Corpora
from job import Job

TIMES = 10
COMMAND = contenders.command("command", Job())
# Polars holds all the records, which is more than 20 GB for the other two.
PEER, FITS_THE_PEER = "polars-text", "links"


def tenfold(scratch: Path, corpora: Corpora, names: list[str], rounds: int) -> None:
    print("\n| Ten times | Contender | Seconds | Against the usual size | Memory, MB |\n|---|---|--:|--:|--:|")
    for name in names:
        usual, large = corpora.get(name), corpora.repeated(name, TIMES)
        for who in ["command", *([PEER] if name == FITS_THE_PEER else [])]:
            command = contenders.command(who, Job())
            short = [measure.seconds(command, measure.fresh_folder(scratch, usual.folder)) for _ in range(rounds)]
            measure.into_page_cache(large.folder)
            long = comparison.checked_run(scratch, large, who, command)
            cells = f"{long.seconds:.1f} | {long.seconds / statistics.median(short):.1f}x | {long.megabytes:,.0f}"
            print(f"| {name}, {large.facts['records']:,} | {contenders.TITLES[who]} | {cells} |", flush=True)


def cores(scratch: Path, corpora: Corpora, names: list[str], rounds: int) -> None:
    def timed(number: int) -> float:
        folder = measure.fresh_folder(scratch, corpus.folder)
        with measure.on_cores(number):
            seconds = measure.seconds(COMMAND, folder)
        if number not in checked:
            contenders.check("command", folder / "out", corpus.facts)
            checked.add(number)
        return seconds

    print("\n| Corpus | One core, s | Two cores, s | Gain | Owner's share of CPU time | Its main thread's |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        corpus, checked = corpora.get(name), set()
        with measure.on_cores(2):
            owner, main_thread = measure.owner_shares(COMMAND, measure.fresh_folder(scratch, corpus.folder))
        one, two = zip(*[(timed(1), timed(2)) for _ in range(rounds)], strict=True)
        times = f"{statistics.median(one):.2f} | {statistics.median(two):.2f} | {measure.ratio(one, two):.2f}x"
        print(f"| {name} | {times} | {owner:.0%} | {main_thread:.0%} |", flush=True)
