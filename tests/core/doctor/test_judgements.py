"""What cannot be broken in a shared cluster, and the edges of each judgement. The rest is in tests/lab."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.doctor import hub_settings, kubernetes, nodes, pod_security, probes
from devpod_spawner.core.doctor.findings import some
from devpod_spawner.core.doctor.hub_settings import HubFacts, OAuthApp, SignIn
from devpod_spawner.core.doctor.storage import StorageFacts, judge_storage
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Capacity, Quota
from devpod_spawner.core.hardware.catalog import build_catalog
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.manifests import doctor as manifests
from devpod_spawner.core.objects import Load
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest, Slot, as_seconds
from tests.core.values import GPU, H100, NOON, POOL, claim, load, node, settings

ANCHOR = {"metadata": {"name": "devpod-doctor", "uid": "1"}}


def verdicts(findings):
    return [(each.status, each.reason) for each in findings]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("v1.28.15-eks-4f4795d", ("fault", "old_kubernetes")),
        ("v1.9.0", ("fault", "old_kubernetes")),
        ("v1.29.0-gke.1381000", ("ok", "ok")),
        ("v1.100.1+k3s1", ("ok", "ok")),
        ("v2.0.0", ("ok", "ok")),
    ],
)
def test_versions_are_compared_as_numbers(version, expected):
    assert verdicts(kubernetes.judge_kubernetes(version, [], (), None)) == [expected]


def test_an_old_kubelet_is_a_fault_only_under_gpus():
    old = [{"metadata": {"name": "a"}, "status": {"nodeInfo": {"kubeletVersion": "v1.27.1"}}}]
    assert verdicts(kubernetes.judge_kubernetes("v1.30.0", old, (), None)) == [("warning", "old_kubelet")]
    assert verdicts(kubernetes.judge_kubernetes("v1.30.0", old, {"a"}, None)) == [("fault", "old_kubelet")]


def judge_nodes(*present, constraints=None, **given):
    chosen = settings(**given)
    catalog = build_catalog(chosen, present, [])
    return verdicts(nodes.judge_nodes(catalog, present, constraints or Constraints(), "gpu_types" in given))


def taint(key, effect="NoSchedule"):
    return [{"key": key, "effect": effect}]


def test_a_node_that_is_out_of_use_is_a_fault_only_if_it_is_the_last():
    assert judge_nodes(node("a", taints=taint("team")), node("b")) == [("warning", "untolerated_taint")]
    assert judge_nodes(node("a", taints=taint("team")), node("b", ready=False)) == [
        ("fault", "untolerated_taint"),
        ("fault", "out_of_service"),
    ]


def test_taints_that_pods_tolerate_are_no_finding_and_kubernetes_own_are_not_for_tolerating():
    assert judge_nodes(node(taints=taint(GPU) + taint("soft", "PreferNoSchedule"))) == []
    operators = Constraints([{"key": "team", "operator": "Exists"}])
    assert judge_nodes(node(taints=taint("team")), constraints=operators) == []
    assert judge_nodes(node(taints=taint("node.kubernetes.io/disk-pressure"))) == [
        ("fault", "out_of_service")
    ]


def test_a_pool_that_grows_may_be_empty_or_have_a_node_that_has_just_joined():
    pool = {"h100": {"node_selector": H100, **POOL}}
    assert judge_nodes(gpu_types=pool) == []
    joining = build_catalog(settings(gpu_types=pool), [node(gpus=0)], [])
    assert verdicts(nodes.judge_device_plugins(joining, [])) == [("warning", "no_device_plugin")]


def test_with_no_type_the_cause_is_the_plugin_if_labels_show_gpus():
    labelled = {"metadata": {"name": "a", "labels": H100}}
    assert verdicts(nodes.judge_device_plugins({}, [labelled])) == [("fault", "no_device_plugin")]
    assert verdicts(nodes.judge_device_plugins({}, [])) == [("fault", "no_gpu_types")]


def storage_class(driver="cephfs.csi.ceph.com", default=True, **rest):
    annotations = {"storageclass.kubernetes.io/is-default-class": str(default).lower()}
    metadata = {"name": "c", "annotations": annotations}
    return {"c": {"metadata": metadata, "provisioner": driver, "allowVolumeExpansion": True, **rest}}


def test_no_default_class_is_one_fault_for_all_the_volumes_that_count_on_it():
    (found,) = judge_storage(settings(shared={"enabled": True}), StorageFacts(storage_class(default=False)))
    assert (found.status, found.reason) == ("fault", "no_default_class")
    assert "DevPod.volumes.workspace" in found.message
    assert "DevPod.shared" in found.message


def test_a_bound_claim_outweighs_what_is_known_of_its_driver():
    copies, classes = settings(storage={"snapshot_method": "copy"}), storage_class("rancher.io/local-path")
    assert verdicts(judge_storage(copies, StorageFacts(classes))) == [("fault", "no_read_write_many")]
    bound = claim("home")
    bound["spec"]["storageClassName"] = "c"
    assert verdicts(judge_storage(copies, StorageFacts(classes, claims={"home": bound}))) == [("ok", "ok")]


def test_copies_at_every_stop_are_pointed_out():
    at_stop = settings(storage={"snapshots_at_stop": {"keep": 2}})
    (found,) = judge_storage(
        at_stop, StorageFacts(storage_class(), [{"metadata": {"name": "s"}, "driver": "x"}])
    )
    assert (found.reason, "at every stop" in found.message) == ("no_snapshot_class", True)


@pytest.mark.parametrize(
    ("callback", "is_set", "expected"),
    [
        ("https://HUB.example.org/hub/oauth_callback", True, ("ok", "ok")),
        ("https://old.example.org/hub/oauth_callback", True, ("fault", "callback_elsewhere")),
        ("https://old.example.org/hub/oauth_callback", False, ("warning", "callback_elsewhere")),
        ("https://me:hunter2@hub.example.org/?key=hunter2", True, ("fault", "bad_callback")),
        ("https://[", True, ("fault", "bad_callback")),
    ],
)
def test_callbacks(callback, is_set, expected):
    hub = HubFacts(SignIn("A", OAuthApp(True, callback)), "https://hub.example.org", is_set)
    assert verdicts(hub_settings.judge_sign_in(hub)) == [expected]
    assert "hunter2" not in repr(hub_settings.judge_sign_in(hub))


def test_a_hub_that_is_open_to_all_of_github_is_a_fault():
    hub = HubFacts(SignIn("A", OAuthApp(True), admits_all=True, provider_is_public=True), "https://hub")
    assert verdicts(hub_settings.judge_sign_in(hub)) == [("fault", "open_to_all")]


def test_z2jhs_culler_is_known_and_other_services_are_not():
    hub = HubFacts(SignIn("A"), "", services={"announcement": "python3 -m announce", "scullery": ""})
    assert verdicts(hub_settings.judge_cullers(hub, [], {"args": ["shutdown_no_activity_timeout=0"]})) == [
        ("ok", "ok")
    ]
    for services in ({"jupyterhub-idle-culler": ""}, {"x": "python3 cull_idle_servers.py"}):
        found = hub_settings.judge_cullers(replace(hub, services=services), [], None)
        assert verdicts(found) == [("fault", "second_culler")]


def test_each_feature_is_tried_at_the_level_that_it_needs():
    chosen = settings(
        accounts={"root": ["ops"]},
        profiling={"groups": ["perf"], "capabilities": []},
        gpu_types={"h100": {"fabric": {"ipc_lock": True}}, "l4": {"fabric": {"env": {"A": "1"}}}},
    )
    levels = {each.setting: pod_security.level_of(each.spec) for each in pod_security.feature_trials(chosen)}
    assert levels == {
        "DevPod.accounts.root": "baseline",
        "DevPod.profiling.groups": "restricted",
        "DevPod.gpu_types.h100.fabric.ipc_lock": "privileged",
    }
    assert not list(pod_security.feature_trials(settings()))


def test_an_open_namespace_is_no_warning_where_the_settings_need_one():
    trials = pod_security.feature_trials(settings(profiling={"groups": ["perf"]}))
    assert verdicts(pod_security.judge_admission([(each, None) for each in trials], None, "n")) == [
        ("ok", "ok")
    ]


def test_an_admin_with_no_uid_is_no_fault_of_the_hubs():
    assert pod_security.unusable_settings(Refusal("no_account", "No uid.")).status == "skipped"
    assert (
        pod_security.unusable_settings(Refusal("account_unavailable", "The hook failed.")).status == "fault"
    )


def place(*present, loads=(), waiting=(), quotas=()):
    capacity = Capacity(settings(), present, loads, quotas)
    gpu = capacity.catalog["h100"]
    spec = manifests.gpu_probe_manifest(ANCHOR, settings(), {}, gpu)["spec"]
    found = probes.place_probe(gpu, spec, ClusterState(NOON, settings(), capacity), waiting)
    return getattr(found, "reason", found)


def booking(on, seconds):
    at = NOON + timedelta(seconds=seconds)
    return QueueItem(
        "b",
        "pod",
        "o",
        None,
        ResourceRequest(gpu_type="h100", gpus=8, requests={GPU: 8}, at=at),
        NOON,
        Slot(as_seconds(at), (on,)),
    )


def test_a_probe_takes_only_a_gpu_that_nobody_wants():
    a, b = node("a"), node("b")
    assert place(a, b, loads=[load("b", 7)]) == "b"
    assert place(a, loads=[load("a", 8)]) == "no_free_gpus"
    assert place(a, quotas=[Quota("q", GPU, 2, 2)]) == "no_free_gpus"
    assert place(node(ready=False)) == "no_nodes"
    assert (
        place(a, waiting=[QueueItem("w", "job", "o", None, ResourceRequest(gpu_type="h100", gpus=8), NOON)])
        == "others_waiting"
    )
    assert place(a, waiting=[QueueItem("w", "job", "o", None, ResourceRequest(), NOON)]) == "a"
    assert place(a, waiting=[booking("a", 60)]) == "no_free_gpus"
    assert place(a, waiting=[booking("a", 3600)]) == "a"
    assert place(a, b, waiting=[booking("a", 3600)]) == "b"


def test_a_probes_gpu_counts_as_taken():
    gpu = Capacity(settings(), [node()], []).catalog["h100"]
    assert Load.read(
        manifests.gpu_probe_manifest(ANCHOR, settings(), {}, gpu), in_our_namespace=True
    ).requests[GPU]


@pytest.mark.parametrize(
    ("resource", "report", "expected"),
    [
        (GPU, {"listed": 8}, ("warning", "too_many_gpus")),
        (GPU, {}, ("fault", "no_driver")),
        ("nvidia.com/mig-1g.10gb", {"listed": 1, "problem": "as under MIG"}, ("ok", "ok")),
        ("amd.com/gpu", {"listed": 0, "devices": ["/dev/kfd", "/dev/dri/renderD128"]}, ("ok", "ok")),
        ("amd.com/gpu", {"devices": ["/dev/dri/renderD128"]}, ("fault", "no_device")),
        (
            "amd.com/gpu",
            {"devices": ["/dev/kfd", "/dev/dri/renderD128"], "closed": {"/dev/kfd": 110}},
            ("fault", "device_closed"),
        ),
        (GPU, {"listed": 1, "cuda_problem": None}, ("ok", "ok")),
        (GPU, {"listed": 1, "cuda_problem": "cuInit failed with error (802)"}, ("fault", "no_cuda")),
        ("example.com/tpu", {"listed": 0}, ("ok", "ok")),
    ],
)
def test_what_a_probe_reports_of_its_gpu(resource, report, expected):
    gpu = build_catalog(settings(gpu_types={"x": {"resource": resource}}), [], [])["x"]
    assert verdicts([probes.judge_gpu_probe(gpu, "a", report)]) == [expected]


def test_an_image_that_has_no_probe_is_called_old():
    ended = {"exitCode": 2, "message": "usage: devpod-agent sidecar | files\n"}
    status = {"containerStatuses": [{"name": "probe", "state": {"terminated": ended}}]}
    pod = {"spec": {"containers": [{"name": "probe"}]}, "status": status}
    why = probes.with_last_words(Refusal("exit_code", "It exited with code 2."), pod)
    assert probes.probe_failed(probes.GPU_PROBE, "It", why).reason == "old_image"


def test_long_lists_are_cut():
    assert some(f"n{number // 2}" for number in range(2000)) == "n0, n1, n2, n3, n4 and 995 more"
