"""The options that bear on one run, and are no attributes."""

from argparse import ArgumentTypeError
from datetime import UTC, datetime, timedelta
from typing import Any


def _record_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is no number of records. Give one, or put this option last")
    return int(text)


def _time(text: str) -> float:
    """In seconds since 1970. A time without a zone is in UTC."""
    now = datetime.now(UTC)
    try:
        time = now if text == "now" else datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is no time. Give one such as 2027-01-31, 2027-01-31T09:30 or now") from None
    if (time := time if time.tzinfo else time.replace(tzinfo=UTC)) > now + timedelta(days=1):
        raise ArgumentTypeError(f"{text!r} is in the future. Give the time at which the input was crawled")
    return time.timestamp()


def _flag(purpose: str) -> dict[str, Any]:
    return {"action": "store_true", "help": purpose}


RUN_OPTIONS: dict[str, dict[str, Any]] = {
    "--restart": _flag("finish what is committed, then forget the remembered ids and inputs"),
    "--retry-rejects": _flag("first feed the rejected records through again"),
    "--dry-run": {
        "nargs": "?",
        "type": _record_count,
        "const": 2**62,
        "metavar": "N",
        "help": "print what all, or the first N, records would become, and change nothing",
    },
}
"""Those that bear on one run, for issuers and commands alike."""

ROUND_OPTIONS: dict[str, dict[str, Any]] = {
    "--partial": _flag("leave the round open, as more of its crawl is to come"),
    "--accept": _flag("trust the rounds that look broken: publish them, and deliver their removals"),
    "--at": {"type": _time, "metavar": "TIME", "help": "when the input was crawled, if its files' times do not tell"},
}

ISSUER_OPTIONS: dict[str, dict[str, Any]] = {
    "--until-idle": _flag("repeat the cycle until one finds no input, then close"),
    "--end-mark": {"metavar": "FILE", "help": "repeat the cycle until this file exists, and then until idle"},
    "--follows": {
        "action": "append",
        "metavar": "STATE",
        "help": "the state folder of a stage that writes the input, if it is not beside it; may be repeated",
    },
    "--new-slots": _flag("change parallel_outputs although batches of the old slots wait"),
}
