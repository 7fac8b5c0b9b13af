from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from devpod_spawner.core.hardware.capacity import Capacity, Quota
from devpod_spawner.core.hardware.catalog import choose_gpu
from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.objects import Load, reservations
from devpod_spawner.core.storage.affinity import VolumeAffinity
from tests.core.jobs.values import GPU, gpu_node, launch, settings
from tests.core.queue.askers import Refuse, Wait, answer

POOL = {"h100": {"max_nodes": 4, "gpus_per_node": 8, "cpu_per_gpu": 8, "memory_per_gpu": "64Gi"}}


def verdict(count, size, *, nodes="ab", loads=(), quotas=(), **hub):
    capacity = Capacity(settings(**hub), map(gpu_node, nodes), loads, quotas)
    choice = choose_gpu(f"h100:{count}", capacity.catalog, ())
    return answer(Demand(choice, choice.type.requests(count)), capacity, size)


def test_each_rank_gets_a_node_of_its_own_the_fullest_first():
    assert verdict(2, 2, nodes="abc", loads=[Load("c", {GPU: 6})]) == Pin(("c", "a"))


def test_a_job_waits_whole_while_one_of_its_nodes_is_busy():
    waiting = verdict(8, 2, loads=[Load("b", {GPU: 1})])
    assert isinstance(waiting, Wait)
    assert waiting.why.message.startswith("8 × H100 are free on 1 of the 2 nodes that it needs. ")


def test_more_nodes_than_the_cluster_can_have_is_refused():
    refused = verdict(1, 12)
    assert isinstance(refused, Refuse)
    assert "12 nodes with 1 × H100 each, and the cluster has 2" in refused.why.message


@pytest.mark.parametrize(("limit", "used", "kind"), [(16, 0, Pin), (16, 1, Wait), (15, 0, Refuse)])
def test_a_quota_counts_all_the_ranks(limit, used, kind):
    assert isinstance(verdict(8, 2, quotas=[Quota("gpus", GPU, limit, used)]), kind)


@pytest.mark.parametrize(("size", "expected"), [(3, Pin), (4, Wait), (5, Refuse)])
def test_a_pool_grows_only_if_it_can_bring_all_the_nodes(size, expected):
    assert isinstance(verdict(8, size, loads=[Load("a", {GPU: 8})], gpu_types=POOL), expected)


def test_a_job_holds_each_chosen_node_until_a_rank_is_bound_there():
    job = job_manifest(launch(gpu="h100:4", nodes=2), ["a", "b"])
    pending, bound = job["spec"]["template"], {"spec": {"nodeName": "b"}}
    assert Load.read(pending, in_our_namespace=True) is None
    assert [(load.node, load.requests[GPU]) for load in reservations(job, [])] == [("a", 4), ("b", 4)]
    assert [load.node for load in reservations(job, [pending, bound])] == ["a"]


@hypothesis_settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([1, 2, 4, 8]), st.integers(1, 5)), max_size=12))
def test_admitted_jobs_are_whole_and_never_overfill_a_node(jobs):
    loads, held = [], Counter()
    for count, size in jobs:
        result = verdict(count, size, nodes="abcd", loads=loads)
        assert isinstance(result, Pin) == (sum(held[node] + count <= 8 for node in "abcd") >= size)
        if isinstance(result, Pin):
            assert len(set(result.nodes)) == size
            loads += [Load(node, {GPU: count}) for node in result.nodes]
            held.update(dict.fromkeys(result.nodes, count))
    assert max(held.values(), default=0) <= 8


ON_A = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["a"]}]}]


@pytest.mark.parametrize("affinity", [VolumeAffinity("home", in_use_on="a"), VolumeAffinity("home", ON_A)])
def test_work_without_gpus_follows_its_disk_onto_a_tainted_gpu_node(affinity):
    taint = {"key": GPU, "value": "present", "effect": "NoSchedule"}
    node = replace(gpu_node("a"), taints=(taint,), labels={"kubernetes.io/hostname": "a"})
    capacity = Capacity(settings(), [node], [])
    place = answer(Demand(None, {}, affinities=[affinity]), capacity)
    spec = job_manifest(launch(), place.nodes, place.tolerations)["spec"]["template"]["spec"]
    assert (place.nodes, node.blocking_taint(spec["tolerations"])) == (("a",), None)
    assert answer(Demand(None, {}), capacity) == Pin()
