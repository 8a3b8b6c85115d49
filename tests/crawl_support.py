"""Days of a shop, and the customer who gets its changes."""

import gzip
import json
import os
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from support import names, put

from issuary._cli.main import main


def products(numbers, **fields):
    """With various prices. A field that is given as a function gets each product's number."""
    numbers = range(numbers) if isinstance(numbers, int) else numbers
    return [
        {"sku": f"P{n}", "price": 10 + n % 37} | {name: v(n) if callable(v) else v for name, v in fields.items()}
        for n in numbers
    ]


def dearer(numbers, by=1, **fields):
    return products(numbers, price=lambda n: 10 + n % 37 + by, **fields)


def aged(path, days):
    os.utime(path, (then := time.time() - days * 86_400, then))
    return path


def take_changes(folder="out"):
    """The records that have been delivered, oldest first. Like a customer, it takes the files away."""
    paths = sorted(Path(folder).glob("*.jl.gz"), key=lambda path: path.stat().st_mtime_ns)
    records = [json.loads(line) for path in paths for line in gzip.decompress(path.read_bytes()).splitlines()]
    for path in paths:
        path.unlink()
    return records


def skus(records, change):
    return sorted(int(record["sku"][1:]) for record in records if record["_change"] == change)


class Day(NamedTuple):
    status: int
    counts: dict
    """Without the zeros."""
    records: list
    summary: str

    @property
    def gone(self):
        return skus(self.records, "gone")

    @property
    def prices(self):
        return {record["sku"]: record["price"] for record in self.records if record["_change"] != "gone"}


def command(*arguments):
    """The exit status, standard output and standard error."""
    with redirect_stdout(out := StringIO()), redirect_stderr(err := StringIO()):
        status = main(list(map(str, arguments)))
    return status, out.getvalue(), err.getvalue()


def changes(*arguments):
    ids = [] if "--id" in arguments else ["--id", "sku"]
    status, out, err = command("changes", *arguments, "--to", "out", *ids, "--json")
    counts = {name: count for name, count in json.loads(out or "{}").items() if count}
    return Day(status, counts, take_changes(), err)


def crawl(records, *options):
    """One more day, in a file of its own."""
    return changes(put(f"crawls/{len(names('crawls')) + 1}.jl", records), *options)


def release(*options, place="out"):
    status, out, _ = command("release", place, *options)
    return Day(status, {}, take_changes(), out)


def reports(place="out"):
    return json.loads(command("report", place, "--json")[1])


def verdicts(place="out"):
    """That of each source's last round."""
    return {report["source"]: report["verdict"] for report in reports(place)}


def snapshot(*options):
    status, out, _ = command("snapshot", "out", "--to", "now.jl", *options)
    assert status == 0, out
    return [json.loads(line) for line in Path("now.jl").read_text().splitlines()]
