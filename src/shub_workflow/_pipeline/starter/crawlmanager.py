import asyncio
import logging

from shub_workflow.script import BaseLoopScript, BaseLoopScriptAsyncMixin
from shub_workflow.utils import get_kumo_loglevel


class CrawlManager(BaseLoopScriptAsyncMixin, BaseLoopScript):
    """Schedule every spider of the project once, and wait until they have finished."""

    name = "crawlmanager"
    flow_id_required = True
    loop_mode = 1
    jobs = None

    async def workflow_loop(self):
        if self.jobs is None:
            self.jobs = await asyncio.gather(*map(self.async_schedule_spider, self.spider_loader.list()))
        return any(self.is_running(job) for job in self.jobs if job)


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    asyncio.run(CrawlManager().run())
