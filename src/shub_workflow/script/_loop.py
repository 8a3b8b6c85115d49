import abc
import logging
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from issuary import _loggers
from issuary._cloud import pipe
from issuary._exit_statuses import FINISHED_WITH_FAULTS
from issuary._signals import Stopped, stop_request
from shub_workflow.script._base import BaseScript
from shub_workflow.script._protocols import BaseLoopScriptProtocol

if TYPE_CHECKING:
    from asyncio import Task

logger = logging.getLogger("shub_workflow.script")


class BaseLoopScript(BaseScript, BaseLoopScriptProtocol):
    """A script that repeats `workflow_loop` until that returns False, the time is up, or a signal arrives."""

    loop_mode: float = 0
    """Seconds between cycles; 0 runs one cycle."""
    max_running_time: float = 0
    """Seconds from construction after which no cycle starts; 0 is no limit."""
    stats_interval: float = 120
    """Seconds between uploads of the stats."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self.workflow_loop_enabled = self._loop_has_started = False
        self._constructed_at = self._stats_uploaded_at = time.time()
        super().__init__(argv)

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        self.argparser.add_argument(
            "--loop-mode",
            type=int,
            default=self.loop_mode,
            metavar="SECONDS",
            help="the pause between cycles; 0 runs one cycle (default: %(default)s)",
        )
        self.argparser.add_argument(
            "--max-running-time",
            type=int,
            default=self.max_running_time,
            metavar="SECONDS",
            help="start no cycle after this long; 0 is no limit (default: %(default)s)",
        )

    def on_start(self) -> None:
        """Called once, before the first cycle."""

    def base_loop_tasks(self) -> None:
        """Called at the start of every cycle."""

    @abc.abstractmethod
    def workflow_loop(self) -> Any:
        """Do one cycle of work. Return True to be called again after `loop_mode` seconds, or False to stop."""

    def on_close(self) -> None:
        """Called once when the loop ends, also after an exception or a signal. Not called if `on_start` raised."""

    def set_close_reason(self, reason: str) -> None:
        """Set the outcome that the script's job is to end with. This does not stop the loop."""
        self.close_reason = reason

    def get_close_reason(self) -> str | None:
        """The close reason that was set, or None."""
        return self.close_reason

    def is_closed(self) -> bool:
        """Whether a close reason is set."""
        return self.close_reason is not None

    def is_max_time_ran_out(self) -> bool:
        """Whether `max_running_time` has passed since the script was constructed."""
        return bool(0 < self.args.max_running_time < time.time() - self._constructed_at)

    def run(self) -> Any:
        """Run the loop. SIGTERM and Ctrl-C end it promptly, after which the script closes and this returns as usual."""
        with self._loop_lifetime():
            self._on_start()
            while self._loop_begins_cycle() and self._loop_goes_on(self.workflow_loop()):
                self._pause(self.args.loop_mode)
                self.maybe_upload_stats()
        self._exit_on_faults()

    def maybe_upload_stats(self) -> None:
        """Upload the stats, if `stats_interval` has passed since the last time."""
        self._upload_stats_if_due()

    def _run_loops(self) -> Iterator[Any]:
        """Run one cycle for each step, with no pause, and yield its result. Projects' own tests call this."""
        while self._loop_begins_cycle():
            yield self.workflow_loop()

    @contextmanager
    def _loop_lifetime(self, task: "Task[Any] | None" = None) -> Iterator[None]:
        with stop_request.listening(task):
            try:
                yield
            except BaseException as error:
                with suppress(Stopped), stop_request.shield():
                    self._loop_cut_short(error)
                if not isinstance(error, KeyboardInterrupt):
                    if not isinstance(error, SystemExit) or error.code:
                        self.close_reason = self.close_reason or "failed"
                    raise
                _loggers.routine.info("Stopping on %s.", str(error) or "an interrupt")
            finally:
                with suppress(Stopped), stop_request.shield():
                    self._close()

    def _on_start(self) -> None:
        self.on_start()
        self.workflow_loop_enabled = self._loop_has_started = True

    def _loop_begins_cycle(self) -> bool:
        stop_request.check()
        if not self.workflow_loop_enabled:
            return False
        self.base_loop_tasks()
        if self.is_max_time_ran_out():
            logger.info("The maximum running time is over.")
            return False
        return True

    def _loop_goes_on(self, wanted: bool) -> bool:
        stop_request.check()
        return bool(wanted and self.args.loop_mode and self.workflow_loop_enabled)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _loop_cut_short(self, error: BaseException) -> None:
        """Called before `on_close`, if an exception or a signal ended the loop."""

    def _ended_with_faults(self) -> bool:
        """Whether the closed script left something that needs a person."""
        return False

    def _exit_on_faults(self) -> None:
        if self._ended_with_faults() and self._is_the_program():
            raise SystemExit(FINISHED_WITH_FAULTS)

    def _is_the_program(self) -> bool:
        """Whether `run` was called from the main module, or from near it. A test must not get a `SystemExit`."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        modules = (frame.f_globals.get("__name__", "") for frame in frames if frame.f_locals.get("self") is not self)
        callers = islice((module for module in modules if not module.startswith("asyncio.")), 3)
        return "__main__" in (type(self).__module__, *callers)

    def _upload_stats_if_due(self) -> None:
        if time.time() - self._stats_uploaded_at >= self.stats_interval:
            # The platform cancels a job that has logged nothing for an hour.
            _loggers.routine.info("Running for %d s.", time.time() - self._constructed_at)
            self.upload_stats()
            self._stats_uploaded_at = time.time()

    def _close(self) -> None:
        self.workflow_loop_enabled = False
        if self._loop_has_started:
            self.on_close()
            self.close_reason = self.close_reason or "finished"
            self.upload_stats()
            self.print_stats()
            self._send_outcome()

    def _send_outcome(self) -> None:
        pipe.send_outcome(self.close_reason or "")
