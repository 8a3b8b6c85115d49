"""The project keywords of `scrapinghub.yml`."""

import os
from pathlib import Path
from typing import Any

from issuary.errors import ConfigurationError


def project_keywords() -> dict[str, int]:
    """The project ids by keyword. The nearest `scrapinghub.yml` upward overrides the user's `~/.scrapinghub.yml`."""
    nearest = next(
        (path for folder in (Path.cwd(), *Path.cwd().parents) if (path := folder / "scrapinghub.yml").is_file()), None
    )
    users = Path(os.environ.get("SHUB_GLOBAL_CONFIG") or os.path.expanduser("~/.scrapinghub.yml"))
    return {
        word: number for path in (users, nearest) if path and path.is_file() for word, number in _read(path).items()
    }


def _read(path: Path) -> dict[str, int]:
    import yaml

    try:
        config = yaml.safe_load(path.read_bytes()) or {}
        entries = {**({"default": config["project"]} if "project" in config else {}), **(config.get("projects") or {})}
        return {str(word): _number(entry) for word, entry in entries.items()}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        # The error's own text can quote a line, and the file may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise ConfigurationError(
            f"{path} cannot be read{f' at line {mark.line + 1}' if mark else ''}. "
            "It must be YAML with `project: 123`, or with `projects:` and a number for each keyword."
        ) from None


def _number(entry: Any) -> int:
    return int(str(entry["id"] if isinstance(entry, dict) else entry).rpartition("/")[2])
