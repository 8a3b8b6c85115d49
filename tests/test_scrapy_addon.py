"""The Scrapy add-on, in real crawls of a shop on loopback."""

import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from addon_support import ASYNCIO, PLAIN_REACTOR, Project, Shop, start_starter
from bucket_support import records_in
from support import head_path, issuary, names, output, rejected

from issuary._state.states import read_state
from issuary._storage import Stores
from issuary.errors import ConfigurationError, IssuaryError
from issuary.scrapy._options import options_of
from issuary.scrapy._stage import checked_plan

OUT = "changes/shop"
IN_JOB = ["JOBDIR=job", "CONCURRENT_REQUESTS=1"]


@pytest.fixture(scope="module")
def starter():
    with start_starter() as process:
        yield process


@pytest.fixture
def shop():
    with Shop() as shop:
        shop.stock(range(30))
        yield shop
        shop.shutdown()


@pytest.fixture
def project(shop, starter):
    return Project(shop, starter)


def changes(kind, folder=OUT):
    return sorted(record["sku"] for record in output(folder) if record["_change"] == kind)


def doubts():
    state = read_state(Stores(), str(head_path(OUT).parent.resolve()))
    return " ".join(reason for report in state.head.rounds.in_doubt() for reason in report.failures)


def spools():
    return names(".scrapy/issuary")


# Rounds


@pytest.mark.parametrize("reactor", [ASYNCIO, PLAIN_REACTOR])
def test_each_crawl_is_a_round(project, shop, reactor):
    first = project.crawl(settings=[reactor])
    assert (first.status, first.counts("outcome", "new")) == (0, ("ok", 30))

    shop.products[1]["price"] = 5
    del shop.products[2]
    shop.stock([30])
    second = project.crawl(settings=[reactor])
    assert (second.status, second.counts("new", "changed", "unchanged", "gone")) == (0, (1, 1, 28, 1))
    assert (changes("new"), changes("changed"), changes("gone")) == (list(range(31)), [1], [2])
    assert "3 written to changes/shop/" in second.log
    assert ("ERROR" in second.log, spools()) == (False, [])


def test_a_crawl_with_a_sign_of_loss_removes_nothing(project, shop):
    project.crawl()
    del shop.products[0]

    def assert_doubted(crawled, reason):
        status = 1 if crawled.stats.get("finish_reason_error") else 3  # Scrapy's own status comes first.
        assert (crawled.status, crawled.counts("outcome", "gone")) == (status, ("doubted", 0))
        assert reason in doubts()

    shop.answers = {1: [503, 503], 2: [403]}
    assert_doubted(project.crawl(), "lost 2 of 30 pages")
    shop.products[1]["trouble"] = "raise"
    assert_doubted(project.crawl(settings=["LOG_LEVEL=CRITICAL"]), "1 where an item pipeline raised")
    shop.stock([1])
    assert_doubted(project.crawl(env={"BAD_START": "1"}, settings=["LOG_LEVEL=CRITICAL"]), "start")
    cut_short = ["CLOSESPIDER_ITEMCOUNT=28"]
    assert_doubted(project.crawl(settings=cut_short), "ended as closespider_itemcount")

    shop.answers = {1: [403]}
    tolerant = project.crawl(settings=cut_short, max_lost_pages=1, complete_outcomes=["closespider_itemcount"])
    assert (tolerant.status, tolerant.counts("gone", "withheld")) == (0, (0, 2))


def test_a_redirect_that_goes_in_a_circle_is_a_lost_page(project, shop):
    project.crawl()
    shop.answers = {1: [302] * 50}
    for settings in ([], ["DUPEFILTER_CLASS=scrapy.dupefilters.BaseDupeFilter", "REDIRECT_MAX_TIMES=3"]):
        assert project.crawl(settings=settings).counts("outcome", "gone") == ("doubted", 0)
        assert "lost 1 of 31 pages (1 redirected in a circle)" in doubts()
    shop.answers = {1: [302]}
    assert project.crawl(settings=["REDIRECT_MAX_TIMES=1"]).counts("outcome") == ("ok",)


def test_a_web_page_in_place_of_a_sitemap_is_a_lost_page(project, shop):
    for name, skus in {"first.xml": range(27), "second.xml": range(27, 30)}.items():
        shop.texts[name] = f"<urlset>{''.join(f'<url><loc>{shop.url}/{sku}</loc></url>' for sku in skus)}</urlset>"
    assert project.crawl(spider="mapped", to=OUT).counts("outcome", "new") == ("ok", 30)
    shop.texts["second.xml"] = "<!DOCTYPE html><HTML>Are you a robot?</HTML>"
    assert project.crawl(spider="mapped", to=OUT).counts("outcome", "gone") == ("doubted", 0)
    assert "lost 1 of 29 pages (1 with no sitemap in it)" in doubts()


def test_items_are_exported_as_for_a_feed_and_custom_settings_count(project):
    crawled = project.crawl(spider="typed")
    assert (crawled.status, crawled.counts("written", "duplicates")) == (0, (1, 1))
    assert output("out") == [{"sku": 1, "cost": "3.00 EUR", "tags": list("abcdef"), "seen": "2026-01-02T03:00:00"}]


def test_items_of_several_classes_are_delivered_only_once_they_are_listed(project):
    mixed = project.crawl(spider="reviewed", to=OUT)
    assert (mixed.status, output(OUT), "builtins.dict and spiders.Review" in mixed.log) == (1, [], True)
    chosen = project.crawl(spider="reviewed", to=OUT, item_classes=["builtins.dict"])
    assert (chosen.status, chosen.counts("new", "duplicates")) == (0, (30, 0))
    assert all("price" in record for record in output(OUT))


def test_an_item_that_cannot_be_exported_is_rejected_and_not_gone(project, shop):
    shop.stock(range(60))
    project.crawl()
    shop.products[7]["trouble"] = "odd"
    crawled = project.crawl(gone_after=1)
    assert (crawled.status, crawled.counts("rejected", "gone", "withheld")) == (3, (1, 0, 0))
    assert "cannot be written" in str(rejected(OUT))


# Before the crawl


def test_a_mistake_stops_the_spider_before_its_first_request(project, shop):
    crawled = project.crawl(ignoer=["seen"])
    assert (crawled.status, shop.asked) == (1, [])
    assert "ISSUARY: changes has no keyword 'ignoer'. Is it 'ignore'?" in crawled.log


def test_settings_that_hide_the_site_or_its_failures_are_refused(project, shop):
    cache = "HTTPCACHE_ENABLED=1"
    for setting in (cache, "DOWNLOADER_STATS=0", "STATS_CLASS=scrapy.statscollectors.DummyStatsCollector"):
        refused = project.crawl(settings=[setting])
        assert (refused.status, shop.asked) == (1, [])
        assert f"ISSUARY: {setting.partition('=')[0]}" in refused.log
    assert project.crawl(settings=[cache], dry_run=True).status == 0
    assert project.crawl(settings=[cache, "HTTPCACHE_EXPIRATION_SECS=3600"]).status == 0
    assert project.crawl(settings=[cache, "HTTPCACHE_POLICY=scrapy.extensions.httpcache.RFC2616Policy"]).status == 0


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"to": None}, "'to' is missing"),
        ({"to": "all.csv"}, "is one file"),
        ({"to": "file/out"}, "no folder|Not a directory"),
        ({"to": "out/%(time)s"}, "differs for each crawl"),
        ({"to": "out/%(category)s"}, "-a category=VALUE"),
        ({"keep": "last", "keep_max": "price"}, "contradict"),
        ({"job": "diff"}, "'changes' or 'dedupe'"),
        ({"skip_know": 7}, "Is it 'skip_known'"),
        ({"skip_known": True}, "number of days"),
        ({"skip_known": 7, "explode": "offers"}, "one record for each page"),
        ({"skip_known": 7, "job": "dedupe", "check": True}, "Use the job changes"),
        ({"max_lost_pages": "few"}, "max_lost_pages is 'few'"),
        ({"item_classes": ["nowhere.Product"]}, "item_classes has 'nowhere.Product'"),
        ({"partial": True}, "Leave it out"),
    ],
)
def test_what_would_fail_at_the_close_is_found_at_the_start(keys, complaint):
    Path("file").touch()
    with pytest.raises(IssuaryError, match=complaint):
        checked_plan(options_of({"to": "out", "id": "sku"} | keys, SimpleNamespace(name="shop")))
    assert names(".") == ["file"]


def test_a_spiders_text_stays_one_name():
    spider = SimpleNamespace(name="shop", category="../a/{slot}%(name)s", page=7)
    stage = options_of({"to": "out/%(category)s/%(page)03d", "id": "sku"}, spider).stage
    assert stage.output_folder == "out/%2E.%2Fa%2F%7Bslot%7D%25(name)s/007"
    with pytest.raises(ConfigurationError, match="cannot show"):
        options_of({"to": "%(name)d", "id": "sku"}, spider)


def test_a_state_belongs_to_one_spider_with_its_arguments(project, shop):
    assert project.crawl("-a", "category=mugs", "-a", "_job=1", to="out").status == 0
    for other, complaint in [
        (project.crawl("-a", "category=mugs", spider="direct", to="out"), "Put %(name)s in 'to'"),
        (project.crawl("-a", "category=lamps", to="out"), "Put %(category)s in 'to'"),
        (project.crawl("-a", "category=mugs", to="out", id="price"), "Use the same id fields"),
    ]:
        assert (other.status, other.fetched, complaint in other.log) == (1, [], True)
    same = project.crawl("-a", "category=mugs", "-a", "_job=2", "-a", "proxy=b", to="out", ignore_args=["proxy"])
    assert (same.status, same.counts("unchanged")) == (0, (30,))


def test_commands_that_try_a_spider_out_deliver_nothing(project, shop):
    page = f"{shop.url}/1"
    for args in (
        ["parse", "--spider=shop", "-c", "product", "--pipelines", page],
        ["fetch", "--spider=shop", page],
        ["shell", "--spider=shop", "-c", "response.status", page],
        ["check", "shop"],
    ):
        assert project.scrapy(*args).status == 0
        assert (names("changes"), Path(".scrapy/issuary").exists()) == ([], False)


# Accidents


def test_a_killed_crawl_delivers_nothing_and_its_spool_goes(project, shop):
    project.crawl(skip_known=7)
    shop.stock(range(30, 40), text="x" * 100_000)  # More than is buffered.
    project.signal_at(35, signal.SIGKILL)
    assert project.crawl(settings=["CONCURRENT_REQUESTS=1"], skip_known=7).status == -signal.SIGKILL
    assert (len(output(OUT)), len(spools())) == (30, 1)

    after = project.crawl(skip_known=7)
    assert (after.status, after.fetched, after.counts("new"), spools()) == (0, list(range(30, 40)), (10,), [])


def test_a_crawl_that_cannot_be_delivered_waits_for_the_next(project, shop):
    project.crawl()
    shop.products[1]["price"] = 1
    shop.answers = {2: [403]}
    with Stores().lock(str(head_path(OUT).parent.resolve())):
        failed = project.crawl()
    (spool,) = spools()
    assert (failed.status, failed.counts("outcome"), changes("changed")) == (1, ("failed",), [])
    assert f"kept in {Path('.scrapy/issuary', spool).resolve()}" in failed.log

    shop.products[1]["price"] = 2
    project.crawl()
    assert [record["price"] for record in output(OUT) if record["_change"] == "changed"] == [1, 2]
    assert (changes("gone"), spools()) == ([], [])


def test_a_crawl_without_ids_is_kept_for_a_while_and_does_not_trouble_the_next(project, shop):
    shop.stock(range(30), sku=None)
    assert project.crawl().counts("outcome") == ("failed",)
    shop.stock(range(30))
    assert (project.crawl().status, len(spools())) == (0, 1)
    project.day = 8
    assert (project.crawl().status, spools()) == (0, [])


def test_a_kill_after_the_commit_delivers_nothing_twice_and_confirms_no_absence(project, shop):
    keys = {"skip_known": 7, "gone_after": 2}
    project.crawl(**keys)
    product = shop.products.pop(0)
    shop.stock([30])
    assert project.crawl(env={"KILL_AFTER_COMMIT": "1"}, **keys).status == -signal.SIGKILL
    assert (changes("new"), len(spools())) == (list(range(31)), 1)

    shop.products[0] = product
    after = project.crawl(**keys)
    assert (after.status, after.fetched, len(output(OUT)), spools()) == (0, [30], 31, [])


def test_a_spool_that_cannot_be_written_is_a_loss(project, shop):
    project.crawl()
    del shop.products[0]
    shop.before[5] = lambda: next(Path(".scrapy/issuary").glob("*/items.jl")).unlink()
    shop.stock(range(1, 30), text="x" * 100_000)
    crawled = project.crawl(settings=["CONCURRENT_REQUESTS=1"])
    assert (crawled.status, crawled.stats["finish_reason"], changes("gone")) == (3, "issuary_spool_failed", [])


# JOBDIR


def test_a_resumed_crawl_is_one_round(project, shop):
    project.crawl()
    del shop.products[0]
    shop.products[29]["price"] = shop.products[1]["price"] = 1
    project.signal_at(15, signal.SIGTERM)
    paused = project.crawl(settings=[*IN_JOB, "DOWNLOAD_DELAY=0.01"])
    assert (paused.status, paused.counts("outcome"), len(output(OUT))) == (0, ("paused",), 30)
    other = project.crawl(settings=IN_JOB, to="elsewhere")
    assert (other.status, "Resume it as it was started" in other.log) == (1, True)

    assert project.crawl(settings=IN_JOB, env={"BAD_PIPELINE": "1"}).status == 1

    resumed = project.crawl(settings=IN_JOB)
    assert (resumed.status, resumed.counts("changed", "unchanged", "gone")) == (0, (2, 27, 1))
    assert sorted(paused.fetched + resumed.fetched) == list(range(1, 30))

    again = project.crawl(settings=IN_JOB)
    assert (again.status, shop.asked, "is left from an earlier crawl" in again.log) == (1, [], True)


def test_a_crawl_that_a_later_one_has_overtaken_says_so(project, shop):
    project.crawl(settings=[*IN_JOB, "CLOSESPIDER_PAGECOUNT=10"])
    project.day = 1
    shop.stock(range(30), price=1)
    project.crawl()
    overtaken = project.crawl(settings=IN_JOB)
    assert (overtaken.status, changes("changed"), "started later" in overtaken.log) == (3, [], True)


@pytest.mark.parametrize("accident", ["lost pages", "forgot", "killed"])
def test_what_an_earlier_part_lost_counts_at_the_end(project, shop, accident):
    project.crawl()
    del shop.products[0]
    if accident == "killed":
        project.signal_at(15, signal.SIGKILL)
    shop.answers = {sku: [403] for sku in (1, 2, 28, 29)} if accident == "lost pages" else {}
    env = {"LAMBDAS": "1"} if accident == "forgot" else {}
    project.crawl(settings=[*IN_JOB, "CLOSESPIDER_PAGECOUNT=20"], env=env)
    with Path("job/issuary/items.jl").open("a") as spool:
        spool.write('{"sku": 3, "pri' if accident == "killed" else "")

    shop.answers = {}
    resumed = project.crawl(settings=IN_JOB)
    assert (resumed.status, resumed.counts("gone", "rejected")) == (3, (0, 0))
    assert accident.replace("lost pages", "with status 403") in doubts()


# skip_known


def test_known_pages_are_skipped_until_they_expire(project, shop):
    shop.named = {1: "1", 2: 2.0}
    shop.answers = {3: [302], 4: [503]}
    assert project.crawl(skip_known=3).counts("new") == (30,)

    project.day = 1
    quiet = project.crawl(skip_known=3, settings=[PLAIN_REACTOR])
    assert (quiet.status, quiet.fetched, quiet.counts("skipped", "gone", "withheld")) == (0, [], (30, 0, 0))
    assert "errbacks" not in quiet.stats

    project.day = 2
    del shop.products[0]
    shop.stock([30])
    shop.products[1]["price"] = 1
    assert project.crawl(skip_known=3).fetched == [30]
    assert (changes("gone"), changes("changed")) == ([0], [])

    project.day = 3
    assert project.crawl(skip_known=3).fetched == list(range(1, 30))
    assert changes("changed") == [1]
    project.day = 4
    assert project.crawl(skip_known=3).fetched == []


def test_only_a_delivered_record_that_is_still_known_is_skipped(project, shop):
    keys = {"skip_known": 7, "require": "price"}
    project.crawl(require="price")
    shop.products[1]["trouble"] = "drop"
    shop.products[2]["trouble"] = "odd"
    del shop.products[3]["price"]
    shop.products[4]["variants"] = [{"sku": 104, "price": 1}]
    assert project.crawl(**keys).counts("rejected") == (2,)

    shop.stock([1, 2, 3])
    product = shop.products.pop(5)
    assert project.crawl(**keys).fetched == [1, 2, 3, 4]
    assert changes("gone") == [5]
    shop.products[5] = product
    assert issuary("forget", OUT, "6").returncode == 0
    assert project.crawl(**keys).fetched == [4, 5, 6]

    (stored,) = Path(f"{OUT}.state").glob("*/fetched/*")
    stored.write_bytes(stored.read_bytes()[:-40] + bytes(40))
    damaged = project.crawl(**keys)
    assert (damaged.status, len(damaged.fetched)) == (0, 30)
    shutil.rmtree(f"{OUT}.state")
    assert len(project.crawl(**keys).fetched) == 30


def test_neither_a_record_from_another_page_nor_a_held_one_renews_an_id(project, shop):
    project.crawl(skip_known=2)
    project.day = 1
    shop.stock([30], variants=[shop.products[1]])
    assert project.crawl(skip_known=2).fetched == [30]

    project.day = 2
    shop.stock(range(31), price=None)
    for _ in range(2):
        held = project.crawl(skip_known=2)
        assert (held.status, held.fetched, changes("changed")) == (3, list(range(31)), [])


def test_a_page_that_leads_to_other_records_is_not_skipped(project, shop):
    shop.stock(range(100))
    shop.unlisted = {sku: {"sku": sku, "price": 1} for sku in (101, 102, 103)}
    shop.products[1]["links"] = [[101, None]]
    shop.products[2]["links"] = [[102, 102]]
    shop.products[3]["links"] = [[103, None]]
    shop.answers = {103: [403]}
    assert "which could seem gone" in project.crawl(skip_known=7).log
    for _ in range(2):
        later = project.crawl(skip_known=7)
        assert (later.fetched, later.counts("gone", "withheld")) == ([1, 2, 3, 101, 103], (0, 0))


def test_no_page_is_skipped_that_may_become_the_only_way_to_another(project, shop):
    shop.unlisted = {101: {"sku": 101, "price": 1}}
    shop.stock([1, 2], links=[[101, None]])
    shop.stock([3, 4], links=[[5, None]])
    shop.named = {5: None}  # The list leads there too, so 3 and 4 are not needed for it.
    project.crawl(skip_known=7)
    assert project.crawl(skip_known=7).fetched == [1, 2, 5, 101]


@pytest.mark.parametrize("why_fetched", ["skip_known is off", "it had gone"])
def test_a_page_is_not_skipped_once_it_has_come_to_lead_to_other_records(project, shop, why_fetched):
    project.crawl(skip_known=7)
    if why_fetched == "it had gone":
        del shop.products[1]
        project.crawl(skip_known=7)
    shop.stock([1], variants=[{"sku": 101, "price": 1}])
    project.crawl(skip_known=7 if why_fetched == "it had gone" else None)
    assert 1 in project.crawl(skip_known=7).fetched
    assert 101 not in changes("gone")


def test_a_listed_id_does_not_go_because_its_page_is_lost(project, shop):
    keys = {"skip_known": 1, "max_lost_pages": 5}
    project.crawl(**keys)
    shop.answers = {1: [503] * 50, 2: [302] * 50, 3: [404] * 50}
    shop.texts[4] = "Are you a robot?"
    shop.products[5]["trouble"] = "raise"
    for day in (1, 2, 3):
        project.day = day
        assert project.crawl(**keys).status == 0
    assert changes("gone") == [3]


def test_the_checks_allow_for_what_was_skipped(project, shop):
    shop.stock(range(100))
    shop.stock(range(50), rating=4)
    project.crawl(skip_known=7)

    # New products have no rating yet, and one page lost is few among all that the site has.
    shop.stock(range(100, 125))
    shop.answers = {100: [403]}
    assert project.crawl(skip_known=7).counts("outcome", "new") == ("ok", 24)

    shop.stock(range(125, 150), price=None)
    broken = project.crawl(skip_known=7)
    assert (broken.status, broken.fetched, broken.counts("new")) == (3, [100, *range(125, 150)], (0,))
    assert "price is filled in 4% of its fetched records" in doubts()

    shop.products = {sku: shop.products[sku] for sku in range(30)}
    assert project.crawl(skip_known=7).status == 3
    assert "it has 30 ids" in doubts()


def test_compound_and_cleaned_ids_are_skipped_with_a_state_in_a_bucket(project, shop, buckets):
    shop.stock(range(30), brand="Acme  Ltd")
    shop.named = {sku: [" ACME ltd", str(sku)] for sku in range(1, 30)}
    keys = {"to": "s3://ours/%(name)s", "id": ["brand", "sku"], "clean_id": "text", "skip_known": 7}
    project.crawl(**keys)
    second = project.crawl(**keys)
    assert (second.status, second.fetched, len(records_in("s3://ours/shop"))) == (0, [0], 30)
    assert "it needs a tuple of brand, sku" in second.log

    missing = project.crawl(**keys | {"to": "s3://missing/shop"})
    assert (missing.status, shop.asked) == (1, [])


def test_start_requests_are_skipped_too_and_so_for_dedupe(project):
    keys = {"spider": "direct", "job": "dedupe", "skip_known": 7}
    assert project.crawl(**keys).fetched == [0, 1, 2]
    assert issuary("forget", "changes/direct", "1").returncode == 0
    second = project.crawl(**keys)
    assert (second.status, second.fetched, second.counts("skipped", "written")) == (0, [1], (2, 1))
    assert project.crawl(**keys).counts("outcome", "skipped") == ("ok", 3)
