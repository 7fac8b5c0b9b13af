"""What the cache keeps up change by change must equal what is worked out from nothing."""

import copy
import random
from types import SimpleNamespace

import pytest

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.interning import Interner
from devpod_spawner.core import names
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.demand import Demand, usual_requests
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.queue.fit import QueueCache
from devpod_spawner.core.storage.affinity import VolumeAffinity
from devpod_spawner.core.storage.disks import plan_disks
from tests.core.queue.askers import Wait, answer, offers
from tests.core.values import ADA, GPU, H100, NOON, ZONE, claim, in_zone, settings, z2jh_home

NODES = ("a", "b", "c")
TIES = ([], [VolumeAffinity("home", in_zone("a"))], [VolumeAffinity("home", in_use_on="b")])


def empty_cache(**given):
    return Cluster(SimpleNamespace(namespace="hub", path=lambda *_, **__: ""), settings(**given))


def metadata(name, labels=(), **rest):
    usual = {"name": name, "uid": name, "namespace": "hub", "creationTimestamp": NOON.isoformat()}
    return usual | {"labels": dict(labels), **rest}


def some_node(chance):
    name, ready = chance.choice(NODES), {"type": "Ready", "status": str(chance.random() < 0.8)}
    amounts = {"cpu": "96", "memory": "1000Gi", "pods": "110", GPU: chance.choice([4, 8])}
    return {
        "metadata": {"name": name, "labels": H100 | {ZONE: name}},
        "status": {"allocatable": amounts, "conditions": [ready]},
    }


def some_spec(chance):
    volume = {"persistentVolumeClaim": {"claimName": chance.choice("xy")}}
    limits = {GPU: chance.choice([0, 1, 2]), "cpu": chance.choice([1, 30])}
    return {"containers": [{"resources": {"limits": limits}}], "volumes": [volume]}


def of_job(number):
    return {names.KIND: "job", names.OWNER: "gh2", names.LAUNCH: f"job{number}", names.JOB: str(number)}


def some_pod(chance):
    number, ours = chance.randrange(3), {names.KIND: "pod", names.OWNER: "gh1", names.GPU_TYPE: "h100"}
    about = chance.choice(
        [
            metadata(f"pod{number}", ours),
            metadata(f"peer{number}", ours | {names.HEAD: "pod0"}),
            metadata(f"rank{number}", of_job(number % 2)),
            metadata(f"daemon{number}", namespace="other", ownerReferences=[{"kind": "DaemonSet"}]),
        ]
    )
    spec = some_spec(chance) | {"nodeName": chance.choice([*NODES, None])}
    return {
        "metadata": about,
        "spec": spec,
        "status": {"phase": chance.choice(["Running", "Running", "Failed"])},
    }


def some_job(chance):
    number = chance.randrange(2)
    template = {
        "metadata": metadata("", of_job(number), annotations={names.NODE: "a,b"}),
        "spec": some_spec(chance),
    }
    ending = {"type": "Failed", "status": str(chance.random() < 0.3)}
    return {
        "metadata": metadata(f"job{number}"),
        "spec": {"completions": 2, "template": template},
        "status": {"conditions": [ending]},
    }


def histories(seed):
    """The cache after each of many changes, and all that is then in the cluster."""
    chance, cache, present = random.Random(seed), empty_cache(), {}
    for _ in range(60):
        watch, make = chance.choice([("nodes", some_node), ("jobs", some_job), *[("_pods", some_pod)] * 3])
        obj, change = make(chance), chance.choice(["MODIFIED", "MODIFIED", "DELETED"])
        present[watch, obj["metadata"]["name"]] = None if change == "DELETED" else obj
        getattr(cache, watch)._apply(change, copy.deepcopy(obj))
        if chance.random() < 0.5:
            yield cache, present


def figures(capacity):
    free = {
        (n.name, resource): capacity.free(n, resource) for n in capacity.nodes for resource in n.allocatable
    }
    return (
        free,
        capacity.catalog,
        sorted(map(repr, capacity.loads_on(None))),
        set(capacity.node_using),
        sorted(map(repr, capacity.loads)),
    )


def allocations_of(cache):
    return {
        key: (each.kind, each.nodes, each.gpus, each.stopping, sorted(map(repr, each.pods)))
        for key, each in cache.allocations().items()
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_changes_leaves_no_trace(seed):
    earlier = []
    for cache, present in histories(seed):
        fresh = empty_cache()
        for (watch, _), obj in present.items():
            if obj:
                getattr(fresh, watch)._apply("ADDED", copy.deepcopy(obj))
        capacity = cache.capacity()
        assert allocations_of(cache) == allocations_of(fresh)
        assert figures(capacity) == figures(Capacity(settings(), capacity.nodes, fresh.capacity().loads))
        for name, node in capacity.node_using.items():
            assert any(load.node == node and name in load.claims for load in capacity.loads)
        earlier.append((capacity, figures(capacity)))
    assert all(figures(capacity) == then for capacity, then in earlier)


@pytest.mark.parametrize("seed", range(5))
def test_the_gpus_on_show_are_those_that_would_be_admitted(seed):
    kept = QueueCache()
    for cache, _ in histories(seed):
        capacity = cache.capacity()
        for affinities, offer in (
            (some, each) for some in TIES for each in offers(capacity, None, some, kept)
        ):
            gpu = capacity.catalog[offer.name]
            assert offer.free == sum(capacity.obtainable(gpu, node) for node in gpu.nodes if node.in_service)
            for size in offer.sizes:
                choice = GpuChoice(gpu, size.count)
                verdict = answer(Demand(choice, usual_requests(choice), affinities=affinities), capacity)
                assert (size.fits, size.can_wait) == (isinstance(verdict, Pin), isinstance(verdict, Wait))
                assert size.fits or verdict.why.message.startswith(size.why_not.rstrip("."))


def test_a_change_leaves_other_holdings_and_the_catalog_as_they_were():
    chance, cache = random.Random(0), empty_cache()
    labels = {names.KIND: "pod", names.OWNER: "gh1"}
    pods = [{"metadata": metadata(name, labels), "spec": some_spec(chance)} for name in "pq"]
    cache.nodes._apply("ADDED", some_node(chance))
    cache._pods._apply("ADDED", pods[0])
    allocation, catalog = cache.allocations()["p"], cache.capacity().catalog
    cache._pods._apply("ADDED", pods[1])
    assert cache.allocations()["p"] is allocation
    assert cache.capacity().catalog is catalog


def test_an_owners_disks_are_planned_without_other_peoples():
    cache = empty_cache(volumes={"lab": {"claim": "lab"}})
    theirs = {names.OWNER: "gh2", names.DISK: "data"}
    for each in (
        z2jh_home("claim-ada", "ada"),
        claim("devpod-data-gh1.2", labels={names.OWNER: "gh1", names.DISK: "data"}),
        *(claim(name, labels=theirs) for name in ("lab", "devpod-cache-gh1", "devpod-data-gh2")),
    ):
        cache.claims._apply("ADDED", each)
    some, everyones = cache.claims_for(ADA.owner), cache.claims.items
    assert everyones.keys() - some.keys() == {"devpod-data-gh2"}
    assert plan_disks(cache._settings, ADA, "", some, ()) == plan_disks(
        cache._settings, ADA, "", everyones, ()
    )


def test_objects_share_their_equal_parts_and_stay_equal():
    share, chance = Interner(), random.Random(0)
    for pod in (some_pod(chance) for _ in range(50)):
        assert share(copy.deepcopy(pod)) == pod
    first, second = (share({"name": name, "env": [{"a": [1]}, {"b": name}]}) for name in "xy")
    assert second["env"][0] is first["env"][0]
