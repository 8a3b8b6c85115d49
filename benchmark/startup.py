"""How long `--help` takes."""

import statistics
import sys
from pathlib import Path

import measure
from contenders import HERE, ISSUARY
from jobs import local_cloud

ROUNDS = 9


def compare(scratch: Path, incumbent: str | None) -> None:
    script = HERE / "help_script.py"
    commands = {"`issuary`": [ISSUARY], "A script": [sys.executable, script]}
    if incumbent:
        commands["The script under shub-workflow"] = [incumbent, script]
    with local_cloud(scratch / "project"):  # shub-workflow wants a key even for this.
        turns = [[measure.seconds([*words, "--help"], scratch) for words in commands.values()] for _ in range(ROUNDS)]
    columns = list(zip(*turns, strict=True))
    print("\n| `--help` of | Seconds | Of shub-workflow's time |\n|---|--:|--:|")
    for name, times in zip(commands, columns, strict=True):
        share = f"{measure.ratio(times, columns[-1]):.0%}" if incumbent else ""
        print(f"| {name} | {statistics.median(times):.3f} | {share} |")
