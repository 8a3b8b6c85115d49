"""`BaseScript` against the local cloud."""

import asyncio
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from cloud_support import log_of, outcome_of
from scrapinghub import ScrapinghubClient
from scrapinghub.client.exceptions import BadRequest
from support import script, wait_for

from issuary._cloud import jobs
from issuary.errors import ConfigurationError
from shub_workflow.script import (
    BaseLoopScript,
    BaseLoopScriptAsyncMixin,
    BaseScript,
    BaseScriptProtocol,
    SCProjectClass,
)
from shub_workflow.utils import resolve_project_id

HELD = {"meta": {"state": "running"}}


class Plain(BaseScript):
    def __init__(self, *argv):
        super().__init__(argv)

    def run(self):
        pass


def test_the_client_is_the_official_one_and_is_not_needed_until_used(cloud, monkeypatch):
    assert isinstance(Plain().client, ScrapinghubClient)
    assert SCProjectClass().get_project().key == str(cloud.project_id)
    monkeypatch.delenv("SH_APIKEY")
    with pytest.raises(RuntimeError, match=r"SH_APIKEY.*--project-id local"):
        Plain().schedule_spider("plain")
    assert cloud.wrapper.requests == []


def test_project_keywords(monkeypatch):
    Path(".scrapinghub.yml").write_text("projects: {default: 1, mine: 2}")
    Path("project/deep").mkdir(parents=True)
    Path("project/scrapinghub.yml").write_text("project: 3\nprojects: {far: other/4, rich: {id: 5, stack: x}}")
    monkeypatch.chdir("project/deep")
    assert [resolve_project_id(word) for word in (None, "mine", "far", "rich", "6")] == [3, 2, 4, 5, 6]
    monkeypatch.setenv("SHUB_JOBKEY", "7/1/1")
    assert resolve_project_id() == 7
    with pytest.raises(ConfigurationError, match="one of: default, mine, far, rich, local"):
        resolve_project_id("nope")
    Path("../scrapinghub.yml").write_text("apikeys: [secret\nproject: 3")
    with pytest.raises(ConfigurationError, match="at line 2") as refusal:
        resolve_project_id("mine")
    assert "secret" not in str(refusal.value)


def test_a_spider_is_scheduled_with_what_it_inherits(cloud):
    class Parent(Plain):
        name = "parent"
        children_tags = ["from-class"]

    parent, tags = Parent("--flow-id", "f", "-t", "typed"), ["own"]
    parent.append_flow_tag("appended")
    key = parent.schedule_spider("plain", tags, 2, value="v", priority=3, job_settings={"COLOUR": "red"}, meta={"m": 1})
    job = parent.get_job(key)
    assert outcome_of(job) == "finished"
    assert parent.is_finished(key) == "finished"
    assert parent.is_running(key) is False
    assert job.items.list() == [{"value": "v", "colour": "red", "_type": "dict"}]
    assert job.metadata.get("units") == 2
    assert job.metadata.get("priority") == 3
    assert job.metadata.get("m") == 1
    assert parent.get_job_tags(key) == ["FLOW_ID=f", "PARENT_NAME=parent", "appended", "from-class", "own", "typed"]
    assert tags == ["own"]


def test_a_script_gets_its_arguments_as_they_were_given(cloud):
    words = [
        "a b",
        3,
        "",
        'say "hi"',
        "it's",
        "back\\slash\\",
        "end with\\",
        "'quoted'",
        "two\\\\of them",
        "$(touch x); é",
    ]
    cloud.add_script("echo.py", "import sys; print(sys.argv)")
    job = Plain().get_job(Plain().schedule_script(["echo", *words]))
    assert outcome_of(job) == "finished"
    assert repr(["echo.py", *map(str, words)]) in log_of(job)


def test_jobs_are_reached_through_get_project(cloud):
    class OwnClient(Plain):
        def get_project(self, project_id=None):
            return cloud.client().get_project(project_id)

    key = cloud.job(add_tag=["a"]).key
    assert OwnClient().get_job_tags(key) == ["a"]
    assert cloud.wrapper.requests == []


def test_the_target_project_may_be_another(cloud):
    plain = Plain("--project-id", "9001")
    assert plain.schedule_spider("plain", **HELD).startswith("9001/")
    assert plain.schedule_spider("plain", project_id=9002, **HELD).startswith("9002/")
    assert plain._own_project_id == cloud.project_id


def test_the_error_hooks(cloud):
    calls = []

    class Hooked(Plain):
        def handle_schedule_duplicate_error(self, **kwargs):
            calls.append(kwargs)

        def handle_schedule_error(self, e, **kwargs):
            calls.append(type(e))

    key = Plain().schedule_spider("plain", value=1, **HELD)
    assert Plain().is_running(key) is True
    assert Plain().is_finished(key) is None
    assert Plain().schedule_spider("plain", value=1) is None
    with pytest.raises(BadRequest, match="Its spiders are: catalogue, offers, outlet, plain"):
        Plain().schedule_spider("plian")
    assert Hooked().schedule_spider("plain", ["t"], value=1) is None
    assert Hooked().schedule_spider("plian") is None
    assert calls == [{"spider": "plain", "add_tag": ["t"], "units": None, "value": 1}, BadRequest]


def test_tags(cloud):
    plain, key = Plain(), cloud.job(add_tag=["a", "NAME=n"]).key
    plain.add_job_tags(key, ["b", "a"])
    asyncio.run(plain.async_add_job_tags(key, ["c", "FLOW_ID=f=g"]))
    plain.remove_job_tags(["a", "NAME=n", "absent"], key)
    assert plain.get_job_tags(key) == ["FLOW_ID=f=g", "NAME=n", "b", "c"]
    assert plain.get_keyvalue_job_tag("FLOW_ID", plain.get_job_tags(key)) == "f=g"
    assert plain.get_keyvalue_job_tag("b", plain.get_job_tags(key)) is None


def test_off_the_cloud_there_is_no_own_job(cloud, log):
    plain = Plain()
    plain.add_job_tags(tags=["a"])
    plain.finish(close_reason="mine")
    plain.upload_stats()
    assert plain.get_job() is None
    assert plain.get_job_tags() == []
    assert plain.close_reason == "mine"
    assert cloud.wrapper.requests == []
    assert "not running as a job" in log.text


def test_finishing_another_job(cloud):
    key = cloud.job(state="running").key
    Plain().finish(key, "enough")
    assert Plain().is_finished(key) == "enough"


class TestListing:
    def test_tagging_while_paging_skips_nothing(self, cloud):
        keys = [cloud.job(n=n).key for n in range(2500)]
        plain, listed = Plain(), []
        for row in plain.get_jobs(spider="plain", lacks_tag=["done"], meta=["spider_args"]):
            listed.append(row["key"])
            cloud.project.jobs.get(row["key"]).update_tags(add=["done"])
        assert listed == keys[::-1]

    @pytest.mark.parametrize("tagged", [0, 1, 3])
    def test_offsets_that_shift_either_way(self, cloud, monkeypatch, tagged):
        monkeypatch.setattr(jobs, "PAGE_SIZE", 5)
        keys, listed = [cloud.job(n=n).key for n in range(23)], []
        for number, row in enumerate(Plain().get_jobs(lacks_tag="done")):
            listed.append(row["key"])
            if tagged and number % tagged == 0:
                cloud.project.jobs.get(row["key"]).update_tags(add=["done"])
            if number == 7:
                cloud.job(n="late")
        assert [key for key in listed if key in keys] == keys[::-1]

    def test_start_count_and_laziness(self, cloud, monkeypatch):
        monkeypatch.setattr(jobs, "PAGE_SIZE", 5)
        keys = [cloud.job(n=n).key for n in range(12)][::-1]
        assert [row["key"] for row in Plain().get_jobs(start=2, count=7)] == keys[2:9]
        cloud.wrapper.requests.clear()
        assert next(Plain().get_jobs())["key"] == keys[0]
        assert len(cloud.wrapper.requests) == 1

    def test_by_tags(self, cloud):
        both = cloud.job(add_tag=["a", "b"])
        cloud.job(add_tag=["a"])
        cloud.job("offers", add_tag=["a", "b"])
        assert [job.key for job in Plain().get_jobs_with_tags("plain", ["a", "b"], count=1)] == [both.key]
        assert next(Plain().get_jobs(has_tag=["b"], meta=["spider"]))["tags"] == ["a", "b"]

    def test_running_spiders(self, cloud):
        cloud.job("offers", "running")
        cloud.job("catalogue", "finished")
        cloud.job("py:wait.py", "running", cmd_args="--fast plain catalogue")
        running, managers = Plain().get_project_running_spiders, ("py:wait.py",)
        assert running() == {"offers"}
        assert running(canonical=True, crawlmanagers=managers) == {"shop", "plain"}
        assert running(crawlmanagers=managers, only_crawlmanagers=True) == {"plain"}


def test_live_settings_are_loaded_when_asked_for(cloud):
    cloud.wrapper.faults["settings/get.json"] = [503, (200, {}, b'{"project_settings": {"COLOUR": "blue"}}')]
    assert Plain().project_settings["COLOUR"] is None
    assert Plain("--load-sc-settings").project_settings["COLOUR"] == "blue"
    assert Plain().get_sc_project_settings() == {}


class TestAsAJob:
    SOURCE = """
        import datetime
        from shub_workflow.script import BaseLoopScript

        class Job(BaseLoopScript):
            name = "from-class"
            flow_id_required = True

            def workflow_loop(self):
                self.stats.set_value("when", datetime.datetime.fromtimestamp(5))
                self.stats.set_value("ids", [self.flow_id, self.name, self.project_id, self._own_project_id])
                self.set_close_reason("all_done")

        Job().run()
    """

    def test_it_tags_itself_and_reports_through_the_pipe(self, cloud):
        cloud.add_script("job.py", self.SOURCE)
        job = cloud.project.jobs.run("py:job.py", cmd_args="--flow-id typed --project-id 5", add_tag=["x"])
        assert outcome_of(job) == "all_done"
        assert job.metadata.get("tags") == ["FLOW_ID=typed", "x", "NAME=from-class"]
        assert job.metadata.get("scrapystats") == {"when": 5000, "ids": ["typed", "from-class", 5, cloud.project_id]}

    def test_its_own_tags_win(self, cloud):
        cloud.add_script("job.py", self.SOURCE)
        job = cloud.project.jobs.run("py:job.py", cmd_args="--flow-id typed", add_tag=["NAME=n", "FLOW_ID=f"])
        outcome_of(job)
        assert job.metadata.get("scrapystats")["ids"][:2] == ["f", "n"]
        assert job.metadata.get("tags") == ["NAME=n", "FLOW_ID=f"]

    def test_finish_sets_the_outcome_and_does_not_exit(self, cloud):
        source = (
            "from shub_workflow.script import BaseScript\nclass S(BaseScript):\n def run(s): s.finish(None, 'why')\n"
        )
        cloud.add_script("finishing.py", source + "S().run(); print('still here')")
        job = cloud.project.jobs.run("py:finishing.py")
        assert outcome_of(job) == "why"
        assert "still here" in log_of(job)

    def test_the_pipe_works_without_the_official_entry_point(self, monkeypatch):
        monkeypatch.setenv("SHUB_FIFO_PATH", "pipe")
        plain = Plain("--project-id", "1")
        plain.stats.inc_value("n")
        plain.upload_stats()
        plain.finish(close_reason="why")
        stats, outcome = Path("pipe").read_text().splitlines()
        assert stats[:12] == 'STA {"time":'
        assert stats[-17:] == ',"stats":{"n":1}}'
        assert outcome == 'FIN {"outcome": "why"}'


class TestAsync:
    def test_jobs_are_scheduled_at_once_and_through_the_hooks(self, cloud):
        together, duplicates = threading.Barrier(12, timeout=60), []
        cloud.wrapper.before_forwarding = lambda path: together.wait()

        class Manager(BaseLoopScriptAsyncMixin, BaseLoopScript):
            loop_mode = 0.001
            keys = []

            async def workflow_loop(self):
                calls = [self.async_schedule_spider("plain", tags=["t"], n=n, **HELD) for n in range(12)]
                self.keys += await asyncio.gather(*calls)
                return not duplicates

            def handle_schedule_duplicate_error(self, **kwargs):
                duplicates.append(kwargs["n"])

        manager = Manager([])
        asyncio.run(manager.run())
        assert len(set(manager.keys[:12])) == 12
        assert manager.keys[12:] == [None] * 12
        assert sorted(duplicates) == list(range(12))
        assert manager.get_close_reason() == "finished"

    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
    def test_a_signal_closes_cleanly(self, number):
        command = script("""
            import asyncio
            from shub_workflow.script import BaseLoopScript, BaseLoopScriptAsyncMixin

            class Manager(BaseLoopScriptAsyncMixin, BaseLoopScript):
                project_required = False

                async def workflow_loop(self):
                    open("started", "w").close()
                    await asyncio.sleep(600)

                def on_close(self):
                    print("closed")

            asyncio.run(Manager().run())
        """)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            try:
                wait_for(Path("started").exists)
                process.send_signal(number)
                assert process.communicate(timeout=60)[0] == b"closed\n"
                assert process.returncode == 0
            finally:
                process.kill()

    @pytest.mark.parametrize("work", ["in_thread(self.retry)", "asyncio.gather(self.in_a_task(), self.in_a_task())"])
    def test_a_signal_ends_retries_on_threads_and_in_other_tasks(self, work):
        command = script(f"""
            import asyncio, requests
            from shub_workflow.script import BaseLoopScript, BaseLoopScriptAsyncMixin
            from shub_workflow.script._threads import in_thread
            from shub_workflow.utils import dash_retry_decorator

            class Manager(BaseLoopScriptAsyncMixin, BaseLoopScript):
                project_required = False

                @dash_retry_decorator
                def retry(self):
                    open("started", "w").close()
                    raise requests.ConnectionError

                async def in_a_task(self):
                    self.retry()

                async def workflow_loop(self):
                    await {work}

                def on_close(self):
                    print("closed")

            asyncio.run(Manager().run())
        """)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                wait_for(Path("started").exists)
                process.terminate()
                assert process.communicate(timeout=30)[0] == b"closed\n"
                assert process.returncode == 0
            finally:
                process.kill()

    def test_a_signal_in_plain_code_cancels_nothing_after_the_run(self):
        class Manager(BaseLoopScriptAsyncMixin, BaseLoopScript):
            project_required = False

            async def workflow_loop(self):
                signal.raise_signal(signal.SIGTERM)
                return True

        async def main():
            await Manager([]).run()
            return await asyncio.sleep(0, "cleaned up")

        assert asyncio.run(main()) == "cleaned up"


def test_a_mixin_on_a_protocol_passes_super_through():
    class Mixin(BaseScriptProtocol):
        def add_argparser_options(self):
            super().add_argparser_options()
            self.argparser.add_argument("--env", default="prod")

    class Script(Mixin, Plain):
        pass

    args = Script("--project-id", "1").args
    assert args.env == "prod"
    assert args.project_id == "1"


def test_mixins_and_issuers_type_check():
    Path("typed.py").write_text(
        """
from typing import Any, Protocol

from shub_workflow.issuer import IssuerItem, IssuerScriptWithSCJobInput, ItemId
from shub_workflow.script import *


class Options(ArgumentParserScriptProtocol, Protocol):
    def add_argparser_options(self) -> None:
        super().add_argparser_options()


class Tagging(BaseScriptProtocol):
    def generate_flow_id(self) -> str:
        self.stats.inc_value("flows")
        return super().generate_flow_id() + str(self.schedule_spider("a", tags=self.get_job_tags()))


class Timed(BaseLoopScriptProtocol):
    def on_start(self) -> None:
        super().on_start()
        self.is_max_time_ran_out(1)  # type: ignore[call-arg]


class Manager(Options, Timed, Tagging, BaseLoopScriptAsyncMixin, BaseLoopScript):
    name = "manager"
    loop_mode = 30

    @property
    def description(self) -> str:
        return "Manages."

    async def workflow_loop(self) -> bool:
        return await self.async_schedule_spider("a") is None


class Item(IssuerItem):
    url: str


class Consumer(Tagging, IssuerScriptWithSCJobInput[Item]):
    output_folder = "out"

    def build_item_id(self, item: Item) -> ItemId:
        return ItemId(item["url"])


scripts: list[BaseScriptProtocol] = [Manager(), Consumer()]
"""
    )
    result = subprocess.run([sys.executable, "-m", "mypy", "--strict", "typed.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
