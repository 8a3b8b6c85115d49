"""What the local cloud stores, in one SQLite file."""

from issuary._local.db.database import Database
from issuary._local.db.jobs import Job, JobFilter

__all__ = ["Database", "Job", "JobFilter"]
