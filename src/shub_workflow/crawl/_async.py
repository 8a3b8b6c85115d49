from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from shub_workflow.crawl._backlog import PlannedJob
from shub_workflow.crawl._protocols import GeneratorCrawlManagerProtocol
from shub_workflow.script import BaseLoopScriptAsyncMixin

if TYPE_CHECKING:
    from shub_workflow.crawl._generator import GeneratorCrawlManager


class AsyncSchedulerCrawlManagerMixin(BaseLoopScriptAsyncMixin, GeneratorCrawlManagerProtocol):
    """Makes a `GeneratorCrawlManager` schedule the jobs of a cycle concurrently.

    List it first among the bases, and start the manager with `asyncio.run(manager.run())`.
    """

    async def workflow_loop(self) -> Any:
        """Run one cycle of the manager. If scheduling a job fails, the error is raised once the others have started."""
        import asyncio

        manager = cast("GeneratorCrawlManager", self)

        async def send(job: PlannedJob) -> None:
            with manager._sending(job) as (start, params, spider):
                start.record_key(await self.schedule_spider_with_jobargs(params, spider))

        jobs = manager._begin_cycle()
        for error in await asyncio.gather(*map(send, jobs), return_exceptions=True):
            if error is not None:
                raise error
        return bool(jobs) or any(manager._count_jobs_left())

    async def schedule_spider_with_jobargs(
        self, job_args_override: Mapping[str, Any] | None = None, spider: str | None = None
    ) -> Any:
        """Start and watch a job as `CrawlManager` does, but through `async_schedule_spider`."""
        manager = cast("GeneratorCrawlManager", self)
        with manager._starting_spider(job_args_override, spider) as (start, spider, keywords):
            return start.record_key(await self.async_schedule_spider(spider, **keywords))
