"""Synchronous requests to one frontier of Scrapy Cloud (HCF).

The writer of python-scrapinghub sends in the background, and in the end drops what it cannot send. That client also has
no call that counts a slot's requests.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from issuary._cloud.retries import retrying
from issuary.errors import ConfigurationError


def _path_part(name: str, kind: str) -> str:
    if "/" in name or not name.strip("."):
        raise ConfigurationError(f"{name!r} cannot name a {kind}. Use letters, digits, dots, hyphens and underscores.")
    return quote(name)


class Frontier:
    """One frontier of a project. Each write can be repeated safely, since a slot drops fingerprints that it knows."""

    def __init__(self, project: Any, name: str) -> None:
        self._resource = project.frontiers._origin
        self._name = _path_part(name, "frontier")
        self.project_url: str = self._resource.url
        self.auth: tuple[str, str] = self._resource.auth

    def slots(self) -> list[str]:
        return list(self._send("GET", f"{self._name}/list")[0])

    def count(self, slot: str) -> int:
        total = 0
        params: dict[str, str] = {}
        while True:
            (page,) = self._send("GET", f"{self._path(slot)}/q/count", params=params)
            total += int(page["count"])
            if not page.get("nextstart"):
                return total
            params = {"start": page["nextstart"]}

    def read(self, slot: str, at_least: int) -> list[Any]:
        """Return whole batches from the front of the slot's queue, until they hold `at_least` requests."""
        return self._send("GET", f"{self._path(slot)}/q", params={"mincount": at_least})

    def add(self, slot: str, requests: Sequence[Mapping[str, Any]]) -> None:
        lines = [{key: value for key, value in request.items() if value is not None} for request in requests]
        self._send("POST", self._path(slot), jl=lines)

    def delete_batches(self, slot: str, ids: Sequence[str]) -> None:
        self._send("POST", f"{self._path(slot)}/q/deleted", jl=ids)

    def delete_slot(self, slot: str) -> None:
        self._send("DELETE", self._path(slot))

    def _path(self, slot: str) -> str:
        return f"{self._name}/s/{_path_part(str(slot), 'slot')}"

    def _send(self, method: str, path: str, **options: Any) -> list[Any]:
        return retrying(lambda: list(self._resource.apirequest(path, method=method, **options)))
