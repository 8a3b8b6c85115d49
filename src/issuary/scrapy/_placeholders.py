"""`%(name)s` and the spider's other attributes in a path, as in Scrapy's feed URIs."""

import os
import re
from typing import Any

from issuary.errors import ConfigurationError

_PLACEHOLDER = re.compile(r"%%|%\((?P<name>[^)]*)\)(?P<format>[-#0 +]*\d*(?:\.\d+)?[sdif])?")
_SPECIAL = re.compile(r"[%/\\:{}*?\[\]\x00-\x1f]|^[.~]")
"""What could make a spider's text mean more than a part of one name."""
_OF_ONE_RUN = ("time", "batch_time", "batch_id")


def filled_in(key: str, value: Any, spider: object) -> Any:
    """Fill in the placeholders of a path, or of each in a list. Any other value is returned as it is."""
    if isinstance(value, list | tuple):
        return [filled_in(key, path, spider) for path in value]
    if not isinstance(value, str | os.PathLike):
        return value
    return _PLACEHOLDER.sub(lambda match: _text_for(key, match, spider), os.fspath(value))


def _text_for(key: str, match: re.Match[str], spider: object) -> str:
    if match[0] == "%%":
        return "%"
    if (name := match["name"]) in _OF_ONE_RUN:
        raise ConfigurationError(
            f"{key} has {match[0]}, which differs for each crawl, so no crawl would know the one before. "
            "Leave it out. To date the files, put {date} in the key 'name'."
        )
    value = getattr(spider, name, None)
    if value is None or value == "" or callable(value):
        raise ConfigurationError(f"{key} has {match[0]}, but the spider has no {name}. Give it, as in -a {name}=VALUE.")
    try:
        text: str = f"%{match['format'] or ''}" % (value,)
    except (TypeError, ValueError):
        raise ConfigurationError(f"{key} has {match[0]}, which cannot show {value!r}. Write %({name})s.") from None
    return _SPECIAL.sub(lambda special: f"%{ord(special[0]):02X}", text)
