"""Days of a changing site whose crawls have accidents, drawn at random. $ACCIDENT_SEEDS sets how many for each way."""

import os
import random

import pytest
from changing_site import Days, draw_accidents
from crawl_support import command
from ways_to_a_tracker import DAY_SECS, Files, Jobs, Way

from issuary import _clock
from issuary._rounds import input_signs
from issuary._rounds.checks import judge

WAYS = [
    ("new names", "directly", "command"),
    ("overwritten", "directly", "command"),
    ("appended", "directly", "command"),
    *(
        (inputs, route, manner)
        for inputs in ("new names", "jobs")
        for route in ("directly", "slots")
        for manner in ("by hand", "looping")
    ),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACCIDENT_SEEDS", 2))))
@pytest.mark.parametrize(("inputs", "route", "manner"), WAYS)
def test_no_accident_gives_a_wrong_delivery_or_a_lasting_alarm(inputs, route, manner, seed, request, monkeypatch):
    rng = random.Random(f"{inputs} {route} {manner} {seed}")
    # The cloud dates jobs by its own clock. By ours, they are then too old for their crawl to go on.
    monkeypatch.setattr(_clock, "offset", 3600 if inputs == "jobs" else -60 * DAY_SECS)
    crawls = Jobs(request.getfixturevalue("cloud"), rng) if inputs == "jobs" else Files(inputs)
    with Way(crawls, route == "slots", manner, rng) as way:
        days = Days(rng, way)
        for _ in range(4):
            days.play("good")
            assert (days.customer.copy, days.needs_a_person) == (days.site.all_prices(), False)
        for name in draw_accidents(rng):
            print(name)
            days.play(name)
        days.site.most_daily_turnover = 0  # An id that went now might rightly have to wait.
        for _ in range(3):
            days.play("good")
        assert days.customer.copy == days.site.all_prices()
        assert not days.needs_a_person
        assert command("report", "out")[0] == 0


@pytest.mark.parametrize(
    ("module", "rule", "accident", "complaint"),
    [
        (input_signs, "is_older", "is_late", "older|is live"),
        (judge, "_garbles", "has_a_broken_selector", "garbled"),
        (judge, "_are_absences_unusual", "meets_a_captcha", "is live"),
    ],
)
def test_the_customer_notices_a_rule_that_is_left_out(module, rule, accident, complaint, monkeypatch):
    monkeypatch.setattr(_clock, "offset", -60 * DAY_SECS)
    monkeypatch.setattr(module, rule, lambda *arguments: ())
    with Way(Files("new names"), False, "command", rng := random.Random(0)) as way:
        days = Days(rng, way)
        days.play("good")
        with pytest.raises(AssertionError, match=complaint):
            [days.play(name) for name in (accident, "good", accident)]
