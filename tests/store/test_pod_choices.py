"""What a pod's next start and its jobs take from its last one."""

from datetime import UTC, datetime

import pytest

from devpod_spawner.store import owners, pods

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
GOOD = {"gpu": "t4", "image": "torch"}
BAD = {"gpu": "h100:2", "image": "trch", "profile": "new"}


@pytest.fixture
async def ada(db):
    return (await db.run(owners.link_account, 1, "ada", "row 1", ())).id


@pytest.mark.parametrize(("reason", "failed"), [("image_not_found", True), ("cancelled", False)])
async def test_an_image_outlasts_its_pod_only_if_it_started(db, ada, reason, failed):
    await db.run(pods.note_start, ada, "", GOOD, NOON)
    await db.run(pods.note_running, ada, "")
    await db.run(pods.note_start, ada, "", BAD, NOON)
    assert await db.run(pods.last_choice, ada, "") == BAD

    await db.run(pods.note_ending, ada, "", reason, "It did not start.", failed=failed)
    expected = {"gpu": "h100:2", "image": "torch"}
    assert await db.run(pods.last_choice, ada, "") == expected
    assert await db.run(pods.last_choice, ada, "another", or_any=True) == expected


async def test_the_request_keeps_its_workspace_and_extended_lease_but_not_a_used_booking(db, ada):
    booked = GOOD | {"disk": "thesis", "duration": "1h", "at": NOON.isoformat()}
    await db.run(pods.note_start, ada, "", booked, NOON)
    assert (await db.run(pods.of_owner, ada))[""].request == booked

    await db.run(pods.note_running, ada, "")
    await db.run(pods.note_lease, ada, "", "3h")
    assert (await db.run(pods.of_owner, ada))[""].request == GOOD | {"disk": "thesis", "duration": "3h"}
    assert await db.run(pods.last_choice, ada, "") == GOOD | {"disk": "thesis"}
