"""The part of `WorkFlowManager` that says how its flow ended: in the stats, the close reason and the exit status."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from issuary._cloud.jobs import JOBS_CUT_SHORT, is_bad_outcome
from shub_workflow.script import BaseLoopScript

logger = logging.getLogger("shub_workflow.script")

UNFINISHED = "unfinished"
CLOSED_WITH_FAULTS = "workflow/closed_with_faults"
"""The stat that tells a flow that failed from a manager that crashed, where the platform hides the exit status."""


class FlowOutcome(BaseLoopScript):
    """The methods of `WorkFlowManager` that keep its final failures, and report them."""

    base_failed_outcomes: Sequence[str] = (
        "failed",
        "killed by oom",
        "cancelled",
        "cancel_timeout",
        "memusage_exceeded",
        "diskusage_exceeded",
        "cancelled (stalled)",
    )
    """The close reasons that count as a job's failure. The constructor copies them to the list `failed_outcomes`."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self.failed_outcomes = list(self.base_failed_outcomes)
        self._failures: dict[str, str] = {}
        """For each job or task that failed and that no retry has made up for, a description."""
        self._cut_short: dict[str, str] = {}
        """A description of each job or task that did not do its work, although its outcome is no failure."""
        self._jobs_left = 0
        self._wants_more_cycles = True
        self._was_signalled = self._has_crashed = self._is_unfinished = self._has_chosen_close_reason = False
        super().__init__(argv)

    def _is_failure(self, outcome: str) -> bool:
        return outcome in self.failed_outcomes or outcome in ("deleted", UNFINISHED)

    def _was_cut_short(self, outcome: str, scrapystats: Mapping[str, Any] | None) -> bool:
        """Whether a job ended badly, although hooks, retries and routes take its outcome for a success.

        A script that has removed an outcome from `failed_outcomes` means to accept it.
        """
        if self._is_failure(outcome) or outcome in FlowOutcome.base_failed_outcomes:
            return False
        return is_bad_outcome(outcome) or bool((scrapystats or {}).get("finish_reason_error"))

    def _forget_fault(self, job: str | None) -> None:
        """Stop counting a job or a task against the flow, as another try takes its place."""
        self._failures.pop(job or "", None)
        self._cut_short.pop(job or "", None)

    @staticmethod
    def _was_ended_on_purpose(outcome: str) -> bool:
        """Whether a person ended the job, so that it should not be retried."""
        return outcome in ("cancelled", "deleted")

    def _count_jobs_left(self) -> tuple[int, int]:
        """A lower bound on the jobs that have not been started, and the number of those that have not ended."""
        return 0, 0

    def _counted_stats(self) -> dict[str, float]:
        counts = {"workflow/failed_jobs": len(self._failures), "workflow/unfinished_jobs": self._jobs_left}
        counts["workflow/jobs_cut_short"] = len(self._cut_short)
        counts[CLOSED_WITH_FAULTS] = int(
            self._has_chosen_close_reason and not self._has_crashed and self._ended_with_faults()
        )
        return super()._counted_stats() | {key: count for key, count in counts.items() if count}

    def _loop_goes_on(self, wanted: bool) -> bool:
        self._wants_more_cycles = bool(wanted)
        return super()._loop_goes_on(wanted)

    def _loop_cut_short(self, error: BaseException) -> None:
        self._was_signalled = isinstance(error, KeyboardInterrupt)
        self._has_crashed = not self._was_signalled
        super()._loop_cut_short(error)

    def _close(self) -> None:
        if self._loop_has_started:
            self._choose_close_reason()
            self._has_chosen_close_reason = True
        super()._close()

    def _choose_close_reason(self) -> None:
        """Choose the manager's close reason. This runs before `on_close`, which can read the reason and replace it."""
        unstarted, running = self._count_jobs_left()
        # A manager with one cycle never meant to wait for its jobs.
        self._jobs_left = unstarted + (running if self.args.loop_mode else 0)
        # A manager that ended the loop by its own choice has done all that it wanted to.
        self._is_unfinished = bool(self._jobs_left and self._wants_more_cycles and self.workflow_loop_enabled)
        for description in self._failures.values():
            logger.error("Failed for good: %s.", description)
        for description in self._cut_short.values():
            logger.error("Cut short: %s. To have such a job retried, add its outcome to failed_outcomes.", description)
        if self._is_unfinished:
            remedy = "" if self.args.loop_mode else " and a --loop-mode"
            logger.warning("Work is left. To go on, start again with --flow-id %s%s.", self.flow_id, remedy)
        if self._is_unfinished and self._was_signalled:
            self.close_reason = self.close_reason or "cancelled"
        elif self._failures or self._is_unfinished:
            self.close_reason = self.close_reason or ("failed" if self._failures else UNFINISHED)
        elif self._cut_short:
            # With `failed`, a graph that runs this manager as a task would retry it, and skip the tasks after it.
            self.close_reason = self.close_reason or JOBS_CUT_SHORT

    def _ended_with_faults(self) -> bool:
        has_faults = bool(self._failures or self._cut_short) or (self._is_unfinished and not self._was_signalled)
        return has_faults and self.close_reason != "finished"
