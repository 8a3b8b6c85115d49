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

    cloud = LocalCloud()
    cloud._start()
    with cloud._held:
        # Through `monkeypatch`, so that a test's own changes to these variables are undone in the right order.
        for name, value in cloud._environment.items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)
        yield cloud
