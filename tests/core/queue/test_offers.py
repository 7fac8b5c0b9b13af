"""What is offered or advised is then granted: extensions, shorter requests, sizes and booked times."""

import random
from datetime import timedelta, timezone

import pytest

from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.queue import checks
from devpod_spawner.core.queue.availability import availability, limits_view
from devpod_spawner.core.queue.fit import Fit, QueueCache
from devpod_spawner.core.users.people import Person
from tests.core.queue.world import World, refusal

ADA = Person("ada", "ada")
HOUR = timedelta(hours=1)


def with_budget(hours):
    return World(8, quotas={"default": {"weekly_gpu_hours": hours}})


def test_a_budgets_meter_counts_leases_and_bookings():
    world = with_budget(6)
    world.start("ada", 1, 3.5)
    world.submit("ada", 2, 1, in_hours=5)
    world.submit("bob", 1, 1, in_hours=5)
    world.run_for(1)
    [quota] = limits_view(ADA, list(world.waiting.values()), world.cluster_state()).quotas
    assert (quota.used, quota.set_aside) == (pytest.approx(1), pytest.approx(4.5))


def test_advice_on_a_shorter_request_counts_the_hours_that_are_taken():
    world = with_budget(6)
    world.start("ada", 1, 2)
    world.submit("ada", 1, 1, in_hours=5)
    told = refusal(world.submit, "ada", 2, 8)
    assert "Ask for 1h30m or less. Up to 3h can wait for a later week." in told
    assert world.start("ada", 2, 1.5) in world.running
    assert "Ask for" not in refusal(world.submit, "ada", 2, 8)


def test_extensions_count_towards_the_maximum():
    world = World(8)
    bounds = world.extension(world.start("ada", 1, 40, kind="pod"), most_hours=48)
    bounds.check(8 * HOUR)
    assert refusal(bounds.check, 9 * HOUR).endswith("2d in all, and it has 1d16h. Extend it by 8h or less.")


def test_the_advice_of_one_limit_heeds_the_others():
    world = with_budget(6)
    bounds = world.extension(world.start("ada", 1, 5), most_hours=48)
    assert (bounds.offer().most_seconds, bounds.offer().reason) == (59 * 60, "weekly_budget")
    for hours, reason in ((2, "weekly_budget"), (50, "lease_too_long")):
        told = refusal(bounds.check, hours * HOUR)
        assert told.startswith(reason)
        assert told.endswith("Extend it by 59m or less.")


@pytest.mark.parametrize("seed", range(40))
def test_the_extension_on_offer_is_granted_and_two_minutes_more_are_not(seed):
    dice = random.Random(seed)
    world = with_budget(dice.choice([48, 60, 1000]))
    running = world.start("ada", dice.choice([1, 4, 8]), dice.randint(1, 6))
    if dice.random() < 0.7:
        world.submit("bob", dice.choice([1, 8]), 2, in_hours=dice.uniform(7, 30))
    bounds = world.extension(running, most_hours=dice.choice([6, 12, 48]))
    most = timedelta(seconds=bounds.offer().most_seconds)
    bounds.check(most)
    assert refusal(bounds.check, most + timedelta(minutes=2))


@pytest.mark.parametrize(
    ("quota", "kind", "over"),
    [
        ({"gpus": 2}, "pod", [4, 8]),
        ({"gpus_by_type": {"h100": 4}}, "job", [8]),
        ({"pod_gpus": 1}, "pod", [2, 4, 8]),
        ({"pod_gpus": 1}, "job", []),
        ({"weekly_gpu_hours": 0}, "pod", [1, 2, 4, 8]),
    ],
)
def test_a_size_that_a_quota_never_allows_neither_fits_nor_will_wait(quota, kind, over):
    world = World(8, quotas={"default": quota})
    world.start("bob", 0, None, kind="pod")
    [gpu] = availability(Fit(world.cluster_state(), QueueCache(), ADA), Constraints(), kind)
    assert [size.count for size in gpu.sizes if size.over_quota] == over
    assert [size.count for size in gpu.sizes if not (size.fits or size.can_wait)] == over
    assert all(size.why_not.startswith("Your quota allows") for size in gpu.sizes if size.over_quota)


def test_the_next_free_slot_is_not_in_the_requests_offset_which_may_not_hold_then():
    world = World(8)
    item = world.waiting[world.submit("ada", 8, 2, in_hours=5)]
    later = item.request.model_copy(update={"at": item.request.at.astimezone(timezone(HOUR))})
    rival = type(item)("rival", "job", "bob", None, later, item.queued_at)
    assert refusal(checks.book, rival, [item], world.cluster_state()).endswith("+00:00.")
