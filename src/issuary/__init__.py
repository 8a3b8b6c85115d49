"""Issuary: everything that follows a crawl. It drops repeats, finds changes and delivers, each record exactly once.

    result = issuary.changes(products, to="changes/", id="sku")

The functions are those behind the commands. `issuary.scrapy.Addon` calls them from a crawl.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from issuary import errors

if TYPE_CHECKING:
    from issuary._api.asking import Decided, Sighting, StageRounds, release, report, seen
    from issuary._api.reading_back import Reject
    from issuary._api.result import Result
    from issuary._api.writing import changes, dedupe, read, snapshot
    from issuary._sinks.dry_run import Preview
    from issuary._state.rounds import RoundReport

__all__ = [
    "Decided",
    "Preview",
    "Reject",
    "Result",
    "RoundReport",
    "Sighting",
    "StageRounds",
    "changes",
    "dedupe",
    "errors",
    "read",
    "release",
    "report",
    "seen",
    "snapshot",
]

# Every script and worker imports this package, so each name is imported only when it is asked for.
_MODULES = {
    **dict.fromkeys(("Decided", "StageRounds", "Sighting", "release", "report", "seen"), "_api.asking"),
    **dict.fromkeys(("changes", "dedupe", "read", "snapshot"), "_api.writing"),
    "Preview": "_sinks.dry_run",
    "Reject": "_api.reading_back",
    "Result": "_api.result",
    "RoundReport": "_state.rounds",
}

if not TYPE_CHECKING:  # A type checker would take it to allow any name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'issuary' has no attribute {name!r}")
        return getattr(import_module(f"issuary.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
