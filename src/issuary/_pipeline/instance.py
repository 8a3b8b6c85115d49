"""A program that runs one script, and stops it when its launcher has gone: instance.py SCRIPT ARGS..."""

import logging
import os
import runpy
import signal
import sys
import threading
import traceback
from types import TracebackType
from typing import TextIO

from issuary._pipeline.events import Event
from issuary.errors import IssuaryError


def run_script(script: str, argv: list[str]) -> None:
    """As `python SCRIPT` would, but the pipeline's folder can be imported from too."""
    sys.argv = [script, *argv]
    sys.path[:0] = [
        folder for folder in (os.path.dirname(os.path.abspath(script)), os.getcwd()) if folder not in sys.path
    ]
    runpy.run_path(script, run_name="__main__")


def _stop_at_end_of(descriptor: int) -> None:
    os.read(descriptor, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _log_as_events() -> None:
    """The script sets up logging as it likes. Only what it would write to its standard streams takes our form."""
    as_configured, plain = logging.StreamHandler.format, logging.Formatter()

    def format_record(handler: "logging.StreamHandler[TextIO]", record: logging.LogRecord) -> str:
        if handler.stream not in (sys.__stdout__, sys.__stderr__):
            return as_configured(handler, record)
        return Event(plain.format(record), record.levelno, logger=record.name, at=record.created).as_line()

    def report_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        text = "".join(traceback.format_exception(kind, error, trace)).rstrip()
        print(Event(text, logging.ERROR).as_line(), file=sys.stderr)

    setattr(logging.StreamHandler, "format", format_record)  # noqa: B010  Mypy refuses the assignment.
    sys.excepthook = report_crash


def main() -> None:
    _log_as_events()
    threading.Thread(target=_stop_at_end_of, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        run_script(sys.argv[1], sys.argv[2:])
    except IssuaryError as error:
        logging.error("%s", error, exc_info=error.__cause__ if not isinstance(error.__cause__, OSError) else None)
        sys.exit(1)


if __name__ == "__main__":
    main()
