"""What a project has besides jobs and data: its spiders, its settings and its activity."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from issuary._local.db.entries import Pages, StoredEntry, first_page, now_ms


@dataclass
class Spider:
    """A spider or script that has been given a number, which is the middle part of its jobs' keys."""

    number: int
    name: str
    tags: list[str]


class Spiders:
    """The spiders and scripts that have been run or asked for."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def projects(self) -> list[int]:
        return [project for (project,) in self._sql.execute("SELECT DISTINCT project FROM spiders")]

    def of(self, project: int) -> list[Spider]:
        rows = self._sql.execute("SELECT number, name, tags FROM spiders WHERE project = ? ORDER BY number", (project,))
        return [Spider(number, name, json.loads(tags)) for number, name, tags in rows]

    def numbered(self, project: int, number: int) -> Spider | None:
        return next((spider for spider in self.of(project) if spider.number == number), None)

    def number_of(self, project: int, name: str) -> int:
        """The spider's number, which it is given when it is first asked for."""
        with self._sql:
            return self._count_jobs(project, name, 0)[0]

    def next_job_key(self, project: int, name: str) -> str:
        """Count a new job, and return its key. Call this in the transaction that stores the job."""
        return "{}/{}/{}".format(project, *self._count_jobs(project, name, 1))

    def set_tags(self, project: int, number: int, tags: list[str]) -> None:
        with self._sql:
            values = json.dumps(tags), project, number
            self._sql.execute("UPDATE spiders SET tags = ? WHERE project = ? AND number = ?", values)

    def _count_jobs(self, project: int, name: str, new_jobs: int) -> tuple[int, int]:
        ((number, jobs),) = self._sql.execute(
            "INSERT INTO spiders (project, name, number, jobs) SELECT ?1, ?2, count(*) + 1, ?3 FROM spiders "
            "WHERE project = ?1 ON CONFLICT DO UPDATE SET jobs = jobs + ?3 RETURNING number, jobs",
            (project, name, new_jobs),
        ).fetchall()
        return number, jobs


class ProjectValues:
    """The platform's own values for a project, such as `job_runtime_limit`. They are kept, and have no effect."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def of(self, project: int) -> dict[str, Any]:
        row = self._sql.execute("SELECT settings FROM project_settings WHERE project = ?", (project,)).fetchone()
        return dict(json.loads(row[0])) if row else {}

    def update(self, project: int, changes: dict[str, Any]) -> None:
        """Merge the changes into the project's settings. A value of None removes a setting."""
        settings = {name: value for name, value in (self.of(project) | changes).items() if value is not None}
        with self._sql:
            self._sql.execute("INSERT OR REPLACE INTO project_settings VALUES (?, ?)", (project, json.dumps(settings)))


class Activity:
    """A project's events, such as the start of a job."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def add(self, project: int, lines: Sequence[bytes]) -> None:
        with self._sql:
            rows = ((project, now_ms(), line) for line in lines)
            self._sql.executemany("INSERT INTO activity (project, ts, line) VALUES (?, ?, ?)", rows)

    def drop_job_events(self, before: int) -> None:
        """Delete the runner's events from before this time, and none of a user's own."""
        with self._sql:
            query = "DELETE FROM activity WHERE ts < ? AND CAST(line AS TEXT) LIKE ?"
            self._sql.execute(query, (before, '{"event":"job:%'))

    def pages(self, project: int) -> Pages:
        """The project's events, newest first."""
        query = "SELECT id, ts, line FROM activity WHERE project = ? AND id < ? ORDER BY id DESC"
        before = 2**63 - 1
        while rows := first_page(self._sql.execute(query, (project, before))):
            yield [StoredEntry(f"{project}/{number}", ts, line) for number, ts, line in rows]
            before = rows[-1][0]
