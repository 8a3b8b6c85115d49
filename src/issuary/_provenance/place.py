"""The stages of a folder or of a pipeline file, each with its state, and how they are linked."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._engine.lineage import stored_steps
from issuary._local.sharing import using_cloud
from issuary._pipeline.order import Order
from issuary._pipeline.plan import Instance, Pipeline
from issuary._state.heartbeat import FolderUse, read_beat
from issuary._state.inputs import INPUT_FOLDER
from issuary._state.lineage import Step
from issuary._state.states import State, read_state
from issuary._storage import Stores
from issuary._storage.paths import follow
from issuary.errors import ConfigurationError


@dataclass(eq=False)
class Member:
    """One instance of a stage that has run."""

    instance: Instance
    state: State

    @property
    def name(self) -> str:
        return self.instance.name if self.instance.script else self.state.name

    @cached_property
    def steps(self) -> list[Step]:
        return stored_steps(self.state)

    @cached_property
    def consumed_tag(self) -> str:
        """The tag that the stage gives to the jobs that it has read. It is empty if the stage reads no jobs."""
        if self.instance.script:
            return self.instance.consumed_tag
        beat = read_beat(self.state.layout)
        return beat.jobs.consumed_tag if beat and beat.jobs else ""

    @property
    def use(self) -> FolderUse:
        return self.instance.use or FolderUse()

    @property
    def keeps_ids(self) -> bool:
        """Whether it drops a record whose id it wrote in an earlier run."""
        head = self.state.head
        return head.keeps_ids and head.lineage.dedupes and not head.lineage.tracks_changes

    def input_path(self, stored_name: str) -> str:
        if stored_name.startswith(INPUT_FOLDER):
            return os.path.join(self.state.layout.path(self.state.head.input), stored_name.removeprefix(INPUT_FOLDER))
        return stored_name

    def folder_of(self, copy_name: str) -> str:
        """The path of a folder of `copy_to`. An empty name gives the output folder."""
        return self.state.layout.path(copy_name) if copy_name else self.state.layout.output

    def output_path(self, file: tuple[str, str]) -> str:
        return follow(self.folder_of(file[0]), file[1])


class Place:
    """The issuers of a pipeline, feeders first. `root` is the folder from which its scripts run, if it has any."""

    def __init__(self, store: Stores, pipeline: Pipeline) -> None:
        self.store, self.root, self.order = store, pipeline.root, Order(pipeline.instances)
        self.issuers = self._feeders_first([one for one in pipeline.instances if one.kind != "script"])
        self.has_scripts = any(one.script for one in self.issuers)
        store.check_all({one.state for one in self.issuers})
        states = store.each(lambda one: read_state(store, one.state), self.issuers)
        self.members = [Member(one, state) for one, state in zip(self.issuers, states, strict=True) if state]
        if not self.members:
            raise ConfigurationError("No stage of this pipeline has run yet. Start them with `issuary up`.")

    def _feeders_first(self, waiting: list[Instance]) -> list[Instance]:
        ordered: list[Instance] = []
        while waiting:
            ready = (one for one in waiting if not any(feeder in waiting for feeder in self.order.feeders(one)))
            ordered.append(next(ready, waiting[0]))
            waiting = [one for one in waiting if one is not ordered[-1]]
        return ordered

    @property
    def states(self) -> list[State]:
        return [member.state for member in self.members]

    def fed_by(self, instance: Instance) -> list[Instance]:
        return [one for one in self.issuers if instance in self.order.feeders(one)]

    def from_here_on(self, instances: list[Instance]) -> list[Instance]:
        """These instances and all that their records may reach, the nearest first."""
        found = list(instances)
        for instance in found:
            found += [reader for reader in self.fed_by(instance) if reader not in found]
        return found

    def is_drained(self, path: str) -> bool:
        """Whether a file there is the input of one of the stages."""
        return any(path.startswith(os.path.join(folder, "")) for folder in self.order.readers)

    @contextmanager
    def reaching_jobs(self) -> Iterator[None]:
        """The environment names the project whose jobs the stages read. If that is the local cloud's, it runs."""
        home = LocalHome(Path(self.root), needs_project=False)
        names = (reading.name for one in self.members if one.consumed_tag for s in one.steps for reading in s.read)
        project = next(filter(None, names), "").partition("/")[0]
        with ExitStack() as held:
            if project and "PROJECT_ID" not in os.environ:
                held.enter_context(_with_variables({"PROJECT_ID": project}))
            if project == str(LOCAL_PROJECT_ID) and home.database.exists():
                held.enter_context(using_cloud(home))
                held.enter_context(_with_variables(home.variables()))
            yield


@contextmanager
def _with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
