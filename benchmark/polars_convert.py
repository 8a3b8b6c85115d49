"""The benchmark job in Polars, from one format to another: polars_convert.py IN_FORMAT OUT_FORMAT"""

import sys
from pathlib import Path

import polars as pl

NESTED = (pl.List, pl.Struct)
reads, writes = sys.argv[1:]

if reads == "json":
    records = pl.concat(
        [pl.read_json(path).with_columns(input_source=pl.lit(str(path))) for path in Path("in").iterdir()]
    ).lazy()
else:
    scan = {"csv": pl.scan_csv, "parquet": pl.scan_parquet}.get(reads, pl.scan_ndjson)
    records = scan("in/*", include_file_paths="input_source")
records = records.unique("url", keep="any").with_columns(slot=pl.col("url").hash() % 10, id=pl.col("url"))
slots = pl.PartitionBy("out", key="slot", include_key=False)

if writes == "parquet":
    records.sink_parquet(slots, mkdir=True)
elif writes == "csv":
    # CSV holds no nested values, so they become JSON text. Only a struct has that method.
    nested = [name for name, kind in records.collect_schema().items() if isinstance(kind, NESTED)]
    as_text = (pl.struct(v=name).struct.json_encode().str.slice(5).str.head(-1).alias(name) for name in nested)
    records.with_columns(as_text).sink_csv(slots, mkdir=True)
elif writes == "json":
    Path("out").mkdir()
    for (slot,), part in records.collect().partition_by("slot", as_dict=True, include_key=False).items():
        part.write_json(f"out/{slot}.json")
else:
    packing = {"jl.gz": {"compression": "gzip", "compression_level": 2}, "jl.zst": {"compression": "zstd"}}
    records.sink_ndjson(slots, check_extension=False, mkdir=True, **packing.get(writes, {}))
