"""The jobs and what they wrote, in SQLite. Only the server writes, but for dropping old jobs."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from issuary._local.db.collections import Collections
from issuary._local.db.entries import now_ms
from issuary._local.db.frontiers import Frontiers
from issuary._local.db.jobs import FlowTotals, Job, JobFilter, arguments_of, searched_by, state_and_outcome_sql
from issuary._local.db.migrations import migrate
from issuary._local.db.projects import Activity, ProjectValues, Spiders
from issuary._local.db.streams import StreamTotals, Written
from issuary.errors import StateError


class Database:
    """One connection, which creates or migrates the file. Its methods are for jobs, and its attributes for the rest."""

    def __init__(self, path: Path) -> None:
        try:
            self._sql = sqlite3.connect(path, timeout=30)
            migrate(self._sql, str(path))
            self._latest_ts: int = self._sql.execute("SELECT coalesce(max(ts), 0) FROM jobs").fetchone()[0]
        except sqlite3.DatabaseError as error:
            raise StateError(
                f"{path} cannot be opened ({error}). Restore it, or move it away to start afresh."
            ) from None
        self.spiders = Spiders(self._sql)
        self.settings = ProjectValues(self._sql)
        self.activity = Activity(self._sql)
        self.collections = Collections(self._sql)
        self.frontiers = Frontiers(self._sql)

    def close(self) -> None:
        self._sql.close()

    def let_readers_in(self) -> None:
        """Switch to write-ahead logging, so that the server's writes never hold up a reader. The file keeps that."""
        self._sql.execute("PRAGMA journal_mode = WAL")

    def create(self, project: int, spider: str, launch: dict[str, Any], metadata: dict[str, Any]) -> Job:
        """Store a new job. One whose `launch` has no priority is never started."""
        with self._sql:
            job = Job(self.spiders.next_job_key(project, spider), project, spider, "", 0, launch, {})
            self._change(job, {"state": "pending", "spider_type": "manual"})
            self._change(job, metadata)
            self._sql.execute(
                "INSERT INTO jobs (key, project, spider, launch, arguments, priority) VALUES (?, ?, ?, ?, ?, ?)",
                (job.key, project, spider, json.dumps(launch), arguments_of(launch), launch.get("priority")),
            )
            self._store(job)
        return job

    def job(self, key: str) -> Job | None:
        return next(iter(self._jobs("key = ?", [key])), None)

    def find(self, wanted: JobFilter, start: int = 0, count: int = -1) -> list[Job]:
        """The matching jobs, newest first."""
        condition, values = wanted.as_sql()
        return self._jobs(f"{condition} ORDER BY ts DESC LIMIT ? OFFSET ?", [*values, count, start])

    def count(self, wanted: JobFilter) -> int:
        condition, values = wanted.as_sql()
        return int(self._sql.execute(f"SELECT count(*) FROM jobs WHERE {condition}", values).fetchone()[0])

    def count_by_outcome(self, wanted: JobFilter) -> dict[tuple[str, str | None], int]:
        """The number of matching jobs for each state and close reason."""
        condition, values = wanted.as_sql()
        columns = ", ".join(state_and_outcome_sql(wanted.running_have_died))
        rows = self._sql.execute(f"SELECT {columns}, count(*) FROM jobs WHERE {condition} GROUP BY 1, 2", values)
        return {(state, outcome): count for state, outcome, count in rows}

    def flows(self, failed_outcomes: Sequence[str], running_have_died: bool) -> list[FlowTotals]:
        """The totals of each run of each flow, the most recently changed first."""
        state, outcome = state_and_outcome_sql(running_have_died)
        query = (
            f"SELECT flow, run, count(*), sum({state} IN ('pending', 'running')), "
            f"count(*) FILTER (WHERE {outcome} IN (SELECT value FROM json_each(?))), max(ts) "
            "FROM jobs WHERE flow IS NOT NULL GROUP BY flow, run ORDER BY max(ts) DESC"
        )
        return [FlowTotals(*row) for row in self._sql.execute(query, [json.dumps(failed_outcomes)])]

    def has_active_duplicate(self, project: int, spider: str, launch: dict[str, Any]) -> bool:
        condition = "project = ? AND spider = ? AND arguments = ? AND state IN ('pending', 'running') LIMIT 1"
        return bool(self._jobs(condition, [project, spider, arguments_of(launch)]))

    def next_to_start(self, count: int) -> list[Job]:
        return self._jobs("state = 'pending' AND priority IS NOT NULL ORDER BY priority DESC, ts LIMIT ?", [count])

    def update(self, key: str, changes: dict[str, Any]) -> None:
        """Merge the changes into a job's metadata, where None removes a field. `state` changes the job's state."""
        with self._sql:
            self._update(key, changes)

    def drop(self, key: str) -> None:
        """Delete the job with all that it wrote. Its key is never given again."""
        with self._sql:
            for table, column in (("chunks", "job"), ("streams", "job"), ("jobs", "key")):
                self._sql.execute(f"DELETE FROM {table} WHERE {column} = ?", (key,))

    def totals(self, key: str, kind: str) -> StreamTotals:
        query = "SELECT count, bytes, fields FROM streams WHERE job = ? AND kind = ?"
        row = self._sql.execute(query, (key, kind)).fetchone()
        return StreamTotals(row[0], row[1], Counter(json.loads(row[2]))) if row else StreamTotals()

    def append(self, key: str, kind: str, entries: Sequence[Written]) -> None:
        """Add items, logs, requests or samples to a job."""
        totals = self.totals(key, kind)
        totals.add(kind, entries)
        with self._sql:
            chunk = key, kind, totals.count, len(entries), b"".join(line for line, _ in entries), now_ms()
            self._sql.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", chunk)
            stream = key, kind, totals.count, totals.bytes, json.dumps(totals.fields)
            self._sql.execute("INSERT OR REPLACE INTO streams VALUES (?, ?, ?, ?, ?)", stream)
            self._update(key, totals.job_fields(kind))

    def read(self, key: str, kind: str, start: int = 0, count: int | None = None) -> Iterator[bytes]:
        """Yield chunks of whole lines, from the entry numbered `start`. No query stays open between two chunks."""
        return (lines for _, _, lines in self.chunks(key, kind, start, count))

    def chunks(self, key: str, kind: str, start: int, count: int | None) -> Iterator[tuple[int, int | None, bytes]]:
        """As `read`, with the number of each chunk's first line, and its time of writing (None in format 1)."""
        stop = float("inf") if count is None else start + count
        query = "SELECT end, count, ts, lines FROM chunks WHERE job = ? AND kind = ? AND end > ? ORDER BY end LIMIT 1"
        while start < stop and (rows := self._sql.execute(query, (key, kind, start)).fetchall()):
            ((end, size, ts, lines),) = rows
            first = end - size
            if start > first or stop < end:
                lines = b"\n".join(lines.split(b"\n")[start - first : min(stop, end) - first]) + b"\n"
            yield start, ts, lines
            start = end

    def _jobs(self, condition: str, values: list[Any]) -> list[Job]:
        query = f"SELECT key, project, spider, state, ts, launch, metadata FROM jobs WHERE {condition}"
        rows = self._sql.execute(query, values).fetchall()
        return [Job(*row[:5], json.loads(row[5]), json.loads(row[6])) for row in rows]  # type: ignore[call-arg]

    def _update(self, key: str, changes: dict[str, Any]) -> None:
        if job := self.job(key):
            self._change(job, changes)
            self._store(job)

    def _store(self, job: Job) -> None:
        values = job.state, job.ts, json.dumps(job.metadata), *searched_by(job.metadata), job.key
        columns = "state = ?, ts = ?, metadata = ?, tags = ?, outcome = ?, flow = ?, run = ?"
        self._sql.execute(f"UPDATE jobs SET {columns} WHERE key = ?", values)

    def _change(self, job: Job, changes: dict[str, Any]) -> None:
        merged = job.metadata | changes
        job.metadata = {name: value for name, value in merged.items() if value is not None and name != "state"}
        if changes.get("state", job.state) != job.state:
            # No two jobs share a time, so that their order is that of what happened.
            job.state = changes["state"]
            job.ts = max(self._latest_ts + 1, now_ms())
            job.metadata[f"{job.state}_time"] = self._latest_ts = job.ts
