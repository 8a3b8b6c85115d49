"""The price monitor in example/, from its spiders to its delivery."""

from pathlib import Path

import pyarrow.parquet as pq
from example_support import as_changes, changes_between, example_with, shop_on, take_delivery
from support import issuary, wait_for
from test_pipelines import issuers_of, killing, up


def test_each_day_delivers_its_changes_once_and_a_broken_source_nothing():
    example_with(240)
    with up("--until-idle") as process, killing(lambda: issuers_of(process)) as killed:
        assert process.wait(300) == 0
    assert killed
    assert take_delivery() == changes_between({}, shop_on(1, 240))

    # The catalogue loses its second half. The other two listings are whole.
    example_with(240, "--pages-up", 5)
    half_down = issuary("up", "--until-idle")
    assert half_down.returncode == 3
    assert "tracker.0 has 1 round in doubt" in half_down.stdout
    assert "starts again" not in half_down.stdout
    assert issuary("status").returncode == 3
    expected = changes_between(shop_on(1, 240), shop_on(2, 240))
    assert take_delivery() == [change for change in expected if change[0] == "outlet"]

    example_with(240)
    assert issuary("up", "--until-idle").returncode == 0
    assert issuary("verify", "delivery").returncode == 0
    rows = [row for path in Path("delivery").glob("*.parquet") for row in pq.read_table(path).to_pylist()]
    expected = [change for change in expected if change[0] == "shop"]
    assert as_changes(rows) == expected
    assert take_delivery() == expected


def test_each_day_is_delivered_under_a_plain_up():
    def have_arrived():
        delivered.extend(take_delivery())
        return len(delivered) >= len(expected)

    example_with(240)
    for day in (1, 2):
        delivered, expected = [], changes_between(shop_on(day - 1, 240) if day > 1 else {}, shop_on(day, 240))
        with up():
            wait_for(have_arrived, f"the changes of day {day}")
        assert sorted(delivered) == expected


def test_a_site_that_is_down_fails_the_run():
    example_with(240, "--pages-up", 0)
    down = issuary("up", "--until-idle")
    assert down.returncode == 3
    assert "the spider catalogue failed" in down.stdout
    assert take_delivery() == []
