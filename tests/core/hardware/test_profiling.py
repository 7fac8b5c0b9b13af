"""Who may profile, what a pod gets for it, and who goes to its nodes."""

import pytest

from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import choose_gpu
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.hardware.profiling import DEDICATED, DEDICATED_LABEL, check_profiling
from devpod_spawner.core.pods.security import forbidden_extra
from devpod_spawner.core.queue.items import ResourceRequest
from tests.core.hardware.values import granter_of, machine, main_of, nodes_of, rank, with_fabric
from tests.core.queue.askers import answer
from tests.core.queue.world import World, refusal
from tests.core.values import H100, POOL, ZONE, claim, demand, in_zone, load, node, settings

ALLOWED = {"groups": ["perf"]}
PROFILING = vars(Constraints().for_profiling(True))


def test_nobody_may_profile_until_a_group_is_named():
    gpu = choose_gpu("h100", Capacity(settings(), [node()], []).catalog, ())
    closed, opened = settings().profiling, settings(profiling=ALLOWED).profiling
    assert "profiling_not_allowed: This hub allows nobody" in refusal(check_profiling, closed, gpu, ["perf"])
    assert "only for members of perf." in refusal(check_profiling, opened, gpu, ["vision"])
    assert "Choose a GPU too" in refusal(check_profiling, opened, None, ["perf"])
    check_profiling(opened, gpu, ["vision", "perf"])


def test_the_users_container_alone_gets_the_capabilities_and_stays_the_users():
    pod = rank(settings(profiling=ALLOWED), profiling=True)
    assert main_of(pod)["securityContext"] == {
        "runAsUser": 1000,
        "runAsGroup": 100,
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": True,
        "capabilities": {"drop": ["ALL"], "add": ["PERFMON", "SYS_PTRACE"]},
    }
    granter, sidecar = pod["spec"]["initContainers"]
    assert granter["command"][2:] == ["no-escalation", "PERFMON", "SYS_PTRACE"]
    assert granter["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["SETFCAP"]}
    assert [mount["name"] for mount in granter["volumeMounts"]] == ["devpod"]
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in granter["env"]
    assert sidecar["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert pod["spec"]["nodeSelector"] == DEDICATED
    assert "nodeAffinity" not in pod["spec"].get("affinity", {})


def test_root_needs_no_help_and_sudo_is_not_taken_away():
    hub = settings(profiling=ALLOWED)
    as_root = rank(hub, profiling=True, security={"runAsUser": 0, "capabilities": {"add": ["CHOWN"]}})
    assert main_of(as_root)["securityContext"]["capabilities"]["add"] == ["CHOWN", "PERFMON", "SYS_PTRACE"]
    assert granter_of(as_root) is None
    with_sudo = rank(hub, profiling=True, security={"allowPrivilegeEscalation": True})
    assert granter_of(with_sudo)["command"][2] == "escalation"


@pytest.mark.parametrize("asked", [{"profiling": True}, {"nodes": 2}])
@pytest.mark.parametrize(
    "ids", [{"users": {"bob": {"uid": 2001}}}, {"group_gids": {"vision": [3000]}}, {"hook": lambda _: None}]
)
def test_an_unlisted_image_never_gets_to_run_setuid_programs_where_ids_differ(asked, ids):
    def hub(**accounts):
        hook, rest = accounts.pop("hook", None), with_fabric({"ipc_lock": True})
        return settings(profiling=ALLOWED, accounts=accounts, account_hook=hook, **rest)

    assert refusal(rank, hub(**ids), listed=False, **asked).startswith("image_not_allowed: ")
    assert not main_of(rank(hub(**ids), listed=False))["securityContext"]["allowPrivilegeEscalation"]
    assert granter_of(rank(hub(**ids), **asked))
    assert granter_of(rank(hub(), listed=False, **asked))
    with_sudo = main_of(rank(hub(**ids, sudo=True), listed=False, **asked))
    assert {"PERFMON", "IPC_LOCK"} & set(with_sudo["securityContext"]["capabilities"]["add"])


def test_with_no_capabilities_it_is_as_confined_as_other_work():
    hub = settings(profiling=ALLOWED | {"capabilities": []})
    pod = rank(hub, profiling=True)
    assert main_of(pod)["securityContext"] == main_of(rank(hub))["securityContext"]
    assert granter_of(pod) is None


def test_seccomp_is_turned_off_for_profiling_alone():
    hub = settings(profiling=ALLOWED | {"unconfined": True})
    assert main_of(rank(hub, profiling=True))["securityContext"]["seccompProfile"] == {"type": "Unconfined"}
    assert "seccompProfile" not in main_of(rank(hub))["securityContext"]


def test_profiling_on_a_fabric_gets_both_from_one_init_container():
    pod = rank(settings(profiling=ALLOWED, **with_fabric({"ipc_lock": True})), profiling=True, nodes=2)
    assert granter_of(pod)["command"][2:] == ["no-escalation", "PERFMON", "SYS_PTRACE", "IPC_LOCK"]
    assert len(pod["spec"]["initContainers"]) == 2


def test_other_work_asks_the_scheduler_for_other_nodes_and_cannot_select_those():
    hub = settings(profiling=ALLOWED)
    [wish] = rank(hub, gpu="cpu")["spec"]["affinity"]["nodeAffinity"][
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    assert machine("plain").matches_any([wish["preference"]])
    assert not machine("kept", dedicated=True).matches_any([wish["preference"]])
    assert "set aside for profiling" in refusal(rank, hub, node_selector=DEDICATED)


def test_admission_takes_a_profiling_node_last_even_if_it_is_the_fullest():
    nodes = [machine("a", dedicated=True), machine("b")]
    capacity = Capacity(settings(), nodes, [load("a", 4)])
    assert answer(demand("h100", capacity), capacity) == Pin(("b",))
    capacity = Capacity(settings(), nodes, [load("a", 4), load("b", 8)])
    assert answer(demand("h100", capacity), capacity) == Pin(("a",))


def test_the_queue_takes_a_profiling_node_last_but_does_not_wait_to_spare_it():
    world = World(machine("a", dedicated=True), machine("b"))
    assert nodes_of(world, world.start("ada", 1, **PROFILING)) == {"a"}
    assert nodes_of(world, world.start("bob", 1)) == {"b"}
    assert nodes_of(world, world.start("bob", 4, preemptible=True)) == {"b"}
    assert nodes_of(world, world.start("bob", 4)) == {"a"}
    assert not world.preempted


def test_a_gang_and_a_booking_take_as_few_profiling_nodes_as_they_can():
    world = World(machine("a", dedicated=True), machine("b", dedicated=True), machine("c"), machine("d"))
    world.start("ada", 8, 1, **PROFILING)
    two, three = world.submit("bob", 8, 1, nodes=2, in_hours=2), world.submit("cy", 8, 1, nodes=3, in_hours=5)
    world.step()
    assert nodes_of(world, two) == {"c", "d"}
    assert nodes_of(world, three) > {"c", "d"}


def test_work_that_was_planned_for_a_profiling_node_leaves_it_when_another_comes_free():
    world = World(machine("a", dedicated=True), machine("b"))
    long, short = world.start("ada", 8, 8), world.start("bob", 8, 1)
    waiting = world.submit("cy", 8)
    world.step()
    assert nodes_of(world, waiting) == {"a"}
    del world.running[long], world.running[short]
    world.step()
    assert nodes_of(world, waiting) == {"b"}


def test_profiling_waits_for_its_own_nodes_and_says_so():
    world = World(machine("a", dedicated=True), machine("b"), gpu_types={"h100": POOL | {"max_nodes": 3}})
    world.start("ada", 8, 2, **PROFILING)
    waiting = world.submit("bob", 1, **PROFILING)
    world.step()
    assert (world.starts_in(waiting), nodes_of(world, waiting)) == (2, {"a"})
    assert world.view(waiting).message == "No H100 is free for profiling."


def test_a_taint_with_the_labels_key_keeps_all_but_profiling_off():
    taint = {"key": DEDICATED_LABEL, "value": "true", "effect": "NoSchedule"}
    world = World(node("a", 8, H100 | DEDICATED, taints=[taint]))
    other = world.submit("bob", 1)
    world.start("ada", 1, **PROFILING)
    assert other in world.waiting


def test_a_disk_tied_elsewhere_is_a_refusal_and_one_on_a_tainted_node_stays_within_reach():
    taint = {"key": DEDICATED_LABEL, "value": "true", "effect": "NoSchedule"}
    kept = node("a", 8, H100 | DEDICATED | {ZONE: "east"}, taints=[taint])
    world = World(kept, node("b", 8, H100 | {ZONE: "west"}))
    world.claims = {"home": claim("home", mode="ReadWriteOnce")}
    world.volume_terms = {"pv-home": in_zone("west")}
    assert "where no H100 node is set aside" in refusal(world.submit, "ada", 1, claims=["home"], **PROFILING)
    world.volume_terms = {"pv-home": in_zone("east")}
    world.start("ada", 1, claims=["home"], **PROFILING)
    cluster_state = world.cluster_state()
    beside_it = answer(cluster_state.demand(ResourceRequest(claims=["home"])), cluster_state.capacity)
    assert (beside_it.nodes, kept.blocking_taint(beside_it.tolerations)) == (("a",), None)


def test_a_pool_of_profiling_nodes_grows_for_it():
    world = World(gpu_types={"h100": POOL | {"node_selector": DEDICATED}})
    world.start("ada", 8, nodes=2, **PROFILING)


def test_what_no_profiling_nodes_could_hold_is_refused():
    l4 = node("c", 8, {"nvidia.com/gpu.product": "NVIDIA-L4"})
    world = World(machine("a", dedicated=True, gpus=4), machine("b"), l4)
    assert refusal(world.submit, "ada", 1, gpu_type="l4", **PROFILING) == (
        "no_profiling_nodes: No node with 1 × L4 is set aside for profiling. "
        "Choose h100, or ask your administrator to label one gpu.monitoring/profiling-dedicated=true."
    )
    assert "No node with 8 × H100" in refusal(world.submit, "ada", 8, **PROFILING)
    assert "needs 2 profiling nodes with 4 × H100 each, and the cluster has 1" in refusal(
        world.submit, "ada", 4, nodes=2, **PROFILING
    )


@pytest.mark.parametrize(
    ("violation", "expected"),
    [
        ('must not include "PERFMON", "SYS_PTRACE" in', "Profiling needs PERFMON, which"),
        ('must not set securityContext.seccompProfile.type to "Unconfined"', "needs seccomp turned off"),
        ('must not include "IPC_LOCK" in', "fast network needs IPC_LOCK"),
    ],
)
def test_pod_securitys_refusal_names_what_was_asked_for(violation, expected):
    assert expected in forbidden_extra(f'violates PodSecurity "baseline:latest": {violation}').message
    assert forbidden_extra(f"admission webhook denied the request: {violation}") is None
    assert forbidden_extra('violates PodSecurity "baseline:latest": hostPath volumes') is None
