"""Commands that the page runs, where the work needs a process to itself."""

import subprocess
import sys

from starlette.exceptions import HTTPException

from issuary._exit_statuses import CLEAN, FINISHED_WITH_FAULTS

_CAME_TO_ITS_END = (CLEAN, FINISHED_WITH_FAULTS)


def output_of(*arguments: str) -> str:
    command = [sys.executable, "-P", "-m", "issuary._cli", *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except ValueError as error:
        raise HTTPException(400, f"No command can be given this text: {error}.") from None
    if done.returncode not in _CAME_TO_ITS_END:
        raise HTTPException(409, done.stderr.decode(errors="replace").removeprefix("issuary: "))
    return done.stdout.decode(errors="replace")
