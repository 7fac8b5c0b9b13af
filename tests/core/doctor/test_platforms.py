"""What the doctor makes of DRA, Kueue and OpenShift, from what each of them writes."""

from devpod_spawner.core.doctor.pod_security import Trial, judge_admission
from devpod_spawner.core.doctor.unsupported import gate_trials, judge_dra, judge_gates
from tests.core.pods.test_dev_pod_manifest import base, build
from tests.core.values import node, settings


def resource_slice(node_name, driver="gpu.nvidia.com"):
    spec = {
        "driver": driver,
        "nodeName": node_name,
        "pool": {"name": node_name},
        "devices": [{"name": "gpu-0"}],
    }
    return {"spec": spec}


def outcomes(findings):
    return [(each.status, each.reason) for each in findings]


def test_gpus_that_only_dra_offers_are_a_fault_unless_others_are_left():
    slices = [resource_slice("dra"), resource_slice("dra", "compute-domain.nvidia.com")]
    [found] = judge_dra(slices, [node("dra", 0)])
    assert (found.status, found.reason) == ("fault", "dra_only")
    assert "of dra are offered only through Dynamic Resource Allocation (gpu.nvidia.com)" in found.message
    assert outcomes(judge_dra(slices, [node("dra", 0), node("plugin")])) == [("warning", "dra_only")]


def test_dra_beside_a_device_plugin_or_for_other_devices_is_no_finding():
    slices = [resource_slice("both"), resource_slice("cpu", "dra.net")]
    assert judge_dra(slices, [node("both"), node("cpu", 0)]) == []


def test_kueue_is_found_by_its_gate_or_by_a_suspended_job():
    pod, job = gate_trials(settings(), base())
    assert judge_gates(pod, job, "lab") == judge_gates(None, None, "lab") == []

    job["spec"]["suspend"] = True
    [found] = judge_gates(pod, job, "lab")
    assert "suspends jobs in the namespace lab" in found.message

    pod["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}, {"name": "example.com/quota"}]
    found = judge_gates(pod, None, "lab")
    assert outcomes(found) == [("fault", "kueue"), ("warning", "scheduling_gate")]
    assert "gates dev pods (kueue.x-k8s.io/admission)" in found[0].message


def test_a_trial_has_the_queue_name_that_the_operator_gives_users_pods():
    given = base()
    given["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "lab"
    assert gate_trials(settings(), given)[0]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "lab"


def test_openshifts_refusal_of_uid_1000_comes_with_its_remedy():
    said = (
        'pods "devpod-doctor-trial-" is forbidden: unable to validate against any security context constraint: '
        '[provider "anyuid": Forbidden: not usable by user or serviceaccount, provider restricted-v2: '
        ".containers[0].runAsUser: Invalid value: 1000: must be in the ranges: [1000680000, 1000689999]]"
    )
    [found] = judge_admission([(Trial("A dev pod", build()["spec"]), said)], said, "lab")
    assert found.reason == "no_security_constraint"
    assert found.fix.endswith("add-scc-to-group nonroot-v2 system:serviceaccounts:lab")
