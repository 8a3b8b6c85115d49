"""A program that runs one script, and stops it when its launcher has gone: instance.py SCRIPT ARGS..."""

import logging
import os
import runpy
import signal
import sys
import threading

from shub_workflow.errors import IssuaryError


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


def main() -> None:
    threading.Thread(target=_stop_at_end_of, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        run_script(sys.argv[1], sys.argv[2:])
    except IssuaryError as error:
        logging.error("%s", error, exc_info=error.__cause__ if not isinstance(error.__cause__, OSError) else None)
        sys.exit(1)


if __name__ == "__main__":
    main()
