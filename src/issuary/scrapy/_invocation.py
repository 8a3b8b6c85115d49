"""How the crawl was started: by which command, and with which arguments.

Scrapy tells its components neither, so both are read from the call stack. `sys.argv` would not do, as a program may
call `scrapy.cmdline.execute` or `CrawlerProcess.crawl` itself.
"""

import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler

_COMMANDS_THAT_TRY_OUT = {f"scrapy.commands.{name}" for name in ("bench", "check", "fetch", "parse", "shell")}


def running_command() -> ScrapyCommand | None:
    """The command that this process is running, or None in a program that starts its crawls itself."""
    # The shell starts its crawler in another thread than its own.
    for thread in (threading.current_thread(), threading.main_thread()):
        for frame in _frames_from(sys._current_frames().get(thread.ident or 0)):
            if frame.f_code.co_name == "run" and isinstance(command := frame.f_locals.get("self"), ScrapyCommand):
                return command
    return None


def is_trying_out() -> bool:
    """Whether the command is one such as `scrapy parse`, which runs a spider without crawling its site."""
    return any(kind.__module__ in _COMMANDS_THAT_TRY_OUT for kind in type(running_command()).__mro__)


def spider_arguments(crawler: Crawler) -> dict[str, Any]:
    """The arguments with which the spider was made. Call it while the crawler builds its components."""
    for frame in _frames_from(sys._getframe()):
        if frame.f_code.co_name in ("crawl", "crawl_async") and frame.f_locals.get("self") is crawler:
            by_position = {str(number): value for number, value in enumerate(frame.f_locals.get("args", ()), 1)}
            return by_position | dict(frame.f_locals.get("kwargs", {}))
    return {}


def set_exit_status(command: ScrapyCommand | None, status: int) -> None:
    """Have the command exit with this status, unless it has failed already.

    Scrapy Cloud's jobs are left alone, as a manager would take the status for a crash and crawl again.
    """
    if command and not command.exitcode and "SHUB_JOBKEY" not in os.environ:
        command.exitcode = status


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
