"""Quotas that admins set on top of the settings."""

from dataclasses import replace
from datetime import timedelta

from devpod_spawner.core.api.results.operations import QuotaChange
from devpod_spawner.core.queue.quota_changes import in_settings, with_changes
from devpod_spawner.core.queue.quotas import caps_of
from devpod_spawner.core.users.people import Person
from tests.core.queue.world import HOUR, World, refusal
from tests.core.values import NOON, settings

ADA = Person("gh1", "ada", frozenset({"vision"}))


def change(allowed, *, scope="user", name="ada", limit="gpus", gpu_type=None, hours=None):
    until = NOON + timedelta(hours=hours) if hours else None
    return QuotaChange(
        scope=scope,
        name=name,
        limit=limit,
        gpu_type=gpu_type,
        allowed=allowed,
        until=until,
        by="a",
        reason="r",
    )


class ChangedWorld(World):
    def __init__(self, *changes, **given):
        super().__init__(8, 8, **given)
        self.changes = changes

    def cluster_state(self):
        state = super().cluster_state()
        return replace(state, settings=with_changes(state.settings, self.changes, state.at))


def test_a_change_takes_the_place_of_one_limit_until_its_end():
    own = {"gpus": 8, "pods": 2, "gpus_by_type": {"a100": 1}}
    given = settings(quotas={"default": {"waiting": 5}, "users": {"Ada": own}})
    changes = [
        change(2, hours=1),
        change(3, limit="gpus_by_type", gpu_type="h100"),
        change(9, scope="group", name="vision", hours=2),
        change(7, scope="default", name=None, limit="waiting"),
        change(1, scope="members", name="others", limit="pod_gpus"),
        change(2**40, limit="storage"),
    ]

    def allowed(hours):
        quotas = with_changes(given, changes, NOON + timedelta(hours=hours)).quotas
        return {cap.group or cap.gpu_type or cap.limit: cap.allowed for cap in caps_of(quotas, ADA)}

    lasting = {"pods": 2, "a100": 1, "h100": 3, "waiting": 7}
    assert allowed(0) == lasting | {"gpus": 2, "vision": 9}
    assert allowed(1) == lasting | {"gpus": 8, "vision": 9}
    assert allowed(2) == lasting | {"gpus": 8}
    assert with_changes(given, changes, NOON).quotas.users["Ada"].storage == "1024Gi"
    assert [in_settings(given.quotas, each) for each in changes] == [8, None, None, 5, None, None]
    assert given.quotas.users["Ada"].gpus == 8


def test_a_raised_quota_starts_only_what_ends_in_time():
    world = ChangedWorld(change(8, hours=10), quotas={"default": {"gpus": 4}})
    world.start("ada", 4, hours=20)
    too_long, short = world.submit("ada", 4, hours=12), world.submit("ada", 4, hours=9)
    world.step()
    assert (short in world.running, world.starts_in(too_long)) == (True, 20)
    assert "allows 8 GPUs at once until 2026-03-01 22:00 UTC and then 4" in world.view(too_long).message


def test_the_plan_knows_when_a_lowered_quota_ends():
    world = ChangedWorld(change(2, hours=3))
    world.start("ada", 2, hours=20)
    waiting = world.submit("ada", 2)
    world.step()
    assert world.starts_in(waiting) == 3
    world.run_for(4)
    assert world.started_after(waiting) == 3


def test_what_could_never_end_within_a_raised_quota_is_refused_and_a_booking_after_a_lowered_one_is_not():
    world = ChangedWorld(change(8, hours=10), change(0, name="bo", hours=3), quotas={"default": {"gpus": 4}})
    assert "for a time that ends before that" in refusal(world.submit, "ada", 8, hours=12)
    assert refusal(world.submit, "ada", 8, hours=1, in_hours=11).startswith("over_quota")
    assert refusal(world.submit, "bo", 1).startswith("over_quota")
    booked = world.submit("bo", 4, in_hours=4)
    world.step()
    assert world.starts_in(booked) == 4


def test_an_extension_does_not_outlast_a_raised_quota():
    world = ChangedWorld(change(8, hours=10), quotas={"default": {"gpus": 4}})
    first, second = world.start("ada", 4, hours=2), world.start("ada", 4, hours=2)
    world.extend(first, 20)
    assert refusal(world.extend, second, 20) == (
        "over_quota: Your quota allows 8 GPUs at once until 2026-03-01 22:00 UTC and then 4, with 8 in use. "
        "Extend it by 7h59m or less."
    )
    replace(world.extension(second), is_free=True).check(timedelta(hours=20))
    world.extend(second, 7.9)


def test_a_lowered_quota_stops_nothing_and_extends_only_what_it_holds():
    world = ChangedWorld()
    large, small = world.start("ada", 4, hours=2), world.start("ada", 2, hours=2)
    world.changes = [change(2)]
    assert world.extension(large).offer().most_seconds == 0
    assert world.extension(small, most_hours=5).offer().most_seconds == 3 * HOUR
