"""The entry point: it runs one command, and turns an error into a message and an exit status."""

import argparse
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from issuary._cli import (
    cat,
    changes,
    cloud,
    dedupe,
    history,
    inspection,
    jobs,
    missing,
    pipelines,
    profiling,
    rounds,
    status,
)
from issuary._engine.blocks.allocator import limit_arrow_memory
from issuary._exit_statuses import FAILURE, USAGE, stopped_by
from issuary.errors import ConfigurationError, IssuaryError


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, as that takes longer than the rest of `--help`."""

    def __call__(self, parser: argparse.ArgumentParser, *args: object, **kwargs: object) -> None:
        from importlib.metadata import version

        print("issuary", version("issuary"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    purpose = "Turn crawl output into deliveries: drop repeats, find changes and write files, each record once."
    parser = argparse.ArgumentParser(prog="issuary", description=purpose)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_parser(name: str, help: str, **more: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=help, **{"description": f"{help[0].upper()}{help[1:]}.", **more})

    dedupe.add_command(add_parser)
    changes.add_commands(add_parser)
    rounds.add_commands(add_parser)
    cat.add_command(add_parser)
    profiling.add_command(add_parser)
    pipelines.add_commands(add_parser)
    status.add_command(add_parser)
    history.add_commands(add_parser)
    missing.add_commands(add_parser)
    inspection.add_commands(add_parser)
    cloud.add_commands(add_parser)
    jobs.add_commands(add_parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    limit_arrow_memory()
    try:
        exit_status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. What is still buffered must not be tried again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return stopped_by(signal.SIGPIPE)
    except (IssuaryError, OSError) as error:
        print(f"issuary: {error}", file=sys.stderr)
        return USAGE if isinstance(error, ConfigurationError) else FAILURE
    except KeyboardInterrupt:
        return stopped_by(signal.SIGINT)
    finally:
        gc.freeze()  # Spares the interpreter its last collection, which takes longer than a small job.
    return exit_status
