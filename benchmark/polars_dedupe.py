"""The benchmark job in Polars, the fastest peer measured: drop repeated urls, write gzipped slots.

Polars is spared three things that Issuary does: keeping the first record of an id, MD5 routing,
and surviving a crash.
"""

import argparse
from pathlib import Path

import polars as pl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--slots", type=int, default=10)
    parser.add_argument("--level", type=int, default=2, help="gzip level")
    parser.add_argument("--stamp", action="store_true", help="add id and input_source, as an issuer does")
    args = parser.parse_args()

    records = pl.scan_ndjson(args.source / "*.gz", include_file_paths="input_source" if args.stamp else None)
    records = records.unique("url", keep="any").with_columns(slot=pl.col("url").hash() % args.slots)
    if args.stamp:
        records = records.with_columns(id=pl.col("url"))
    records.sink_ndjson(
        pl.PartitionBy(args.target, key="slot", include_key=False),
        compression="gzip",
        compression_level=args.level,
        check_extension=False,
        mkdir=True,
    )


if __name__ == "__main__":
    main()
