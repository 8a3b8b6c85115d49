"""Items from a script, in its own job."""

import logging
from typing import Any

from issuary._cloud import pipe
from shub_workflow.script import BaseScriptProtocol

logger = logging.getLogger("shub_workflow.script")


class ItemHSIssuerMixin(BaseScriptProtocol):
    """Lets a script write items to its job, as a spider does. List it before the script's class."""

    def hs_issue_item(self, item: Any) -> None:
        """Add a dict, or any other kind of Scrapy item, to the job's items. Off the cloud, call `log_item`."""
        if not pipe.has_pipe():
            self.log_item(item, None)
            return
        # Every job's stack has the entry point, whose lock keeps an item and a line of the log apart.
        from itemadapter import ItemAdapter
        from sh_scrapy.writer import pipe_writer

        pipe_writer.write_item(ItemAdapter(item).asdict())

    def log_item(self, item: Any, spider: Any, **kwargs: Any) -> None:
        """Called once for each item, if the script is not running as a job. By default it logs the item."""
        logger.info("Item: %s", item)
