"""Dev pods of several nodes: their manifests, their one allocation, and what counts as a lost node."""

import copy
import json
from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.manifests import multi_node as manifests
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest, node_port_manifest
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Load, chosen_nodes, labels_of, name_of, pod_requests
from devpod_spawner.core.pods import multi_node
from devpod_spawner.core.queue.allocations import multi_node_allocation
from devpod_spawner.core.settings.hardware import MultiNodeSettings
from devpod_spawner.core.storage.disks import plan_disks
from devpod_spawner.core.usage.pod_times import opened
from tests.core.values import ADA, GPU, NOON, claim, node, settings

GROUP = "devpod-group-0a1b2c3d"
END = NOON + timedelta(hours=8)
TIMEOUT = timedelta(minutes=1)
KEYS = manifests.PeerKeys("the private key", "ssh-ed25519 group", "ssh-ed25519 host")


def planned(gpu="h100:2", nodes=("a", "b", "c"), *, size=3, main=(), spec=(), **ours):
    chosen = settings(**ours)
    choice = choose_gpu(gpu, build_catalog(chosen, [node()], []), ())
    workload = Workload(chosen, ADA, choice, "torch:1", plan_disks(chosen, ADA, "", {}, ()))
    base = {
        "metadata": {"name": "jupyter-ada", "annotations": {names.HUB_SERVER: "train"}},
        "spec": {"containers": [{"name": "notebook", **dict(main)}], **dict(spec)},
    }
    single = dev_pod_manifest(base, workload, server="train", ticket_key="key", expires_at=END, backstop=99)
    return manifests.MultiNodePod(GROUP, size, "lab", single, workload, Pin(nodes))


def made(group):
    head = manifests.head_manifest(group)
    head["metadata"]["uid"] = "uid-0"
    return [head, *manifests.peer_manifests(group, head)]


def running(lost=()):
    pods = made(planned())
    for rank, pod in enumerate(pods):
        pod["metadata"] |= {"uid": f"uid-{rank}", "creationTimestamp": timestamp(NOON)}
        pod["spec"]["nodeName"] = "abc"[rank]
        pod["status"] = {
            "phase": "Running",
            "containerStatuses": [{"name": "notebook", "state": {"running": {}}}],
        }
    pods[0]["metadata"]["annotations"][names.LOST_RANKS] = json.dumps(dict(lost))
    return pods


def deleted(pod):
    return pod | {
        "metadata": pod["metadata"] | {"deletionTimestamp": timestamp(NOON + timedelta(seconds=30))}
    }


def env(container):
    return {each["name"]: each.get("value") for each in container["env"]}


def main(pod):
    return main_container(pod)


def test_each_rank_has_its_own_node_and_name_and_the_same_size_disks_and_deadlines():
    group = planned()
    before, pods = copy.deepcopy(group.single), made(group)
    assert group.single == before
    assert list(map(name_of, pods)) == ["jupyter-ada", f"{GROUP}-1", f"{GROUP}-2"]
    assert list(map(chosen_nodes, pods)) == [["a"], ["b"], ["c"]]
    for rank, pod in enumerate(pods):
        spec = pod["spec"]
        assert (spec["hostname"], spec["subdomain"]) == (f"rank-{rank}", GROUP)
        assert spec["dnsConfig"]["searches"] == [f"{GROUP}.lab.svc.cluster.local"]
        assert pod_requests(spec) == pod_requests(before["spec"])
        assert spec["volumes"] == pods[0]["spec"]["volumes"]
        assert (pod["metadata"]["annotations"][names.EXPIRES_AT], spec["activeDeadlineSeconds"]) == (
            timestamp(END),
            99,
        )


@pytest.mark.parametrize(("gpu", "nodes"), [("h100", ()), ("cpu", ()), ("cpu", ("a",))])
def test_where_the_scheduler_chooses_it_must_keep_them_apart(gpu, nodes):
    for pod in made(planned(gpu, nodes)):
        assert chosen_nodes(pod) == []
        assert pod["spec"]["affinity"]["podAntiAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ] == [
            {"labelSelector": {"matchLabels": {names.PEERS: GROUP}}, "topologyKey": "kubernetes.io/hostname"}
        ]


def test_ranks_get_a_jobs_variables_and_the_operator_may_change_only_the_defaults():
    given = [{"name": "NCCL_DEBUG", "value": "INFO"}, {"name": "NODE_RANK", "value": "7"}]
    variables = env(main(made(planned(main={"env": given}))[2]))
    layout = {
        "NNODES": "3",
        "NODE_RANK": "2",
        "NPROC_PER_NODE": "2",
        "MASTER_ADDR": f"rank-0.{GROUP}",
        "MASTER_PORT": "29500",
    }
    assert variables.items() >= (layout | {f"PET_{name}": value for name, value in layout.items()}).items()
    assert (variables["NCCL_DEBUG"], variables["DEVPOD_PEERS"]) == ("INFO", f"rank-{{rank}}.{GROUP}")


def test_every_rank_gets_the_fabric_and_a_growing_pool_keeps_them_in_one_domain():
    fabric = {"devices": {"example.com/nic": 8}, "env": {"NCCL_DEBUG": "INFO"}, "topology_key": "rack"}
    group = planned(gpu_types={"h100": {"fabric": fabric}})
    for pod in made(replace(group, place=Pin((), node_selector={"rack": "r1"}))):
        spec = pod["spec"]
        assert (pod_requests(spec)["example.com/nic"], env(main(pod))["NCCL_DEBUG"]) == (2, "INFO")
        assert spec["nodeSelector"] == {"rack": "r1"}
        assert spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] == [
            {"labelSelector": {"matchLabels": {names.PEERS: GROUP}}, "topologyKey": "rack"}
        ]


def test_only_the_head_runs_jupyter_and_takes_a_node_port():
    probe = {"readinessProbe": {"tcpSocket": {"port": 8888}}}
    head, peer, _ = made(planned(main=probe, ssh={"image": "sshd:1", "node_port": True}))
    assert main(head)["args"][-1] == "jupyterhub-singleuser"
    assert main(peer)["args"][-2:] == ["sleep", "infinity"]
    assert "readinessProbe" in main(head).keys() - main(peer).keys()
    assert not node_port_manifest(head)["spec"]["selector"].items() <= labels_of(peer).items()
    assert names.NODE_PORT not in peer["metadata"]["annotations"]
    binds = [env(pod["spec"]["containers"][0])["DEVPOD_SSH_BIND"] for pod in (head, peer)]
    assert binds == ["0.0.0.0", "127.0.0.1"]


def test_the_head_owns_all_the_rest_and_only_the_secret_holds_the_key():
    group = planned()
    head, *peers = made(group)
    secret, *shared = manifests.shared_manifests(group, head, KEYS)
    for each in (secret, *shared, *peers):
        assert [(o["name"], o["uid"]) for o in each["metadata"]["ownerReferences"]] == [
            ("jupyter-ada", "uid-0")
        ]
    assert secret["stringData"]["authorized_keys"] == KEYS.public
    assert KEYS.private not in repr([head, peers, shared, KEYS])


def test_no_pod_may_go_to_its_node_until_its_gate_is_taken_and_an_operators_gate_stays():
    for pod in made(planned()):
        assert pod["spec"]["schedulingGates"] == [manifests.GATE]
    assert manifests.without_gate(running()[1])["spec"] == {"schedulingGates": None}
    theirs = [{"name": "example.com/approval"}]
    head = made(planned(spec={"schedulingGates": theirs}))[0]
    assert manifests.without_gate(head)["spec"] == {"schedulingGates": theirs}


@pytest.mark.parametrize(
    ("size", "most", "mode", "reason", "words"),
    [
        (17, 16, "ReadWriteMany", "too_many_nodes", "16 nodes at most"),
        (2, 1, "ReadWriteMany", "too_many_nodes", "only one node"),
        (2, 16, "ReadWriteOnce", "disk_not_shared", "disks: devpod-data-gh1."),
        (2, 16, "ReadWriteOncePod", "disk_not_shared", "disks: devpod-data-gh1."),
    ],
)
def test_refusals(size, most, mode, reason, words):
    claims = [claim("models", mode="ReadOnlyMany"), claim("devpod-data-gh1", mode=mode)]
    multi_node.check_multi_node(1, MultiNodeSettings(max_nodes=most), claims)
    with pytest.raises(Refusal, match=words) as raised:
        multi_node.check_multi_node(size, MultiNodeSettings(max_nodes=most), claims)
    assert (raised.value.reason, raised.value.field) == (reason, "nodes")


def test_the_queue_and_the_ledger_see_one_allocation_with_all_the_gpus():
    head, *peers = pods = running()
    allocation = multi_node_allocation(head, peers)
    assert (allocation.key, allocation.name, allocation.gpus, allocation.nodes) == (
        "uid-0",
        "train",
        6,
        ("a", "b", "c"),
    )
    assert (allocation.pods, allocation.stopping, allocation.expires_at) == (pods, False, END)
    loads = [Load.read(pod, in_our_namespace=True) for pod in pods]
    assert [(each.node, each.allocation, each.requests[GPU]) for each in loads] == [
        (n, "uid-0", 2) for n in "abc"
    ]
    assert {(s.run, s.kind, s.name) for s in (opened(pod, NOON) for pod in pods)} == {
        ("uid-0", "pod", "train")
    }


def test_a_peer_that_goes_does_not_stop_the_rest_but_the_head_does():
    head, first, second = running()
    allocation = multi_node_allocation(head, [deleted(first), second])
    assert (allocation.stopping, allocation.gpus, allocation.pods) == (False, 6, [head, second])
    assert multi_node_allocation(deleted(head), [first, second]).stopping
    headless = multi_node_allocation(None, [first, second])
    assert (headless.key, headless.stopping, headless.gpus) == ("uid-0", True, 4)


def losses(head, peers, down_for=None, now=NOON):
    nodes = {"b": replace(node("b"), down_since=down_for and now - down_for)}
    return multi_node.losses(head, peers, nodes, TIMEOUT, now)


def test_a_rank_is_lost_when_deleted_evicted_or_cut_off():
    head, first, second = running()
    assert losses(head, [first, second]) == losses(head, [first, second], TIMEOUT / 2) == {}
    assert losses(head, [deleted(first)]) == dict.fromkeys((1, 2), "Its pod was deleted from the cluster.")
    assert losses(head, [first, second], TIMEOUT * 2) == {1: "Its node b does not answer."}
    evicted = second | {"status": {"phase": "Failed", "reason": "Evicted", "message": "Low on memory."}}
    assert losses(head, [first, evicted]) == {2: "Kubernetes evicted it: Low on memory."}


def test_the_first_cause_stays_until_the_node_is_back():
    head, first, second = running(lost={1: "Its node b does not answer."})
    assert losses(head, [second]) == {1: "Its node b does not answer."}
    assert losses(head, [first, second]) == {}


def test_nothing_is_lost_in_a_start_a_stop_or_at_the_end_of_the_lease():
    head = running()[0]
    assert losses(deleted(head), []) == losses(head, [], now=END) == {}
    del head["metadata"]["annotations"][names.LOST_RANKS]
    assert multi_node.is_half_made(head)
    assert losses(head, []) == {}


def test_its_owner_sees_each_rank_and_cannot_enter_a_lost_one():
    head, first, _ = running(lost={2: "It was evicted."})
    facts = multi_node.multi_node_facts(head, [first], ["Old news."])
    assert [(each.hostname, each.state, each.node, each.ssh_host) for each in facts["ranks"]] == [
        ("rank-0", "running", "a", "devpod-train_0"),
        ("rank-1", "running", "b", "devpod-train_1"),
        ("rank-2", "lost", None, "devpod-train_2"),
    ]
    assert facts["notices"] == ["Old news.", multi_node.loss_message("train", 2, "It was evicted.")]
    assert [multi_node.pod_of_rank(head, [first], rank) for rank in (0, 1)] == [head, first]
    for rank, words in ((2, "lost rank 2. It was evicted."), (3, "ranks 0 to 2")):
        with pytest.raises(Refusal, match=words):
            multi_node.pod_of_rank(head, [first], rank)


def test_a_peers_end_follows_the_heads_only_forwards():
    head, peer, _ = running()
    assert not multi_node.is_behind(peer, head)
    head["metadata"]["annotations"][names.EXPIRES_AT] = timestamp(END + TIMEOUT)
    assert multi_node.is_behind(peer, head)
    assert not multi_node.is_behind(head, peer)


def test_a_newer_pod_of_the_same_name_does_not_keep_old_peers():
    head = running()[0]
    assert not multi_node.is_over(head, "uid-0")
    assert all(
        multi_node.is_over(*each) for each in ((head, "older"), (deleted(head), "uid-0"), (None, "uid-0"))
    )
