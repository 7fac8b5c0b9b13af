"""Leases, booking times, priority classes, and which quotas bind whom."""

from datetime import timedelta

import pytest

from devpod_spawner.core.api.requests import PodOptions, SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue.leases import backstop
from devpod_spawner.core.queue.quotas import caps_of
from devpod_spawner.core.queue.terms import settle_terms
from devpod_spawner.core.users.people import Person
from tests.core.values import NOON, settings

HOUR = timedelta(hours=1)
RULES = {
    "leases": {
        "types": {"b200": {"max": "4h", "job_max": "12h"}},
        "groups": {"staff": {"max": "96h"}, "class": {"default": "2h", "max": "3h"}},
    },
    "queue": {
        "classes": {
            "staff": {"priority": 5, "groups": ["staff"]},
            "deadline": {"priority": 9, "on_request": True},
        },
        "booking_groups": ["staff"],
    },
}


def terms(gpu_type="h100", groups=(), job=False, **asked):
    request = SubmitJob(command=["true"], **asked) if job else PodOptions(**asked)
    return settle_terms(request, gpu_type, groups, settings(**RULES), NOON)


@pytest.mark.parametrize(
    ("asked", "hours"),
    [
        ({}, 8),
        ({"duration": "0.25h"}, 0.25),
        ({"duration": "2d"}, 48),
        ({"gpu_type": "b200"}, 4),
        ({"groups": ["class"]}, 2),
        ({"gpu_type": "b200", "groups": ["class", "staff"], "duration": "4d"}, 96),
        ({"gpu_type": None}, None),
        ({"gpu_type": None, "duration": "30d"}, 720),
        ({"job": True}, 24),
        ({"job": True, "gpu_type": None}, 24),
        ({"job": True, "gpu_type": "b200"}, 12),
    ],
)
def test_a_lease_follows_the_group_then_the_type_then_the_hub(asked, hours):
    assert terms(**asked).duration == (hours and hours * HOUR)


@pytest.mark.parametrize(
    ("asked", "field", "said"),
    [
        ({"duration": "49h"}, "duration", "may run for 2d at most"),
        ({"duration": "8d", "job": True}, "duration", "may run for 7d at most"),
        ({"duration": "soon"}, "duration", "not a duration"),
        ({"priority": "staff"}, "priority", "Yours are: deadline."),
        ({"at": "2026-03-02T09:00Z"}, "at", "Only members of staff"),
        *(
            ({"at": at, "groups": ["staff"]}, "at", said)
            for at, said in [
                ("2026-03-02 09:00", "with an offset"),
                ("2026-03-02T09:00+01:00:30", "with an offset"),
                ("tomorrow", "with an offset"),
                ("2026-03-01T12:00+01:00", "in the past"),
                ("0001-01-01T00:00+23:00", "in the past"),
                ("9999-12-31T23:59-23:00", "90d ahead at most"),
            ]
        ),
        ({"at": "2026-03-02T09:00Z", "job": True, "preemptible": True}, "at", "cannot be booked"),
        ({"at": "2026-03-02T09:00Z", "job": True, "sweep": {"a": ["1"]}}, "at", "cannot be booked"),
    ],
)
def test_terms_outside_the_rules_are_refused_by_field(asked, field, said):
    with pytest.raises(Refusal) as raised:
        terms(**asked)
    assert (raised.value.field, said in raised.value.message) == (field, True)


def test_a_booking_keeps_its_offset():
    assert terms(groups=["staff"], at="2026-03-02 09:00+05:30").at.isoformat() == "2026-03-02T09:00:00+05:30"


def test_a_class_comes_by_itself_unless_it_is_on_request():
    asked = ({}, {"groups": ["staff"]}, {"priority": "Deadline"})
    assert [terms(**each).priority for each in asked] == [None, "staff", "deadline"]


def test_the_backstop_leaves_room_for_the_longest_lease_of_any_group():
    leases = settings(**RULES).leases
    assert backstop(leases, "pod", "h100", HOUR) == 96 * 3600 + 180
    assert backstop(leases, "pod", None, HOUR) is None


def test_each_limit_comes_from_the_user_or_their_best_group_or_the_default():
    quotas = {
        "default": {"gpus": 4, "pods": 2, "gpus_by_type": {"b200": 0, "h100": 2}},
        "members": {"a": {"gpus": 8, "pod_gpus": 1}, "b": {"gpus": 16}},
        "users": {"Ada": {"gpus_by_type": {"b200": 1}}},
        "groups": {"a": {"gpus": 20}, "other": {"gpus": 1}},
    }
    caps = caps_of(settings(quotas=quotas).quotas, Person("gh1", "ada", frozenset("ab")))
    assert {(cap.group, cap.gpu_type or cap.limit): cap.allowed for cap in caps} == {
        (None, "gpus"): 16,
        (None, "pods"): 2,
        (None, "pod_gpus"): 1,
        (None, "b200"): 1,
        (None, "h100"): 2,
        ("a", "gpus"): 20,
    }
