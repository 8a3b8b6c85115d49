from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, cast

from issuary._signals import stop_request
from shub_workflow.script._protocols import BaseLoopScriptProtocol
from shub_workflow.script._threads import in_thread
from shub_workflow.script._types import JobKey

if TYPE_CHECKING:
    from shub_workflow.script._loop import BaseLoopScript


class BaseLoopScriptAsyncMixin(BaseLoopScriptProtocol):
    """Lets `workflow_loop` be a coroutine.

    List it before `BaseLoopScript` among the bases, and start the script with `asyncio.run(script.run())`.
    """

    async def run(self) -> Any:
        """Run the loop as `BaseLoopScript` does. A signal cancels the cycle or the pause, and the script closes."""
        import asyncio

        script, task = cast("BaseLoopScript", self), asyncio.current_task()
        assert task is not None
        with script._loop_lifetime(task):
            try:
                script._on_start()
                while script._loop_begins_cycle() and script._loop_goes_on(await self.workflow_loop()):
                    await asyncio.sleep(self.args.loop_mode)
                    script.maybe_upload_stats()
            except asyncio.CancelledError:
                if stop_request.signal_number is not None:
                    task.uncancel()
                    stop_request.check()
                raise
        script._exit_on_faults()

    async def _async_run_loops(self) -> AsyncIterator[Any]:
        """Run one cycle for each step, with no pause, and yield its result. Projects' own tests call this."""
        while cast("BaseLoopScript", self)._loop_begins_cycle():
            yield await self.workflow_loop()

    async def async_schedule_spider(
        self,
        spider: str,
        tags: list[str] | None = None,
        units: int | None = None,
        project_id: int | str | None = None,
        **kwargs: Any,
    ) -> JobKey | None:
        """Call `schedule_spider` on a thread, where its error hooks run too. Up to 32 calls run at once."""
        return await in_thread(lambda: self.schedule_spider(spider, tags, units, project_id, **kwargs))

    async def _async_schedule_job(self, *args: Any, **kwargs: Any) -> JobKey | None:
        return await in_thread(lambda: cast("BaseLoopScript", self)._schedule_job(*args, **kwargs))
