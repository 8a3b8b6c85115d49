"""What a script learns from its surroundings: its job, its project and its settings."""

import json
import logging
import os
from typing import TYPE_CHECKING, Any

from shub_workflow.errors import ConfigurationError

if TYPE_CHECKING:
    from scrapy.settings import Settings


def resolve_shub_jobkey() -> str | None:
    """The key of the job that this process runs as, or None off the cloud."""
    return os.environ.get("SHUB_JOBKEY") or None


def find_project_id(project_id: int | str | None = None) -> int | None:
    given = project_id or os.environ.get("PROJECT_ID") or (resolve_shub_jobkey() or "").partition("/")[0]
    if not given:
        return None
    if not str(given).isdecimal():
        raise ConfigurationError(f"The project id {given!r} is not a number. Give the project's numeric id.")
    return int(given)


def resolve_project_id(project_id: int | str | None = None) -> int:
    """The given project, else that of `PROJECT_ID`, else that of the own job."""
    found = find_project_id(project_id)
    if found is None:
        raise ConfigurationError(
            "No project id. Pass --project-id, set PROJECT_ID, or set project_required = False in the script."
        )
    return found


def kumo_settings() -> dict[str, Any]:
    """The Scrapy settings that the platform gave this job. A spider's win over the project's."""
    try:
        sections = json.loads(os.environ.get("SHUB_SETTINGS") or "{}")
    except ValueError as error:
        raise ConfigurationError(f"SHUB_SETTINGS is not JSON ({error}). Correct it or unset it.") from None
    return {**sections.get("project_settings", {}), **sections.get("spider_settings", {})}


def get_project_settings() -> "Settings":
    """The Scrapy project's settings, or Scrapy's defaults outside one, with the platform's laid over them."""
    from scrapy.utils import project

    settings = project.get_project_settings()
    settings.setdict(kumo_settings(), priority="project")
    return settings


def get_kumo_loglevel(default: str = "INFO") -> int:
    """The platform's `LOG_LEVEL` for this job, as a `logging` level."""
    level = kumo_settings().get("LOG_LEVEL", default)
    if isinstance(level, int):
        return level
    levels = logging.getLevelNamesMapping()
    if level.upper() not in levels:
        raise ConfigurationError(f"The log level {level!r} is unknown. Use one of {', '.join(levels)}.")
    return levels[level.upper()]
