"""The formats of the local cloud's database, as the steps that lead from an empty file to the newest.

To change the format, add a step at the end of `STEPS`. Never change one that has been released.
"""

import json
import sqlite3
from collections.abc import Callable

from issuary._local.db.jobs import arguments_of, searched_by
from issuary._local.db.streams import StreamTotals
from issuary.errors import StateError

Step = Callable[[sqlite3.Connection], None]
"""A step to the next format. It runs inside a transaction, so it must not call `executescript` or `commit`."""


def _create_jobs_and_streams(sql: sqlite3.Connection) -> None:
    for definition in (
        "TABLE spiders (project INTEGER, name TEXT, number INTEGER, jobs INTEGER, PRIMARY KEY (project, name))",
        "TABLE jobs (key TEXT PRIMARY KEY, project INTEGER, spider TEXT, state TEXT, ts INTEGER, launch TEXT, "
        "metadata TEXT)",
        "INDEX jobs_by_state ON jobs (state, ts)",
        "TABLE streams (job TEXT, kind TEXT, count INTEGER, bytes INTEGER, fields TEXT, PRIMARY KEY (job, kind))",
        "TABLE chunks (job TEXT, kind TEXT, end INTEGER, count INTEGER, lines BLOB, PRIMARY KEY (job, kind, end))",
    ):
        sql.execute(f"CREATE {definition}")


def _add_frontiers_collections_and_projects(sql: sqlite3.Connection) -> None:
    for definition in (
        "TABLE slots (id INTEGER PRIMARY KEY AUTOINCREMENT, project INTEGER, frontier TEXT, name TEXT, "
        "waiting INTEGER DEFAULT 0, UNIQUE (project, frontier, name))",
        "INDEX deleted_slots ON slots (id) WHERE name IS NULL",
        "TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, slot INTEGER, priority INTEGER, size INTEGER, "
        "requests BLOB)",
        "INDEX batches_in_order ON batches (slot, priority, id)",
        "TABLE fingerprints (key BLOB PRIMARY KEY, fdata BLOB) WITHOUT ROWID",
        "TABLE fingerprint_log (generation INTEGER, fingerprints BLOB)",
        "TABLE collections (id INTEGER PRIMARY KEY, project INTEGER, type TEXT, name TEXT, "
        "UNIQUE (project, type, name))",
        "TABLE records (collection INTEGER, key BLOB, ts INTEGER, line BLOB, PRIMARY KEY (collection, key))",
        "TABLE project_settings (project INTEGER PRIMARY KEY, settings TEXT)",
        "TABLE activity (id INTEGER PRIMARY KEY, project INTEGER, ts INTEGER, line BLOB)",
        "INDEX activity_by_project ON activity (project, id)",
    ):
        sql.execute(f"CREATE {definition}")
    sql.execute("ALTER TABLE spiders ADD tags TEXT DEFAULT '[]'")


def _index_jobs(sql: sqlite3.Connection) -> None:
    for column in ("tags TEXT", "arguments TEXT", "priority INTEGER"):
        sql.execute(f"ALTER TABLE jobs ADD {column}")
    for (key,) in sql.execute("SELECT key FROM jobs").fetchall():
        stored = sql.execute("SELECT launch, metadata FROM jobs WHERE key = ?", (key,)).fetchone()
        launch, metadata = map(json.loads, stored)
        metadata.setdefault("spider_type", "manual")
        if launch.get("environment"):
            metadata.setdefault("environment", launch["environment"])
        tags = json.dumps(metadata.get("tags") or [])
        values = json.dumps(metadata), tags, arguments_of(launch), launch.get("priority"), key
        sql.execute("UPDATE jobs SET metadata = ?, tags = ?, arguments = ?, priority = ? WHERE key = ?", values)
    sql.execute("CREATE INDEX jobs_by_arguments ON jobs (project, spider, arguments, state)")


def _time_and_recount_streams(sql: sqlite3.Connection) -> None:
    sql.execute("ALTER TABLE chunks ADD ts INTEGER")
    for job, kind in sql.execute("SELECT job, kind FROM streams WHERE kind != 'items'").fetchall():
        totals = StreamTotals()
        for (lines,) in sql.execute("SELECT lines FROM chunks WHERE job = ? AND kind = ?", (job, kind)):
            totals.add(kind, [(line + b"\n", json.loads(line)) for line in lines.split(b"\n")[:-1]])
        values = totals.bytes, json.dumps(totals.fields), job, kind
        sql.execute("UPDATE streams SET bytes = ?, fields = ? WHERE job = ? AND kind = ?", values)


def _index_outcomes_and_flows(sql: sqlite3.Connection) -> None:
    for column in ("outcome", "flow", "run"):
        sql.execute(f"ALTER TABLE jobs ADD {column} TEXT")
    for (key,) in sql.execute("SELECT key FROM jobs").fetchall():
        (metadata,) = sql.execute("SELECT metadata FROM jobs WHERE key = ?", (key,)).fetchone()
        values = *searched_by(json.loads(metadata)), key
        sql.execute("UPDATE jobs SET tags = ?, outcome = ?, flow = ?, run = ? WHERE key = ?", values)
    # A search reads only this index, and none of the metadata.
    sql.execute("CREATE INDEX jobs_by_time ON jobs (ts, project, state, outcome, spider, key, tags, arguments)")
    sql.execute("CREATE INDEX jobs_by_flow ON jobs (flow, run, ts, state, outcome) WHERE flow IS NOT NULL")


STEPS: dict[int, Step] = {
    1: _create_jobs_and_streams,
    2: _add_frontiers_collections_and_projects,
    3: _index_jobs,
    4: _time_and_recount_streams,
    5: _index_outcomes_and_flows,
}
"""Each step, under the number of the format that it makes."""


def migrate(sql: sqlite3.Connection, name: str) -> None:
    """Bring the database to the newest format. A step and its number are one transaction, so a kill undoes both."""
    while _format_of(sql, name) < max(STEPS):
        with sql:
            sql.execute("BEGIN IMMEDIATE")
            # Another process may have taken the step while this one waited for the lock.
            if (number := _format_of(sql, name) + 1) in STEPS:
                _take(STEPS[number], sql)
                sql.execute(f"PRAGMA user_version = {number}")


def _format_of(sql: sqlite3.Connection, name: str) -> int:
    found: int = sql.execute("PRAGMA user_version").fetchone()[0]
    if not 0 <= found <= max(STEPS):
        raise StateError(f"{name} has format {found}, and this version knows up to {max(STEPS)}. Upgrade Issuary.")
    return found


def _take(step: Step, sql: sqlite3.Connection) -> None:
    sql.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
    )
    try:
        step(sql)
    finally:
        sql.set_authorizer(None)
