"""`GraphManager` and its tasks."""

from fractions import Fraction
from unittest.mock import Mock, call, patch

import pytest
from manager_support import Held, closed, cycle, end, listed, mocked, started

from issuary.errors import ConfigurationError
from shub_workflow.graph import GraphManager
from shub_workflow.graph.task import BaseTask, SpiderTask, Task
from shub_workflow.graph.utils import get_scheduled_jobs_specs

ROOTS = ("--root-jobs",)
RESUMED = ("--root-jobs", "--flow-id", "f")


def task(name, *following, parts=1, waits_for=(), needs=(), **options):
    made = Task(name, "\n".join(f"wait.py {name} {index}" for index in range(parts)), **options)
    for add, things in ((made.add_next_task, following), (made.add_wait_for, waits_for)):
        for thing in things:
            add(thing)
    for demand in needs:
        made.add_required_resources(demand)
    return made


def graph(*roots, **members):
    return type("Graph", (Held, GraphManager), {"configure_workflow": lambda self: roots, **members})


def running(manager):
    return sorted(manager._running_jobs)


def after(manager, outcomes=()):
    """End these jobs, run a cycle, and give the jobs that then run."""
    for job, outcome in (outcomes if isinstance(outcomes, dict) else dict.fromkeys(outcomes, "finished")).items():
        manager.outcomes[manager.get_running_jobid(job)] = outcome
    cycle(manager)
    return running(manager)


def first_cycle(*roots, argv=ROOTS, **members):
    cycle(manager := mocked(graph(*roots, **members), *argv))
    return manager


def usage_error(capsys, kind, *argv):
    with pytest.raises(SystemExit) as raised:
        mocked(kind, *argv)
    assert raised.value.code == 2
    return capsys.readouterr().err


class TestTasks:
    def test_a_script_is_split_as_by_a_shell_and_a_retry_has_its_own_arguments(self):
        options = {"init_args": ["--new"], "retry_args": ["--again"], "tags": ["t"], "units": 2, "project_id": 5}
        after(manager := first_cycle(Task("A", "a.py 'two words'", **options)), {"A": "failed"})
        assert manager.schedule_script.call_args_list == [
            call(["a.py", "two words", argument], tags=["t", "TASK_ID=A"], units=2, project_id=5)
            for argument in ("--new", "--again")
        ]
        assert manager.get_task("A").get_scheduled_jobs() == ["1/1/1", "1/1/2"]

    def test_a_spider(self):
        first_cycle(SpiderTask("A.b", "shop", job_settings={"A": 1}, page=1)).schedule_spider.assert_called_once_with(
            "shop", tags=["TASK_ID=A.b"], units=None, project_id=None, page=1, job_settings={"A": 1}
        )

    def test_each_line_of_the_template_that_is_not_blank_is_a_part(self):
        manager = first_cycle(Task("A", "{% for n in range(2) %}\n  a.py {{ n }}\n{% endfor %}"))
        assert manager.schedule_script.call_args_list == [
            call(["a.py", str(n)], tags=[f"TASK_ID=A.{n}"], units=None, project_id=None) for n in range(2)
        ]
        assert {job: (entry["origin"], entry["index"]) for job, entry in manager.jobs_graph.items()} == {
            "A.0": ("A", 0),
            "A.1": ("A", 1),
        }

    def test_an_empty_template_fails_the_flow(self, log):
        manager = first_cycle(task("A", task("B"), parts=0))
        assert running(manager) == []
        assert closed(manager) == "failed"
        assert "Task A has no command" in log.text

    @pytest.mark.parametrize("command", ["{% for %}", "a.py 'open"])
    def test_a_malformed_command_names_its_task(self, command):
        with pytest.raises(ConfigurationError, match=r"(?i)task A"):
            first_cycle(Task("A", command))

    def test_the_entry_of_a_task(self):
        manager = mocked(graph(first := task("A", task("B", waits_for=[task("C")]), wait_time=5)), "-s", "A")
        assert manager.get_jobdict("A") == {
            "tags": None,
            "units": None,
            "project_id": None,
            "wait_for": [],
            "retries": 1,
            "wait_time": 5,
            "command": [first.command],
            "init_args": [],
            "retry_args": [],
            "on_finish": {"default": ["B"], "failed": ["retry"]},
        }
        assert manager.jobs_graph["B"]["on_finish"]["default"] == []
        assert manager.pending_jobs == {"A": {"wait_for": set(), "is_retry": False, "wait_time": 5}}

    @pytest.mark.parametrize("name", ["retry", "a.b"])
    def test_ids_that_are_refused(self, name):
        with pytest.raises(AssertionError, match=repr(name)):
            task(name)

    def test_two_tasks_cannot_share_an_id(self):
        with pytest.raises(AssertionError, match="Two tasks have the id 'A'"):
            first_cycle(task("A"), task("A"))

    def test_next_tasks_cannot_form_a_circle(self):
        first = task("A", second := task("B"))
        second.add_next_task(first)
        with pytest.raises(AssertionError, match="A -> B -> A"):
            first_cycle(first)

    def test_a_start_callback_may_change_its_task_which_then_locks(self):
        def extend(manager, is_retry):
            second.add_next_task(task("C", needs=[{"db": 1}]))
            second.retries = 0

        (second := task("B")).set_start_callback(callback := Mock(side_effect=extend))
        manager = first_cycle(task("A", second))
        callback.assert_not_called()
        after(manager, ["A"])
        assert manager.jobs_graph["B"]["retries"] == 0
        assert after(manager, ["B"]) == ["C"]
        callback.assert_called_once_with(manager, False)
        with pytest.raises(AssertionError, match="has started"):
            second.add_wait_for(task("D"))

    def test_a_change_to_an_entry_holds(self):
        manager = first_cycle(task("A", task("B")))
        manager.jobs_graph["B"]["retries"] = 0
        after(manager, ["A"])
        assert after(manager, {"B": "failed"}) == []

    def test_a_long_chain(self):
        chain = task("T0")
        for number in range(1, 1500):
            chain = task(f"T{number}", chain)
        assert running(first_cycle(chain)) == ["T1499"]


class TestOptions:
    @pytest.mark.parametrize(
        ("argv", "message"),
        [
            ([], "--root-jobs or --starting-job"),
            (["-s", "A", "--root-jobs"], "not allowed with"),
            (["-s", "Z"], "no task 'Z'. The graph has: A"),
            (["--root-jobs", "--jobs-graph", "A: {command: [a.py]}"], "--jobs-graph is not supported"),
        ],
    )
    def test_usage_errors(self, capsys, argv, message):
        assert message in usage_error(capsys, graph(task("A")), *argv)

    def test_an_empty_graph_is_a_usage_error(self, capsys):
        assert "the graph is empty" in usage_error(capsys, graph(), *ROOTS)

    def test_it_can_start_in_the_middle(self):
        manager = first_cycle(task("A", task("B", task("C"))), argv=["-s", "B", "--comment", "by hand"])
        assert after(manager, ["B"]) == ["C"]

    def test_only_starting_jobs_are_still_retried(self):
        manager = first_cycle(task("A", task("B")), argv=["-s", "A", "--only-starting-jobs"])
        assert after(manager, {"A": "failed"}) == ["A"]
        assert after(manager, ["A"]) == []

    def test_skipping_a_task_leaves_out_what_only_it_leads_to(self):
        shared = task("D")
        manager = first_cycle(task("A", task("C"), shared), task("B", shared), argv=[*ROOTS, "--skip-job", "A"])
        assert after(manager, ["B"]) == ["D"]
        assert after(manager, ["D"]) == []

    def test_skipping_a_part(self):
        manager = first_cycle(task("A", task("B"), parts=2), argv=[*ROOTS, "--skip-job", "A.0"])
        assert running(manager) == ["A.1"]
        assert after(manager, ["A.1"]) == ["B"]

    def test_pending_jobs_start_in_the_order_of_their_ids_up_to_the_limit(self):
        assert running(first_cycle(*map(task, "CAB"), argv=[*ROOTS, "--max-running-jobs", "2"])) == ["A", "B"]


class TestRoutes:
    def test_a_successor_follows_all_parts_and_their_own_retries(self):
        manager = first_cycle(task("A", task("B"), parts=2))
        assert after(manager, {"A.0": "finished", "A.1": "failed"}) == ["A.1"]
        assert after(manager, ["A.1"]) == ["B"]
        after(manager, ["B"])
        assert cycle(manager) is False
        assert closed(manager) == "finished"

    @pytest.mark.parametrize("failing", ["A.0", "A.1"])
    def test_any_part_that_fails_for_good_blocks_the_successor(self, failing):
        manager = first_cycle(task("A", task("B"), parts=2, retries=0))
        assert after(manager, {"A.0": "finished", "A.1": "finished", failing: "failed"}) == []
        assert closed(manager) == "failed"
        assert manager.stats.get_value("workflow/failed_jobs") == 1

    @pytest.mark.parametrize(
        ("outcomes", "expected"),
        [(["finished"], ["B", "given"]), (["partial"], ["rest"]), (["failed"], ["A"]), (["failed"] * 2, ["alert"])],
    )
    def test_given_routes_are_kept_and_the_failed_one_follows_the_retries(self, outcomes, expected):
        routes = {"default": ["given"], "partial": ["rest"], "failed": ["alert"]}
        others = map(task, ["given", "rest", "alert"])
        manager = first_cycle(task("A", task("B"), on_finish=routes), *others, argv=["-s", "A"])
        assert [after(manager, {"A": outcome}) for outcome in outcomes][-1] == expected

    @pytest.mark.parametrize(("retries", "outcome"), [(0, "failed"), (3, "cancelled")])
    def test_the_hook_hears_of_a_failure_that_is_not_retried(self, retries, outcome):
        manager = first_cycle(task("A", retries=retries), bad_outcome_hook=(hook := Mock()))
        assert after(manager, {"A": outcome}) == []
        hook.assert_called_once_with("A", "1/1/1", outcome)

    @pytest.mark.parametrize("outcome", ["cancelled", "empty"])
    def test_a_route_can_ask_for_a_retry(self, outcome):
        manager = first_cycle(task("A", on_finish={outcome: ["retry"]}))
        assert [after(manager, {"A": outcome}) for _ in range(2)] == [["A"], []]
        assert closed(manager) == "failed"

    def test_an_unfinished_manager_is_retried(self):
        assert after(first_cycle(task("A", task("B"))), {"A": "unfinished"}) == ["A"]

    def test_a_route_to_an_unknown_task_fails_the_flow(self, log):
        after(manager := first_cycle(task("A", on_finish={"default": ["typo"]})), ["A"])
        assert closed(manager) == "failed"
        assert "names 'typo', which is not in the graph" in log.text

    def test_a_task_with_two_parents_runs_once_after_both(self):
        join = task("J")
        join.set_start_callback(callback := Mock())
        manager = first_cycle(task("A", join), task("B", task("C", join)))
        assert [after(manager, [job]) for job in "AB"] == [["B"], ["C"]]
        callback.assert_not_called()
        assert [after(manager, [job]) for job in "CJ"] == [["J"], []]

    @pytest.mark.parametrize("order", ["AB", "BA"])
    def test_a_failure_before_either_parent_blocks_it(self, order):
        join = task("J")
        manager = first_cycle(task("A", join), task("B", task("C", join), retries=0))
        assert [after(manager, {job: "finished" if job == "A" else "failed"}) for job in order][-1] == []

    def test_unless_the_route_for_that_failure_leads_to_it(self):
        join = task("J")
        failing = task("B", join, retries=0, on_finish={"failed": ["C"]})
        manager = first_cycle(task("A", join), failing, task("C", join), argv=["-sA", "-sB"])
        assert after(manager, {"A": "finished", "B": "failed"}) == ["C"]
        assert after(manager, ["C"]) == ["J"]

    def test_a_route_that_leads_back_runs_the_tasks_again(self):
        manager = first_cycle(task("A", task("B", task("C"), on_finish={"more": ["A"]})))
        steps = ["A"], {"B": "more"}, ["A"], ["B"], ["C"]
        assert [after(manager, step) for step in steps] == [["B"], ["A"], ["B"], ["C"], []]

    def test_a_single_cycle_with_tasks_ahead_is_unfinished(self, cloud):
        manager = graph(task("A", task("B", task("C"))))([*ROOTS, "--loop-mode", "0"])
        manager.run()
        assert manager.get_close_reason() == "unfinished"
        assert manager.stats.get_value("workflow/unfinished_jobs") == 2


class TestWaits:
    def test_a_wait_lasts_until_all_parts_have_ended_whatever_their_outcomes(self):
        manager = first_cycle(first := task("A", parts=2, retries=0), task("B", waits_for=[first]))
        assert after(manager, ["A.0"]) == ["A.1"]
        assert after(manager, {"A.1": "failed"}) == ["B"]

    def test_a_wait_for_a_task_that_never_starts_ends_when_nothing_runs(self):
        manager = first_cycle(task("A"), task("B", parts=2, waits_for=[task("Z")]))
        assert running(manager) == ["A"]
        assert after(manager, ["A"]) == ["B.0", "B.1"]

    def test_a_wait_that_may_still_be_met_is_kept_longest(self):
        later = task("C")
        assert running(first_cycle(task("A", waits_for=[later]), task("B", later, waits_for=[task("Z")]))) == ["B"]

    def test_a_cycle_of_waits_is_an_error(self):
        second = task("B", waits_for=[first := task("A")])
        first.add_wait_for(second)
        with pytest.raises(RuntimeError, match=r"A waits for \['B'\], B waits for \['A'\]"):
            first_cycle(first, second)

    @pytest.mark.parametrize("waits_for", [[], [task("Z")]])
    def test_wait_time_passes_once(self, waits_for):
        with patch("shub_workflow.graph.time", side_effect=[100, 100, 159, 160]):
            manager = first_cycle(task("A", wait_time=60, waits_for=waits_for))
            assert running(manager) == []
            assert after(manager) == []
            assert after(manager) == ["A"]
            assert after(manager, {"A": "failed"}) == ["A"]


class TestResources:
    def test_the_capacity_is_the_largest_demand(self):
        manager = first_cycle(
            *(task(name, needs=[{"db": amount}]) for name, amount in zip("ABC", [1, 1, 2], strict=True))
        )
        assert running(manager) == ["A", "B"]
        assert after(manager, ["A"]) == ["B"]
        assert after(manager, ["B"]) == ["C"]

    def test_the_first_alternative_that_fits_is_held(self):
        manager = first_cycle(*(task(name, needs=[{"db": 1}, {"api": 1}]) for name in "ABC"))
        assert running(manager) == ["A", "B"]
        assert after(manager, ["B"]) == ["A", "C"]

    def test_parts_take_exact_shares(self):
        manager = first_cycle(task("A", parts=10, needs=[{"db": 1}]))
        assert len(running(manager)) == 10
        after(manager, ["A.0", "A.1", "A.2"])
        assert manager._available_resources == {"db": Fraction(3, 10)}


def end_on(cloud, manager, outcomes):
    for job, outcome in outcomes.items():
        end(cloud, manager.get_running_jobid(job), outcome)


def play(cloud, build, *steps, argv=RESUMED):
    """Run a new manager for one cycle, and then one more after each step's jobs have ended. Return the last."""
    cycle(manager := started(build(), *argv))
    for outcomes in steps:
        end_on(cloud, manager, outcomes)
        cycle(manager := started(build(), *argv))
    return manager


def tasks_on(cloud):
    return [tag.removeprefix("TASK_ID=") for tags in listed(cloud, "tags") for tag in tags if "TASK_ID=" in tag]


class TestResuming:
    def test_a_task_whose_retry_succeeded_is_not_run_again(self, cloud):
        manager = play(cloud, lambda: graph(task("A", task("B"))), {"A": "failed"}, {"A": "finished"}, {})
        assert tasks_on(cloud) == ["A", "A", "B"]
        assert manager.get_task("A").get_scheduled_jobs() == listed(cloud, "key")[:2]

    def test_used_retries_are_counted(self, cloud):
        manager = play(cloud, lambda: graph(task("A", retries=2)), *[{"A": "failed"}] * 3)
        assert tasks_on(cloud) == ["A"] * 3
        assert closed(manager) == "failed"

    def test_bare_rows_are_enough_and_a_running_job_wins_over_a_failure(self):
        def row(number, name, **fields):
            return {"key": f"1/2/{number}", "tags": ["PARENT_NAME=manager", f"TASK_ID={name}"], **fields}

        ended = [row(2, "B", close_reason="failed"), row(1, "A", close_reason="finished")]
        lists = Mock(side_effect=[[{"tags": ["FLOW_ID=f", "NAME=manager"]}], [row(3, "B")], ended])
        manager = mocked(graph(task("A", task("B", task("C"), retries=0)), get_jobs=lists), *RESUMED)
        assert manager.get_running_jobid("B") == "1/2/3"
        assert after(manager, ["B"]) == ["C"]

    def test_a_running_job_holds_the_same_resources(self, cloud):
        def build():
            either = task("B", needs=[{"db": 1}, {"api": 1}])
            return graph(task("A", task("C", needs=[{"api": 1}]), needs=[{"db": 1}]), either)

        manager = play(cloud, build, {"A": "finished"})
        assert running(manager) == ["B"]
        assert manager._available_resources == {"db": 1, "api": 0}

    def test_tasks_that_callbacks_added_are_restored(self, cloud):
        def build():
            first = task("A")
            first.set_start_callback(lambda *args: first.add_next_task(task("B", task("C"), needs=[{"db": 1}])))
            return graph(first)

        assert play(cloud, build, {"A": "finished"}, {})._available_resources == {"db": 0}
        assert tasks_on(cloud) == ["A", "B"]

    def test_the_rounds_of_a_circle_are_not_taken_for_retries(self, cloud):
        def build():
            return graph(task("A", task("B", on_finish={"more": ["A"]})))

        steps = {"A": "finished"}, {"B": "more"}, {"A": "failed"}, {"A": "finished"}, {"B": "finished"}
        assert closed(play(cloud, build, *steps)) == "finished"
        assert tasks_on(cloud) == ["A", "B", "A", "A", "B"]

    def test_the_hook_hears_of_a_failure_once(self, cloud):
        hook = Mock()
        play(cloud, lambda: graph(task("A", retries=0), bad_outcome_hook=hook), {"A": "failed"}, {})
        assert hook.call_count == 1

    def test_a_task_of_the_scripts_own_class_needs_no_tag(self, cloud):
        class Own(BaseTask):
            def run(self, manager, is_retry=False, index=None):
                return manager.schedule_spider("plain", part=index)

            def get_parallel_jobs(self):
                return 2

        assert running(play(cloud, lambda: graph(Own("A")), {"A.0": "finished"})) == ["A.1"]
        assert len(listed(cloud, "key")) == 2


def test_a_task_that_is_refused_as_a_duplicate_stays_pending(cloud):
    cycle(manager := started(graph(Task("A", "wait.py same"), Task("B", "wait.py same")), *ROOTS))
    assert running(manager) == ["A"]
    end_on(cloud, manager, {"A": "finished"})
    cycle(manager)
    assert running(manager) == ["B"]


def test_a_task_that_cannot_be_scheduled_fails_the_flow(cloud):
    kind = graph(Task("A", "unknown.py"), handle_schedule_error=lambda *args, **kwargs: None)
    assert cycle(manager := started(kind, *ROOTS)) is False
    assert closed(manager) == "failed"


def test_a_graphs_children_can_be_read_from_its_log(cloud, log):
    cycle(manager := started(graph(task("A"), SpiderTask("B", "plain")), *ROOTS))
    other = manager.schedule_spider("offers")
    job = cloud.job("py:wait.py", "running", cmd_args="log")
    for message in [*log.messages, "Scheduled job 1/2/3"]:
        job.logs.info(message)
    job.logs.flush()
    assert get_scheduled_jobs_specs(manager, [job.key]) == [
        ("task", "manager/A", manager.get_running_jobid("A")),
        ("spider", "manager/B", manager.get_running_jobid("B")),
        (None, None, other),
        (None, None, "1/2/3"),
    ]
