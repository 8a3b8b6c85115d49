"""Contenders take turns at one input."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import contenders
import measure
from contenders import PEERS, TITLES
from corpora import Corpus

HEADER = """
| Input | Contender | Seconds | Speed against the fastest peer | Against Polars | Memory, MB | Output size |
|---|---|--:|--:|--:|--:|--:|"""
QUICK, SLOW = 1, 6  # Seconds.


class Result(NamedTuple):
    times: list[float]
    megabytes: float
    output_bytes: int

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def checked_run(scratch: Path, corpus: Corpus, name: str, command: list) -> Result:
    usage = measure.watched(command, folder := measure.fresh_folder(scratch, corpus.folder))
    contenders.check(name, folder / "out", corpus.facts)
    size = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
    return Result([usage.seconds], usage.megabytes, size)


def _fastest_peer(results: dict[str, Result]) -> Result | None:
    return min((results[name] for name in PEERS if name in results), key=lambda peer: peer.seconds, default=None)


def on_a_corpus(first_round: dict[str, Result]) -> list[str]:
    """Who runs again. The others are far behind."""
    peer = _fastest_peer(first_round)
    return [name for name, own in first_round.items() if name not in ("duckdb", "incumbent") or own is peer]


def on_a_variation(first_round: dict[str, Result]) -> list[str]:
    """Who runs again. There are too many variations for all to."""
    peer = _fastest_peer(first_round)
    return [
        name for name, own in first_round.items() if own.seconds < (SLOW if name == "command" or own is peer else QUICK)
    ]


def race(scratch: Path, corpus: Corpus, commands: dict, rounds: int, who_goes_on: Callable) -> dict[str, Result]:
    """The first round is also the one whose memory is watched and whose output is checked."""
    measure.into_page_cache(corpus.folder)
    results = {name: checked_run(scratch, corpus, name, command) for name, command in commands.items()}
    for name in who_goes_on(results) * (rounds - 1):
        results[name].times.append(measure.seconds(commands[name], measure.fresh_folder(scratch, corpus.folder)))
    return results


def _speed(own: Result, peer: Result | None) -> str:
    if peer is None or peer is own:
        return ""
    ratios = [theirs / ours for theirs, ours in zip(peer.times, own.times, strict=False)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}x{spread}"


def print_rows(title: str, results: dict[str, Result], obstacles: dict[str, str]) -> None:
    peer, polars = _fastest_peer(results), results.get("polars")
    for name in TITLES:
        if own := results.get(name):
            usual = f"{measure.ratio(polars.times, own.times):.2f}x" if polars else ""
            size = f"{own.output_bytes / peer.output_bytes:.0%}" if peer else ""
            cells = f"{own.seconds:.2f} | {_speed(own, peer)} | {usual} | {own.megabytes:,.0f} | {size}"
            print(f"| {title} | {TITLES[name]} | {cells} |", flush=True)
        elif name in obstacles:
            print(f"| {title} | {TITLES[name]} | {obstacles[name]} | | | | |")
