"""The named pipe through which a job reports to the platform."""

import json
import logging
import os
import sys
import time
from datetime import datetime
from typing import Any

logger = logging.getLogger("issuary")

_MAX_MESSAGE_BYTES = 1 << 20
MAX_OUTCOME_LENGTH = 255


def has_pipe() -> bool:
    return bool(os.environ.get("SHUB_FIFO_PATH"))


def send_stats(stats: dict[str, Any]) -> None:
    text = json.dumps(stats, default=_plain, separators=(",", ":"))
    if len(text) + 100 > _MAX_MESSAGE_BYTES:
        logger.warning(
            "The %d stats are over the platform's limit of 1 MB, and are not uploaded. Keep fewer stats.", len(stats)
        )
    elif writer := _entrypoints_writer():
        writer.write_stats(json.loads(text))
    else:
        _write(f'STA {{"time":{int(time.time() * 1000)},"stats":{text}}}')


def send_outcome(outcome: str) -> None:
    outcome = outcome[:MAX_OUTCOME_LENGTH]
    if writer := _entrypoints_writer():
        writer.set_outcome(outcome)
    else:
        _write(f"FIN {json.dumps({'outcome': outcome})}")


def _plain(value: Any) -> Any:
    return int(value.timestamp() * 1000) if isinstance(value, datetime) else str(value)


def _entrypoints_writer() -> Any:
    """The writer of Scrapy Cloud's entry point, if it has the pipe open. Its lock keeps our lines from its log's."""
    writer = getattr(sys.modules.get("sh_scrapy.writer"), "pipe_writer", None)
    return writer if getattr(writer, "_pipe", None) else None


def _write(message: str) -> None:
    if has_pipe():
        with open(os.environ["SHUB_FIFO_PATH"], "a") as pipe:
            pipe.write(message + "\n")
