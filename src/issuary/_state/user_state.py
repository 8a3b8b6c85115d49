"""`committed_state`: a user's own values, which commit and roll back with the stage.

There is a savepoint after every input, so it must not cost more than what that input used. The state's dicts therefore
note their own changes. A dict that a user puts in is replaced by such a one at the next savepoint, unless the user
still holds it. Such a dict, and any list, can change unseen, so it is *watched*: copied when it is handed out, and
again at each savepoint for as long as the user holds it.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import msgspec

from issuary._state.head import dump
from issuary.errors import ConfigurationError

_ABSENT: Any = object()


class _UndoLog:
    """What has happened to a state since its savepoint."""

    def __init__(self) -> None:
        self.replaced: dict[tuple[int, Any], tuple[_Dict, Any, Any]] = {}
        """For each key of one of the state's dicts that was set or deleted: the dict, the key, and its old value."""
        self.watched: dict[int, tuple[Any, Any]] = {}
        """Each watched container, with a shallow copy."""

    def watch(self, value: Any) -> Any:
        if isinstance(value, list | dict) and not isinstance(value, _Dict) and id(value) not in self.watched:
            self.watched[id(value)] = value, dict(value) if isinstance(value, dict) else list(value)
            for key in _keys_to_look_at(value):
                self.watch(value[key])
        return value


class _Dict(dict[str, Any]):
    """One of the state's own dicts. A copy of it is a plain one."""

    __slots__ = ("changes",)
    changes: _UndoLog

    def _before_change(self, key: Any) -> None:
        self.changes.replaced.setdefault((id(self), key), (self, key, dict.get(self, key, _ABSENT)))

    def _watch_all(self) -> None:
        for key in _keys_to_look_at(self):
            self[key]

    def __getitem__(self, key: str) -> Any:
        return self.changes.watch(dict.__getitem__(self, key))

    def __setitem__(self, key: str, value: Any) -> None:
        self._before_change(key)
        dict.__setitem__(self, key, value)

    def __delitem__(self, key: str) -> None:
        self[key]
        self._before_change(key)
        dict.__delitem__(self, key)

    def __iter__(self) -> Iterator[str]:
        """Overriding this makes `dict(state)` and `{**state}` go through `__getitem__`."""
        return dict.__iter__(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (dict(self),)

    def values(self) -> Any:
        self._watch_all()
        return dict.values(self)

    def items(self) -> Any:
        self._watch_all()
        return dict.items(self)

    def popitem(self) -> tuple[str, Any]:
        return (key := next(reversed(self)), self.pop(key)) if self else dict.popitem(self)

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        self._before_change(key)
        return dict.pop(self, key, *default)

    def __ior__(self, other: Any) -> "_Dict":  # type: ignore[override,misc]
        self.update(other)
        return self

    get, setdefault, update, clear = Mapping.get, MutableMapping.setdefault, MutableMapping.update, MutableMapping.clear  # type: ignore[assignment]


_NEEDING_NO_LOOK = {str, int, float, bool, type(None), _Dict}


def _keys_to_look_at(container: Any) -> list[Any]:
    """The keys under which a container has anything but plain values and the state's own dicts."""
    values = dict.values(container) if isinstance(container, dict) else container
    if set(map(type, values)) <= _NEEDING_NO_LOOK:
        return []
    keys = dict.keys(container) if isinstance(container, dict) else range(len(container))
    return [key for key, value in zip(keys, values, strict=True) if type(value) not in _NEEDING_NO_LOOK]


def _raw(container: Any, key: Any) -> Any:
    return dict.get(container, key) if isinstance(container, dict) else container[key]


def _references_to(holder: Any, key: Any) -> int:
    return sys.getrefcount(_raw(holder, key))


_ONE_HOLDER = _references_to([[]], 0)


class UserState:
    """The values, and the way back to their last savepoint."""

    def __init__(self) -> None:
        self._changes = _UndoLog()
        self._root = self._own({"committed_state": self._own({})})

    @property
    def values(self) -> dict[str, Any]:
        values: dict[str, Any] = self._root["committed_state"]
        return values

    @values.setter
    def values(self, values: dict[str, Any]) -> None:
        self._root["committed_state"] = values

    def load(self, stored: msgspec.Raw) -> None:
        self.values.update(json.loads(bytes(stored)))

    def encoded(self) -> msgspec.Raw:
        """The values as JSON. Call it only at a savepoint."""
        changes = self._changes
        watched, changes.watched = changes.watched, _Everything()
        try:
            return msgspec.Raw(dump(self.values))
        finally:
            changes.watched = watched

    def has_changed(self) -> bool:
        return bool(self._changes.replaced) or any(value != was for value, was in self._changes.watched.values())

    def savepoint(self) -> None:
        """Accept the changes since the last savepoint.

        Raises `ConfigurationError` if a value would come back from JSON as something else. A rollback still works then.
        """
        changes = self._changes
        if not changes.replaced and not changes.watched:
            return
        places = [(owner, key) for owner, key, _ in changes.replaced.values() if key in owner]
        known = [value for value, _ in changes.watched.values()]
        for owner, key in places:
            _check({key: _raw(owner, key)}, is_root=owner is self._root)
        for value in known:
            _check(value)
        changes.replaced, changes.watched, value = {}, {}, None
        # The list is a holder besides each one's place in the state.
        held = [known[number] for number in range(len(known)) if _references_to(known, number) > _ONE_HOLDER + 1]
        places += [(container, key) for container in known for key in _keys_to_look_at(container)]
        del known
        for owner, key in places:
            self._take_over(owner, key, held)
        for value in held:
            changes.watch(value)

    def rollback(self) -> None:
        changes = self._changes
        for owner, key, was in changes.replaced.values():
            if was is _ABSENT:
                dict.pop(owner, key, None)
            else:
                dict.__setitem__(owner, key, was)
        for value, was in changes.watched.values():
            value.clear()
            if isinstance(value, dict):
                dict.update(value, was)
            else:
                value.extend(was)
        changes.replaced = {}

    def _take_over(self, container: Any, key: Any, held: list[Any]) -> None:
        """Make a new dict one of the state's own, or add it or a list to those that the user holds."""
        if not isinstance(_raw(container, key), list | dict) or isinstance(_raw(container, key), _Dict):
            return
        is_held = _references_to(container, key) > _ONE_HOLDER or type(_raw(container, key)) not in (list, dict)
        value = _raw(container, key)
        if is_held:
            held.append(value)
        elif isinstance(value, dict):
            (dict if isinstance(container, dict) else list).__setitem__(container, key, value := self._own(value))
        for inner in _keys_to_look_at(value):
            self._take_over(value, inner, held)

    def _own(self, plain: dict[str, Any]) -> _Dict:
        own = _Dict(plain)
        own.changes = self._changes
        return own


class _Everything(dict[int, tuple[Any, Any]]):
    """Stands in for the watched containers while the state is only encoded, so that none is copied for that."""

    def __contains__(self, identity: object) -> bool:
        return True


def _check(value: Any, is_root: bool = False, where: str = "") -> None:
    if not isinstance(value, dict | list):
        raise ConfigurationError(
            f"committed_state{where} is of type {type(value).__name__}, which JSON cannot hold. "
            "Use dicts, lists, text, numbers, booleans and None."
        )
    keys: Iterable[Any] = value if isinstance(value, dict) and not set(map(type, value)) <= {str} else ()
    if odd := [key for key in keys if not isinstance(key, str)]:
        raise ConfigurationError(f"committed_state has the key {odd[0]!r}, which JSON would turn into text. Use text.")
    for key in _keys_to_look_at(value):
        if not isinstance(value[key], str | int | float):
            _check(value[key], where=where if is_root else f"{where}[{key!r}]")
