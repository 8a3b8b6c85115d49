"""Helpers that scripts share."""

import os

from issuary._cloud.retries import dash_retry_decorator
from shub_workflow.utils._environment import (
    get_kumo_loglevel,
    get_project_settings,
    kumo_settings,
    resolve_project_id,
    resolve_shub_jobkey,
)
from shub_workflow.utils._hashing import hashstr

MINS_IN_A_DAY = 1440
ONE_MIN_IN_S = 60
# For programs that import these names. The retries read the environment each time, so changing these does nothing.
DASH_RETRY_MAX = int(os.environ.get("DASH_RETRY_MAX", MINS_IN_A_DAY))
DASH_RETRY_WAIT_SECS = float(os.environ.get("DASH_RETRY_WAIT_SECS", ONE_MIN_IN_S))
DASH_RETRY_LOGGING_LEVEL = os.environ.get("DASH_RETRY_LOGGING_LEVEL", "ERROR")

__all__ = [
    "DASH_RETRY_LOGGING_LEVEL",
    "DASH_RETRY_MAX",
    "DASH_RETRY_WAIT_SECS",
    "MINS_IN_A_DAY",
    "ONE_MIN_IN_S",
    "dash_retry_decorator",
    "get_kumo_loglevel",
    "get_project_settings",
    "hashstr",
    "kumo_settings",
    "resolve_project_id",
    "resolve_shub_jobkey",
]
