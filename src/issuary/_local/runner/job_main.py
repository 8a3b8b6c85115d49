"""The first code of a job's process: python job_main.py LIFELINE WORKPLACE [FOLDER_OF_THE_SCRIPT]

It leaves a guardian behind, and becomes the platform's official entry point. Run as a file, it imports nothing of ours.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def kill_strays(workplace: str) -> None:
    """Kill the processes that left the job's group, as browsers do. They are found by the job's variables."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("SHUB_FIFO_PATH") == f"{workplace}/pipe":
                process.kill()


def leave_guardian(lifeline: int, workplace: str) -> None:
    """Fork a process that kills all the job's processes once the lifeline, a pipe from the server, is closed.

    The server closes it when the job ends, and the system does if the server dies.
    """
    job_group = os.getpgrp()
    if child := os.fork():
        os.waitpid(child, 0)
        os.close(lifeline)
        return
    try:
        os.setpgid(0, 0)
        if not os.fork():
            os.closerange(0, 3)
            os.read(lifeline, 1)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(job_group, signal.SIGKILL)
            kill_strays(workplace)
            shutil.rmtree(workplace, ignore_errors=True)
    finally:
        os._exit(0)


if __name__ == "__main__":
    leave_guardian(int(sys.argv[1]), sys.argv[2])
    # A server that was started in the background may have had Ctrl-C ignored, which its jobs must not inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path += sys.argv[3:]  # Last, so that a script named like a standard module hides nothing.

    from sh_scrapy.crawl import main

    sys.exit(main())
