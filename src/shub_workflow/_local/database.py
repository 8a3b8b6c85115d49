"""The jobs and what they wrote, in SQLite. Only the server writes."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shub_workflow.errors import StateError

FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE spiders (project INTEGER, name TEXT, number INTEGER, jobs INTEGER, PRIMARY KEY (project, name));
CREATE TABLE jobs (
    key TEXT PRIMARY KEY, project INTEGER, spider TEXT, state TEXT, ts INTEGER, launch TEXT, metadata TEXT
);
CREATE INDEX jobs_by_state ON jobs (state, ts);
CREATE TABLE streams (
    job TEXT, kind TEXT, count INTEGER, bytes INTEGER, fields TEXT, PRIMARY KEY (job, kind)
);
CREATE TABLE chunks (job TEXT, kind TEXT, end INTEGER, count INTEGER, lines BLOB, PRIMARY KEY (job, kind, end));
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_COUNT_FIELDS = {"items": "items", "logs": "logs", "requests": "pages"}
_ERROR_LEVEL = 40


@dataclass
class Job:
    key: str
    project: int
    spider: str
    state: str
    ts: int
    """When it entered its state, in milliseconds."""
    launch: dict[str, Any]
    """What to run. Apart from the metadata, which clients may change at will."""
    metadata: dict[str, Any]

    def described(self) -> dict[str, Any]:
        return {**self.metadata, "key": self.key, "project": self.project, "spider": self.spider, "state": self.state}


@dataclass
class JobFilter:
    project: int | None = None
    spiders: Sequence[str] = ()
    states: Sequence[str] = ()
    keys: Sequence[str] = ()
    any_tag: Sequence[str] = ()
    no_tag: Sequence[str] = ()
    since: int | None = None
    before: int | None = None

    def as_sql(self) -> tuple[str, list[Any]]:
        listed = "(SELECT value FROM json_each(?))"
        tagged = f"EXISTS (SELECT 1 FROM json_each(metadata, '$.tags') WHERE value IN {listed})"
        numbers = {"project = ?": self.project, "ts >= ?": self.since, "ts < ?": self.before}
        lists = {
            f"spider IN {listed}": self.spiders,
            f"state IN {listed}": self.states,
            f"key IN {listed}": self.keys,
            tagged: self.any_tag,
            f"NOT {tagged}": self.no_tag,
        }
        used: dict[str, Any] = {test: value for test, value in numbers.items() if value is not None}
        used |= {test: json.dumps(list(values)) for test, values in lists.items() if values}
        return " AND ".join(used) or "TRUE", list(used.values())


@dataclass
class StreamTotals:
    count: int = 0
    bytes: int = 0
    fields: Counter[str] = field(default_factory=Counter)


class Database:
    def __init__(self, path: Path) -> None:
        try:
            self._sql = sqlite3.connect(path, timeout=30)
            (found,) = self._sql.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise StateError(f"{path} has format {found}, and this version knows up to {FORMAT}. Upgrade Issuary.")
            if not found:
                self._sql.execute("PRAGMA journal_mode = WAL")
                self._sql.executescript(_SCHEMA)
            self._latest_ts: int = self._sql.execute("SELECT coalesce(max(ts), 0) FROM jobs").fetchone()[0]
        except sqlite3.DatabaseError as error:
            raise StateError(
                f"{path} cannot be opened ({error}). Restore it, or move it away to start afresh."
            ) from None

    def close(self) -> None:
        self._sql.close()

    def spider_number(self, project: int, name: str) -> int:
        """Given at first sight."""
        with self._sql:
            self._sql.execute(
                "INSERT OR IGNORE INTO spiders SELECT ?1, ?2, count(*) + 1, 0 FROM spiders WHERE project = ?1",
                (project, name),
            )
        query = "SELECT number FROM spiders WHERE project = ? AND name = ?"
        return int(self._sql.execute(query, (project, name)).fetchone()[0])

    def spider_name(self, project: int, number: int) -> str | None:
        row = self._sql.execute(
            "SELECT name FROM spiders WHERE project = ? AND number = ?", (project, number)
        ).fetchone()
        return row[0] if row else None

    def projects(self) -> list[int]:
        return [project for (project,) in self._sql.execute("SELECT DISTINCT project FROM spiders")]

    def create(self, project: int, spider: str, launch: dict[str, Any], metadata: dict[str, Any]) -> Job:
        spider_number = self.spider_number(project, spider)
        with self._sql:
            counting = "UPDATE spiders SET jobs = jobs + 1 WHERE project = ? AND name = ? RETURNING jobs"
            ((number,),) = self._sql.execute(counting, (project, spider)).fetchall()
            job = Job(f"{project}/{spider_number}/{number}", project, spider, "", 0, launch, {})
            self._change(job, {"state": "pending"})
            self._change(job, metadata)
            values = job.key, project, spider, job.state, job.ts, json.dumps(launch), json.dumps(job.metadata)
            self._sql.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        return job

    def job(self, key: str) -> Job | None:
        return next(iter(self._jobs("key = ?", [key])), None)

    def find(self, wanted: JobFilter, start: int = 0, count: int = -1) -> list[Job]:
        """Newest first."""
        condition, values = wanted.as_sql()
        return self._jobs(f"{condition} ORDER BY ts DESC LIMIT ? OFFSET ?", [*values, count, start])

    def count(self, wanted: JobFilter) -> int:
        condition, values = wanted.as_sql()
        return int(self._sql.execute(f"SELECT count(*) FROM jobs WHERE {condition}", values).fetchone()[0])

    def update(self, key: str, changes: dict[str, Any]) -> None:
        """Merge into the metadata, where None removes a field. `state` moves the job."""
        with self._sql:
            self._update(key, changes)

    def totals(self, key: str, kind: str) -> StreamTotals:
        query = "SELECT count, bytes, fields FROM streams WHERE job = ? AND kind = ?"
        row = self._sql.execute(query, (key, kind)).fetchone()
        return StreamTotals(row[0], row[1], Counter(json.loads(row[2]))) if row else StreamTotals()

    def append(self, key: str, kind: str, entries: list[tuple[bytes, dict[str, Any]]]) -> None:
        """Add items, log entries or requests, each as its line and as what that decodes to."""
        lines, totals = b"".join(line for line, _ in entries), self.totals(key, kind)
        totals.fields.update(name for _, record in entries for name in record)
        end = totals.count + len(entries)
        changes = {_COUNT_FIELDS[kind]: end}
        if kind == "logs" and (job := self.job(key)):
            levels = [record.get("level") for _, record in entries]
            errors = sum(isinstance(level, int) and level >= _ERROR_LEVEL for level in levels)
            changes["errors"] = job.metadata.get("errors", 0) + errors
        with self._sql:
            self._sql.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", (key, kind, end, len(entries), lines))
            stream = key, kind, end, totals.bytes + len(lines), json.dumps(totals.fields)
            self._sql.execute("INSERT OR REPLACE INTO streams VALUES (?, ?, ?, ?, ?)", stream)
            self._update(key, changes)

    def read(self, key: str, kind: str, start: int = 0, count: int | None = None) -> Iterator[bytes]:
        """Whole lines, from the entry numbered `start`. No query stays open between two of them."""
        stop = float("inf") if count is None else start + count
        query = "SELECT end, count, lines FROM chunks WHERE job = ? AND kind = ? AND end > ? ORDER BY end LIMIT 1"
        while start < stop and (rows := self._sql.execute(query, (key, kind, start)).fetchall()):
            ((end, size, lines),) = rows
            first = end - size
            if start > first or stop < end:
                lines = b"\n".join(lines.split(b"\n")[start - first : min(stop, end) - first]) + b"\n"
            yield lines
            start = end

    def _jobs(self, condition: str, values: list[Any]) -> list[Job]:
        rows = self._sql.execute(f"SELECT * FROM jobs WHERE {condition}", values).fetchall()
        return [Job(*row[:5], json.loads(row[5]), json.loads(row[6])) for row in rows]  # type: ignore[call-arg]

    def _update(self, key: str, changes: dict[str, Any]) -> None:
        if job := self.job(key):
            self._change(job, changes)
            values = job.state, job.ts, json.dumps(job.metadata), key
            self._sql.execute("UPDATE jobs SET state = ?, ts = ?, metadata = ? WHERE key = ?", values)

    def _change(self, job: Job, changes: dict[str, Any]) -> None:
        merged = job.metadata | changes
        job.metadata = {name: value for name, value in merged.items() if value is not None and name != "state"}
        if changes.get("state", job.state) != job.state:
            # No two jobs share a time, so that their order is that of what happened.
            job.state, job.ts = changes["state"], max(self._latest_ts + 1, int(time.time() * 1000))
            job.metadata[f"{job.state}_time"] = self._latest_ts = job.ts
