"""The benchmark job in Polars, from in/ to out/: polars_dedupe.py tables|text

As tables is the usual way. As text, only the id is parsed and each line passes through, which is faster but cannot
edit a field. Both are spared keeping the first record of an id, MD5 routing, and surviving a crash.
"""

import sys
from functools import reduce

import polars as pl
from job import current

JOB = current()
PATHS = [field.split(".") for field in JOB.id_fields]
KEYS = {"slot": pl.col("id").hash() % JOB.slots} | ({"queue": pl.col("source")} if JOB.splits_sources else {})
SLOTS = pl.PartitionBy("out", key=list(KEYS), include_key=False)
GZIP = {"compression": "gzip", "compression_level": 2, "check_extension": False, "mkdir": True}


def joined(parts: list[pl.Expr]) -> pl.Expr:
    return pl.concat_str(parts, separator="\x1f") if len(parts) > 1 else parts[0]


def below(struct: pl.Expr, path: list[str]) -> pl.Expr:
    return reduce(lambda parent, name: parent.struct.field(name), path, struct)


def as_tables() -> None:
    records = pl.scan_ndjson("in/*.gz", include_file_paths="path")
    parts = [below(pl.col(name), rest) for name, *rest in PATHS]
    if JOB.merges_keywords:
        keywords = pl.col("search_keywords").explode().unique()
        records = records.group_by(parts).agg(pl.exclude("search_keywords").first(), keywords)
    else:
        records = records.unique(parts, keep="any")
    records = records.with_columns(input_source="path", id=joined(parts)).drop("path")
    records.with_columns(**KEYS).sink_ndjson(SLOTS, **GZIP)


def as_text() -> None:
    line, paths = pl.col("line"), PATHS + ([["source"]] if JOB.splits_sources else [])
    if JOB.skips_bad_lines:  # Slower, but json_decode fails on a bad line.
        values = [line.str.json_path_match(f"$.{'.'.join(path)}") for path in paths]
    else:
        kinds = {n: reduce(lambda kind, name: pl.Struct({name: kind}), rest[::-1], pl.String) for n, *rest in paths}
        values = [below(line.str.json_decode(pl.Struct(kinds)), path) for path in paths]
    source = {"source": values.pop()} if JOB.splits_sources else {}
    records = pl.scan_lines("in/*.gz", include_file_paths="input_source").with_columns(id=joined(values), **source)
    stamps = pl.struct("input_source", "id").struct.json_encode().str.slice(1)
    records = records.drop_nulls("id").unique("id", keep="any")
    records = records.select(pl.concat_str(line.str.strip_suffix("}"), stamps, separator=","), **KEYS)
    records.sink_csv(SLOTS, include_header=False, quote_style="never", **GZIP)


{"tables": as_tables, "text": as_text}[sys.argv[1]]()
