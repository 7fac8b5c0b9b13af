"""What admins and users are told of maintenance, reservations and drains."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.admin import windows as words
from devpod_spawner.core.admin.timeline import window_bars
from devpod_spawner.core.pods.drains import why_drained
from devpod_spawner.core.queue.window_effects import effects_of
from tests.core.queue.windows import close, own, reserve
from tests.core.queue.world import World, refusal
from tests.core.values import NOON, node

WARNINGS = [timedelta(minutes=30), timedelta(minutes=5)]
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]}


def test_a_stop_is_announced_at_once_and_three_more_times_and_a_sweep_only_as_one():
    world = World(8)
    pod, *trials = (
        world.start("ada", 0, None, kind="pod"),
        *(world.start("bob", 1, 24, sweep="s") for _ in "ab"),
    )
    window = close(world, "n0", in_hours=72)

    def warnings(key):
        moments = (window.start - timedelta(minutes=left) for left in range(72 * 60, 0, -2))
        drafts = (words.stop_warning(window, world.running[key].allocation, WARNINGS, at) for at in moments)
        return {draft.once: draft.message for draft in drafts}

    assert len(warnings(pod)) == 4
    assert set(warnings(pod).values()) == {
        f"Your pod {pod} will be stopped for maintenance at 2026-03-04 11:59 UTC. Its node n0 has maintenance "
        "from 2026-03-04 12:00 UTC to 2026-03-04 14:00 UTC (planned). Save your work before then. Your disks stay."
    }
    assert warnings(trials[0]) == warnings(trials[1])


def test_work_that_starts_across_a_window_says_so_from_its_start():
    world = World(8)
    close(world, "n0", in_hours=4)
    keys = (
        world.start("ada", 0, None, kind="pod"),
        world.start("bo", 1, preemptible=True),
        world.start("cy", 1, 1),
    )
    (pod, job, brief), windows = (
        (world.running[key].allocation for key in keys),
        world.cluster_state().windows,
    )
    for each, advice in ((pod, "Save your work"), (job, "Save checkpoints")):
        [notice] = words.notices_in_view(windows, each)
        assert notice.startswith("It will be stopped for maintenance at 2026-03-01 15:59 UTC.")
        assert advice in notice
    gated, preparation = replace(brief, expires_at=None, has_begun=False), replace(job, name="bo1-prepare")
    assert not any(words.notices_in_view(windows, each) for each in (brief, gated, preparation, None))
    heard = [words.can_hear(replace(pod, pods=[{"status": {"phase": x}}])) for x in ("Pending", "Running")]
    assert heard == [False, True]


def test_members_and_those_whose_booking_is_late_are_told():
    world = World(8, groups={"vic": ["vision"], "cy": []})
    booking = world.submit("ada", 8, 2, in_hours=2)
    window, state = own(world, "vision", "n0", hours=6), world.cluster_state()
    effects = effects_of(window, [*world.waiting.values()], state)
    told = {
        each.owner: each.message for each in words.notices_of_adding(window, effects, world.people.values())
    }
    assert told.keys() == {"ada", "vic"}
    assert told["ada"].startswith(f"Your booked job {booking} will start late, at 2026-03-01 18:00 UTC.")
    assert told["vic"].startswith("Your group vision has n0 from 2026-03-01 12:00 UTC to")


def test_each_window_has_a_bar_with_its_gpus():
    world = World(8, 8, node("plain", 0, {}))
    windows = [
        reserve(world, "class", 11, in_hours=5),
        close(world, "n0", "n1", in_hours=1),
        close(world, "plain", in_hours=1),
    ]
    bars = window_bars(windows, world.cluster_state().capacity)
    assert [(bar.kind, bar.owner, bar.gpus) for bar in bars] == [
        ("reservation", "class", 11),
        ("maintenance", "", 16),
        ("maintenance", "", 0),
    ]


@pytest.mark.parametrize(
    ("nodes", "asked", "said"),
    [
        (["n00"], {}, "no_such_node: There is no node 'n00'. Did you mean"),
        (["plain"], {}, "bad_request: The node plain has no GPUs"),
        ([], {}, "bad_request: Give either"),
        (["n0"], {"gpu": "h100:2", "hours": 1}, "bad_request: Give either"),
        ([], {"gpu": "h100:2"}, "bad_request: Say how long"),
        ([], {"gpu": "h100", "hours": 1}, "bad_gpu_count"),
        ([], {"gpu": "h100:0", "hours": 1}, "bad_gpu_count"),
        ([], {"gpu": "h10:2", "hours": 1}, "no_such_gpu_type"),
        ([], {"gpu": "h100:9", "hours": 1}, "more_than_the_cluster: The cluster has 8"),
        (["n0"], {"in_hours": -1}, "bad_time"),
        (["n0"], {"in_hours": 24 * 800}, "bad_time"),
    ],
)
def test_a_bad_reservation_is_refused_with_its_cause(nodes, asked, said):
    assert refusal(own, World(8, node("plain", 0, {})), "class", *nodes, **asked).startswith(said)


def test_a_drain_is_told_from_a_deletion():
    world = World(8)
    pod = {"metadata": {"deletionTimestamp": NOON.isoformat()}, "spec": {"nodeName": "n0"}, "status": {}}

    def why(pod, **changes):
        return why_drained(
            pod, {"n0": replace(world.nodes[0], **changes)}, world.cluster_state().windows, NOON
        )

    close(world, "n0", in_hours=24 * 7)
    assert why(pod) is None
    assert why(pod | {"metadata": {}}, in_service=False) is None
    assert why(pod | {"status": EVICTED}) == why(pod, in_service=False) == "Its node n0 was drained."
    assert why(pod, in_service=False, down_since=NOON) == "Its node n0 was lost."
    close(world, "n0", in_hours=1)
    assert why(pod | {"status": EVICTED}).endswith("to 2026-03-01 15:00 UTC (planned).")
