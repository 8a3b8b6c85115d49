"""The tasks of a graph: a script, several scripts side by side, or a spider."""

import abc
import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NewType, Protocol, TypedDict

from issuary._cloud.job_tags import TASK_TAG
from issuary.errors import ConfigurationError
from shub_workflow.base import WorkFlowManagerProtocol
from shub_workflow.script import JobKey

__all__ = [
    "BaseTask",
    "GraphManagerProtocol",
    "JobGraphDict",
    "OnFinishKey",
    "OnFinishTarget",
    "Resource",
    "ResourceAmmount",
    "ResourcesDict",
    "SpiderTask",
    "Task",
    "TaskId",
]

logger = logging.getLogger(__name__)

TaskId = NewType("TaskId", str)
Resource = NewType("Resource", str)
ResourceAmmount = int | Fraction
ResourcesDict = NewType("ResourcesDict", dict[Resource, ResourceAmmount])
OnFinishKey = str
OnFinishTarget = list[str]

RETRY = "retry"


class JobGraphDict(TypedDict, total=False):
    """A task or a part as its manager keeps it: one value of `jobs_graph`."""

    tags: list[str] | None
    units: int | None
    on_finish: dict[OnFinishKey, OnFinishTarget]
    wait_for: list[TaskId]
    retries: int
    project_id: int | str | None
    wait_time: float | None
    command: list[str]
    init_args: list[str]
    retry_args: list[str]
    spider: str
    spider_args: dict[str, Any]
    origin: TaskId
    index: int


class GraphManagerProtocol(WorkFlowManagerProtocol, Protocol):
    """What a task or a start callback sees of its manager, and the base for a mixin of graph managers."""

    if TYPE_CHECKING:

        def get_task(self, task_id: str) -> "BaseTask": ...


StartCallback = Callable[[Any, bool], object]


def _no_callback(manager: Any, is_retry: bool) -> None:
    pass


class BaseTask(abc.ABC):
    """A task of a graph. You can change it until the manager locks it, right after its start callback.

    `on_finish` maps a job's outcome, or `failed` or `default`, to the ids of the tasks that follow, or to `retry`.
    `wait_time` is how many seconds the task waits once it could start.
    """

    def __init__(
        self,
        task_id: str,
        tags: list[str] | None = None,
        units: int | None = None,
        retries: int = 1,
        project_id: int | str | None = None,
        wait_time: float | None = None,
        on_finish: Mapping[OnFinishKey, Sequence[str]] | None = None,
    ) -> None:
        if task_id == RETRY:
            raise AssertionError(f"A task cannot have the id {RETRY!r}, which `on_finish` uses. Choose another.")
        self.task_id = TaskId(task_id)
        self.tags = tags
        self.units = units
        self.retries = retries
        self.project_id = project_id
        self.wait_time = wait_time
        self.on_finish = {outcome: _as_list(targets) for outcome, targets in (on_finish or {}).items()}
        self._next_tasks: list[BaseTask] = []
        self._wait_for: list[BaseTask] = []
        self._required_resources: list[ResourcesDict] = []
        self._start_callback: StartCallback = _no_callback
        self._job_ids: dict[JobKey, None] = {}
        self._is_locked = False
        self.on_finish = self._routes()

    @property
    def is_locked(self) -> bool:
        """Whether it is too late to add next tasks, waits and resources."""
        return self._is_locked

    def set_is_locked(self) -> None:
        """Lock the task against changes. Its next tasks then join the `default` route of `on_finish`."""
        self._is_locked = True
        self.on_finish = self._routes()

    def add_next_task(self, task: "BaseTask") -> None:
        """Run that task once this one has succeeded. A task with several parents runs once, after all of them."""
        self._refuse_if_locked()
        self._next_tasks.append(task)

    def add_wait_for(self, task: "BaseTask") -> None:
        """Do not start before that task has ended, whatever its outcome."""
        self._refuse_if_locked()
        self._wait_for.append(task)

    def add_required_resources(self, resources_dict: Mapping[Any, ResourceAmmount]) -> None:
        """Add one set of amounts, by resource, with which the task can run.

        Each call adds an alternative. The task waits until one of them is all free, and holds the first such.
        """
        self._refuse_if_locked()
        self._required_resources.append(ResourcesDict(dict(resources_dict)))

    def get_next_tasks(self) -> list["BaseTask"]:
        """The tasks that follow this one."""
        return self._next_tasks

    def get_wait_for(self) -> list["BaseTask"]:
        """The tasks that this one waits for."""
        return self._wait_for

    def get_required_resources(self, partial: bool = False) -> list[ResourcesDict]:
        """The alternative sets of resources for the whole task, or with `partial` the share of each of its parts."""
        if not partial or not self._required_resources:
            return self._required_resources
        parts = max(1, self.get_parallel_jobs())
        return [
            ResourcesDict({name: Fraction(str(amount)) / parts for name, amount in resources.items()})
            for resources in self._required_resources
        ]

    def set_start_callback(self, func: StartCallback) -> None:
        """Have `func(manager, is_retry)` called when the task first becomes pending, and again in each resumed run."""
        self._start_callback = func

    def get_start_callback(self) -> StartCallback:
        """The start callback. The default one does nothing."""
        return self._start_callback

    def append_jobid(self, jobid: JobKey) -> None:
        """Record a job of this task."""
        self._job_ids[jobid] = None

    def get_scheduled_jobs(self) -> list[JobKey]:
        """The keys of the task's jobs, including retries and the jobs of earlier runs."""
        return list(self._job_ids)

    def as_jobgraph_dict(self) -> JobGraphDict:
        """The task's entry for the manager's `jobs_graph`."""
        return {
            "tags": self.tags,
            "units": self.units,
            "on_finish": self._routes(),
            "wait_for": [task.task_id for task in self._wait_for],
            "retries": self.retries,
            "project_id": self.project_id,
            "wait_time": self.wait_time,
        }

    @abc.abstractmethod
    def run(self, manager: GraphManagerProtocol, is_retry: bool = False, index: int | None = None) -> JobKey | None:
        """Schedule the task's job, or that of its part `index`, and return the key. Called for each try."""

    @abc.abstractmethod
    def get_parallel_jobs(self) -> int:
        """How many jobs the task runs side by side. If there are several, each is called a part."""

    def _refuse_if_locked(self) -> None:
        if self._is_locked:
            raise AssertionError(f"Task {self.task_id} has started. Change it earlier, or in its start callback.")

    def _routes(self) -> dict[OnFinishKey, OnFinishTarget]:
        routes = {outcome: _as_list(targets) for outcome, targets in self.on_finish.items()}
        following = [task.task_id for task in self._next_tasks] if self._is_locked else []
        routes["default"] = list(dict.fromkeys([*routes.get("default", ()), *following]))
        if self.retries > 0:
            routes["failed"] = list(dict.fromkeys([RETRY, *routes.get("failed", ())]))
        return routes

    def _tags_of(self, job: str) -> list[str]:
        return [*(self.tags or ()), f"{TASK_TAG}{job}"]

    def _record(self, manager: GraphManagerProtocol, kind: str, job: str, key: JobKey | None) -> JobKey | None:
        if key is not None:
            # `get_scheduled_jobs_specs` reads this line.
            logger.info('Scheduled %s "%s/%s" (%s)', kind, manager.name, job, key)
            self.append_jobid(key)
        return key


def _as_list(targets: Sequence[str]) -> list[str]:
    return [targets] if isinstance(targets, str) else list(targets)


@lru_cache(maxsize=256)
def _lines_of(template: str) -> tuple[str, ...]:
    """Render a command's template. It is cached, as each of the task's parts asks for all the lines."""
    from jinja2 import Template

    return tuple(line for line in Template(template).render().splitlines() if line.strip())


class Task(BaseTask):
    """A task that runs a script. `command` is a Jinja2 template, and each line that it renders is one job.

    `init_args` are added to each line. A retry gets `retry_args` instead, if there are any.
    """

    def __init__(
        self,
        task_id: str,
        command: str,
        init_args: list[str] | None = None,
        retry_args: list[str] | None = None,
        tags: list[str] | None = None,
        units: int | None = None,
        retries: int = 1,
        project_id: int | str | None = None,
        wait_time: float | None = None,
        on_finish: Mapping[OnFinishKey, Sequence[str]] | None = None,
    ) -> None:
        if "." in task_id:
            raise AssertionError(f"The task id {task_id!r} has a dot, which marks the ids of parts. Leave it out.")
        super().__init__(task_id, tags, units, retries, project_id, wait_time, on_finish)
        self.command = command
        self.init_args = init_args or []
        self.retry_args = retry_args or []

    def get_commands(self) -> list[str]:
        """The lines of the rendered template, without the blank ones."""
        return list(self._lines())

    def get_command(self, index: int = 0) -> list[str]:
        """The words of one line, as a POSIX shell splits it."""
        line = self._lines()[index]
        try:
            return shlex.split(line)
        except ValueError as error:
            raise ConfigurationError(
                f"Task {self.task_id} has a wrongly quoted line ({error}). Quote it as for a POSIX shell: {line}"
            ) from None

    def get_parallel_jobs(self) -> int:
        return len(self.get_commands())

    def as_jobgraph_dict(self) -> JobGraphDict:
        commands: JobGraphDict = {"command": self.get_commands(), "init_args": self.init_args}
        return super().as_jobgraph_dict() | commands | {"retry_args": self.retry_args}

    def run(self, manager: GraphManagerProtocol, is_retry: bool = False, index: int | None = None) -> JobKey | None:
        job = self.task_id if index is None else f"{self.task_id}.{index}"
        words = [*self.get_command(index or 0), *(self.retry_args if is_retry and self.retry_args else self.init_args)]
        key = manager.schedule_script(words, tags=self._tags_of(job), units=self.units, project_id=self.project_id)
        return self._record(manager, "task", job, key)

    def _lines(self) -> Sequence[str]:
        from jinja2 import TemplateError

        try:
            return _lines_of(self.command)
        except TemplateError as error:
            raise ConfigurationError(
                f"The command of task {self.task_id} is no Jinja2 template: {error}. "
                "Correct it, or put braces that are meant as text between {% raw %} and {% endraw %}."
            ) from None


class SpiderTask(BaseTask):
    """A task that runs a spider. Keywords other than the named ones and `project_id` are the spider's arguments."""

    def __init__(
        self,
        task_id: str,
        spider: str,
        tags: list[str] | None = None,
        units: int | None = None,
        retries: int = 1,
        wait_time: float | None = None,
        on_finish: Mapping[OnFinishKey, Sequence[str]] | None = None,
        job_settings: dict[str, Any] | None = None,
        **spider_args: Any,
    ) -> None:
        super().__init__(task_id, tags, units, retries, spider_args.pop("project_id", None), wait_time, on_finish)
        self.spider = spider
        self.job_settings = job_settings
        self._spider_args = spider_args

    def get_spider_args(self) -> dict[str, Any]:
        """The spider's arguments, and `job_settings` if there are any."""
        return self._spider_args | ({} if self.job_settings is None else {"job_settings": self.job_settings})

    def get_parallel_jobs(self) -> int:
        return 1

    def as_jobgraph_dict(self) -> JobGraphDict:
        return super().as_jobgraph_dict() | {"spider": self.spider, "spider_args": self.get_spider_args()}

    def run(self, manager: GraphManagerProtocol, is_retry: bool = False, index: int | None = None) -> JobKey | None:
        key = manager.schedule_spider(
            self.spider,
            tags=self._tags_of(self.task_id),
            units=self.units,
            project_id=self.project_id,
            **self.get_spider_args(),
        )
        return self._record(manager, "spider", self.task_id, key)
