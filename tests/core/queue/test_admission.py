import hypothesis
import pytest
from hypothesis import strategies as st

from devpod_spawner.core import names
from devpod_spawner.core.hardware.capacity import Capacity, Quota, read_quotas
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.objects import Load, pod_requests
from devpod_spawner.core.storage.affinity import VolumeAffinity
from devpod_spawner.core.units import GIB
from tests.core.queue.askers import Refuse, Wait, answer, offers
from tests.core.values import GPU, H100, POOL, ZONE, demand, in_zone, load, node, settings

quick = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=60)


def cluster(nodes, loads=(), quotas=(), **given):
    return Capacity(settings(**given), nodes, loads, quotas)


def verdict(gpu, capacity, **rest):
    return answer(demand(gpu, capacity, **rest), capacity)


def offer(capacity, affinities=()):
    return offers(capacity, affinities=affinities)[0]


def test_small_pods_pack_so_that_whole_nodes_stay_free():
    capacity = cluster([node("a"), node("b"), node("c")], [load("b", 3), load("c", 7)])
    assert [verdict(f"h100:{n}", capacity) for n in (1, 2, 8)] == [Pin(("c",)), Pin(("b",)), Pin(("a",))]


def test_free_gpus_on_different_nodes_do_not_add_up():
    capacity = cluster([node("a"), node("b")], [load("a", 6), load("b", 6)])
    waiting = verdict("h100:4", capacity)
    assert isinstance(waiting, Wait)
    assert "not free on one node; the most is 2" in waiting.why.message
    assert (offer(capacity).free, [size.fits for size in offer(capacity).sizes]) == (
        4,
        [True, True, False, False],
    )


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ({"ready": False}, "cordoned or not ready"),
        ({"unschedulable": True}, "cordoned or not ready"),
        ({"taints": [{"key": "amd-dcm", "value": "up", "effect": "NoExecute"}]}, "has the taint amd-dcm"),
    ],
)
def test_a_node_that_takes_no_pod_is_not_counted(trouble, words):
    capacity = cluster([node(**trouble)])
    assert words in verdict("h100", capacity).why.message
    assert (offer(capacity).free, offer(capacity).total) == (0, 0)


def test_the_usual_taints_and_the_operators_own_are_tolerated():
    taints = [
        {"key": GPU, "value": "present", "effect": "NoSchedule"},
        {"key": "sku", "value": "gpu", "effect": "NoSchedule"},
        {"key": "soft", "effect": "PreferNoSchedule"},
        {"key": "hub.jupyter.org/dedicated", "value": "user", "effect": "NoSchedule"},
    ]
    capacity = cluster([node(taints=taints)])
    theirs = Constraints([{"key": "hub.jupyter.org/dedicated", "value": "user"}])
    assert verdict("h100", capacity, constraints=theirs) == Pin(("node",))
    assert isinstance(verdict("h100", capacity), Wait)


def test_the_operators_selector_and_affinity_hold():
    capacity = cluster([node(zone, labels=H100 | {ZONE: zone}) for zone in "ab"])
    assert verdict("h100", capacity, constraints=Constraints(node_selector={ZONE: "b"})) == Pin(("b",))
    assert verdict("h100", capacity, constraints=Constraints(node_terms=in_zone("b"))) == Pin(("b",))


@pytest.mark.parametrize("taken", [{"cpu": 95_000}, {"memory": 990 * GIB}, {"pods": 110}])
def test_a_gpu_with_nothing_beside_it_is_not_free(taken):
    capacity = cluster([node()], [load("node", **taken)])
    assert (offer(capacity).free, offer(capacity).total) == (0, 8)
    assert verdict("h100", capacity).why.reason == "no_free_gpus"


@pytest.mark.parametrize(
    ("metadata", "spec", "phase", "free"),
    [
        ({}, {"nodeName": "node"}, "Running", 0),
        ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, {"nodeName": "node"}, "Running", 0),
        ({"labels": {names.KIND: "pod"}, "annotations": {names.NODE: "node"}}, {}, "Pending", 0),
        ({}, {}, "Pending", 8),
        ({}, {"nodeName": "node"}, "Failed", 8),
        ({}, {"nodeName": "node", "priority": -10}, "Running", 8),
    ],
    ids=["foreign", "terminating", "ours, not yet bound", "foreign, unbound", "ended", "placeholder"],
)
def test_which_pods_hold_gpus(metadata, spec, phase, free):
    containers = [{"resources": {"limits": {GPU: "8"}}}]
    pod = {"metadata": metadata, "spec": {"containers": containers, **spec}, "status": {"phase": phase}}
    capacity = cluster([node()], filter(None, [Load.read(pod, in_our_namespace=True)]))
    assert offer(capacity).free == free
    assert isinstance(verdict("h100", capacity), Pin if free else Wait)


def test_sidecars_add_up_and_other_init_containers_run_alone():
    def cpus(count, **rest):
        return {"resources": {"requests": {"cpu": count}}, **rest}

    spec = {"initContainers": [cpus(1, restartPolicy="Always"), cpus(3)], "containers": [cpus(2)]}
    assert pod_requests(spec) == {"cpu": 4000, "pods": 1}
    assert pod_requests(spec | {"containers": [cpus(5)], "overhead": {"cpu": 1}})["cpu"] == 7000


def test_a_quota_tells_not_now_from_never_and_bounds_what_is_free():
    status = {"hard": {f"requests.{GPU}": "4"}, "used": {f"requests.{GPU}": "3"}}
    quotas = read_quotas({"metadata": {"name": "lab"}, "status": status})
    assert quotas == [Quota("lab", GPU, 4, 3)]
    capacity = cluster([node()], quotas=quotas)
    assert [type(verdict(f"h100:{n}", capacity)) for n in (1, 2, 8)] == [Pin, Wait, Refuse]
    assert (
        f"needs 2 of {GPU}, but the quota lab allows 4 in all and 3"
        in verdict("h100:2", capacity).why.message
    )
    assert offer(capacity).free == 1


def test_an_empty_pool_grows_until_its_limit_is_spoken_for():
    def pool(*waiting):
        loads = [Load(None, {GPU: gpus}, gpu_type="pool") for gpus in waiting]
        return cluster([], loads, gpu_types={"pool": POOL})

    assert verdict("pool:8", pool(8)) == Pin()
    assert isinstance(verdict("pool:8", pool(8, 1)), Wait)
    assert (offer(pool()).can_grow, offer(pool()).sizes[-1].fits) == (True, True)


def test_a_pool_grows_only_where_the_disk_can_follow():
    capacity = cluster([], gpu_types={"pool": POOL | {"node_selector": {ZONE: "b"}}})
    assert verdict("pool", capacity, affinities=[VolumeAffinity("home", in_zone("b"))]) == Pin()
    refused = verdict("pool", capacity, affinities=[VolumeAffinity("home", in_zone("a"))])
    assert isinstance(refused, Refuse)
    assert "The disk home is in the zone a" in refused.why.message


def test_a_disk_in_another_zone_is_named():
    capacity = cluster([node(labels=H100 | {ZONE: "b"})])
    affinities = [VolumeAffinity("home", in_zone("a"))]
    refused = verdict("h100", capacity, affinities=affinities)
    assert isinstance(refused, Refuse)
    assert "The disk home is in the zone a, where there is no H100" in refused.why.message
    assert (offer(capacity, affinities).free, offer(capacity, affinities).sizes[0].fits) == (8, False)


def test_a_disk_in_use_holds_pods_to_its_node():
    capacity = cluster([node("a"), node("b"), node("plain", 0, {})], [load("a", 1), load("b", 6)])

    def using(where):
        return [VolumeAffinity("home", in_use_on=where)]

    for gpu in ("h100", "cpu"):
        assert verdict(gpu, capacity, affinities=using("a")).nodes == ("a",)
    assert (
        "within reach of the disk home (on b)"
        in verdict("h100:4", capacity, affinities=using("b")).why.message
    )
    assert (
        "home attaches to one node at a time"
        in verdict("h100", capacity, affinities=using("plain")).why.message
    )


sizes = st.tuples(st.sampled_from([1, 2, 4, 8]), st.integers(2, 256), st.integers(8, 2048))


@quick
@hypothesis.given(sizes, st.integers(0, 1500), st.integers(0, 4))
def test_one_pod_for_each_gpu_always_fits(size, daemon_cpu, daemon_gib):
    gpus, cpus, gib = size
    nodes = [node(gpus=gpus, allocatable={"cpu": cpus, "memory": f"{gib}Gi"})]
    loads = [load("node", cpu=daemon_cpu, memory=daemon_gib * GIB, daemon=True)]
    for taken in range(gpus):
        capacity = cluster(nodes, loads)
        assert offer(capacity).free == gpus - taken
        assert verdict("h100", capacity) == Pin(("node",))
        loads.append(Load("node", demand("h100", capacity).requests))
    assert offer(cluster(nodes, loads)).free == 0


@quick
@hypothesis.given(st.lists(sizes, min_size=1, max_size=4), st.lists(st.integers(0, 3), max_size=15))
def test_what_is_shown_to_fit_is_admitted_and_no_node_is_overfilled(shapes, picks):
    nodes = [
        node(f"n{n}", g, allocatable={"cpu": c, "memory": f"{m}Gi"}) for n, (g, c, m) in enumerate(shapes)
    ]
    loads = []
    for pick in picks:
        capacity = cluster(nodes, loads)
        shown = offer(capacity)
        size = shown.sizes[pick % len(shown.sizes)]
        wanted = demand(f"h100:{size.count}", capacity)
        decided = answer(wanted, capacity)
        assert size.fits == isinstance(decided, Pin)
        if size.fits:
            assert size.count <= shown.free <= shown.total
            loads.append(Load(decided.nodes[0], wanted.requests))
    for each in nodes:
        for resource, most in each.allocatable.items():
            assert sum(taken.requests[resource] for taken in loads if taken.node == each.name) <= most
