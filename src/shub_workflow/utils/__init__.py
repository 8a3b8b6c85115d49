"""Helpers that scripts share."""

from shub_workflow._cloud.retries import dash_retry_decorator
from shub_workflow.utils._environment import (
    get_kumo_loglevel,
    get_project_settings,
    kumo_settings,
    resolve_project_id,
    resolve_shub_jobkey,
)
from shub_workflow.utils._hashing import hashstr

__all__ = [
    "dash_retry_decorator",
    "get_kumo_loglevel",
    "get_project_settings",
    "hashstr",
    "kumo_settings",
    "resolve_project_id",
    "resolve_shub_jobkey",
]
