"""The options that bear on one run, and are no attributes of an issuer."""

import math
from argparse import ArgumentTypeError
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from issuary._settings.kinds import FLAG, NAMES, TEXT, Kind, Setting, whole


def _record_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is no number of records. Give one, or put this option last")
    return int(text)


def _time(text: str) -> float:
    """Return the seconds since 1970. A time without a zone is in UTC."""
    now = datetime.now(UTC)
    try:
        time = now if text == "now" else datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is no time. Give one such as 2027-01-31, 2027-01-31T09:30 or now") from None
    if (time := time if time.tzinfo else time.replace(tzinfo=UTC)) > now + timedelta(days=1):
        raise ArgumentTypeError(f"{text!r} is in the future. Give the time at which the input was crawled")
    return time.timestamp()


def _timestamp(value: Any) -> float:
    """Return the seconds since 1970 for a date, a time, its text, or those seconds."""
    try:
        is_seconds = isinstance(value, int | float) and not isinstance(value, bool)
        return _time(datetime.fromtimestamp(value, UTC).isoformat() if is_seconds else str(value))
    except (ArgumentTypeError, OverflowError, OSError):
        raise ValueError from None


_ALL_RECORDS = 2**62
_RECORDS = whole(10**15)
_DRY_RUN = Kind(
    lambda value: _ALL_RECORDS if value is True else whole(math.inf).normal(value),
    "True, or a number of records",
    {"nargs": "?", "type": _record_count, "const": _ALL_RECORDS},
    "bool | int",
)
_TIME = Kind(_timestamp, "a date or a time that is not in the future", {"type": _time}, "str | float | date")
_INPUTS = Kind(lambda value: value, "an input", {"action": "append"}, "Inputs")


class InputOptions:
    """Inputs"""

    recursive: Annotated[bool, Setting(FLAG, "--recursive", "read subfolders too", short_option="-r")] = False
    limit: Annotated[int | None, Setting(_RECORDS, "--limit N", "read only the first N records", short_option="-n")] = (
        None
    )
    against: Annotated[
        Any, Setting(_INPUTS, "--against INPUT", "compare with this earlier crawl, and keep no state; may be repeated")
    ] = None
    stamp: Annotated[
        bool, Setting(FLAG, "--stamp", "add id and input_source and merge search_keywords, as an issuer does")
    ] = False
    replay: Annotated[bool, Setting(FLAG, "--replay", "read the inputs again, and keep the ids")] = False


class RunOptions:
    """This run"""

    restart: Annotated[
        bool, Setting(FLAG, "--restart", "finish what is committed, then forget the remembered ids and inputs")
    ] = False
    retry_rejects: Annotated[
        bool, Setting(FLAG, "--retry-rejects", "first feed the rejected records through again")
    ] = False
    dry_run: Annotated[
        int | None,
        Setting(_DRY_RUN, "--dry-run N", "show what all, or the first N, records would become, and change nothing"),
    ] = None


class RoundOptions:
    """This run's round"""

    partial: Annotated[bool, Setting(FLAG, "--partial", "leave the round open, as more of its crawl is to come")] = (
        False
    )
    accept: Annotated[
        bool, Setting(FLAG, "--accept", "trust the rounds that look broken: publish them, and deliver their removals")
    ] = False
    at: Annotated[
        float | None, Setting(_TIME, "--at TIME", "when the input was crawled, if its files' times do not tell")
    ] = None


class IssuerOptions:
    """An issuer's run"""

    until_idle: Annotated[
        bool, Setting(FLAG, "--until-idle", "repeat the cycle until one finds no input, then close")
    ] = False
    end_mark: Annotated[
        str | None, Setting(TEXT, "--end-mark FILE", "repeat the cycle until this file exists, and then until idle")
    ] = None
    follows: Annotated[
        Sequence[str] | None,
        Setting(
            NAMES,
            "--follows STATE",
            "the state folder of a stage that writes the input, if it is not beside it; may be repeated",
        ),
    ] = None
    new_slots: Annotated[
        bool, Setting(FLAG, "--new-slots", "change parallel_outputs although batches of the old slots wait")
    ] = False
