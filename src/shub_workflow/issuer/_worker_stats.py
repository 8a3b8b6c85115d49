"""`self.stats` in a worker process. It records the calls, which the main process then makes in input order."""

from functools import cached_property
from typing import Any

from issuary.errors import ConfigurationError

Call = tuple[str, str, tuple[Any, ...]]


class WorkerStats:
    """Replaces the methods of a forked script's collector in place, as hooks may hold references to the collector."""

    def __init__(self, script: Any) -> None:
        self._calls: list[Call] = []
        self._counts: dict[str, int] = {}
        """Integer increments, summed by key until another kind of call on that key comes."""
        self._keys_read: set[str] = set()
        script._folded_stats = {}
        if "stats" in vars(script):
            self._take_over(script.stats)
        else:
            # Building the collector imports Scrapy, so that waits until a hook asks for it.
            build = next(vars(base)["stats"] for base in type(script).__mro__ if "stats" in vars(base))
            type(script).stats = lazily = cached_property(lambda own: self._take_over(build.__get__(own, type(own))))
            lazily.__set_name__(type(script), "stats")

    def _take_over(self, collector: Any) -> Any:
        self._get_value = collector.get_value
        for name in ("inc_value", "set_value", "max_value", "min_value", "get_value"):
            setattr(collector, name, getattr(self, name))
        return collector

    def take_calls(self) -> list[Call]:
        calls = self._calls + [("inc_value", key, (count,)) for key, count in self._counts.items()]
        self._calls, self._counts = [], {}
        return calls

    def inc_value(self, key: str, count: Any = 1, start: Any = 0, spider: Any = None) -> None:
        if type(count) is int and start == 0:
            self._counts[key] = self._counts.get(key, 0) + count
        else:
            self._note("inc_value", key, count, start)

    def set_value(self, key: str, value: Any, spider: Any = None) -> None:
        if key in self._keys_read:
            raise ConfigurationError(
                f"A hook reads the stat {key!r} and then sets it, but with parallel_workers it cannot see what the "
                "other workers count. Use inc_value, max_value or min_value, or unset parallel_workers."
            )
        self._note("set_value", key, value)

    def max_value(self, key: str, value: Any, spider: Any = None) -> None:
        self._note("max_value", key, value)

    def min_value(self, key: str, value: Any, spider: Any = None) -> None:
        self._note("min_value", key, value)

    def get_value(self, key: str, default: Any = None, spider: Any = None) -> Any:
        """The stat's value when the worker started."""
        self._keys_read.add(key)
        return self._get_value(key, default)

    def _note(self, method: str, key: str, *arguments: Any) -> None:
        if key in self._counts:
            self._calls.append(("inc_value", key, (self._counts.pop(key),)))
        self._calls.append((method, key, arguments))
