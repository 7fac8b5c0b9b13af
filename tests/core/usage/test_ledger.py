"""The ledger, through crashes and outages at any moment."""

import math
import random
from dataclasses import dataclass
from datetime import timedelta

import pytest

from devpod_spawner.core.objects import drop_managed_fields
from devpod_spawner.core.queue.recent_usage import RecentUsage, week_start
from devpod_spawner.core.usage.ledger import Ledger, horizon
from tests.core.usage.values import DAY, at, killing, pod, usage_record

HOUR = timedelta(hours=1)


def look(ledger, hours, *pods, events=()):
    ledger.observe({each["metadata"]["uid"]: each for each in pods}, events, at(hours))


def times(ledger):
    return {uid: (each.started_at, each.ended_at) for uid, each in ledger.unsaved().usage_records.items()}


def recent_usage_from_scratch(usage_records, owner, now):
    recent = week = 0
    for each in usage_records:
        if each.owner == owner and not each.preemptible:
            start, end = each.started_at, each.ended_at or now
            weights = 0.5 ** ((now - end) / DAY) - 0.5 ** ((now - start) / DAY)
            recent += each.gpus * weights * 24 / math.log(2)
            week += each.gpus * max(0, (end - max(start, week_start(now))) / HOUR)
    return recent, week


@dataclass
class Life:
    uid: str
    start: int
    end: int
    gone: int
    """When its object is deleted."""
    leaves_an_event: bool
    traits: dict

    def seen(self, now):
        return pod(self.uid, self.start, self.end if now >= self.end else None, **self.traits)


def some_life(dice, uid):
    start = dice.randrange(200)
    end = start + dice.randrange(40)
    traits = {"owner": dice.choice("abc"), "gpus": dice.choice((0, 1, 8)), "preemptible": dice.random() < 0.2}
    return Life(uid, start, end, end + dice.choice((0, 0, 3, 50)), dice.random() < 0.5, traits)


@pytest.mark.parametrize("seed", range(40))
def test_no_crash_or_failed_save_counts_an_hour_twice_or_loses_one_that_was_saved(seed):
    dice = random.Random(seed)
    lives = [some_life(dice, f"uid{number}") for number in range(25)]
    rows, seen_at, ledger = {}, None, None
    at_least, exactly = {}, set()
    for now in range(300):
        is_calm = now > 290
        if not is_calm and dice.random() < (0.1 if ledger else 0.7):
            ledger = None
            continue
        if not ledger:
            recent = [each for each in rows.values() if (each.ended_at or at(now)) > horizon(at(now), DAY)]
            ledger = Ledger(DAY, recent, seen_at)
        there = [life for life in lives if life.start <= now < life.gone]
        events = [killing(life.uid, life.end) for life in lives if life.leaves_an_event and now >= life.end]
        look(ledger, now, *(life.seen(now) for life in there), events=events)

        changes = ledger.unsaved()
        known = (rows | changes.usage_records).values()
        for owner in "abc":
            recent_usage = ledger.recent_usages(at(now + 0.5)).get(owner, RecentUsage())
            expected = recent_usage_from_scratch(known, owner, at(now + 0.5))
            assert (recent_usage.recent_gpu_hours, recent_usage.week_gpu_hours) == pytest.approx(
                expected, abs=1e-6
            )

        fate = "saved" if is_calm else dice.choice(("saved", "saved", "refused", "answer lost"))
        if fate != "refused":
            rows, seen_at = rows | changes.usage_records, changes.seen_at
            at_least |= {life.uid: min(now, life.end) for life in there}
            exactly |= {life.uid for life in there if now >= life.end or life.leaves_an_event}
        if fate == "saved":
            ledger.mark_saved(changes)

    assert at_least.keys() <= rows.keys()
    assert exactly
    for life in lives:
        if row := rows.get(life.uid):
            assert row.started_at == at(life.start)
            earliest = life.end if life.uid in exactly else at_least.get(life.uid, life.start)
            assert at(earliest) <= row.ended_at <= at(life.end)


def test_hours_start_when_a_pod_gets_its_node():
    ledger = Ledger(DAY)
    look(ledger, 0, pod("a", None))
    assert not ledger.has_news
    look(ledger, 5, pod("a", 3))
    assert times(ledger) == {"a": (at(3), None)}


def test_a_pod_that_vanished_while_the_hub_was_down_counts_as_far_as_anything_shows():
    ledger = Ledger(
        DAY, [usage_record("told", 0), usage_record("traceless", 0), usage_record("restarted", 0)], at(2)
    )
    others = killing("traceless", 9) | {"reason": "FailedMount"}
    restart = [killing("restarted", 1), killing("restarted", 1.1) | {"reason": "Started"}]
    look(ledger, 10, events=[*restart, killing("told", 7), others])
    assert times(ledger) == {"told": (at(0), at(7)), "traceless": (at(0), at(2)), "restarted": (at(0), at(2))}


def test_a_pod_whose_node_lost_its_container_does_not_end_when_its_init_container_did():
    ledger, lost = Ledger(DAY, [usage_record("a", 0)], at(5)), pod("a", 0, 0.1, code=137)
    lost["status"]["initContainerStatuses"] = [lost["status"]["containerStatuses"][0] | {"name": "init"}]
    unknown = {"exitCode": 137, "reason": "ContainerStatusUnknown", "finishedAt": None}
    lost["status"]["containerStatuses"][0]["state"] = {"terminated": unknown}
    look(ledger, 9, lost)
    assert times(ledger) == {"a": (at(0), at(5))}


def test_a_cache_that_was_behind_adds_no_time_to_a_pod_that_vanished_or_never_ran():
    ledger, never_ran = Ledger(DAY), pod("never ran", 0)
    look(ledger, 3, pod("vanished", 0), pod("never ran", 0))
    never_ran["status"]["phase"] = "Failed"
    never_ran["metadata"]["managedFields"] = [
        {"manager": "kubelet", "subresource": "status", "time": at(2).isoformat()},
        {"manager": "kube-controller-manager", "time": at(3).isoformat()},
    ]
    drop_managed_fields(never_ran)
    look(ledger, 4, never_ran, events=[killing("vanished", 1)])
    assert times(ledger) == {"vanished": (at(0), at(1)), "never ran": (at(0), at(2))}


def test_clocks_that_disagree_give_no_negative_or_future_hours():
    ledger = Ledger(DAY)
    look(ledger, 5, pod("behind", 3, 2), pod("ahead", 3, 6), pod("early", 6))
    assert times(ledger) == {"behind": (at(3), at(3)), "ahead": (at(3), at(5)), "early": (at(5), None)}


def test_a_pod_that_was_taken_for_gone_and_is_back_counts_once():
    ledger = Ledger(DAY, [usage_record("a", 0, 1)], at(1))
    look(ledger, 3, pod("a", 0))
    assert times(ledger) == {"a": (at(0), None)}
    assert ledger.recent_usages(at(3))["gh1"].week_gpu_hours == 6


def test_a_week_starts_empty_and_an_hour_counts_half_after_the_half_life():
    ledger = Ledger(
        DAY,
        [usage_record("a", 0, 1), usage_record("b", 11, owner="gh2"), usage_record("c", 0, preemptible=True)],
    )
    assert ledger.recent_usages(at(11.5))["gh1"].week_gpu_hours == 2
    assert {owner: each.week_gpu_hours for owner, each in ledger.recent_usages(at(13)).items()} == {
        "gh1": 0,
        "gh2": 2,
    }
    first, later = (ledger.recent_usages(at(hours))["gh1"].recent_gpu_hours for hours in (20, 44))
    assert later == pytest.approx(first / 2)


def test_a_change_during_a_save_is_saved_next():
    ledger = Ledger(DAY)
    look(ledger, 1, pod("a", 0), pod("b", 0))
    under_way = ledger.unsaved()
    look(ledger, 2, pod("a", 0, 2), pod("b", 0))
    ledger.mark_saved(under_way)
    assert times(ledger) == {"a": (at(0), at(2))}


def idle_hours(ledger):
    return [(each.ended_at - each.started_at) / HOUR for each in ledger.unsaved().spells.values()]


def test_idle_time_is_counted_once_and_within_its_record():
    ledger = Ledger(DAY)
    look(ledger, 9, pod("a", 1), pod("cpu", 1, gpus=0))
    for uid in ("a", "a", "cpu", "unknown"):
        ledger.add_idle(uid, 2 * 5 * 3600, at(2))
    ledger.add_idle("a", 2 * 3600, at(3))
    ledger.add_idle("a", 2 * 3600, at(8))
    assert idle_hours(ledger) == [2, 1]


def test_idle_time_that_may_be_stored_is_not_counted_again_after_a_restart():
    ledger = Ledger(DAY, [usage_record("a", 0)], at(4))
    look(ledger, 5, pod("a", 0))
    ledger.add_idle("a", 2 * 5 * 3600, at(5))
    assert idle_hours(ledger) == [1]


def test_samples_that_nearly_touch_make_one_spell_of_their_exact_sum():
    ledger = Ledger(DAY)
    look(ledger, 1, pod("a", 0))
    for sample in range(1, 5):
        ledger.add_idle("a", 2 * 29, at(0) + timedelta(seconds=30 * sample))
    assert idle_hours(ledger) == [pytest.approx(4 * 29 / 3600)]


@pytest.mark.parametrize("last_look", [1, 3])
def test_a_pod_counts_until_it_was_deleted_whenever_the_cache_last_showed_it(last_look):
    ledger, last = Ledger(DAY), pod("a", 0)
    look(ledger, last_look, pod("a", 0))
    last["metadata"]["deletionTimestamp"] = at(2).isoformat()
    ledger.observe({}, [], at(4), {"a": last})
    assert times(ledger) == {"a": (at(0), at(2))}
