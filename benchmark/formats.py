"""Products from and to each format, beside Polars doing the same conversion."""

import csv
import gzip
import io
import json
import statistics
import sys
from pathlib import Path

import measure
import polars as pl

from shub_workflow._formats.compression import zstd

PEER = [sys.executable, Path(__file__).resolve().parent / "polars_convert.py"]
FORMATS = ("jl", "jl.zst", "json", "csv", "parquet")
USUAL = "jl.gz"


def converted(lines: bytes, extension: str) -> bytes:
    if extension.startswith("jl"):
        return zstd.compress(lines) if extension == "jl.zst" else lines
    if extension == "json":
        return b"[\n%b\n]" % b",\n".join(lines.splitlines())
    if extension == "parquet":
        pl.read_ndjson(lines).write_parquet(file := io.BytesIO())
        return file.getvalue()
    records = list(map(json.loads, lines.splitlines()))
    rows = ([json.dumps(v) if isinstance(v, list | dict) else v for v in record.values()] for record in records)
    csv.writer(text := io.StringIO()).writerows([records[0], *rows])
    return text.getvalue().encode()


def corpus_as(corpus: Path, extension: str) -> Path:
    folder = corpus if extension == USUAL else corpus.with_name(f"{corpus.name}-{extension}")
    if not folder.exists():
        (draft := folder.with_name("draft")).mkdir(exist_ok=True)
        for path in corpus.iterdir():
            (draft / path.name.replace(USUAL, extension)).write_bytes(
                converted(gzip.decompress(path.read_bytes()), extension)
            )
        draft.rename(folder)
    return folder


def urls_in(output: Path, extension: str) -> pl.Series:
    read = {"json": pl.read_json, "csv": pl.read_csv, "parquet": pl.read_parquet}.get(extension, pl.read_ndjson)
    return pl.concat(read(path)["url"] for path in output.rglob("*") if path.is_file())


def compare(work: Path, corpus: Path, facts: dict, command: list, rounds: int) -> None:
    print(f"\n| {facts['records']:,} products from | To | Issuary, s | Polars, s | Speed against Polars | Memory, MB |")
    print("|---|---|--:|--:|--:|--:|")
    for reads, writes in [*((kind, USUAL) for kind in FORMATS), *((USUAL, kind) for kind in FORMATS)]:
        source, ours, theirs = corpus_as(corpus, reads), [*command, "--format", writes], [*PEER, reads, writes]
        first, megabytes = measure.watched(ours, folder := measure.fresh_folder(work, source))
        if not len(urls := urls_in(folder / "out", writes)) == urls.n_unique() == facts["unique"]:
            raise SystemExit(f"The wrong records are in {folder}")
        rest = [measure.seconds(c, measure.fresh_folder(work, source)) for c in ([ours, theirs] * rounds)[1:]]
        own, peer = [first, *rest[1::2]], rest[::2]
        times = f"{statistics.median(own):.2f} | {statistics.median(peer):.2f}"
        print(f"| {reads} | {writes} | {times} | {measure.ratio(peer, own):.2f}x | {megabytes:.0f} |", flush=True)
