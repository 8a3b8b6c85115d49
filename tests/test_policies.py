"""Each policy by itself: on the keys of a block, with no stage, queue or output."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from support import as_lines

from issuary._engine.blocks.block import InputPart, Origin, Rules, Text
from issuary._engine.blocks.collector import Collector
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.config import ONE_QUEUE, Output
from issuary._formats.kinds import GZIPPED_LINES
from issuary._formats.options import CsvStyle
from issuary._formats.records import decode_record
from issuary._formats.shape import Shape
from issuary._rounds.columns.key_columns import DigestColumn, RankColumn
from issuary._rounds.config import Comparison, Gathering
from issuary._rounds.gathered import Selection
from issuary._rounds.known.known import Known
from issuary._rounds.parcels import parcel_keys, write_parcel
from issuary._rounds.policies.absences import Absences
from issuary._rounds.policies.changes import TrackChanges
from issuary._rounds.policies.keep_all import KeepAll
from issuary._rounds.policies.keep_best import rivalry_among
from issuary._rounds.policies.keep_first import KeepFirst
from issuary._rounds.policies.keywords import MergeKeywords
from issuary._rounds.policies.unchanged import find_unchanged
from issuary._state.counters import Ledger
from issuary._state.layout import Layout
from issuary._state.rounds import Changes, KnownRef
from issuary._state.state_files import StateFiles
from issuary._storage import Stores

SHAPE = Shape(has_stamps=False)


def parsed(records, *key_columns):
    rules = Rules(("sku",), (), ONE_QUEUE, SHAPE, key_columns=key_columns)
    return parse_declared([Text(InputPart(Origin("in")), as_lines(records))], rules)


def collected(records, *key_columns):
    collector = Collector(key_columns)
    for record in records:
        collector.add(record, str(record["sku"]))
    return collector.take_block([], Rules(("sku",), (), ONE_QUEUE, SHAPE, key_columns=key_columns))


@pytest.fixture
def files(tmp_path):
    return StateFiles(Layout(Stores(), str(tmp_path / "state"), "out"), str(tmp_path))


def parcel_of(records, path, *key_columns):
    write_parcel(parsed(records, *key_columns), np.arange(len(records)), None, path, is_packed=False)
    return parcel_keys(path)


@pytest.mark.parametrize("make_block", [parsed, collected])
@pytest.mark.parametrize(
    ("policy", "repeats"),
    [
        (KeepFirst(), [False, True, False, True]),
        (MergeKeywords(), [False, True, False, True]),
        (KeepAll(), [False, False, False, False]),
    ],
)
def test_a_known_id_is_a_repeat_unless_its_record_is_a_change(policy, repeats, make_block):
    records = [{"sku": 1}, {"sku": 1}, {"sku": 1, "_change": "gone"}, {"sku": 1, "_change": ""}]
    are_new = [True, False, False, False]
    keys = make_block(records, *policy.key_columns).summary.keys
    assert policy.decide(keys, np.array(are_new)).is_repeat.tolist() == repeats
    assert list(map(policy.is_repeat, records, are_new)) == repeats


@pytest.mark.parametrize("make_block", [parsed, collected])
def test_a_repeat_amends_with_its_keywords(make_block):
    values = [["a", "b"], "c", None, []]
    records = [{"sku": 1}, *({"sku": 1, "search_keywords": value} for value in values)]
    policy, amendments = MergeKeywords(), [b"", b'"a","b"', b'"c"', b"", b""]
    keys = make_block(records, *policy.key_columns).summary.keys
    assert policy.decide(keys, np.zeros(5, bool)).amendments.texts() == amendments
    assert list(map(policy.amendment_of, records)) == amendments
    without = make_block(records[:1], *policy.key_columns).summary.keys
    assert policy.decide(without, np.zeros(1, bool)).amendments is None


@pytest.mark.parametrize(("keep", "winners"), [("first", [0, 1]), ("last", [1, 4]), ("max", [1, 2])])
def test_one_record_of_each_id_wins(keep, winners, files):
    offers = [("A", 5), ("B", 1), ("A", 30), ("A", 30), ("A", None)]
    records = [{"sku": sku, "offer": {"price": price}} for sku, price in offers]
    parcels = [parcel_of(part, "parcel", RankColumn("offer.price")).rows for part in (records[:3], records[3:])]
    assert rivalry_among(parcels, 5, keep, files).wins.nonzero()[0].tolist() == winners


class Site:
    """Takes crawls through the three policies that find changes, with nothing but the known records."""

    def __init__(self, files, comparison):
        self.known, self.column = Known(files, KnownRef()), DigestColumn(comparison)
        self.gathering = Gathering(SHAPE, None, None, comparison)
        self.output = Output((GZIPPED_LINES,), SHAPE, False, {}, CsvStyle(), False, ())

    def changes_in(self, records):
        self.counts, everything = defaultdict(Changes), np.arange(len(records))
        tracking = TrackChanges(self.known, Ledger(), self.counts.__getitem__, self.gathering, self.output, True)
        keys = parcel_of(records, "parcel", self.column)
        if not (comparing := tracking.comparing(Selection("parcel", everything, keys, everything))):
            return []
        text = comparing.make_text()
        changes = list(map(decode_record, text.data.splitlines()))
        tracking.learn(comparing, text.part.findings, np.ones(len(changes), bool))
        self.known.finish_adding()
        return changes

    def sorting_of(self, records, exempt_sources=()):
        return find_unchanged(self.known, parsed(records, self.column).summary.keys, exempt_sources)

    def gone_after(self, records, wait):
        """End a round that has only these unchanged records."""
        self.sorting_of(records)
        absences = Absences(self.known)
        absences.take_attendance([""], completes_last_round=False)
        absences.count_absences({"": wait})
        due = list(absences.due({"": 1}))
        for handles in due:
            self.known.let_go(handles)
        return sum(map(len, due))


def products(**prices):
    return [{"sku": sku, "price": price} for sku, price in prices.items()]


def test_a_record_is_written_if_it_is_new_or_differs(files):
    site = Site(files, Comparison(ignored=("at",)))
    assert Counter(change["_change"] for change in site.changes_in(products(A=1, B=2, C=3))) == {"new": 3}
    assert site.changes_in([{"sku": "A", "price": 1, "at": 2}, *products(B=2.0, C=4, D=5)]) == [
        {"sku": "C", "price": 4, "_change": "changed", "_previous": {"price": 3}},
        {"sku": "D", "price": 5, "_change": "new"},
    ]
    counts = site.counts[""]
    assert (counts.new, counts.changed, counts.unchanged, counts.changed_fields) == (1, 1, 2, {"price": 1})


def test_only_records_that_are_not_spelt_like_their_known_ones_are_gathered(files):
    site = Site(files, Comparison())
    site.changes_in(products(A=1, B=2, C=3))
    sorting = site.sorting_of([*products(A=1, B=5, D=1), *products(A=1, B=2)])
    assert sorting.is_unchanged.tolist() == [True, False, False, False, False]
    assert sorting.is_repeat.tolist() == [False, False, False, True, False]
    assert sorting.is_gathered.tolist() == [False, True, True, False, True]
    assert site.sorting_of(products(C=3), exempt_sources=[""]).is_gathered.tolist() == [True]


def test_an_id_goes_once_it_has_waited_and_a_return_starts_its_wait_again(files):
    site = Site(files, Comparison())
    site.changes_in(products(A=1, B=2))
    days = [products(A=1, B=2), products(A=1), products(A=1, B=2), products(A=1), products(A=1), products(A=1)]
    assert [site.gone_after(day, wait=2) for day in days] == [0, 0, 0, 0, 1, 0]
