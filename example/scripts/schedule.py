import logging
import time

from shop.site import serving

from shub_workflow.script import BaseScript
from shub_workflow.utils import get_kumo_loglevel


class Schedule(BaseScript):
    """Serve the shop, and crawl it with two spiders."""

    name = "schedule"
    flow_id_required = True

    def run(self):
        with serving() as site:
            jobs = [self.schedule_spider(spider, site=site) for spider in ("catalogue", "offers")]
            while any(map(self.is_running, jobs)):
                time.sleep(0.5)
        for job in jobs:
            self.stats.inc_value(f"outcomes/{self.is_finished(job)}")
        self.upload_stats()


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Schedule().run()
