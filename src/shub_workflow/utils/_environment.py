"""What a script learns from its surroundings: its job, its project and its settings."""

import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from issuary._cloud.keywords import project_keywords
from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from scrapy.settings import Settings


def resolve_shub_jobkey() -> str | None:
    """The key of the job that this process runs as, or None off the cloud."""
    return os.environ.get("SHUB_JOBKEY") or None


def find_project_id(project_id: int | str | None = None) -> int | None:
    """As `resolve_project_id`, but None if nothing names a project."""
    given = str(project_id or os.environ.get("PROJECT_ID") or (resolve_shub_jobkey() or "").partition("/")[0])
    if given.isdecimal():
        return int(given)
    keywords = project_keywords()
    if not given or given in keywords:
        return keywords.get(given or "default")
    if given == "local":
        LocalHome().point_this_process_here()
        return LOCAL_PROJECT_ID
    raise ConfigurationError(
        f"The project {given!r} is neither a number nor a keyword of scrapinghub.yml. "
        f"Give its number, or one of: {', '.join([*keywords, 'local'])}."
    )


def resolve_project_id(project_id: int | str | None = None) -> int:
    """The number of the project that is given as a number, a keyword of `scrapinghub.yml`, or `local`.

    Without one, it is `PROJECT_ID`, else the project of the job that this process runs as, else that of the keyword
    `default`. Raises `ConfigurationError` if there is none.
    """
    found = find_project_id(project_id)
    if found is None:
        raise ConfigurationError(
            "No project id. Pass --project-id (local means the local cloud), set PROJECT_ID, "
            "or set project_required = False in the script."
        )
    return found


def kumo_settings() -> dict[str, Any]:
    """The Scrapy settings that Scrapy Cloud gave this job. The spider's settings override the project's."""
    text = os.environ.get("SHUB_SETTINGS") or "{}"
    try:
        if text.startswith(("/", "file:", "data:")):
            from urllib.request import urlopen

            with urlopen(Path(text).as_uri() if text.startswith("/") else text) as file:
                text = file.read()
        sections = json.loads(text)
    except (ValueError, OSError) as error:
        raise ConfigurationError(f"SHUB_SETTINGS cannot be read as JSON ({error}). Correct it or unset it.") from None
    return {**sections.get("project_settings", {}), **sections.get("spider_settings", {})}


def get_project_settings() -> "Settings":
    """The Scrapy project's settings, or Scrapy's defaults outside a project, overridden by `kumo_settings`."""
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
