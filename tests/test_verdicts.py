"""The verdict on a round, as a table of cases, and on the ids of real crawls."""

import gzip
import json

import pytest
from crawl_support import crawl, reports
from support import ROOT

from issuary._rounds.checks.judge import NEVER, Checks, judge
from issuary._state.figures import Figures, Shift
from issuary._state.rounds import Evidence, RoundReport

FILLED = {"price": 1, "offer": 0.79}


def figures(ids=1000, absent=20, expected=1000, **others):
    """By default a round of 1,000 ids, of which 2% have turned over."""
    known = min(ids, expected - absent)
    usual = {"records": ids, "ids": ids, "known": known, "filled": FILLED if ids else {}}
    return Figures(**usual | others, absent=absent, expected=expected)


def small(ids=10, absent=0, expected=10, **others):
    return figures(ids, absent, expected, **others)


def past(of=None, verdict="ok", failed_checks=(), **fields):
    of = of or figures()
    evidence, failures = Evidence(of, failed_checks=list(failed_checks)), [] if verdict == "ok" else ["it failed"]
    return RoundReport(
        round=1,
        source="",
        ended_at="",
        verdict=verdict,
        records=of.records,
        rejected=0,
        filled={},
        failures=failures,
        evidence=evidence,
        **fields,
    )


WEEK, FIRST_DAY, SMALL_WEEK = [past()] * 7, [past(figures(absent=0, expected=0))], [past(small())] * 7
SHORT = figures(300, 700)
RELEASED_NULLS = past(verdict="garbled", failed_checks=["empty price"], outcome="released", is_accepted=True)

# Each case: the earlier rounds, this one, and its verdict with the absences after which a freshly missing id goes.
CASES = {
    "a usual day": (WEEK, figures(), "ok", 1),
    "the first day": ([], figures(absent=0, expected=0), "ok", 1),
    "twice the usual absences": (WEEK, figures(absent=40), "ok", 1),
    "more than twice": (WEEK, figures(absent=41), "ok", 2),
    "under ten absences": ([past(figures(100, 0, 100))] * 7, figures(91, 9, 100), "ok", 1),
    "one percent on a still site": ([past(figures(absent=0))] * 7, figures(absent=10), "ok", 1),
    "over one percent there": ([past(figures(absent=0))] * 7, figures(absent=11), "ok", 2),
    "a fifth with no usual share": (FIRST_DAY, figures(absent=200), "ok", 1),
    "over a fifth with none": (FIRST_DAY, figures(absent=201), "ok", 2),
    "half turn over": (WEEK, figures(absent=500), "ok", 2),
    "shrunk by a fifth": (WEEK, figures(800, 200), "ok", 2),
    "shrunk by more": (WEEK, figures(799, 201), "shrunk", 3),
    "smaller, with no fresh absences": ([*WEEK, past(figures(600, 400), "shrunk")], figures(600, 5, 600), "ok", 1),
    "half the usual ids": (WEEK, figures(500, 500), "shrunk", 3),
    "under half": (WEEK, figures(499, 501), "incomplete", None),
    "repeats are no volume": (WEEK, figures(250, 750, records=1000), "incomplete", None),
    "no records": (WEEK, figures(0, 1000), "incomplete", None),
    "short rounds do not become usual": ([past(), *[past(SHORT, "incomplete")] * 6], SHORT, "incomplete", None),
    "unless one is accepted": ([*WEEK, past(SHORT, "incomplete", is_accepted=True)], figures(301, 3, 300), "ok", 1),
    "short after a broken first day": ([past(verdict="incomplete")], SHORT, "incomplete", None),
    "a sign of loss": (WEEK, figures(losses=["job 1 failed"]), "incomplete", None),
    "a few lost pages": (WEEK, figures(small_losses=["job 1 lost a page"]), "ok", 3),
    "a few lines without an id": (WEEK, figures(unidentified=20, lines=1000), "ok", 3),
    "more of them": (WEEK, figures(unidentified=21, lines=1000), "incomplete", None),
    "an empty input": (WEEK, figures(blank_inputs=["b.jl"]), "incomplete", None),
    "as usual": ([past(figures(blank_inputs=["b.jl"]))], figures(blank_inputs=["b.jl"]), "ok", 1),
    "an empty list among the inputs": (WEEK, figures(empty_lists=1), "incomplete", None),
    "ids come back after one absence": (WEEK, figures(away=(99, 0), back=(10, 0)), "ok", 2),
    "a tenth of them": (WEEK, figures(away=(100, 0), back=(10, 0)), "ok", 1),
    "under ten of them": (WEEK, figures(away=(9, 0), back=(9, 0)), "ok", 1),
    "and after two": ([past(figures(away=(9, 4), back=(3, 2)))] * 7, figures(), "ok", 3),
    "a small source loses half": (SMALL_WEEK, small(5, 5), "ok", 1),
    "over half": (SMALL_WEEK, small(1, 9), "ok", 2),
    "over half, but under five": ([past(small(5, 0, 5))], small(1, 4, 5), "ok", 1),
    "it does not come": ([past(small(2, 0, 2))], small(0, 2, 2), "ok", 3),
    "its list is empty": ([past(small(2, 0, 2))], small(0, 2, 2, empty_lists=1), "ok", 1),
    "a fifth lose a usual field": (WEEK, figures(shifts={"price": Shift(lost=196)}), "garbled", None),
    "fewer do": (WEEK, figures(shifts={"price": Shift(lost=195)}), "ok", 1),
    "under ten do": (SMALL_WEEK, small(shifts={"price": Shift(lost=9)}, filled=FILLED | {"price": 0.1}), "ok", 1),
    "its filling falls by 30 points": (WEEK, figures(filled=FILLED | {"price": 0.7}), "garbled", None),
    "by 29": (WEEK, figures(filled=FILLED | {"price": 0.71}), "ok", 1),
    "an optional field falls": (WEEK, figures(filled=FILLED | {"offer": 0.3}, shifts={"offer": Shift(500)}), "ok", 1),
    "it vanishes": (WEEK, figures(filled={"price": 1, "offer": 0.01}), "garbled", None),
    "a rare one vanishes": ([past(figures(filled={"price": 1, "x": 0.29}))], figures(filled={"price": 1}), "ok", 1),
    "half go to one value": (WEEK, figures(shifts={"price": Shift(alike=490, value="0")}), "garbled", None),
    "fewer go": (WEEK, figures(shifts={"price": Shift(alike=489, value="0")}), "ok", 1),
    "half move fivefold": (WEEK, figures(shifts={"price": Shift(scaled=490)}), "garbled", None),
    "a tenth is rejected": (WEEK, figures(900, rejected=100), "ok", 1),
    "more are": (WEEK, figures(899, rejected=101), "garbled", None),
    "another source has other values": (WEEK, figures(clashes=1), "garbled", None),
    "garbled and short": (WEEK, figures(300, 700, filled={}), "garbled", None),
    "what was released once": ([RELEASED_NULLS, *WEEK], figures(filled={"offer": 0.79}), "ok", 1),
    "another fault of that field": ([RELEASED_NULLS], figures(shifts={"price": Shift(scaled=900)}), "garbled", None),
}


def outcome(judgement):
    counts_absences = judgement.verdict in ("ok", "shrunk")
    return judgement.verdict, max(judgement.fresh_wait, judgement.least_wait) if counts_absences else None


@pytest.mark.parametrize(("earlier", "now", "verdict", "wait"), CASES.values(), ids=CASES)
def test_the_verdict_on_one_source(earlier, now, verdict, wait):
    judgement = judge({"shop": now}, {"shop": earlier}, Checks())["shop"]
    assert outcome(judgement) == (verdict, wait)
    assert bool(judgement.failures) == (verdict != "ok")


@pytest.mark.parametrize(
    ("checks", "now", "expected"),
    [
        (Checks(gone_after=1), figures(away=(50, 0), back=(40, 0)), ("ok", 1)),
        (Checks(gone_after=1), figures(absent=100), ("ok", 2)),
        (Checks(gone_after=5), figures(small_losses=["a page"]), ("ok", 5)),
        (Checks(gone_after=NEVER), figures(600, 1000), ("ok", NEVER)),
        (Checks(least_volume=0.2), SHORT, ("shrunk", 3)),
        (Checks(least_records=1001), figures(), ("incomplete", None)),
        (Checks(most_rejected=0.2), figures(850, rejected=150, unidentified=150, lines=1000), ("ok", 3)),
        (Checks(most_filling_drop=1.01), figures(filled={}, shifts={"price": Shift(lost=600)}), ("ok", 1)),
    ],
)
def test_the_users_limits(checks, now, expected):
    assert outcome(judge({"": now}, {"": WEEK}, checks)[""]) == expected


@pytest.mark.parametrize(
    ("each", "large", "of_small", "of_large"),
    [
        (small(), figures(), ("ok", 1), ("ok", 1)),
        (small(1, 9), figures(), ("incomplete", None), ("ok", 1)),
        (small(9, 1), figures(absent=0), ("ok", 2), ("ok", 1)),
        (small(shifts={"price": Shift(lost=5)}), figures(), ("garbled", None), ("ok", 1)),
        (small(), SHORT, ("ok", 1), ("incomplete", None)),
    ],
)
def test_many_small_sources_are_guarded_like_one_large_one(each, large, of_small, of_large):
    crawl = dict.fromkeys(map(str, range(100)), each) | {"large": large}
    judgements = judge(crawl, dict.fromkeys(crawl, SMALL_WEEK) | {"large": WEEK}, Checks())
    assert outcome(judgements.pop("large")) == of_large
    assert set(map(outcome, judgements.values())) == {of_small}


def test_a_sources_trouble_is_not_put_down_to_the_others():
    crawl = {"a": figures(600, 400), "b": figures(), "c": figures(losses=["job 1 failed"]), "d": figures()}
    judgements = judge(crawl, dict.fromkeys(crawl, WEEK), Checks())
    assert list(map(outcome, judgements.values())) == [("shrunk", 3), ("ok", 1), ("incomplete", None), ("ok", 1)]


@pytest.mark.parametrize(
    ("name", "broken", "most_false_alarms"),
    [("outages", set(), 4), ("supermarket", {14}, 0), ("flaky-shop", {3, 4, 6, 7, 10, 11}, 0), ("register", {29}, 0)],
)
def test_real_histories_raise_an_alarm_for_each_broken_crawl(name, broken, most_false_alarms):
    crawls = list(map(set, json.loads(gzip.decompress((ROOT / f"tests/histories/{name}.json.gz").read_bytes()))))
    customer, absences, alarms = set(), {}, set()
    for number, ids in enumerate(crawls, 1):
        day = crawl([{"sku": f"P{id_}"} for id_ in ids])
        customer = (customer | ids) - set(day.gone)
        alarms |= {number} if day.status else set()
        assert ids.isdisjoint(day.gone)
        is_full = reports()[-1]["verdict"] != "incomplete"
        absences = {id_: absences.get(id_, 0) + is_full for id_ in customer - ids}
        assert max(absences.values(), default=0) < 3, f"an id has outstayed three full crawls in crawl {number}"
    assert alarms >= broken
    assert len(alarms - broken) <= most_false_alarms
