"""The fixture that pytest finds by itself. Every pytest run imports this, so it imports nothing more until used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from shub_workflow.testing import LocalCloud


@pytest.fixture
def local_cloud(monkeypatch: pytest.MonkeyPatch) -> Iterator["LocalCloud"]:
    """An empty local cloud, at which the environment points."""
    from shub_workflow.testing import LocalCloud

    with LocalCloud() as cloud:
        for name, value in cloud.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("SHUB_JOBKEY", raising=False)
        yield cloud
