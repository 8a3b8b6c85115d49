"""The views of the local cloud's jobs, and of one job with its log and items."""

import logging
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from issuary._cloud.command_line import join_command_line
from issuary._cloud.jobs import FAILED_OUTCOMES
from issuary._cloud.local_home import LocalHome
from issuary._local.api.replies import whole_number
from issuary._local.browsing import EntryFilter, as_it_stands, item_texts, log_entries
from issuary._local.db import Database, Job, JobFilter
from issuary._local.db.jobs import DIED_WITH_SERVER
from issuary._web.outcomes import MEANINGS, for_browsers, row_of
from issuary._web.replies import ROWS_ON_A_PAGE, Query, database_of, download, start_in

_ENTRIES_ON_A_PAGE = {"logs": 200, "items": 50}
_LONGEST_ENTRY = 50_000
_DOWNLOADED_AT_ONCE = 10_000
_CHOICES: dict[str, dict[str, Any]] = {
    "running": {"states": ["running"]},
    "pending": {"states": ["pending"]},
    "failed": {"outcomes": FAILED_OUTCOMES},
    "finished": {"states": ["finished"]},
    "deleted": {"states": ["deleted"]},
}


class Jobs:
    """The views of jobs. They read the database, so they work when no cloud is serving."""

    def __init__(self, home: LocalHome) -> None:
        self._home = home
        self._last_error = lru_cache(maxsize=16)(self._find_last_error)

    def listing(self, query: Query) -> dict[str, Any]:
        start, state = start_in(query), query.get("state", "")
        is_served = self._home.serving_port() is not None
        if not self._home.database.exists():
            return {"rows": [], "total": 0, "start": 0, "counts": {}, "spiders": []}
        wanted = JobFilter(spiders=query.getlist("spider"), all_tags=query.getlist("tag"))
        wanted.flow, wanted.run = query.get("flow"), query.get("run")
        wanted.text = query.get("text") or None
        wanted.running_have_died = not is_served
        with database_of(self._home) as database:
            counts = dict.fromkeys(["", *_CHOICES], 0)
            for (job_state, outcome), count in database.count_by_outcome(wanted).items():
                counts[""] += count
                counts[job_state] += count
                if outcome in FAILED_OUTCOMES:
                    counts["failed"] += count
            jobs = database.find(replace(wanted, **_CHOICES.get(state, {})), start, ROWS_ON_A_PAGE)
            spiders = {one.name for project in database.spiders.projects() for one in database.spiders.of(project)}
        rows = [row_of(as_it_stands(job, is_served)) for job in jobs]
        total = counts.get(state, counts[""])
        return {"rows": rows, "total": total, "start": start, "counts": counts, "spiders": sorted(spiders)}

    def job(self, query: Query) -> dict[str, Any]:
        is_served = self._home.serving_port() is not None
        with database_of(self._home) as database:
            job = _job_in(database, query)
        has_died = job.state == "running" and not is_served
        row = row_of(as_it_stands(job, is_served))
        field = job.metadata.get
        stats = field("scrapystats")
        has_error = row["tone"] == "bad" and field("errors") and not has_died
        return row | for_browsers(
            {
                "reason": DIED_WITH_SERVER if has_died else MEANINGS.get(row["label"]),
                "last_error": self._last_error(job.key, job.ts) if has_error else None,
                "command_line": join_command_line(row["command"]),
                "settings": job.launch.get("job_settings") or {},
                "stats": sorted(stats.items()) if isinstance(stats, dict) else [],
                **{name: field(name) for name in ("exit_status", "scheduled_by", "logs")},
            }
        )

    def _find_last_error(self, key: str, ended_at: int) -> dict[str, Any] | None:
        """Search the job's log backwards for its last error. `ended_at` is only a part of the cache's key."""
        with database_of(self._home) as database:
            for end in range(database.totals(key, "logs").count, 0, -_DOWNLOADED_AT_ONCE):
                start = max(0, end - _DOWNLOADED_AT_ONCE)
                chunks = database.read(key, "logs", start, end - start)
                for number, entry in deque(EntryFilter(level=logging.ERROR).of_log(chunks, start), 1):
                    return {"number": number, "message": entry.message[-_LONGEST_ENTRY:]}
        return None

    def entries(self, query: Query) -> dict[str, Any]:
        """A page of the matching log entries or items: from number `start`, or else the last ones before `end`."""
        kind, text = _kind_in(query), query.get("text")
        has_text = re.compile(re.escape(text), re.IGNORECASE).search if text else None
        wanted = EntryFilter(has_text, whole_number(query.get("level", 0), "level"))
        size = _ENTRIES_ON_A_PAGE[kind]
        with database_of(self._home) as database:
            key = _job_in(database, query).key
            total = database.totals(key, kind).count

            def matches(start: int, end: int) -> list[dict[str, Any]]:
                return _rows(wanted, kind, database.read(key, kind, start, end - start), start)

            rows: list[dict[str, Any]] = []
            stride = size + 1 if wanted == EntryFilter() else _DOWNLOADED_AT_ONCE
            if "end" in query:
                end = min(total, whole_number(query["end"] or total, "end"))
                for stop in range(end, 0, -stride):
                    rows = matches(max(0, stop - stride), stop) + rows
                    if len(rows) > size:
                        break
                earlier, later = len(rows) > size, end < total
                rows = rows[-size:]
            else:
                first = start_in(query)
                for start in range(first, total, stride):
                    rows += matches(start, start + stride)
                    if len(rows) > size:
                        break
                earlier, later = first > 0, len(rows) > size
                rows = rows[:size]
        for row in rows:
            row["cut"] = max(0, len(row["message"]) - _LONGEST_ENTRY)
            row["message"] = row["message"][:_LONGEST_ENTRY]
        return {"rows": rows, "total": total, "has_earlier": earlier, "has_later": later}

    def download(self, query: Query) -> Response:
        kind = _kind_in(query)
        with database_of(self._home) as database:
            key = _job_in(database, query).key
            total = database.totals(key, kind).count

        def parts() -> Iterator[bytes]:
            """Yield the download in parts. Each is made on a different thread, and so opens its own connection."""
            start = 0
            while start < total:
                with database_of(self._home) as database:
                    if not (chunk := next(database.read(key, kind, start), b"")):
                        raise HTTPException(404, f"Job {key} was dropped during the download.")
                lines = item_texts(chunk) if kind == "items" else [entry.as_text() for entry in log_entries(chunk)]
                start += len(lines)
                yield "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")

        return download(parts())


def _rows(wanted: EntryFilter, kind: str, chunks: Iterator[bytes], start: int) -> list[dict[str, Any]]:
    if kind == "items":
        return [{"number": number, "message": text} for number, text in wanted.of_items(chunks, start)]
    return [
        {"number": number, "time": entry.time, "level": entry.level, "message": entry.message}
        for number, entry in wanted.of_log(chunks, start)
    ]


def _kind_in(query: Query) -> str:
    return "items" if query.get("kind") == "items" else "logs"


def _job_in(database: Database, query: Query) -> Job:
    key = query.get("key", "")
    if not (job := database.job(key)):
        raise HTTPException(404, f"The local cloud has no job {key}.")
    return job
