"""A setting that names a field which no record has says so, and stops the stage where that would do lasting harm."""

import pytest
from support import Declared, each_front_end, issuary, names, output, put, run, urls

from issuary._cli.main import main
from issuary.errors import ConfigurationError

PRODUCT = {"price": 1, "email": "secret", "seller": {"phone": "secret"}, "offers": [{"buyer": "secret"}], "été": 1}


def command(name, records, *options, to="out"):
    return main([name, str(put("crawl.jl", records)), "--to", to, "--id", "url", *options])


def complaints(log):
    return [message for message in log.messages if "no record has had" in message]


@each_front_end
@pytest.mark.parametrize("settings", [{}, {"track_changes": True}], ids=str)
def test_a_misspelt_drop_is_refused_and_nothing_is_lost(front_end, settings):
    put("in/a.jl", urls(1, 2, 3, email="secret"))
    with pytest.raises(ConfigurationError, match="'emial', which no record has had, while 'email' would be delivered"):
        run(front_end, drop_fields=("emial",), default_filesize=1, commit_interval_secs=0.001, **settings)
    assert (names("in"), names("out")) == (["a.jl"], [])
    run(front_end, drop_fields=("email",), **settings)
    assert len(output()) == 3
    assert "secret" not in str(output())


@pytest.mark.parametrize(
    ("dropped", "near"),
    [
        ("Email", "email"),
        ("e-mail", "email"),
        ("emails", "email"),
        ("emaul", "email"),
        ("seller.phnoe", "seller.phone"),
        ("seler.phone", "seller.phone"),
        ("offers.byuer", "offers.buyer"),
        ("offers.0.byuer", "offers.0.buyer"),
        ("shop", "shop.owner"),
    ],
)
def test_near_names(dropped, near, capsys):
    assert command("changes", urls(1, **PRODUCT, **{"shop.owner": "secret"}), "--drop", dropped) == 2
    assert f"{near!r} would be delivered" in capsys.readouterr().err
    assert not names("out")


def test_a_near_name_in_one_late_record_is_enough():
    assert command("dedupe", [*urls(*range(3000)), *urls("last", email="secret")], "--drop", "emial", to="all.csv") == 2
    assert names(".") == ["crawl.jl"]


def test_nothing_is_printed_with_a_misspelt_drop():
    printed = issuary("cat", put("a.jl", urls(1, email="secret")), "--drop", "emial")
    assert (printed.returncode, printed.stdout) == (2, "")


def test_a_snapshot_refuses_a_misspelt_drop_and_not_that_of_its_tracker(log):
    put("in/a.jl", urls(1, email="secret", emails=2, phone=3))
    run(Declared, track_changes=True, snapshot_folder="now", drop_fields=("email", "absent"))
    assert len(complaints(log)) == 1
    assert main(["snapshot", "out", "--to", "all", "--drop", "email"]) == 0
    assert main(["snapshot", "out", "--to", "all", "--drop", "phnoe"]) == 2


def test_a_misspelt_part_of_an_id_is_refused(capsys):
    sizes = [{"url": "a", "size": size} for size in "SML"]
    assert command("dedupe", sizes, "--id", "szie") == 2
    assert "records that differ in 'size' would be taken for repeats" in capsys.readouterr().err
    assert command("dedupe", sizes, "--id", "size") == 0
    assert output() == sizes


@pytest.mark.parametrize(
    ("options", "near"),
    [
        (["--type", "pirce=int"], "price"),
        (["--ignore", "pirce"], "price"),
        (["--keep-max", "pirce"], "price"),
        (["--compare", "seller.phon"], "seller.phone"),
        (["--field", "pirce"], "price"),
        (["--compare", "seller.rating"], None),
        (["--drop", "password"], None),
        (["--id", "size"], None),
    ],
)
def test_other_missing_fields_are_named_once(options, near, log):
    assert command("changes", urls(1, 2, **PRODUCT), "--batch-size", "1", *options) == 0
    (complaint,) = complaints(log)
    assert complaint.startswith(options[0])
    assert repr(options[1].partition("=")[0]) in complaint
    assert complaint.endswith(f"Is it {near!r}?" if near else "Check its spelling.")


@pytest.mark.parametrize(
    "options",
    [
        ["--drop", "email", "--drop", "seller.phone", "--drop", "offers.buyer", "--drop", "offers.0"],
        ["--ignore", "été", "--keep-max", "seller.phone", "--compare", "offers.0.buyer", "--type", "price=int"],
        ["--field", "price=Price", "--type", "Price=int", "--field", "_change", "--field", "id", "--stamp"],
    ],
)
def test_a_rare_field_raises_no_alarm(options, log):
    records = [*urls(*range(2000), emails=1), *urls("last", **PRODUCT)]
    assert command("changes", records, "--batch-size", "500", *options) == 0
    assert not complaints(log)


def test_a_field_that_was_there_once_may_be_absent(log):
    assert command("dedupe", urls(1, email="secret", emails=1), "--drop", "email") == 0
    assert command("dedupe", urls(2, emails=1), "--drop", "email") == 0
    assert not complaints(log)


@pytest.mark.parametrize(
    "options",
    [
        ["--drop", "ip"],
        ["--drop", "_id"],
        ["--drop", "email2"],
        ["--drop", "emails", "--drop", "email"],
        ["--drop", "emails", "--field", "url"],
        ["--drop", "emails", "--field", "email"],
    ],
)
def test_an_absent_field_with_no_near_name_among_the_delivered_stops_nothing(options):
    assert command("dedupe", urls(1, id=1, email="a"), *options) == 0
    assert len(output()) == 1


def test_dropping_the_kind_of_change_is_said_to_have_no_effect(log):
    assert command("dedupe", urls(1, _change="gone"), "--drop", "_change") == 0
    assert "remove it from the item in process_item" in log.text


@pytest.mark.parametrize("seller", [{"email": "a@example.com"}, [{"contact": {"email": "a@example.com"}}]])
def test_a_dropped_field_that_lies_deeper_is_refused(seller, capsys):
    put("in/a.jl", urls(1, seller=seller))
    assert main(["dedupe", "in", "--to", "out", "--id", "url", "--drop", "email"]) == 2
    assert ".email' would be delivered" in capsys.readouterr().err
    assert names("out") == []
