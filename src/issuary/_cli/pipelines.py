"""`issuary up` and `issuary init`."""

import argparse
import os
from pathlib import Path

from issuary._cli.arguments import AddParser
from issuary._cli.cloud import add_page_options
from issuary._cloud.local_home import LocalHome
from issuary._exit_statuses import CLEAN


def _place(text: str) -> tuple[str, str]:
    kind, _, detail = text.partition(":")
    if text != "local" and not (kind in ("scrapycloud", "dask") and detail):
        raise argparse.ArgumentTypeError(f"{text!r} is none of local, scrapycloud:PROJECT and dask:ADDRESS")
    return kind, detail


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("up", help="run all the stages of a pipeline")
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        default="pipeline.toml",
        metavar="FILE",
        help="the pipeline (default: pipeline.toml)",
    )
    add("--until-idle", action="store_true", help="end once everything has flowed through")
    add("--retry-rejects", action="store_true", help="have each stage first feed its rejected records through again")
    add(
        "--on",
        type=_place,
        default="local",
        metavar="PLACE",
        help="local (default), scrapycloud:PROJECT or dask:ADDRESS",
    )
    add("--log-format", choices=("text", "json"), default="text", help="json prints one object for each event")
    add("--verbose", action="store_true", help="also log each batch that is handed on, and each stage's stats")
    add_page_options(parser)
    parser.set_defaults(run=up)
    add_parser("init", help="write a starter pipeline into this Scrapy project").set_defaults(run=init)


def up(args: argparse.Namespace) -> int:
    from issuary._cli.up import run

    return run(args)


def init(args: argparse.Namespace) -> int:
    from issuary._pipeline.starting import write_starter

    for path, is_new in write_starter(LocalHome().project_root):
        print(f"Wrote {os.path.relpath(path)}" if is_new else f"Kept your own {os.path.relpath(path)}")
    print("Set id_field in scripts/consumer.py to a field of your items, and run: issuary up --until-idle")
    return CLEAN
