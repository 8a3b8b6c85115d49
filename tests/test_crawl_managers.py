"""`CrawlManager`, `PeriodicCrawlManager` and `GeneratorCrawlManager`."""

import asyncio
import itertools
import threading
from unittest.mock import Mock, call, patch

import pytest
from manager_support import HELD, Held, closed, cycle, end, listed, mocked, started

from issuary.errors import ConfigurationError
from shub_workflow.crawl import (
    AsyncSchedulerCrawlManagerMixin,
    CrawlManager,
    GeneratorCrawlManager,
    PeriodicCrawlManager,
    StopRetry,
    get_jobseq,
)
from shub_workflow.script import BaseScript
from shub_workflow.utils import hashstr
from shub_workflow.utils.clone_job import CloneJobScript

FLOW = "--flow-id", "f"
OURS = ["FLOW_ID=f", "PARENT_NAME=manager"]


class One(Held, CrawlManager):
    pass


def generator(*entries, bases=(), **members):
    members = {"spider": "plain", "set_parameters_gen": lambda self: iter(entries), **members}
    return type("Generator", (*bases, Held, GeneratorCrawlManager), members)


def pages(count, **more):
    return [{"page": page, **more} for page in range(count)]


def sent(manager, keyword):
    return [one.kwargs.get(keyword) for one in manager.schedule_spider.call_args_list]


def running(manager):
    return list(manager.get_running_jobs())


def pages_on(cloud, **filters):
    return [arguments["page"] for arguments in listed(cloud, "spider_args", **filters)]


class TestOneJob:
    def test_it_is_scheduled_once_and_awaited(self):
        manager = mocked(One, "shop")
        assert cycle(manager) is True
        assert cycle(manager) is True
        manager.outcomes["1/1/1"] = "closespider_itemcount"
        assert cycle(manager) is False
        assert manager.schedule_spider.call_args_list == [call("shop", units=None, job_settings={})]
        assert closed(manager) == "finished"

    def test_a_jobs_parameters_are_laid_over_the_options(self):
        options = "--spider-args", '{"a": 1, "b": 1, "c": 1}', "--job-settings", '{"A": 1, "B": 1}', "--units", "2"
        manager = mocked(One, "shop", *options)
        override = {"b": 2, "c": 2, "spider_args": {"c": 3}, "job_settings": {"B": 2}, "tags": ["t"], "project_id": 5}
        assert manager.schedule_spider_with_jobargs(job_args_override=override, spider="other") == "1/1/1"
        manager.schedule_spider.assert_called_once_with(
            "other", a=1, b=2, c=3, units=2, job_settings={"A": 1, "B": 2}, tags=["t"], project_id=5
        )
        assert manager._running_job_keys == {"1/1/1": ("other", override)}
        assert manager.stats.get_value("crawlmanager/scheduled_jobs") == 1

    @pytest.mark.parametrize("text", ["{a: 1}", "[]"])
    def test_options_that_are_no_json_object_are_usage_errors(self, text, capsys):
        with pytest.raises(SystemExit):
            One(["shop", "--spider-args", text])
        assert "--spider-args: it takes a JSON object" in capsys.readouterr().err

    def test_the_order_of_hooks(self):
        manager, hooks = mocked(One, "shop"), Mock()
        for name in ("running_job_hook", "finished_metadata_hook", "finished_ok_hook", "aggregate_spider_stats"):
            setattr(manager, name, getattr(hooks, name))
        manager.running_jobs_reverse_check = True
        for number in range(2):
            manager.schedule_spider_with_jobargs({"n": number})
        manager.outcomes["1/1/1"] = "finished"
        assert manager.check_running_jobs() == {"1/1/1": "finished"}
        assert hooks.mock_calls == [
            call.running_job_hook("1/1/2"),
            call.finished_metadata_hook("1/1/1", "metadata"),
            call.finished_ok_hook("shop", "finished", {"n": 0}, "1/1/1"),
            call.aggregate_spider_stats({"spider": "shop", "key": "1/1/1", "scrapystats": {}}),
        ]

    def test_a_bad_outcome_becomes_the_close_reason(self):
        manager = mocked(One, "shop")
        manager.finish = Mock()
        cycle(manager)
        manager.outcomes["1/1/1"] = "memusage_exceeded"
        cycle(manager)
        assert closed(manager) == "memusage_exceeded"
        manager.finish.assert_called_once_with(close_reason="memusage_exceeded")

    def test_a_patched_is_finished_is_the_only_question(self):
        manager = mocked(One, "shop")
        del manager.is_finished
        manager.get_jobs = Mock()
        cycle(manager)
        with patch.object(BaseScript, "is_finished", return_value="finished"):
            assert cycle(manager) is False
        manager.get_jobs.assert_not_called()

    def test_a_periodic_manager_starts_the_next_at_once_whatever_the_outcome(self):
        manager = mocked(type("Periodic", (Held, PeriodicCrawlManager), {}), "shop")
        cycle(manager)
        manager.outcomes["1/1/1"] = "failed"
        assert cycle(manager) is True
        assert running(manager) == ["1/1/2"]
        assert closed(manager) == "finished"

    def test_a_loop_of_its_own_may_start_the_same_job_again_and_never_check_it(self, cloud):
        def drain(self):
            for job in self.get_owned_jobs(spider=self.args.spider, state="running", meta=["spider_args"]):
                end(cloud, job["key"])
            self.schedule_spider_with_jobargs(job_args_override={"spider_args": {"slot": 0}}, spider=self.args.spider)
            cloud.wrapper.faults["run.json"] = [503]
            return len(self._running_job_keys) < 3

        (manager := type("Draining", (One,), {"workflow_loop": drain})(["plain"])).run()
        assert len(listed(cloud, "key")) == 3
        assert manager.get_close_reason() == "finished"

    def test_a_resume_adopts_the_running_job(self, cloud):
        cycle(first := started(One, "plain", *FLOW))
        cycle(second := started(One, "plain", *FLOW, "--units", "2"))
        assert running(second) == listed(cloud, "key")
        assert running(first) == listed(cloud, "key")

    @pytest.mark.parametrize("outcome", ["finished", "failed"])
    def test_a_resume_takes_the_outcome_of_the_ended_job(self, cloud, outcome):
        cycle(first := started(One, "plain", *FLOW))
        end(cloud, *running(first), outcome)
        assert cycle(second := started(One, "plain", *FLOW)) is False
        assert closed(second) == outcome
        assert len(listed(cloud, "key")) == 1

    @pytest.mark.parametrize(("arguments", "jobs"), [({"a": "1"}, 1), ({"a": "2"}, 2)])
    def test_an_ended_job_without_a_mark_counts_if_it_had_the_same_arguments(self, cloud, arguments, jobs):
        cloud.job(add_tag=OURS, job_args=arguments)
        cycle(started(One, "plain", *FLOW, "--spider-args", '{"a": 1}'))
        assert len(listed(cloud, "key")) == jobs

    @pytest.mark.parametrize("has_ended", [False, True])
    @pytest.mark.parametrize("other", [["offers"], ["plain", "--spider-args", '{"a": 1}']])
    def test_another_crawl_of_the_same_name_and_flow_is_not_taken_for_its_own(self, cloud, other, has_ended):
        cycle(first := started(One, "plain", *FLOW))
        if has_ended:
            end(cloud, *running(first))
        cycle(started(One, *other, *FLOW))
        assert len(listed(cloud, "key")) == 2

    @pytest.mark.parametrize(
        ("task", "outcome", "jobs"), [("crawl", "finished", 1), ("crawl", "failed", 2), ("again", "finished", 2)]
    )
    def test_a_graph_has_the_spider_run_again_by_a_retry_or_another_task(self, cloud, monkeypatch, task, outcome, jobs):
        def as_task(task_id):
            own = cloud.job("py:wait.py", add_tag=["FLOW_ID=f", f"TASK_ID={task_id}"])
            monkeypatch.setenv("SHUB_JOBKEY", own.key)
            cycle(manager := started(One, "plain"))
            return manager

        end(cloud, *running(as_task("crawl")), outcome)
        as_task(task)
        assert len(listed(cloud, "key", spider="plain")) == jobs


class TestPicking:
    def test_the_generator_is_drawn_from_lazily_up_to_the_limit(self):
        numbers = itertools.count()
        kind = generator(set_parameters_gen=lambda self: ({"page": page} for page in numbers))
        manager = mocked(kind, "--max-running-jobs", "2")
        cycle(manager)
        manager.outcomes["1/1/1"] = "finished"
        cycle(manager)
        assert sent(manager, "page") == [0, 1, 2]
        assert next(numbers) == 3

    def test_an_entry_is_split_into_the_jobs_parameters_and_the_spiders_arguments(self):
        entry = {"spider": "shop", "units": 2, "tags": ["t"], "job_settings": {"A": 1}, "project_id": 1, "a": 1}
        cycle(manager := mocked(generator(entry | {"spider_args": {"b": 2}})))
        manager.schedule_spider.assert_called_once_with(
            "shop", units=2, tags=["t", "JOBSEQ=0000000001"], job_settings={"A": 1}, project_id=1, a=1, b=2
        )

    def test_a_job_without_a_spider_is_an_error(self):
        with pytest.raises(ConfigurationError, match="has no spider"):
            cycle(mocked(generator({}, spider="")))

    def test_it_ends_in_the_cycle_that_sees_the_last_end(self):
        manager = mocked(generator({}))
        assert cycle(manager) is True
        assert cycle(manager) is True
        manager.outcomes["1/1/1"] = "finished"
        assert cycle(manager) is False

    def test_every_repeat_is_skipped_with_a_warning(self, log):
        manager = mocked(generator(*pages(3), {"page": 1}, *pages(4)), "--max-running-jobs", "4")
        cycle(manager)
        manager.add_job("plain", {"spider_args": {"page": "0"}})
        manager.outcomes["1/1/1"] = "finished"
        cycle(manager)
        assert sent(manager, "page") == [0, 1, 2, 3]
        assert log.text.count("is skipped") == 5

    def test_the_id_is_a_hash_of_the_spider_and_its_arguments_as_text(self):
        job_id = GeneratorCrawlManager.get_job_unique_id({"spider": "s", "spider_args": {"b": 1, "a": "x"}, "units": 2})
        assert job_id == hashstr('{"a": "x", "b": "1", "spider": "s"}')

    def test_the_stock_filter_is_exact_and_one_of_the_scripts_own_is_closed(self):
        assert isinstance(GeneratorCrawlManager.create_dupe_filter(), set)
        manager = mocked(generator(create_dupe_filter=classmethod(lambda kind: Mock())))
        closed(manager)
        manager._jobuids.close.assert_called_once_with()

    def test_entries_that_share_a_list_of_tags_get_numbers_of_their_own(self):
        tags = ["shared"]
        cycle(manager := mocked(generator(*pages(2, tags=tags))))
        assert sent(manager, "tags") == [["shared", "JOBSEQ=0000000001"], ["shared", "JOBSEQ=0000000002"]]
        assert tags == ["shared"]

    def test_delayed_jobs_go_first_and_then_added_ones(self):
        manager = mocked(generator({"page": "new"}))
        manager.add_job("plain", {"spider_args": {"page": "added"}})
        manager.add_delayed_jobs({"spider": "plain", "spider_args": {"page": "delayed"}})
        cycle(manager)
        assert sent(manager, "page") == ["delayed", "added", "new"]

    def test_a_cycles_picks_count_as_running(self):
        def one_of_each(self, params):
            return self.spider_running_count(params["spider"]) < 1

        manager = mocked(generator(*pages(3), {"spider": "offers"}, can_schedule_job_with_params=one_of_each))
        cycle(manager)
        assert sent(manager, "page") == [0, None]
        assert manager.get_running_spiders() == {"plain", "offers"}
        assert manager.get_delayed_spiders() == {"plain"}
        assert manager.spider_delayed_count("plain") == 2
        assert manager.get_delayed_jobs() == [{"spider": "plain", "spider_args": {"page": page}} for page in (1, 2)]

    def test_it_waits_for_delayed_jobs_though_nothing_runs(self):
        answers = iter([False, False, True])
        manager = mocked(generator({}, can_schedule_job_with_params=lambda self, params: next(answers)))
        assert [cycle(manager) for _ in range(3)] == [True] * 3
        assert running(manager) == ["1/1/1"]

    def test_it_waits_while_its_limit_is_zero(self):
        assert cycle(mocked(generator({}, max_running_jobs=0))) is True

    def test_the_picks_of_a_cycle_that_raised_are_not_lost(self):
        manager = mocked(generator(*pages(2)))
        manager.schedule_spider.side_effect = [OSError, "1/1/1", "1/1/2"]
        with pytest.raises(OSError):
            cycle(manager)
        cycle(manager)
        assert sent(manager, "page") == [0, 0, 1]


class TestRefusals:
    def test_a_duplicate_of_another_flows_job_is_tried_until_that_has_ended(self, cloud):
        foreign, manager = cloud.job(state="running", page=0), started(generator(*pages(1)))
        assert [cycle(manager) for _ in range(12)] == [True] * 12
        assert running(manager) == []
        foreign.finish()
        cycle(manager)
        assert "JOBSEQ=0000000001" in manager.get_job_tags(*running(manager))

    def test_a_duplicate_that_is_its_own_job_is_adopted(self, cloud):
        first, second = (started(generator(*pages(1)), *FLOW) for _ in range(2))
        cycle(first)
        cycle(second)
        assert running(second) == listed(cloud, "key")
        assert running(first) == listed(cloud, "key")

    def test_its_own_job_is_adopted_though_the_refusal_is_lost(self, cloud):
        first, second = (started(generator(*pages(1)), *FLOW) for _ in range(2))
        cycle(first)
        cloud.wrapper.faults["run.json"] = ["lose"]
        cloud.wrapper.before_forwarding = lambda path: "list" in path and end(cloud, *running(first))
        cycle(second)
        assert running(second) == listed(cloud, "key")
        assert running(first) == listed(cloud, "key")

    def test_an_error_that_the_script_swallows_is_a_final_failure(self, cloud):
        manager = started(generator({"spider": "unknown"}, handle_schedule_error=lambda *args, **kwargs: None))
        assert cycle(manager) is True
        assert cycle(manager) is False
        assert closed(manager) == "failed"

    def test_a_refusal_without_a_reason_is_tried_ten_times(self):
        manager = mocked(generator({}))
        manager.schedule_spider.side_effect = lambda *args, **kwargs: None
        while cycle(manager):
            pass
        assert manager.schedule_spider.call_count == 10
        assert closed(manager) == "failed"

    def test_an_override_that_returns_no_key_starts_no_job_twice(self, cloud):
        def forgetful(self, *args, **kwargs):
            Held.schedule_spider(self, *args, **kwargs)

        cycle(manager := started(generator({}, schedule_spider=forgetful)))
        assert running(manager) == listed(cloud, "key")


def fail_all(manager, outcome="failed"):
    manager.outcomes.update(dict.fromkeys(running(manager), outcome))
    return cycle(manager)


class TestRetries:
    def test_they_keep_the_number_and_name_the_job_before(self):
        cycle(manager := mocked(generator({"tags": ["t"]}, MAX_RETRIES=2)))
        assert [fail_all(manager) for _ in range(3)] == [True, True, False]
        assert sent(manager, "retry_num") == [None, "1", "2"]
        assert sent(manager, "tags")[1:] == [
            ["t", "RETRIED_FROM=1/1/1", "JOBSEQ=0000000001.r1"],
            ["t", "RETRIED_FROM=1/1/2", "JOBSEQ=0000000001.r2"],
        ]

    @pytest.mark.parametrize(("tags", "expected"), [(["a"], (0, 0)), (["a", "JOBSEQ=0000000012.r3"], (12, 3))])
    def test_get_jobseq(self, tags, expected):
        assert get_jobseq(tags) == expected

    def test_the_override_merges_or_replaces(self):
        changes = {"tags": ["u"], "spider_args": {"b": 2}, "job_settings": {"B": 2}, "units": 6}
        entry = {"tags": ["t"], "a": 1, "job_settings": {"A": 1}, "units": 1}
        cycle(manager := mocked(generator(entry, MAX_RETRIES=1, get_retry_override=lambda *args: changes)))
        fail_all(manager)
        tags = ["t", "RETRIED_FROM=1/1/1", "u", "JOBSEQ=0000000001.r1"]
        manager.schedule_spider.assert_called_with(
            "plain", a=1, b=2, retry_num="1", units=6, job_settings={"A": 1, "B": 2}, tags=tags
        )

    @pytest.mark.parametrize(("outcome", "override"), [("cancelled", {}), ("failed", StopRetry)])
    def test_there_is_none_after_a_cancel_or_stop_retry(self, outcome, override):
        cycle(manager := mocked(generator({}, MAX_RETRIES=1, get_retry_override=Mock(side_effect=[override]))))
        assert fail_all(manager, outcome) is False
        assert closed(manager) == "failed"

    @pytest.mark.parametrize("again", [lambda override: override, lambda override: {"spider_args": {"page": 0}}])
    def test_a_hook_may_add_the_failed_job_as_it_was(self, again):
        def retry(self, spider, outcome, override, jobkey):
            self.add_job(spider, again(override))

        cycle(manager := mocked(generator(*pages(1), bad_outcome_hook=retry)))
        fail_all(manager)
        fail_all(manager)
        assert fail_all(manager, "finished") is False
        assert sent(manager, "page") == [0, 0, 0]
        assert closed(manager) == "finished"

    def test_a_job_that_several_successes_add_runs_once(self):
        def summarise(self, spider, outcome, override, jobkey):
            if spider == "plain":
                self.add_job("summary", {"tags": override["tags"]})

        cycle(manager := mocked(generator(*pages(2), finished_ok_hook=summarise)))
        fail_all(manager, "finished")
        assert [one.args for one in manager.schedule_spider.call_args_list] == [("plain",), ("plain",), ("summary",)]

    @pytest.mark.parametrize(("spider", "reason"), [("plain", "finished"), ("cleanup", "failed")])
    def test_only_a_job_of_the_same_spider_makes_up_for_a_failure(self, spider, reason):
        cycle(manager := mocked(generator({}, bad_outcome_hook=lambda self, *args: self.add_job(spider, {"half": 1}))))
        fail_all(manager)
        fail_all(manager, "finished")
        assert closed(manager) == reason


class TestCloseReasons:
    def test_final_failures_are_counted(self):
        cycle(manager := mocked(generator(*pages(3), MAX_RETRIES=1)))
        fail_all(manager)
        manager.outcomes |= {"1/1/4": "finished", "1/1/5": "failed", "1/1/6": "killed by oom"}
        cycle(manager)
        assert closed(manager) == "failed"
        assert manager.stats.get_value("workflow/failed_jobs") == 2

    @pytest.mark.parametrize(("limit", "reason"), [("1", "unfinished"), ("3", "finished")])
    def test_a_single_cycle_is_unfinished_if_jobs_are_not_started(self, cloud, limit, reason):
        manager = generator(*pages(2))(["--loop-mode", "0", "--max-running-jobs", limit])
        manager.run()
        assert manager.get_close_reason() == reason

    def test_a_time_limit_leaves_running_jobs_unfinished(self, cloud):
        manager = generator(*pages(2), is_max_time_ran_out=lambda self: bool(running(self)))([])
        manager.run()
        assert manager.get_close_reason() == "unfinished"
        assert manager.stats.get_value("workflow/unfinished_jobs") == 2

    def test_a_manager_that_stops_by_its_own_choice_has_finished(self, cloud):
        manager = generator(*pages(2), workflow_loop=lambda self: not GeneratorCrawlManager.workflow_loop(self))([])
        manager.run()
        assert manager.get_close_reason() == "finished"

    def test_a_deleted_child_is_a_final_failure(self, cloud):
        cycle(manager := started(generator({}, MAX_RETRIES=1)))
        cloud.project.jobs.get(*running(manager)).delete()
        assert cycle(manager) is False
        assert closed(manager) == "failed"


class TestRequests:
    def test_a_cycle_lists_its_jobs_with_their_stats(self, cloud):
        cycle(manager := started(generator(*pages(30))))
        cloud.wrapper.requests.clear()
        cycle(manager)
        assert len(cloud.wrapper.requests) == 1
        for key in running(manager)[:20]:
            end(cloud, key, scrapystats={"item_scraped_count": 2})
        cycle(manager)
        assert len(cloud.wrapper.requests) == 1 + 3
        assert manager.stats.get_value("item_scraped_count/total") == 40

    def test_a_hook_that_asks_again_gets_a_fresh_answer(self, cloud):
        answers = []

        def end_and_ask(self, jobkey):
            end(cloud, jobkey, "just now")
            answers.append(self.is_finished(jobkey))

        manager = started(generator({}, running_job_hook=end_and_ask))
        cycle(manager)
        cycle(manager)
        assert answers == ["just now"]


class TestResuming:
    @pytest.mark.parametrize("options", [[], ["--spider-args", '{"country": "uy"}']])
    def test_it_goes_on_with_the_next_job_and_number(self, cloud, options):
        kind = generator(*pages(3, absent=None, priority=3))
        cycle(first := started(kind, *FLOW, *options, "--max-running-jobs", "2"))
        end(cloud, running(first)[0])
        cycle(second := started(kind, *FLOW, *options))
        assert pages_on(cloud) == ["0", "1", "2"]
        assert [get_jobseq(params["tags"]) for _, params in second.get_running_jobs().values()] == [(2, 0), (3, 0)]

    def test_jobs_without_a_mark_are_known_by_their_arguments(self, cloud):
        cloud.job(add_tag=[*OURS, "JOBSEQ=0000000007"], page=0, country="uy")
        cycle(manager := started(generator(*pages(2)), *FLOW, "--spider-args", '{"country": "uy"}'))
        assert pages_on(cloud) == ["0", "1"]
        assert "JOBSEQ=0000000008" in manager.get_job_tags(*running(manager))

    def test_children_in_another_project_are_found(self, cloud):
        home = str(cloud.project_id)
        cloud.use_new_project()
        kind = generator(*pages(2, project_id=cloud.project_id))
        cycle(first := started(kind, *FLOW, "--project-id", home))
        end(cloud, running(first)[0])
        cycle(second := started(kind, *FLOW, "--project-id", home))
        assert pages_on(cloud) == ["0", "1"]
        assert running(second) == running(first)[1:]
        assert second.is_resumed

    @pytest.mark.parametrize("is_marked", [True, False])
    @pytest.mark.parametrize("fails_while_down", [True, False])
    def test_a_failure_is_retried_with_its_units_and_settings(self, cloud, is_marked, fails_while_down):
        job = {"page": 0, "units": 3, "job_settings": {"COLOUR": "red"}}
        kind = generator(job, MAX_RETRIES=1)
        cycle(started(kind, *FLOW)) if is_marked else cloud.job(state="running", add_tag=OURS, **job)
        (key,) = listed(cloud, "key")
        cloud.project.jobs.get(key).update_tags(add=["CONSUMED=True"])
        manager = None if fails_while_down else started(kind, *FLOW)
        end(cloud, key, "failed")
        cycle(manager or started(kind, *FLOW))
        assert listed(cloud, "units") == [3, 3]
        assert listed(cloud, "job_settings") == [{"COLOUR": "red"}] * 2
        assert "CONSUMED=True" not in listed(cloud, "tags")[1]

    def test_a_failure_that_a_later_try_of_its_number_followed_is_not_retried(self, cloud):
        for sequence, outcome in (("1", "failed"), ("1.r1", "finished")):
            cloud.job(add_tag=[*OURS, f"JOBSEQ=000000000{sequence}"], meta={"close_reason": outcome}, page=0)
        assert cycle(manager := started(generator(*pages(1), MAX_RETRIES=3), *FLOW)) is False
        assert closed(manager) == "finished"

    def test_a_clone_makes_up_for_a_final_failure(self, cloud):
        cycle(first := started(kind := generator({}), *FLOW))
        end(cloud, key := running(first)[0], "failed")
        CloneJobScript([key]).run()
        manager = started(kind, *FLOW)
        while cycle(manager):
            pass
        assert closed(manager) == "finished"

    def test_own_hooks_see_each_end_once_and_their_jobs_survive(self, cloud):
        seen = []

        def follow_up(self, spider, outcome, override, jobkey):
            seen.append(page := override["spider_args"]["page"])
            self.add_job("offers", {"spider_args": {"page": f"after {page}"}})

        kind = generator(*pages(2), finished_ok_hook=follow_up)
        cycle(first := started(kind, *FLOW))
        seen_by_the_first, ended_while_down = running(first)
        end(cloud, seen_by_the_first)
        first.check_running_jobs()
        end(cloud, ended_while_down)
        cycle(started(kind, *FLOW))
        assert seen == [0, 1]
        assert pages_on(cloud, spider="offers") == ["after 0", "after 1"]

    def test_a_note_that_is_refused_does_not_stop_the_flow(self, cloud, log):
        cycle(manager := started(generator({}, finished_ok_hook=lambda *args: None)))
        end(cloud, *running(manager))
        cloud.wrapper.faults["issuary_handled"] = [403]
        assert cycle(manager) is False
        assert "takes no note (403)" in log.text

    def test_scripts_that_it_scheduled_are_not_adopted(self, cloud):
        cloud.job("py:wait.py", "running", add_tag=OURS)
        assert running(started(generator(), *FLOW)) == []

    def test_failures_of_other_flows_are_not_its_own(self, cloud):
        cloud.job(add_tag=OURS, meta={"close_reason": "failed"}, page=0)
        assert cycle(manager := started(generator(*pages(1), acquire_all_jobs=True, MAX_RETRIES=1))) is False
        assert closed(manager) == "finished"


class TestAsync:
    def kind(self, *entries, **members):
        return generator(*entries, bases=[AsyncSchedulerCrawlManagerMixin], **members)

    def test_a_cycles_jobs_go_out_together_and_keep_their_own_marks(self, cloud):
        together, kind = threading.Barrier(8, timeout=30), self.kind(*pages(8))
        cloud.wrapper.before_forwarding = lambda path: "run.json" in path and together.wait()
        manager = started(kind, *FLOW)
        assert asyncio.run(anext(manager._async_run_loops())) is True
        assert started(kind, *FLOW).get_running_jobs().keys() == manager.get_running_jobs().keys()
        assert [str(mark["override"]["spider_args"]["page"]) for mark in listed(cloud, "issuary_child")] == pages_on(
            cloud
        )

    def test_an_error_is_raised_once_the_other_jobs_have_started(self, cloud):
        manager = self.kind({"spider": "unknown"}, *pages(3))([])
        with pytest.raises(Exception, match="no unknown"):
            asyncio.run(manager.run())
        assert len(running(manager)) == 3

    def test_it_retries_and_ends_as_the_plain_one_does(self, cloud):
        def ended_at_once(self, *args, **kwargs):
            meta = HELD | {"state": "finished", "close_reason": "finished" if "retry_num" in kwargs else "failed"}
            return GeneratorCrawlManager.schedule_spider(self, *args, **kwargs, meta=meta)

        manager = self.kind(*pages(2), MAX_RETRIES=2, schedule_spider=ended_at_once)([])
        asyncio.run(manager.run())
        assert sorted(pages_on(cloud)) == ["0", "0", "1", "1"]
        assert manager.get_close_reason() == "finished"
