import random
import subprocess
import time

import pytest
from support import (
    batches,
    counts,
    in_cycles,
    names,
    output,
    put,
    rejected,
    run,
    script,
    urls,
    wait_for,
    written,
)

from issuary.errors import ConfigurationError, NoUsableInputError
from shub_workflow.issuer import IssuerScriptWithSCJobInput


class Consumer(IssuerScriptWithSCJobInput):
    output_folder = "out"
    id_field = "url"


class HookConsumer(Consumer):
    def build_item_id(self, item):
        return item["url"]


class WorkerConsumer(HookConsumer):
    parallel_workers = 2


each_consumer = pytest.mark.parametrize("consumer", [Consumer, HookConsumer, WorkerConsumer])


def consumed(job):
    return "CONSUMED=True" in job.metadata.get("tags")


@each_consumer
def test_jobs_are_read_oldest_first_stamped_and_tagged(cloud, consumer, tiny_limits):
    jobs = [
        cloud.finished_job(urls(1, 2), "offers"),
        cloud.finished_job([{"source": "own", "url": "3"}, {"source": "shop", "url": "4"}, *urls(2, 5)], "catalogue"),
        cloud.finished_job([{"source": "shop", "url": "6"}], "offers"),
        cloud.finished_job([], "offers"),
    ]
    left = [cloud.finished_job(urls(7)), cloud.job("offers", "running")]
    issuer = run(consumer, "canonical:shop")
    assert [list(record.items()) for record in output()] == [
        [
            *({"source": "shop", "url": url} if url in "346" else {"url": url, "source": "shop"}).items(),
            ("input_source", jobs[n].key),
            ("id", url),
        ]
        for url, n in zip("123456", [0, 0, 1, 1, 1, 2], strict=True)
    ]
    assert names("out")[0].startswith("shop_")
    assert issuer.stats.get_value("inputs/tagged") == 4
    assert list(map(consumed, jobs + left)) == [True] * 4 + [False] * 2
    assert counts(run(consumer, "canonical:shop")) == {}


@pytest.mark.parametrize(
    ("target", "expected"),
    [("spider:offers", ["offers"]), ("class:ShopSpider", ["offers", "catalogue"]), ("canonical:plain", ["plain"])],
)
def test_targets(cloud, target, expected):
    for spider in ("offers", "catalogue", "plain"):
        cloud.finished_job(urls(spider), spider)
    run(Consumer, target)
    assert written() == expected


def test_a_wrong_target_is_an_error(cloud, capsys):
    with pytest.raises(ConfigurationError, match=r"spider:ofers matches no spider.*offers \(canonical:shop"):
        run(Consumer, "spider:ofers")
    for target in ("offers", "job:offers", "spider:a:b"):
        with pytest.raises(SystemExit, match="2"):
            Consumer([target])
        assert "spider:NAME" in capsys.readouterr().err
    assert names(".") == []


@each_consumer
def test_records_may_keep_their_own_source(cloud, consumer):
    cloud.finished_job(urls(1, source="own") + urls(2))
    run(consumer, "spider:plain", set_item_source=False)
    assert sorted(record.get("source", "") for record in output()) == ["", "own"]


def test_a_flow_may_have_its_own_jobs(cloud, log):
    for flow in "ab":
        cloud.finished_job(urls(flow), add_tag=[f"FLOW_ID={flow}"])
    run(Consumer, "spider:plain", "--flow-id", "b", scope_input_to_flow_id=True, CONSUMED_TAG="MINE")
    assert written() == ["b"]
    run(Consumer, "spider:plain", scope_input_to_flow_id=True, CONSUMED_TAG="MINE")
    assert written() == ["b", "a"]
    assert "there is no flow id" in log.text


def test_each_job_may_be_finished_before_the_next(cloud):
    jobs, seen = [cloud.finished_job(urls(n), value=n) for n in range(2)], []

    class PerJob(HookConsumer):
        flush_on_each_input = True

        def post_process_input_items(self, spider_job, args):
            seen.append((list(map(consumed, jobs)), args[0]["spider_args"], args[0]["tags"], *args[1:3], args[3].name))
            self.issue_item({"url": "total", "id": spider_job.key, "source": args[2], "input_source": spider_job.key})

    run(PerJob, "spider:plain")
    assert seen == [([n > 0, False], {"value": str(n)}, [], "plain", "plain", "plain") for n in range(2)]
    assert [[record["url"] for record in batch] for batch in batches().values()] == [["0", "total"], ["1", "total"]]


def test_a_hook_that_raises_keeps_the_record(cloud):
    job = cloud.finished_job([*urls(1), {"no": "url"}])
    run(HookConsumer, "spider:plain")
    assert [(entry["input"], entry["line"], entry["original"]) for entry in rejected()] == [
        (job.key, 2, '{"no": "url"}')
    ]
    broken = cloud.finished_job([{"no": "url"}])
    with pytest.raises(NoUsableInputError):
        run(HookConsumer, "spider:plain")
    assert consumed(job)
    assert not consumed(broken)


def test_a_cloud_error_in_a_hook_is_not_blamed_on_the_record(cloud):
    job = cloud.finished_job(urls(1))
    with pytest.raises(Exception, match="no job"):
        run(HookConsumer, "spider:plain", adapt_input_item=lambda self, item: self.is_running("1/9/9"))
    assert not consumed(job)
    assert rejected() == []


@each_consumer
def test_a_broken_stream_resumes_where_it_broke(cloud, consumer):
    job = cloud.finished_job(urls(*range(10_000), padding="." * 300))
    cloud.wrapper.faults["/items/"] = [("break", 1_200_000), 503, "lose", ("end", 700_001), None, ("break", 10)]
    assert counts(run(consumer, "spider:plain", dedupe=False)) == {"read": 10_000, "written": 10_000}
    assert written() == [str(n) for n in range(10_000)]
    assert consumed(job)
    assert cloud.wrapper.count("start=") >= 4


def test_a_job_whose_items_do_not_all_come_stays(cloud, log):
    short, whole = cloud.finished_job(urls(1, 2)), cloud.finished_job(urls(3))
    cloud.wrapper.faults[f"/items/{short.key}"] = [("end", 13), None, ("end", 0)]
    cloud.wrapper.faults[f"/items/{whole.key}"] = [("end", 12)]
    run(Consumer, "spider:plain")
    assert written() == ["3"]
    assert not consumed(short)
    assert consumed(whole)
    assert "gave 1 items, but has 2" in log.text
    run(Consumer, "spider:plain")
    assert written() == ["3", "1", "2"]


def test_a_job_that_could_not_be_tagged_is_not_read_again(cloud):
    job = cloud.finished_job(urls(1))
    cloud.wrapper.faults["update.json"] = [500] * 5
    with pytest.raises(Exception, match="injected"):
        run(Consumer, "spider:plain", dedupe=False)
    run(Consumer, "spider:plain", dedupe=False)
    assert written() == ["1"]
    assert consumed(job)
    assert cloud.wrapper.count("/items/") == 1


def test_many_small_jobs_take_few_requests(cloud):
    for number in range(150):
        cloud.finished_job(urls(number))
    run(Consumer, "spider:plain", commit_interval_secs=0, default_filesize=7)
    assert written() == [str(n) for n in range(150)]
    assert len(cloud.wrapper.requests) <= 2 * 150 + 3


class TestPartialBatches:
    @pytest.fixture
    def cycles(self, monkeypatch):
        """Runs a file stage with these steps ten seconds apart, and gives how much was written before each."""
        now = [time.time()]
        monkeypatch.setattr("time.time", lambda: now[0])

        def go(*steps, **attributes):
            sizes = []

            def wrap(step):
                def wrapped(issuer):
                    sizes.append(len(written()))
                    now[0] += 10
                    step and step()

                return wrapped

            put("in/a.jl", urls(1, source="shop"))
            in_cycles(*map(wrap, steps), **attributes)
            return sizes

        return go

    def test_they_wait_for_the_spider_and_then_for_the_grace_time(self, cloud, cycles):
        job = cloud.job("offers", "running")
        sizes = cycles(None, job.finish, None, None, None, min_wait_time_secs_to_flush_stopped_spiders=15)
        assert sizes == [0, 0, 0, 0, 1]
        assert cloud.wrapper.count("list") == 5

    def test_a_crawl_manager_counts_as_its_spider(self, cloud, cycles):
        job = cloud.job("py:wait.py", "running", cmd_args="catalogue")
        assert cycles(None, job.finish, None, None, source_crawlmanagers=("py:wait.py",)) == [0, 0, 0, 1]

    def test_they_wait_while_nobody_can_tell(self, cloud, cycles):
        cloud.wrapper.faults["list"] = [500, 500]
        assert cycles(None, None, None, None) == [0, 0, 0, 1]
        assert cloud.wrapper.count("list") == 4

    def test_with_no_key_the_source_counts_as_stopped(self, cloud, cycles, monkeypatch):
        monkeypatch.delenv("SH_APIKEY")
        assert cycles(None) == [1]

    def test_a_job_is_tagged_only_when_its_records_are_published(self, cloud):
        job, running = cloud.finished_job(urls(1)), cloud.job(state="running")

        class Continuous(Consumer):
            def workflow_loop(self):
                super().workflow_loop()
                assert not consumed(job)
                assert written() == []
                assert self.processed_count == 1
                return cloud.wrapper.count("list") < 6

        run(Continuous, "spider:plain", loop_mode=0.001)
        assert consumed(job)
        assert not consumed(running)
        assert written() == ["1"]


@pytest.mark.parametrize("consumer", ["Consumer", "HookConsumer"])
def test_exactly_once_under_fire(cloud, consumer):
    jobs = [cloud.finished_job(urls(*range(n * 100, n * 100 + 100))) for n in range(20)]
    command = script(f"""
        import test_job_input as t
        t.run(t.{consumer}, "spider:plain", dedupe=False, default_filesize=130, commit_interval_secs=0)
    """)
    rng, kills = random.Random(3), 0
    while not all(map(consumed, jobs)):
        tagged = cloud.wrapper.count("update.json")
        with subprocess.Popen(command) as process:
            wait_for(lambda: cloud.wrapper.count("update.json") > tagged or process.poll() is not None)  # noqa: B023
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        assert process.returncode in (0, -9)
        kills += 1
    subprocess.run(command, check=True)
    assert kills > 1
    assert written() == [str(n) for n in range(2000)]


def test_another_job_under_the_key_of_one_that_was_read_is_not_tagged_unread(cloud):
    job = cloud.finished_job(urls(1))
    cloud.wrapper.faults["update.json"] = [403]
    with pytest.raises(Exception, match="injected"):
        run(Consumer, "spider:plain", dedupe=False)
    job.metadata.set("pending_time", 5)
    assert counts(run(Consumer, "spider:plain", dedupe=False)) == {"read": 1, "written": 1}


def test_stages_with_tags_of_their_own_each_read_every_job(cloud):
    for url in (1, 2):
        cloud.finished_job(urls(url), "offers")
    run(Consumer, "spider:offers", CONSUMED_TAG="FIRST", max_inputs_per_loop=1)
    run(Consumer, "spider:offers", CONSUMED_TAG="SECOND")
    assert written() == ["1", "1", "2"]
