import csv
import io
import random
import re

import pytest
from pydantic import ValidationError

from devpod_spawner.core.api.requests.usage import Period
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.settings.policy import UsageSettings
from devpod_spawner.core.usage.pod_times import billing
from devpod_spawner.core.usage.reports import (
    Hours,
    csv_text,
    history_csv,
    period,
    run_report,
    usage_csv,
    usage_report,
)
from devpod_spawner.core.users.people import Person
from tests.core.usage.values import at, usage_record

PRICED = UsageSettings(prices={"h100": 2.5}, currency="EUR")
PEOPLE = {
    "gh1": Person("gh1", "ada", frozenset({"vision", "speech"})),
    "gh2": Person("gh2", "bo", frozenset({"vision"})),
    "gh3": Person("gh3", "=cy"),
}
HOURS = [
    Hours("gh1", "h100", 10, 4, 1, "speech", 2.5, "EUR"),
    Hours("gh1", "t4", 3, 0, 0, "speech", None, "EUR"),
    Hours("gh2", "h100", 2, 0, 2, "vision", 2.5, "EUR"),
    Hours("gh3", "h100", 1, 0, 0, None, 2.5, "EUR"),
]
BILLED = {"account": "speech", "price": 2.5, "currency": "EUR"}


def report(by, settings=PRICED):
    return usage_report(HOURS, PEOPLE, by, (at(0), at(12)), settings)


def cells(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        (
            "user",
            [("ada", "h100", 10, 25), ("ada", "t4", 3, None), ("bo", "h100", 2, 5), ("=cy", "h100", 1, 2.5)],
        ),
        ("type", [(None, "h100", 13, 32.5), (None, "t4", 3, None)]),
        (
            "group",
            [
                ("speech", "h100", 10, 25),
                ("speech", "t4", 3, None),
                ("vision", "h100", 2, 5),
                (None, "h100", 1, 2.5),
            ],
        ),
    ],
)
def test_the_total_is_the_same_however_the_rows_are_summed(by, expected):
    usage = report(by)
    assert [(row.user or row.group, row.gpu_type, row.gpu_hours, row.cost) for row in usage.rows] == expected
    assert (usage.gpu_hours, usage.cost, usage.currency) == (16, 32.5, "EUR")


def test_without_prices_there_is_no_cost():
    usage = usage_report(HOURS[1:2], PEOPLE, "type", (at(0), at(1)), UsageSettings())
    assert {usage.cost, usage.currency, *(row.cost for row in usage.rows)} == {None}


def test_hours_keep_their_prices_and_two_currencies_are_never_added():
    assert report("type", UsageSettings(prices={"h100": 9, "t4": 1})).cost == 32.5
    assert report("type", UsageSettings()).cost == 32.5
    later = Hours("gh3", "h100", 2, 0, 0, None, 4, "USD")
    usage = usage_report([HOURS[3], later], PEOPLE, "type", (at(0), at(1)), PRICED)
    assert [(row.cost, row.currency) for row in usage.rows] == [(8, "USD"), (2.5, "EUR")]
    assert (usage.gpu_hours, usage.cost, usage.currency) == (3, None, None)


@pytest.mark.parametrize(
    ("accounts", "expected"), [([], "speech"), (["audio", "vision", "speech"], "vision"), (["audio"], None)]
)
def test_a_member_of_two_groups_is_billed_to_one(accounts, expected):
    assert billing(PEOPLE["gh1"], "h100", UsageSettings(accounts=accounts))["account"] == expected


def test_a_new_user_with_a_deleted_ones_name_has_a_row_of_their_own():
    people = {"gh2": Person("gh2", "sam"), "gh3": Person("gh3", "sam")}
    rows = usage_report(HOURS[2:], people, "user", (at(0), at(1)), PRICED).rows
    assert [(row.user, row.gpu_hours) for row in rows] == [("sam", 2), ("sam", 1)]


def test_a_period_is_this_week_unless_given_and_a_wrong_one_is_refused():
    assert period(None, None, at(20)) == (at(12), at(20))
    for since, until in ((at(21), None), (None, at(11))):
        with pytest.raises(Refusal, match="earlier `since`"):
            period(since, until, at(20))


@pytest.mark.parametrize(
    "text",
    ["yesterday", "2026-03-01", "2026-03-01T12:00 01:00", "0001-01-01T00:00+05:00", "9999-12-31T23:00-05:00"],
)
def test_a_time_that_is_unclear_or_out_of_range_is_refused_with_an_example(text):
    assert Period(since="2026-03-01T13:00+01:00").since == at(0)
    with pytest.raises(ValidationError, match="such as 2027-01-12T09:00Z"):
        Period(since=text)


def test_a_run_is_its_ranks_together_and_has_a_reason_once_all_have_ended():
    first, second = (
        usage_record("a", 0, 2, **BILLED),
        usage_record("b", 1, 3, ending="out_of_memory", **BILLED),
    )
    run = run_report([first, second], None, "ada", at(9))
    assert (run.gpus, run.started_at, run.ended_at, run.gpu_hours, run.cost) == (4, at(0), at(3), 8, 20)
    assert run.reason == "out_of_memory"
    assert run_report([first, second], "preempted", "ada", at(9)).reason == "preempted"
    run = run_report([first, usage_record("b", 1, **BILLED)], "preempted", "ada", at(9))
    assert (run.ended_at, run.gpu_hours, run.reason) == (None, 20, None)


def test_the_columns_of_the_csv_files():
    lines = usage_csv(report("user")).split("\r\n")
    assert (
        lines[0]
        == "since,until,user,group,gpu_type,gpu_hours,preemptible_gpu_hours,idle_gpu_hours,cost,currency"
    )
    assert lines[4] == "2026-03-01T12:00:00Z,2026-03-02T00:00:00Z,'=cy,,h100,1,0,0,2.5,EUR"
    assert history_csv([run_report([usage_record("a", 0, node="a", **BILLED)], None, "ada", at(0.25))]) == (
        "kind,name,owner,gpu_type,gpus,preemptible,started_at,ended_at,gpu_hours,cost,reason,"
        "charged_gpus,group,currency,interactive,nodes\r\n"
        "pod,default,ada,h100,2,false,2026-03-01T12:00:00Z,,0.5,1.25,,2,speech,EUR,,a\r\n"
    )


def test_ordinary_text_and_numbers_are_left_as_they_are():
    row = ["ada-l@lab.org", "lab:vision", 'Zoë "Z", jr', 100.0, 0.000002, 0.0, 8]
    assert cells(csv_text(["a"], [row]))[1] == [*row[:3], "100", "0.000002", "0", "8"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_text_becomes_a_formula_or_a_row_whichever_sign_a_spreadsheet_splits_at(separator):
    dice = random.Random(1)
    texts = [
        "".join(dice.choices("=+-@\uff1d,;\"' \t\r\n\x1b\0a1", k=dice.randrange(7))) for _ in range(3000)
    ]
    written = csv_text(["a", "b"], zip(texts, reversed(texts), strict=True))
    lines = written.splitlines()
    assert len(lines) == len(texts) + 1
    assert not re.search(r"[\x00-\x1f]", "".join(lines))
    for line in lines:
        for cell in cells(line, delimiter=separator)[0]:
            assert not cell.lstrip().startswith(tuple("=+-@\uff1d")), line
