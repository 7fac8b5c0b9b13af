"""Everyone who asks whether a request fits gets the plan's answer."""

import random

import pytest

from devpod_spawner.core.doctor.probes import place_probe
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.architectures import ARCH
from devpod_spawner.core.hardware.capacity import Quota
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.images.builds import BuildNeeds, settle_build
from devpod_spawner.core.images.choice import resolve_image
from devpod_spawner.core.manifests.doctor import gpu_probe_manifest
from devpod_spawner.core.queue.availability import availability
from devpod_spawner.core.queue.explain import Explainer
from devpod_spawner.core.queue.fit import Fit, QueueCache
from devpod_spawner.core.queue.planner import make_plan
from devpod_spawner.core.users.people import Person
from tests.core.queue.world import World
from tests.core.values import GPU, H100, POOL, claim, demand, node

BEHIND = "What is free is kept for a booking or a request ahead of it."


def fit_for(world, owner, claims=()):
    return Fit(world.cluster_state(), QueueCache(world.plan), Person(owner, owner), claims)


def picker(world, owner, claims=()):
    [offer] = availability(fit_for(world, owner, claims), Constraints())
    return {size.count: size for size in offer.sizes}


def dry_run(world, owner, gpus, hours=8, **request):
    """Whether it would start now, and what it is told. Starts, jobs and forecasts all ask in this way."""
    key = world.submit(owner, gpus, hours, **request)
    plan = make_plan(world.cluster_state(), list(world.waiting.values()), world.plan)
    del world.waiting[key]
    return plan.placements[key].is_ready, Explainer(plan.cluster_state).why(plan.placements[key]).message


def would_start(world, owner, gpus, hours, nodes):
    fit = fit_for(world, owner)
    return bool(fit.slots_now([demand(f"h100:{gpus}", fit.capacity)], nodes, "job", f"{hours}h")[0])


def probe(world):
    cluster_state = world.cluster_state()
    gpu = cluster_state.capacity.catalog["h100"]
    spec = gpu_probe_manifest({"metadata": {"name": "doctor", "uid": "1"}}, world.settings, {}, gpu)["spec"]
    found = place_probe(gpu, spec, cluster_state, list(world.waiting.values()))
    return getattr(found, "reason", found)


def test_idle_gpus_that_are_booked_fit_for_nobody_who_would_delay_the_booking():
    world = World(8, 8)
    world.submit("bob", 8, nodes=2, in_hours=2)
    world.step()
    for count, size in picker(world, "ada").items():
        assert (size.fits, size.can_wait, size.why_not) == (False, True, BEHIND)
        for kind, nodes in (("pod", 1), ("pod", 2), ("job", 1), ("job", 2)):
            assert dry_run(world, "ada", count, kind=kind, nodes=nodes) == (False, BEHIND)
            assert dry_run(world, "ada", count, 1, kind=kind, nodes=nodes)[0]
            assert [would_start(world, "ada", count, hours, nodes) for hours in (8, 1)] == [False, True]
    assert probe(world) == "n0"
    world.run_for(1.99)
    assert probe(world) == "no_free_gpus"


def test_what_a_booking_leaves_still_fits():
    world = World(8)
    world.submit("bob", 4, in_hours=0.01)
    world.step()
    assert [size.fits for size in picker(world, "ada").values()] == [True, True, True, False]
    assert [dry_run(world, "ada", count)[0] for count in (1, 2, 4, 8)] == [True, True, True, False]
    assert probe(world) == "n0"


def test_of_an_image_for_each_architecture_the_one_whose_nodes_are_not_booked_is_taken():
    images = {"each": {"per_architecture": {"amd64": "t:x86", "arm64": "t:arm"}}}
    world = World(*(node(arch, labels=H100 | {ARCH: arch}) for arch in ("amd64", "arm64")), images=images)
    world.submit("bob", 8, in_hours=2, node_selector={ARCH: "amd64"})
    world.step()
    fit, image = fit_for(world, "ada"), resolve_image("each", world.settings, "", ())
    wanted = demand("h100", fit.capacity)
    assert settle_build(image, wanted, fit).image == "t:arm"
    assert settle_build(image, wanted, fit, BuildNeeds(duration="1h")).image == "t:x86"


def test_gpus_that_are_kept_for_a_waiting_request_fit_only_for_those_who_would_go_ahead_of_it():
    world = World(8)
    world.start("bob", 4, 2)
    world.start("cy", 2, 3)
    world.submit("bob", 8)
    world.step()
    assert [picker(world, owner)[1].fits for owner in ("ada", "bob")] == [True, False]
    assert [dry_run(world, owner, 1)[0] for owner in ("ada", "bob")] == [True, False]


def test_a_request_that_has_started_since_the_last_plan_counts_once():
    world = World(8)
    world.start("bob", 4)
    assert picker(world, "bob")[4].fits


def test_among_many_nodes_the_one_that_is_not_booked_is_found():
    world = World(*[8] * 40)
    world.submit("bob", 8, 1, nodes=39, in_hours=2)
    world.step()
    assert picker(world, "ada")[8].fits
    world.submit("cy", 4, 1, in_hours=2)
    world.step()
    assert [size.fits for size in picker(world, "ada").values()] == [True, True, True, False]


def busy_world(chance):
    """Pods, jobs, bookings and held starts of four people, on fixed nodes or in a pool that can grow."""
    given = {"gpu_types": {"h100": POOL | {"max_nodes": 4}}} if chance.random() < 0.3 else {}
    given["queue"] = {"hold_after": "2h"} if chance.random() < 0.5 else {}
    world = World(*chance.choices([4, 8, 8], k=chance.choice([1, 2, 3, 3, 20])), 8, **given)
    world.claims = {"home": claim("home", mode="ReadWriteOnce")}
    if chance.random() < 0.2:
        world.resource_quotas = [Quota("lab", GPU, chance.choice([4, 12]), 0)]
    for _ in range(chance.randint(2, 10)):
        owner, gpus, hours = chance.choice("abcd"), chance.choice([1, 2, 4, 8]), chance.choice([1, 3, 12])
        kinds = [{}, {"in_hours": chance.choice([1, 6, 10])}, {"preemptible": True}, {"claims": ["home"]}]
        more = chance.choices(kinds, [4, 4, 1, 1])[0]
        nodes = 1 if "claims" in more else chance.choice([1, 1, 2, len(world.nodes)])
        try:
            world.submit(owner, gpus, hours, nodes=nodes, **more)
        except Refusal:
            continue
        world.run_for(chance.choice([0, 0, 0.5, 2]))
        world.step()
        yield world


@pytest.mark.parametrize("seed", [*range(25), 57, 122, 246])
def test_the_picker_and_the_plan_agree(seed):
    chance = random.Random(seed)
    for world in busy_world(chance):
        owner, claims = chance.choice("abcde"), chance.choice([[], [], ["home"]])
        for count, size in picker(world, owner, claims).items():
            try:
                starts, message = dry_run(world, owner, count, kind="pod", claims=claims)
            except Refusal as refusal:
                starts, message = None, refusal.message
            assert (size.fits, size.can_wait) == (starts is True, starts is False)
            assert starts or message.startswith((size.why_not, "A preemptible job"))
        if not world.resource_quotas:
            hours = chance.choice([1, 5, 24])
            assert would_start(world, owner, 4, hours, 2) == dry_run(world, owner, 4, hours, nodes=2)[0]
