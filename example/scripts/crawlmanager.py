import asyncio
import logging

from shop.site import serving

from shub_workflow.script import BaseLoopScript, BaseLoopScriptAsyncMixin
from shub_workflow.utils import get_kumo_loglevel


class CrawlManager(BaseLoopScriptAsyncMixin, BaseLoopScript):
    """Serve the shop, and crawl it with all spiders at once."""

    name = "crawlmanager"
    flow_id_required = True
    loop_mode = 1
    jobs = None

    def add_argparser_options(self):
        super().add_argparser_options()
        self.argparser.add_argument("--products", type=int, default=120, help="how many the shop has")

    async def run(self):
        with serving(self.args.products) as self.site:
            await super().run()

    async def workflow_loop(self):
        if self.jobs is None:
            spiders = ("catalogue", "offers", "outlet")
            self.jobs = await asyncio.gather(*(self.async_schedule_spider(name, site=self.site) for name in spiders))
        return any(self.is_running(job) for job in self.jobs if job)


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    asyncio.run(CrawlManager().run())
