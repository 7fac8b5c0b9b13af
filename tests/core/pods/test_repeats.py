from datetime import UTC, datetime, timedelta

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.record import JobFacts, job_terms_again
from devpod_spawner.core.pods.repeats import pod_again
from devpod_spawner.core.queue.leases import LeaseRule

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
LAST = {"gpu": "h100:8", "nodes": 2, "persist": False, "duration": "2h"}


def test_a_pod_gets_its_last_request_but_for_what_is_given():
    assert pod_again("a", LAST, {}) == LAST
    assert pod_again("a", LAST, {"gpu": "t4", "disk": "thesis"}) == {
        "gpu": "t4",
        "disk": "thesis",
        "duration": "2h",
    }
    with pytest.raises(Refusal, match="no earlier start"):
        pod_again("a", None, {})


@pytest.mark.parametrize(
    ("asked", "limit", "at", "again"),
    [
        ("1h", 26.51 * HOUR, None, {"duration": "1d2h30m36s", "at": None}),
        (None, 100 * HOUR, None, {"duration": "2d", "at": None}),
        ("100h", 100 * HOUR, None, {"duration": "4d4h", "at": None}),
        (None, HOUR, NOON + HOUR, {"duration": "1h", "at": "2026-03-01T13:00:00+00:00"}),
        (None, HOUR, NOON - HOUR, {"duration": "1h", "at": None}),
    ],
    ids=["extended", "by an admin", "no longer allowed, so refused", "booked ahead", "booking used"],
)
def test_a_job_keeps_its_extensions_and_a_booking_that_is_still_ahead(asked, limit, at, again):
    facts = JobFacts.model_construct(time_limit=limit, at=at)
    assert job_terms_again(asked, facts, LeaseRule("job", HOUR, 48 * HOUR, 200 * HOUR), NOON) == again
