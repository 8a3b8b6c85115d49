"""Changes, snapshots, choosing among repeats, and checks."""

import json
import os
import random
import shutil
import statistics
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import deflate
import make_corpus
import measure
import reference
from contenders import HERE, ISSUARY
from corpora import Corpora

SIZES = [("products", 500_000), ("products", 5_000_000), ("links", 20_000_000)]
BASE_RECORDS, PER_FILE = 500_000, 10_000
PEERS = ("polars", "duckdb")
CHANGES = [ISSUARY, "changes", "in", "--to", "out", "--id", "url", "--mix-sources", "--state-folder", "state"]
DEDUPE = [ISSUARY, "dedupe", "in", "--to", "out", "--id", "url", "--mix-sources"]
SCHEMA = {
    "required": ["url", "title", "price"],
    "properties": {
        "url": {"type": "string", "pattern": "^https://"},
        "title": {"type": "string", "minLength": 1},
        "source": {"enum": list(make_corpus.SOURCES)},
        "crawled_at": {"type": "string", "format": "date-time"},
        "price": {"type": "number", "minimum": 0},
        "in_stock": {"type": "boolean"},
        "brand": {"type": ["string", "null"]},
        "breadcrumbs": {"type": "array", "items": {"type": "string"}},
        "rating": {"type": "object", "required": ["value"]},
        "description": {"type": "string"},
    },
}


def first_day(shape: str, count: int) -> list[bytes]:
    return [json.dumps(record).encode() + b"\n" for record in make_corpus.crawl(shape, count, 0, 20)]


def next_day(lines: list[bytes], day: int) -> list[bytes]:
    """5% have changed, 2% have gone and 2% are new. The order is another, which is the worst case for a store."""
    rng, lines = random.Random(day), lines.copy()
    rng.shuffle(lines)
    changed, replaced = len(lines) // 20, len(lines) // 50
    lines[:changed] = [line.replace(b'"title": "', b'"title": "%d ' % day) for line in lines[:changed]]
    lines[-replaced:] = [line.replace(b'", "title"', b'-%d", "title"' % day, 1) for line in lines[-replaced:]]
    rng.shuffle(lines)
    return lines


def write_crawl(folder: Path, lines: list[bytes], copies: int = 1, day: int = 0) -> None:
    """Each copy has URLs of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(lines), PER_FILE):
        content = b"".join(lines[start : start + PER_FILE])
        for copy in range(copies):
            packed = deflate.gzip_compress(content.replace(b".example/p/", b".example/%d/" % copy), 1)
            (folder / f"{day}-{start:07}-{copy:02}.jl.gz").write_bytes(packed)


def two_days(work: Path, shape: str, count: int) -> tuple[Path, Path]:
    """They are made once."""
    days = tuple(work / f"changes-{shape}-{count}" / f"day-{day}" for day in (0, 1))
    if not (done := days[0].with_name("done")).exists():
        lines = first_day(shape, min(count, BASE_RECORDS))
        write_crawl(days[0], lines, count // len(lines))
        write_crawl(days[1], next_day(lines, 1), count // len(lines), 1)
        done.touch()
    return days


def delivered(folder: Path) -> Iterator[bytes]:
    return chain.from_iterable(map(reference.lines_of, sorted((folder / "out").iterdir())))


def kinds_of_change(folder: Path) -> Counter:
    records = map(json.loads, delivered(folder))
    return Counter((record["_change"], *record.get("_previous", ())) for record in records)


def with_state(work: Path, crawl: Path, state: Path | None) -> Path:
    """No contender changes a stored file in place, so links will do."""
    folder = measure.fresh_folder(work, crawl)
    if state:
        shutil.copytree(state, folder / "state", copy_function=os.link)
    return folder


def race(
    title: str, work: Path, crawl: Path, commands: dict, is_right, rounds: int, states: dict | None = None
) -> dict:
    """Print a row, and return where each contender's state was put. The first round also watches memory."""
    times, megabytes, kept = {who: [] for who in commands}, {}, {}
    measure.into_page_cache(crawl)
    for number in range(rounds + 1 if rounds > 1 else 1):
        for who, command in commands.items():
            folder = with_state(work, crawl, states and states[who])
            usage = measure.Usage(measure.seconds(command, folder), 0) if number else measure.watched(command, folder)
            times[who] += [usage.seconds] * (number > 0 or rounds == 1)
            if not number:
                if not is_right(folder):
                    raise SystemExit(f"{who} left the wrong records in {folder}")
                megabytes[who] = usage.megabytes
                if (folder / "state").exists():
                    kept[who] = (folder / "state").rename(work / f"state-{os.urandom(4).hex()}")
    cells = " | ".join(f"{statistics.median(times[who]):.2f} s, {megabytes[who]:,.0f} MB" for who in commands)
    cells += " |" * (1 + len(PEERS) - len(commands))
    lead = min(measure.ratio(times[who], times["own"]) for who in PEERS if who in times)
    print(f"| {title} | {cells} | {lead:.2f}x |", flush=True)
    return kept


def contenders(own: list, job: str) -> dict:
    return {"own": own} | {peer: [sys.executable, HERE / "changes_peers.py", peer, job] for peer in PEERS}


def has_lines(count: int):
    return lambda folder: reference.line_count(min(folder.glob("out*"))) == count


def beside_peers(work: Path, corpora: Corpora, rounds: int) -> None:
    print("\n| Work | Issuary | Polars | DuckDB | Of the faster one's speed |\n|---|--:|--:|--:|--:|")
    for shape, full_count in SIZES:
        count, is_small = int(full_count * corpora.scale), full_count == BASE_RECORDS
        (first, second), turns, size = (
            two_days(corpora.work, shape, count),
            rounds if is_small else 1,
            f"{count:,} {shape}",
        )
        expected = {("new",): count // 50, ("gone",): count // 50, ("changed", "title"): count // 20}
        # DuckDB is the slower peer, and would take minutes on the large ones.
        changes = {who: line for who, line in contenders(CHANGES, "changes").items() if is_small or who != "duckdb"}
        states = race(f"The first day of {size}", work, first, changes, has_lines(count), turns)
        later = race(
            f"A later day of {size}",
            work,
            second,
            changes,
            lambda f, e=expected: kinds_of_change(f) == e,
            turns,
            states,
        )
        if is_small:
            snapshot = contenders([ISSUARY, "snapshot", "state", "--to", "out-now", "--mix-sources"], "snapshot")
            race(f"A snapshot of {size}", work, second, snapshot, has_lines(count), turns, later)
        for state in work.glob("state-*"):
            shutil.rmtree(state)
    folder, facts = corpora.get("products")
    best = contenders([*DEDUPE, "--keep-max", "price"], "best")
    race(f"`--keep-max` on {facts['records']:,} products", work, folder, best, has_lines(facts["unique"]), rounds)


def with_dlt(work: Path, corpora: Corpora, python: str) -> None:
    count, command = int(BASE_RECORDS * corpora.scale), [python, HERE / "changes_peers.py", "dlt", "changes"]
    first, second = two_days(corpora.work, "products", count)
    measure.seconds(command, folder := measure.fresh_folder(work, first))
    shutil.rmtree(folder / "in")
    shutil.copytree(second, folder / "in", copy_function=os.link)
    usage = measure.watched(command, folder)
    print(f"\ndlt's scd2 on a later day of {count:,} products: {usage.seconds:.1f} s, {usage.megabytes:,.0f} MB.")


def after_90_days(work: Path, scale: float) -> None:
    print("\n| After 90 days | State, MB | Its largest, MB | Snapshot in gzip, MB | Ratio |\n|---|--:|--:|--:|--:|")
    for shape, count in ("products", int(20_000 * scale)), ("links", int(50_000 * scale)):
        (folder := work / f"days-{shape}").mkdir()
        lines, sizes = first_day(shape, count), []
        for day in range(91):
            shutil.rmtree(folder / "in", ignore_errors=True)
            write_crawl(folder / "in", lines := next_day(lines, day) if day else lines, day=day)
            measure.seconds(CHANGES, folder)
            sizes.append(megabytes_in(folder / "state"))
        measure.seconds([ISSUARY, "snapshot", "state", "--to", "now"], folder)
        snapshot = megabytes_in(folder / "now")
        print(
            f"| {count:,} {shape} | {sizes[-1]:.1f} | {max(sizes):.1f} | {snapshot:.1f} | {sizes[-1] / snapshot:.2f} |"
        )


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def with_tracking(work: Path, links: Path) -> Path:
    """A third of the URLs have a query, and one in ten is in upper case."""
    lines = list(islice(chain.from_iterable(map(reference.lines_of, sorted(links.iterdir()))), 1_000_000))
    lines[::3] = [line.replace(b'", "title"', b'?utm_source=mail&size=2&colour=red", "title"') for line in lines[::3]]
    lines[::10] = [line.replace(b"https://www.", b"https://WWW.") for line in lines[::10]]
    write_crawl(work / "tracked", lines)
    return work / "tracked"


def costs(work: Path, corpora: Corpora, rounds: int) -> None:
    print("\n| With | Input | Seconds | Of the speed without it |\n|---|---|--:|--:|")
    (schema := work / "schema.json").write_text(json.dumps(SCHEMA))
    links, products = corpora.get("links").folder, corpora.get("products").folder
    unsampled = [sys.executable, "-c", WITHOUT_SAMPLES, *DEDUPE[1:]]
    for title, shown, crawl, options, plain in [
        ("`--clean-id url`", "links", links, ["--clean-id", "url"], DEDUPE),
        ("`--clean-id url`", "links, 40% to be rewritten", with_tracking(work, links), ["--clean-id", "url"], DEDUPE),
        ("`--schema`, ten fields", "products", products, ["--schema", schema], DEDUPE),
        ("Reports", "links", links, [], unsampled),
        ("Reports", "products", products, [], unsampled),
        ("Reports and `--check`", "products", products, ["--check"], unsampled),
    ]:
        pair = [*DEDUPE, *options], plain
        turns = [[measure.seconds(one, measure.fresh_folder(work, crawl)) for one in pair] for _ in range(rounds)]
        own, without = map(list, zip(*turns, strict=True))
        print(f"| {title} | {shown} | {statistics.median(own):.2f} | {measure.ratio(without, own):.0%} |", flush=True)


# With no sample there is no tally, and so no report.
WITHOUT_SAMPLES = """
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from issuary._cli.main import main
from issuary._rounds.columns.key_columns import SampleColumn
assert SampleColumn.compute
SampleColumn.compute = lambda *arguments: None
sys.exit(main())
"""


def compare(work: Path, corpora: Corpora, rounds: int, dlt: str | None) -> None:
    beside_peers(work, corpora, rounds)
    costs(work, corpora, rounds)
    after_90_days(work, corpora.scale)
    if dlt:
        with_dlt(work, corpora, dlt)
