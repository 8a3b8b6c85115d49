"""Which task is due, given those that have ended. The answer does not depend on the order in which they ended."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from shub_workflow.graph.task import TaskId


def _walk(starts: Iterable[TaskId], neighbours: Callable[[TaskId], Iterable[TaskId]]) -> Iterable[TaskId]:
    """Lazily yield the starting tasks and every task that they lead to, each once."""
    waiting = list(dict.fromkeys(starts))
    seen = set(waiting)
    while waiting:
        task = waiting.pop()
        yield task
        for neighbour in neighbours(task):
            if neighbour not in seen:
                seen.add(neighbour)
                waiting.append(neighbour)


class Progress:
    """Whole tasks, on their way from *reached* by a route, through *active*, to *ended*.

    A task runs once however many routes reach it, and again only when a route leads back to it in a circle.
    """

    def __init__(self, skipped: Iterable[str]) -> None:
        self.reached: dict[TaskId, None] = {}
        self._skipped = set(skipped)
        self._targets: dict[TaskId, set[TaskId]] = defaultdict(set)
        self._sources: dict[TaskId, set[TaskId]] = defaultdict(set)
        self._parents: dict[TaskId, set[TaskId]] = defaultdict(set)
        self._active: set[TaskId] = set()
        self._ended: set[TaskId] = set()
        self._rescued_after: dict[TaskId, list[TaskId]] = {}
        """For each task that failed, the targets of the route that it took."""
        self._circles: dict[TaskId, list[TaskId]] = {}
        """For each task whose route leads back to earlier tasks, those tasks."""

    def link(self, source: TaskId, routes: Mapping[TaskId, bool]) -> None:
        """Add a task's routes. Each target maps to whether a success leads to it: if so, it waits for this task."""
        for target, follows_success in routes.items():
            self._targets[source].add(target)
            self._sources[target].add(source)
            if follows_success and target != source:
                self._parents[target].add(source)

    def reach(self, task: TaskId) -> None:
        if not any(task in tasks for tasks in (self._skipped, self._active, self._ended)):
            self.reached[task] = None

    def end(self, task: TaskId, targets: list[TaskId], has_failed: bool) -> None:
        self._active.remove(task)
        self._ended.add(task)
        if has_failed:
            self._rescued_after[task] = targets
        for target in targets:
            if target in self._ended and task in self._onward_from([target]):
                self._circles.setdefault(task, []).append(target)
            else:
                self.reach(target)

    def take_due(self) -> TaskId | None:
        """Return a reached task that no other task can still lead to, and mark it as active."""
        while (task := self._next_due()) is not None:
            del self.reached[task]
            if not self._is_cut_off(task):
                self._active.add(task)
                return task
        return None

    def ahead(self) -> set[TaskId]:
        """The tasks that have not started and would still do so, if all others succeeded."""

        def children(task: TaskId) -> Iterable[TaskId]:
            return (target for target in self._targets[task] - self._skipped if task in self._parents[target])

        return set(_walk([*self._active, *self.reached], children)) - self._active - self._ended

    def _next_due(self) -> TaskId | None:
        def is_awaited(task: TaskId) -> bool:
            return task in self._active or task in self.reached or task in self._circles

        for task in self.reached:
            if not any(map(is_awaited, self._ancestors(task, self._sources))):
                return task
        for source, targets in self._circles.items():
            again = set(self._onward_from(targets))
            if not self._active.intersection(again):
                del self._circles[source]
                self._ended -= again
                self._rescued_after = {task: to for task, to in self._rescued_after.items() if task not in again}
                self.reached.update(dict.fromkeys(targets))
                return self._next_due()
        # Tasks that lead to each other would wait for ever.
        return None if self._active else next(iter(self.reached), None)

    def _is_cut_off(self, task: TaskId) -> bool:
        """Whether a task before it has failed, and the route for that failure does not lead here."""
        failed = (ancestor for ancestor in self._ancestors(task, self._parents) if ancestor in self._rescued_after)
        return any(task not in self._onward_from(self._rescued_after[ancestor]) for ancestor in failed)

    def _ancestors(self, task: TaskId, links: Mapping[TaskId, set[TaskId]]) -> Iterable[TaskId]:
        """The task's parents, and all that `links` lead back to from them.

        The walk stops at ended tasks, whose ancestors were checked when they started.
        """

        def before(later: TaskId) -> Iterable[TaskId]:
            return () if later == task or later in self._ended or later in self._skipped else links[later]

        return (ancestor for ancestor in _walk(self._parents[task], before) if ancestor != task)

    def _onward_from(self, tasks: Iterable[TaskId]) -> Iterable[TaskId]:
        return _walk(tasks, self._targets.__getitem__)
