"""What the queue promises, over random clusters and histories."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue.items import NEVER
from devpod_spawner.core.queue.planner import make_plan
from devpod_spawner.core.queue.timelines.timeline import Timeline
from tests.core.queue.world import GRACE, HOUR, World
from tests.core.values import B200, load, node

# Shrinking a history takes minutes.
seeded = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)

GROUPS = {"ada": ["vision"], "bob": ["vision"], "cy": ["staff"], "di": []}
QUOTAS = {
    "default": {"gpus": 12, "pod_gpus": 4, "pods": 2},
    "users": {"di": {"gpus_by_type": {"h100": 8}, "weekly_gpu_hours": 120}},
    "groups": {"vision": {"gpus": 16}},
}
CLASSES = {"classes": {"urgent": {"priority": 10, "on_request": True}}, "hold_after": "2h"}

hours = st.sampled_from([0.25, 1, 3, 8, 24])
plain = {
    "owner": st.sampled_from(list(GROUPS)),
    "gpus": st.sampled_from([1, 1, 2, 4, 8]),
    "hours": hours,
    "runs": st.none() | hours,
}
requests = st.one_of(
    st.fixed_dictionaries(plain | {"kind": st.just("pod")}),
    st.fixed_dictionaries(
        plain | {"nodes": st.integers(1, 3), "priority": st.sampled_from([None, "urgent"])}
    ),
    st.fixed_dictionaries(plain | {"requests": st.just({"cpu": 50_000})}),
    st.fixed_dictionaries(plain | {"preemptible": st.just(True), "nodes": st.integers(1, 2)}),
    st.fixed_dictionaries(plain | {"in_hours": hours, "nodes": st.integers(1, 2)}),
    st.fixed_dictionaries(
        plain
        | {"owner": st.sampled_from(["ada", "cy"]), "gpu_type": st.sampled_from(["h100,b200", "b200,h100"])},
        optional={"min_hours": hours},
    ),
    st.fixed_dictionaries(plain | {"min_hours": hours, "nodes": st.integers(1, 2)}),
)
events = st.one_of(
    st.tuples(st.just("submit"), requests),
    st.tuples(st.just("submit"), requests),
    st.tuples(st.just("wait"), st.sampled_from([0.1, 1, 2.5])),
    st.tuples(st.just("extend"), st.tuples(st.integers(0, 20), hours)),
)
histories = st.lists(events, min_size=15, max_size=40)


@st.composite
def worlds(draw):
    sizes = draw(st.lists(st.sampled_from([4, 8, 8]), min_size=1, max_size=4))
    return World(
        *sizes,
        8,
        node("a", 8, B200),
        groups=GROUPS,
        queue=CLASSES,
        quotas=draw(st.sampled_from([{}, QUOTAS])),
    )


def play(world, history, after_each):
    has_two_types = "b200" in world.cluster_state().capacity.catalog
    for what, detail in history:
        with suppress(Refusal):
            if what == "submit":
                world.submit(**detail if has_two_types else detail | {"gpu_type": "h100"})
            elif what == "extend" and (live := [k for k, r in world.running.items() if is_live(world, r)]):
                world.extend(live[detail[0] % len(live)], detail[1])
        world.run_for(detail if what == "wait" else 0, after_each)
    world.run_for(24 * 400 if world.waiting else 0, lambda: world.plan.placements and after_each())


def is_live(world, run):
    return not run.allocation.stopping and run.allocation.expires_at.timestamp() > world.now


@seeded
@given(worlds(), histories, st.integers(0, 3))
def test_never_over_capacity_or_quota_and_never_part_of_a_gang(world, history, foreign_gpus):
    world.foreign = [load("n0", foreign_gpus, cpu=8000)]

    def check():
        used = {node.name: Counter() for node in world.nodes}
        for each in world.cluster_state().capacity.loads:
            used[each.node].update(each.requests)
        for host in world.nodes:
            assert all(amount <= host.allocatable[resource] for resource, amount in used[host.name].items())
        for run in world.running.values():
            assert len(set(run.allocation.nodes)) == run.item.request.nodes
        if world.settings.quotas.groups:
            held = [run.allocation for run in world.running.values() if not run.allocation.preemptible]
            assert sum(each.gpus for each in held if each.owner in ("ada", "bob")) <= 16
            for owner in GROUPS:
                pods = [each.gpus for each in held if each.owner == owner and each.kind == "pod"]
                assert sum(each.gpus for each in held if each.owner == owner) <= (8 if owner == "di" else 12)
                assert sum(pods) <= 4
                assert len(pods) <= 2
            # Grace periods are charged, but are not set aside beforehand.
            over = sum(key.startswith("di") for key in world.started) * 8 * GRACE / HOUR
            assert "di" not in world.recent_usages or world.recent_usages["di"].week_gpu_hours <= 120 + over

    play(world, history, check)


@seeded
@given(worlds(), histories)
def test_bookings_and_held_starts_are_kept_and_only_preemptible_jobs_are_preempted(world, history):
    promised, booked = {}, {}

    def grace():
        """A start that has come forward must let the preemptible jobs in its way end."""
        return GRACE * len(world.preempted)

    def note():
        for key, placement in world.plan.placements.items():
            if placement.item.request.at:
                booked[key] = placement.item.request.at.timestamp()
            elif placement.reservation:
                promised[key] = min(placement.start, promised.get(key, NEVER))
                assert placement.start <= promised[key] + grace()
        assert all(world.running[key].allocation.preemptible for key in world.plan.victims)

    play(world, history, note)
    assert not world.waiting
    assert all(world.started[key] <= start + grace() for key, start in promised.items())
    assert all(world.started[key] == at for key, at in booked.items())


@seeded
@given(worlds(), histories, st.lists(st.fixed_dictionaries(plain), min_size=1, max_size=6))
def test_backfill_makes_no_estimate_later(world, history, latecomers):
    for what, detail in history:
        if what == "submit" and not detail.get("preemptible"):
            with suppress(Refusal):
                world.submit(**detail)
            world.run_for(0.01)
    world.step()
    # One that waits for its owner's quota goes last, so nothing is promised to it until its start is held.
    estimates = {key: p.start for key, p in world.plan.placements.items() if p.reservation or not p.limited}
    for number, request in enumerate(latecomers):
        with suppress(Refusal):
            key = world.submit(**request | {"owner": f"late{number}"})
            world.waiting[key] = replace(world.waiting[key], moved=-1)
        for _ in range(2):  # it starts, and is then seen as running
            world.step()
            assert all(p.start <= estimates.get(key, NEVER) for key, p in world.plan.placements.items())


@settings(seeded, max_examples=15)
@given(st.integers(1, 3), st.lists(st.fixed_dictionaries(plain), min_size=3, max_size=8))
def test_a_large_request_does_not_starve_behind_endless_urgent_ones(nodes, stream):
    world = World(8, 8, 8, groups=GROUPS, queue=CLASSES)
    large, deadline = None, NEVER
    while large not in world.started:
        while len(world.waiting) < 6:
            stream.append(stream.pop(0))
            world.submit(**stream[0], priority="urgent")
            world.step()
        large = large or world.submit("eve", 8, nodes=nodes)
        world.run_for(2)
        if large in world.waiting:
            assert world.view(large).held
            deadline = min(deadline, world.plan.placements[large].start)
            assert world.now <= deadline
    assert world.started[large] <= deadline


@seeded
@given(worlds(), st.lists(requests, min_size=5, max_size=20))
def test_a_restart_keeps_every_promise(world, submitted):
    for request in submitted:
        with suppress(Refusal):
            world.submit(**request)
        world.run_for(0.5)
    before = world.step()
    after = make_plan(world.cluster_state(), list(world.waiting.values()))
    assert all(
        p.start <= before.placements[key].start for key, p in after.placements.items() if p.item.reservation
    )


small = st.integers(0, 12)


@given(st.lists(st.tuples(small, small, small), max_size=8), small, st.integers(1, 12), small)
@seeded
def test_a_timeline_agrees_with_counting_each_second(taken, start, span, amount):
    timeline = Timeline(12)
    for begin, length, size in taken:
        timeline.take(begin, begin + length, size)

    def free(second):
        return 12 - sum(size for begin, length, size in taken if begin <= second < begin + length)

    fits = (t for t in range(start, 40) if all(free(second) >= amount for second in range(t, t + span)))
    assert timeline.earliest(start, span, amount) == next(fits)
    short = (second for second in range(start, 40) if free(second) < amount)
    assert timeline.free_until(start, amount) == next(short, NEVER)
