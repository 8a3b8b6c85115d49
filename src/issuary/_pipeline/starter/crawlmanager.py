import logging

from shub_workflow.crawl import GeneratorCrawlManager
from shub_workflow.utils import get_kumo_loglevel


class CrawlManager(GeneratorCrawlManager):
    """Run every spider of the project once, and wait until they have finished."""

    name = "crawlmanager"
    spider = ""  # Each job names its own.
    loop_mode = 1
    MAX_RETRIES = 1

    def set_parameters_gen(self):
        # Yield a dict for each job. Other keys than spider, units, tags and job_settings are the spider's arguments.
        for spider in self.spider_loader.list():
            yield {"spider": spider}


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    CrawlManager().run()
