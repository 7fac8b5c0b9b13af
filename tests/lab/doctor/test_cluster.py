"""Probes, and faults of the cluster."""

import json
import shutil
from types import SimpleNamespace

import pytest

from devpod_spawner import Client
from devpod_spawner.core.doctor.network import CHART_POLICY
from devpod_spawner.core.manifests.doctor import ANCHOR, confined_spec
from tests.lab.doctor.findings import (
    Findings,
    diagnose,
    examine,
    port_of,
    probe,
    probe_objects,
    probes_under_way,
)
from tests.support import wait_until
from tests.support.breakage import Front, meddling_webhook, registered_webhook, rights_withheld
from tests.support.network import faulty_network_plugin

pytestmark = pytest.mark.slow

ENFORCE = "pod-security.kubernetes.io/enforce"


@pytest.fixture(scope="module")
def pod(admin):
    """The admin's, which keeps the type `spare` busy."""
    return admin.up("spare")


def test_a_running_pod_is_logged_in_to_and_its_token_is_no_admins(hub, admin, pod, laptop, monkeypatch):
    shutil.copy(admin.key, laptop / "id_ed25519")
    monkeypatch.setenv("DEVPOD_TOKEN", admin.token)
    found = diagnose()
    found.one("ok", "ok", "SSH server of pod default")
    found.one("ok", "ok", "logs in to pod default")
    with Front(port_of(hub), "passes only /hub/") as front:
        Findings(Client(front.url, admin.token).doctor()).one("fault", "pod_unreachable", "/devpod-ssh/")

    inside = Findings(json.loads(admin.ssh("devpodctl doctor --deep --json", check=False).stdout))
    assert inside.of("fault") == {("cluster", "not_admin")}
    inside.one("skipped", "in_a_pod", "ssh -A")
    pods_own = {"Authorization": f"token {hub.run_in(pod, 'printenv JUPYTERHUB_API_TOKEN').strip()}"}
    assert admin.api.post("admin/doctor", headers=pods_own).status_code == 403

    hub.run_in(pod, "echo 'builtin exec true' > ~/.bashrc")
    diagnose().one("fault", "login_failed", ".bashrc")


def test_deep_probes_each_free_gpu_type_and_finds_policies_unenforced(hub, admin, pod):
    with faulty_network_plugin(hub, "ignored"):
        done = admin.ctl("doctor", "--deep", "--json", check=False, timeout=300)
    assert done.returncode == 1
    assert not probe_objects(hub, "pods,jobs")
    found = Findings(json.loads(done.stdout))
    found.one("ok", "ok", "one h100 on node2", "the driver lists it")
    found.one("fault", "no_driver", "driverless", "runtime_class")
    found.one("fault", "no_device", "deviceless", "/dev/kfd")
    found.one("skipped", "no_free_gpus", "spare")
    found.one("skipped", "no_nodes", "empty")
    found.one("fault", "not_enforced", "ingress or an egress")


@pytest.fixture(scope="module")
def meddled(sandbox, hub, admin, ada, pod, tmp_path_factory):
    """Findings under a webhook that meddles. Meanwhile ada waits for one node, so only h100 is probed."""
    assert ada.api.post("pods", json={"gpu": "spare"}).json()["state"] == "queued"
    with meddling_webhook(sandbox, hub, tmp_path_factory.mktemp("ca")) as meddle:
        meddle(env=[{"name": "SIMULATED_GPUS", "value": "its-own,another"}])
        leaking = probe(admin, network=False)
        meddle(command=["devpod-agent", "of-a-later-release"])
        outdated = probe(admin, network=False)
        meddle(error=500)
        failing = examine(admin)
    ada.down()
    admin.api.delete("pods/default").raise_for_status()
    return SimpleNamespace(leaking=leaking, outdated=outdated, failing=failing)


def test_a_probe_goes_ahead_of_nobody(meddled):
    for name in ("spare", "driverless", "deviceless"):
        meddled.leaking.one("skipped", "others_waiting", name)


def test_a_probe_that_sees_anothers_gpu_or_has_an_agent_that_lacks_its_command(meddled):
    meddled.leaking.one("warning", "too_many_gpus", "h100", "sees 2")
    meddled.outdated.one("fault", "old_image", "h100", "images/sshd")


def test_an_error_of_the_api_server_costs_only_the_check_that_met_it(meddled):
    meddled.failing.one("warning", "no_answer", "admission webhooks")
    assert {("rbac", "ok"), ("storage", "ok")} <= meddled.failing.of("ok")
    assert not meddled.failing.of("fault")


def test_policies_pass_where_they_are_enforced(hub, admin):
    probe(admin, gpus=False).one("ok", "ok", "are enforced")
    wait_until(lambda: not probe_objects(hub), what="the probes' policies to go")


def test_a_broken_network_is_not_taken_for_enforcement(hub, admin):
    with faulty_network_plugin(hub, "closed"):
        probe(admin, gpus=False).one("fault", "no_pod_network")


def test_probes_run_once_at_a_time_and_end_with_their_client(hub, admin):
    with probes_under_way(hub, admin):
        assert admin.api.post("admin/doctor/probes").json()["reason"] == "conflict"
    wait_until(lambda: not probe_objects(hub), what="the probes to go")


def test_the_namespaces_own_faults(sandbox, hub, admin):
    spec = confined_spec(sandbox.images.missing, ["python3", "-m", "jupyterhub_idle_culler"])
    spec["schedulingGates"] = [{"name": "example.com/never"}]
    limits = {"limits": [{"type": "Container", "max": {"nvidia.com/gpu": "0"}}]}
    objects = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tidy"}, "spec": spec},
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": limits},
    ]
    hub.kubectl(
        "create", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )
    policy = json.loads(hub.kubectl("get", "networkpolicy", CHART_POLICY, "--output=json"))
    hub.kubectl("delete", "networkpolicy", CHART_POLICY)
    found = wait_until(
        lambda: (seen := examine(admin)).of("fault") >= {("pod_security", "pod_refused")} and seen
    )
    found.one("fault", "pod_refused", "maximum nvidia.com/gpu usage")
    found.one("fault", "culler_pod", "tidy")
    found.one("warning", "no_policies", "networkPolicy.enabled=true", "reuse-values")

    hub.kubectl("create", "--filename=-", input=json.dumps(policy | {"metadata": {"name": CHART_POLICY}}))
    hub.kubectl("delete", "pod/tidy", "limitrange/small")
    hub.kubectl("label", "namespace", hub.namespace, f"{ENFORCE}-")
    try:
        wait_until(lambda: ("pod_security", "not_enforced") in examine(admin).of("warning"))
    finally:
        hub.kubectl("label", "namespace", hub.namespace, f"{ENFORCE}=restricted")


def test_a_webhook_that_is_down(hub, admin):
    with registered_webhook(hub, {"service": {"namespace": hub.namespace, "name": "gone"}}):
        wait_until(lambda: examine(admin).of("fault"))
        examine(admin).one("fault", "pod_refused", "meddler.example.com")


def test_missing_rights_and_a_lost_api_server(hub, admin, laptop):
    with rights_withheld(hub, "role", "volumesnapshots"):
        found = wait_until(
            lambda: ("rbac", "missing_rights") in (seen := examine(admin)).of("warning") and seen
        )
        found.one("warning", "no_snapshot_api", "full copy")
        assert not found.of("fault")

    with rights_withheld(hub, "clusterrole", "nodes"), rights_withheld(hub, "role", "jobs"):
        # An open watch outlives its right, so this also makes the hub ask again.
        with hub.kubernetes_out_of_reach():
            found = examine(admin)
            found.one("fault", "kubernetes_unreachable", "API server")
            assert ("oauth", "ok") in found.of("ok")
            diagnose().one("fault", "cluster_unavailable", "ask an admin")
        found = examine(admin)
    found.one("fault", "missing_rights", "Across the cluster", "list, watch nodes", "helm upgrade")
    found.one("fault", "missing_rights", hub.namespace, "get, list, watch, create, delete jobs.batch")
    found.one("fault", "watch_broken")
    assert found.of("skipped") == {("device_plugin", "no_facts"), ("nodes", "no_facts")}
    assert ("storage", "ok") in found.of("ok")
    wait_until(lambda: not examine(admin).of("fault"), what="the hub to recover")


def test_the_probes_of_a_hub_that_died_are_cleared(hub, admin, laptop):
    with probes_under_way(hub, admin):
        hub.crash()
    found = diagnose()
    assert found.of("fault") == {("hub", "unreachable")}
    assert ("ssh", "ok") in found.of("ok")

    assert probe_objects(hub, "pods")
    hub.kubectl("patch", "job", ANCHOR, "--patch", '{"spec": {"activeDeadlineSeconds": 1}}')
    wait_until(lambda: not probe_objects(hub, "jobs"), what="the Job's deadline to clear it")
    hub.start()
    wait_until(lambda: not probe_objects(hub), what="the next hub to clear the network's probes")
