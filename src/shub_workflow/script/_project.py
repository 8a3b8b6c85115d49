from functools import cached_property
from typing import TYPE_CHECKING, Any

from issuary._cloud.client import build_client
from shub_workflow.script._protocols import SCProjectClassProtocol
from shub_workflow.utils import resolve_project_id

if TYPE_CHECKING:
    from scrapinghub import ScrapinghubClient


class SCProjectClass(SCProjectClassProtocol):
    """Access to Scrapy Cloud. The key is looked for only when the client is first used."""

    project_id: int | None = None

    @cached_property
    def client(self) -> "ScrapinghubClient":
        """The `ScrapinghubClient`, with our retries. Raises `MissingKeyError` if there is no API key."""
        return build_client()

    def get_project(self, project_id: int | str | None = None) -> Any:
        """The project as a `Project` of python-scrapinghub, by default the one of `self.project_id`."""
        number = resolve_project_id(project_id or self.project_id)
        return self.client.get_project(number)
