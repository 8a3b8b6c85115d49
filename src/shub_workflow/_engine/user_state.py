"""`committed_state`: a user's own values, which commit and roll back with the stage."""

import json
from typing import Any

from shub_workflow.errors import ConfigurationError


def _check(value: Any, where: str) -> None:
    """Refuse what would come back from JSON as something else."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if not isinstance(key, str):
                raise ConfigurationError(f"{where} has the key {key!r}, which JSON would turn into text. Use text.")
            if not isinstance(inner, str | int | float | None):
                _check(inner, f"{where}[{key!r}]")
    elif isinstance(value, list):
        for position, inner in enumerate(value):
            if not isinstance(inner, str | int | float | None):
                _check(inner, f"{where}[{position}]")
    else:
        raise ConfigurationError(
            f"{where} is of type {type(value).__name__}, which JSON cannot hold. "
            "Use dicts, lists, text, numbers, booleans and None."
        )


class UserState:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._saved = "{}"

    def saved_values(self) -> dict[str, Any]:
        values: dict[str, Any] = json.loads(self._saved)
        return values

    def savepoint(self) -> None:
        _check(self.values, "committed_state")
        self._saved = json.dumps(self.values)

    def rollback(self) -> None:
        # Values that did not change stay the same objects, since hooks may hold on to them.
        saved = self.saved_values()
        for key in self.values.keys() - saved.keys():
            del self.values[key]
        self.values.update({key: value for key, value in saved.items() if self.values.get(key, ...) != value})
