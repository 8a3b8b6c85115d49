import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from scrapy.statscollectors import StatsCollector
from support import script

from issuary.errors import ConfigurationError
from shub_workflow.script import BaseLoopScript, BaseScript
from shub_workflow.utils import get_kumo_loglevel, hashstr
from shub_workflow.utils.futils import FSHelper


class Plain(BaseScript):
    project_required = False

    def run(self):
        pass


class Loop(BaseLoopScript):
    project_required = False
    loop_mode = 0.001
    cycles = 2

    def __init__(self, argv=()):
        super().__init__(argv)
        self.calls = []

    def on_start(self):
        self.calls.append(f"start {self.workflow_loop_enabled}")

    def base_loop_tasks(self):
        self.calls.append("tasks")

    def workflow_loop(self):
        self.calls.append("cycle")
        return self.calls.count("cycle") < self.cycles

    def on_close(self):
        self.calls.append(f"close {self.get_close_reason()}")

    def upload_stats(self):
        self.calls.append("upload")


def test_a_script_without_a_project_needs_no_key():
    plain = Plain(["-t", "a", "-t", "b", "--flow-id", "f"])
    assert plain.project_id is None
    assert plain.flow_id == "f"
    assert plain.args.children_tag == ["a", "b"]
    assert plain.spider_loader.list() == []


def test_a_required_project_is_looked_for_in_order(monkeypatch):
    required = type("Required", (Plain,), {"project_required": True})
    with pytest.raises(ValueError, match="--project-id"):
        required([])
    monkeypatch.setenv("PROJECT_ID", "7")
    assert required([]).project_id == 7
    chosen = required(["--project-id", "8"])
    assert chosen.project_id == 8
    assert chosen._own_project_id == 7
    assert chosen.args.project_id == "8"


def test_a_required_flow_id_is_generated():
    flowing = type("Flowing", (Plain,), {"flow_id_required": True})
    assert len({flowing([]).flow_id, flowing([]).flow_id, None}) == 3


@pytest.mark.parametrize("how", ["returned", "set", "returned after the base"])
def test_the_helper_of_init_fshelper_is_used(how):
    helper = FSHelper("own-key", "own-secret")

    class Own(BaseScript):
        project_required, run = False, None

        def init_fshelper(self):
            if how == "set":
                self.fshelper = helper
                return None
            if how == "returned after the base":
                assert isinstance(super().init_fshelper(), FSHelper)
            return helper

    assert Own([]).fshelper is helper


def test_an_init_fshelper_that_gives_nothing_is_refused():
    forgetful = type("Own", (BaseScript,), {"project_required": False, "run": None, "init_fshelper": lambda self: None})
    with pytest.raises(ConfigurationError, match="Return an FSHelper"):
        forgetful([])


def test_stats_are_scrapys(log):
    plain = Plain([])
    plain.stats.inc_value("things", 2)
    plain.print_stats()
    assert isinstance(plain.stats, StatsCollector)
    assert "'things': 2" in log.text


def test_the_platforms_settings_are_laid_over_scrapys(monkeypatch):
    assert get_kumo_loglevel() == logging.INFO
    sections = {"project_settings": {"A": 1, "LOG_LEVEL": "ERROR"}, "spider_settings": {"LOG_LEVEL": "DEBUG"}}
    monkeypatch.setenv("SHUB_SETTINGS", json.dumps(sections))
    assert get_kumo_loglevel() == logging.DEBUG
    assert Plain([]).project_settings["A"] == 1


def test_the_scrapy_project_is_found():
    Path("scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")
    Path("shop_settings.py").write_text("SPIDER_MODULES = ['shop_spiders']\nCOLOUR = 'red'\n")
    Path("shop_spiders.py").write_text(
        "import scrapy\nclass A(scrapy.Spider):\n name = 'a'\n canonical_name = 'shop'\n"
    )
    command = script("""
        from test_script import Plain
        s = Plain([])
        print(s.project_settings["COLOUR"], s.get_canonical_spidername("a"), s.get_canonical_spidername("other"))
    """)
    assert subprocess.check_output(command, text=True) == "red shop other\n"


def test_a_file_stage_runs_without_importing_scrapy():
    command = script("""
        from support import Declared, put, run, urls
        put("in/a.jl", urls(1))
        run(Declared)
        print({"scrapy", "scrapinghub"} & set(sys.modules))
    """)
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_the_order_of_a_loops_hooks():
    loop = Loop()
    assert loop.run() is None
    assert loop.calls == ["start False", "tasks", "cycle", "tasks", "cycle", "close None", "upload"]
    assert loop.get_close_reason() == "finished"
    assert loop.is_closed() is True


def test_loop_mode_zero_runs_one_cycle():
    loop = Loop(["--loop-mode", "0"])
    loop.run()
    assert loop.calls.count("cycle") == 1


def test_clearing_the_flag_stops_the_loop_and_a_close_reason_does_not():
    class Stopping(Loop):
        cycles = 9

        def base_loop_tasks(self):
            self.set_close_reason("mine")
            self.workflow_loop_enabled = self.calls.count("cycle") < 2

    loop = Stopping()
    loop.run()
    assert loop.calls.count("cycle") == 3
    assert loop.get_close_reason() == "mine"


def test_time_limits_are_checked_between_cycles(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr("time.time", lambda: now[0])

    class Slow(Loop):
        cycles = sys.maxsize

        def workflow_loop(self):
            now[0] += 70
            return super().workflow_loop()

    loop = Slow(["--max-running-time", "200"])
    loop.run()
    assert [call for call in loop.calls if call != "tasks"][1:] == [
        *("cycle", "cycle", "upload", "cycle"),
        *("close None", "upload"),
    ]


def test_a_long_cycle_can_upload_the_stats_when_they_are_due():
    loop = Loop()
    loop.maybe_upload_stats()
    assert loop.calls == []
    loop.stats_interval = 0
    loop.maybe_upload_stats()
    assert loop.calls == ["upload"]


def test_a_test_can_step_through_the_cycles():
    loop = Loop()
    loop._on_start()
    assert [next(loop._run_loops()) for _ in range(2)] == [True, False]
    assert loop.calls[1:] == ["tasks", "cycle"] * 2


def test_an_exception_still_closes():
    class Failing(Loop):
        def workflow_loop(self):
            raise LookupError

    loop = Failing()
    with pytest.raises(LookupError):
        loop.run()
    assert "close failed" in loop.calls


def test_hashstr():
    assert hashstr("abc") == "a9993e364706816aba3e25717850c26c9cd0d89d"


def test_exiting_with_zero_is_no_failure():
    loop = type("Exiting", (Loop,), {"workflow_loop": lambda self: sys.exit(0)})()
    with pytest.raises(SystemExit):
        loop.run()
    assert loop.get_close_reason() == "finished"
