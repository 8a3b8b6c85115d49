"""What the commands that write have in common: they call their function, and print its result."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from issuary._api.summary import counts_of, summary_of
from issuary._cli.arguments import given_keywords
from issuary._exit_statuses import CLEAN, FINISHED_WITH_FAULTS, stopped_by
from issuary._signals import Stopped, stop_request
from issuary._wording import printable

if TYPE_CHECKING:
    from issuary import Result

EXIT_STATUSES = (
    "Exit status: 0 clean, 3 finished but with rejected records, damaged inputs or a round in doubt, "
    "2 usage, 1 failure."
)
ONE_FILE = "--to also takes one file, such as all.csv, or - for standard output. Then no state is kept."


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the counts as one JSON object")


def spare_numpy_threads() -> None:
    """Call it before the engine is imported. We do no linear algebra, and NumPy's threads for that cost time."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def call(function: "Callable[..., Result]", subject: object, args: argparse.Namespace, has_inputs: bool = True) -> int:
    """Call a function with the command's options, print its summary, and return the exit status."""
    spare_numpy_threads()
    from issuary._sinks.dry_run import print_balance, print_preview
    from issuary._sinks.one_file import is_stream
    from issuary._stages.process import tuned_process

    keywords, to_stream = given_keywords(args), is_stream(args.to)
    with ExitStack() as held, tuned_process(), stop_request.listening():
        if has_inputs and sys.stderr.isatty() and not (args.dry_run or to_stream):
            keywords["on_progress"] = _ProgressBar(held)
        try:
            result = function(subject, on_preview=print_preview, **keywords)
        except Stopped:
            return stopped_by(stop_request.signal_number or signal.SIGINT)
    outcome = result._outcome
    if args.dry_run:
        print_balance(outcome.balance)
    if args.json:
        print(json.dumps(counts_of(outcome)), file=sys.stderr if to_stream else sys.stdout)
    if not args.dry_run:
        print(printable("\n".join(summary_of(outcome))), file=sys.stderr if args.json or to_stream else sys.stdout)
    if outcome.stop_signal:
        return stopped_by(outcome.stop_signal)
    return CLEAN if result.ok else FINISHED_WITH_FAULTS


class _ProgressBar:
    """Shows the bytes that have been read, from the first ones on."""

    def __init__(self, held: ExitStack) -> None:
        self._held = held
        self._bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        if self._bar is None:
            from tqdm import tqdm
            from tqdm.contrib.logging import logging_redirect_tqdm

            self._held.enter_context(logging_redirect_tqdm())
            self._bar = self._held.enter_context(tqdm(total=total, unit="B", unit_scale=True, leave=False))
        self._bar.total = total
        self._bar.update(done - self._bar.n)
