"""The part of `GraphManager` that knows the graph: its options, its tasks, and their entries in `jobs_graph`."""

import abc
import graphlib
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import cast

from shub_workflow.base import WorkFlowManager
from shub_workflow.graph._progress import Progress
from shub_workflow.graph._resources import Resources
from shub_workflow.graph._types import JobsGraphs
from shub_workflow.graph.task import RETRY, BaseTask, JobGraphDict, TaskId


class GraphDefinition(WorkFlowManager):
    """The methods of `GraphManager` that build the graph and look things up in it."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self.jobs_graph: JobsGraphs = {}
        self._tasks: dict[TaskId, BaseTask] = {}
        self._parts: dict[TaskId, list[TaskId]] = {}
        """For each task that has started, the ids of its parts, or its own id if it has only one job."""
        self._as_added: dict[TaskId, tuple[JobGraphDict, int]] = {}
        """For each task that has not started, its first entry and number of next tasks, to detect later changes."""
        self._resources = Resources()
        self._available_resources = self._resources.available
        super().__init__(argv)
        self._progress = Progress(self.args.skip_job)
        roots = list(self.configure_workflow() or ())
        self._add_tasks(roots)
        if self.args.root_jobs:
            self.args.starting_job = [task.task_id for task in roots]

    @abc.abstractmethod
    def configure_workflow(self) -> Iterable[BaseTask]:
        """Return the root tasks. The graph is these and all that follow them. Called once, by the constructor."""

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        start = self.argparser.add_mutually_exclusive_group()
        start.add_argument("--root-jobs", action="store_true", help="start with all the root tasks")
        start.add_argument(
            "--starting-job", "-s", action="append", default=[], metavar="TASK", help="start here; may be repeated"
        )
        add = self.argparser.add_argument
        add("--only-starting-jobs", action="store_true", help="run no task after the starting ones")
        add(
            "--skip-job",
            action="append",
            default=[],
            metavar="TASK",
            help="leave out a task or a part, and what only it leads to; may be repeated",
        )
        add("--comment", help="any text, to tell this run from others in the list of jobs")
        add("--jobs-graph", help="refused: the graph comes from configure_workflow")

    def parse_args(self) -> Namespace:
        args = super().parse_args()
        if args.jobs_graph not in (None, "{}"):
            self.argparser.error("--jobs-graph is not supported. Return the tasks from configure_workflow.")
        return args

    def get_task(self, task_id: str) -> BaseTask:
        """The task with this id. Raises `KeyError` if there is none."""
        return self._tasks[TaskId(task_id)]

    def get_jobdict(self, job: str, pop: bool = False) -> JobGraphDict:
        """The entry of a task or a part in `jobs_graph`. An unknown id is a usage error."""
        if job not in self.jobs_graph:
            self.argparser.error(f"there is no task {job!r}. The graph has: {', '.join(self.jobs_graph)}")
        return self.jobs_graph.pop(TaskId(job)) if pop else self.jobs_graph[TaskId(job)]

    def _routes(self) -> dict[str, dict[str, list[str]]]:
        """For each task and each of its outcomes, the tasks that follow."""
        routes = {}
        for task_id, task in self._tasks.items():
            entry = self.jobs_graph.get((self._parts.get(task_id) or [task_id])[0])
            named = {outcome: [*targets] for outcome, targets in (entry["on_finish"] if entry else {}).items()}
            named.setdefault("default", []).extend(after.task_id for after in task.get_next_tasks())
            routes[str(task_id)] = {outcome: sorted({*targets} - {RETRY}) for outcome, targets in named.items()}
        return routes

    def _task_of(self, job: TaskId) -> BaseTask:
        return self._tasks[self.jobs_graph[job].get("origin", job)]

    def _add_tasks(self, tasks: Sequence[BaseTask]) -> None:
        """Add these tasks and all that follow them to the graph, depth first. Known tasks are not added twice."""
        waiting, following = list(reversed(tasks)), {}
        while waiting:
            task = waiting.pop()
            is_new = task.task_id not in self._tasks
            if self._tasks.setdefault(task.task_id, task) is not task:
                raise AssertionError(f"Two tasks have the id {task.task_id!r}. Give each its own.")
            if task.task_id not in following:
                following[task.task_id] = [after.task_id for after in task.get_next_tasks()]
                waiting += reversed(task.get_next_tasks())
                if is_new:
                    self.jobs_graph[task.task_id] = task.as_jobgraph_dict()
                    self._as_added[task.task_id] = task.as_jobgraph_dict(), len(task.get_next_tasks())
                    self._take_in_routes_and_resources(task)
        try:
            graphlib.TopologicalSorter(following).prepare()
        except graphlib.CycleError as error:
            circle = " -> ".join(reversed(error.args[1]))
            raise AssertionError(f"Next tasks form a circle: {circle}. To repeat a task, use on_finish.") from None

    def _take_in_routes_and_resources(self, task: BaseTask) -> None:
        self._resources.provide_for(task.get_required_resources())
        if self.args.only_starting_jobs:
            return
        self._progress.link(task.task_id, dict.fromkeys((after.task_id for after in task.get_next_tasks()), True))
        for outcome, targets in self.jobs_graph[task.task_id]["on_finish"].items():
            tasks = (TaskId(target) for target in targets if target != RETRY)
            self._progress.link(task.task_id, dict.fromkeys(tasks, not self._is_failure(outcome)))

    def _jobs_of(self, task: BaseTask) -> list[TaskId]:
        """The ids of the task's jobs. The first call runs its start callback, locks it, and splits it into parts."""
        if (task_id := task.task_id) in self._parts:
            return self._parts[task_id]
        task.get_start_callback()(self, False)
        as_added, next_count = self._as_added.pop(task_id)
        if len(task.get_next_tasks()) != next_count:
            self._add_tasks([task])
        task.set_is_locked()
        # A script may have changed the entry, as well as the task.
        edits = {key: value for key, value in self.jobs_graph[task_id].items() if value != as_added.get(key)}
        entry = self.jobs_graph[task_id] = cast(JobGraphDict, {**task.as_jobgraph_dict(), **edits})
        following = [*entry["on_finish"].get("default", ()), *(after.task_id for after in task.get_next_tasks())]
        entry["on_finish"]["default"] = list(dict.fromkeys(following))
        self._take_in_routes_and_resources(task)
        count = task.get_parallel_jobs()
        self._parts[task_id] = [task_id] * count if count < 2 else self._split(task_id, count)
        return self._parts[task_id]

    def _split(self, task_id: TaskId, count: int) -> list[TaskId]:
        entry = self.jobs_graph.pop(task_id)
        parts = [TaskId(f"{task_id}.{index}") for index in range(count)]
        for index, part in enumerate(parts):
            if part in self._tasks:
                raise AssertionError(f"A task has the id {part!r}, as does a part of task {task_id}. Rename one.")
            self.jobs_graph[part] = entry | {"origin": task_id, "index": index}
        return parts
