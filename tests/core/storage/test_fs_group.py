"""No pod of ours lets the kubelet rewrite the group and modes of files on a volume that is not ours."""

import pytest

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.manifests import fs_group
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.disk_copy import copy_pod_manifest, runner_from_pod
from devpod_spawner.core.manifests.files_pod import files_pod_manifest
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.names import OWNER
from devpod_spawner.core.storage.disks import plan_disks
from devpod_spawner.core.storage.records import CopyState
from devpod_spawner.core.storage.shared_volumes import SharedPlan, plan_shared
from devpod_spawner.core.users.people import Person
from tests.core.values import NOON, claim, settings, z2jh_home

ADA = Person("gh1", "ada", frozenset({"vision"}))
OWN = {f"devpod-{disk}-gh1" for disk in ("workspace", "data", "cache", "outputs")}
LAB = {"name": "lab", "persistentVolumeClaim": {"claimName": "lab"}}


def base(volume=None, context=None, **mount):
    mounts = [{"name": "lab", "mountPath": "/lab", **mount}] if volume else []
    spec = {
        "containers": [{"name": "notebook", "volumeMounts": mounts}],
        "volumes": [volume] if volume else [],
    }
    return {"metadata": {"name": "jupyter-ada"}, "spec": spec | {"securityContext": context or {}}}


def workload(claims=(), **given):
    chosen, claims = settings(**given), {each["metadata"]["name"]: each for each in claims}
    return Workload(
        *(chosen, ADA, None, "torch:1", plan_disks(chosen, ADA, "", claims, ())),
        shared=SharedPlan(plan_shared(chosen, ADA, claims, ()), NOON),
        allowing_fs_group=fs_group.claims_allowing_fs_group(["lab"], claims),
    )


def dev_pod(origin, work):
    return dev_pod_manifest(origin, work, server="", ticket_key="key", expires_at=NOON)


def job(origin, work, **request):
    request = SubmitJob(command=["true"], **request)
    return job_template(origin, work, request, claims={"lab": claim("lab")}, ticket_key="key").pod


def files_pod(origin, work):
    return files_pod_manifest(origin, work, "key", ())


def rewritten(pod):
    """The claims that the kubelet goes through under `fsGroupPolicy: File`."""
    sources = [
        each["persistentVolumeClaim"] for each in pod["spec"]["volumes"] if "persistentVolumeClaim" in each
    ]
    has_group = "fsGroup" in pod["spec"]["securityContext"]
    return {source["claimName"] for source in sources if has_group and not source.get("readOnly")}


def as_started(pod, state):
    """As the API server has it once it is on a node."""
    status = {"initContainerStatuses": [{"name": fs_group.WAITER, "state": state}]}
    metadata = pod["metadata"] | {"name": "jupyter-ada", "uid": "1"}
    return {"metadata": metadata, "spec": pod["spec"] | {"nodeName": "node2"}, "status": status}


@pytest.mark.parametrize("make", [dev_pod, job])
@pytest.mark.parametrize(
    ("origin", "given"),
    [
        (base(), {"volumes": {"sets": {"claim": "lab", "read_only": True}}}),
        (base(), {"volumes": {"sets": {"claim": "lab", "read_only": True, "sub_path": "images"}}}),
        (base(), {"group_volumes": {"speech": {"claim": "lab", "readers": ["vision"]}}}),
        (base(LAB, readOnly=True), {}),
    ],
)
def test_a_claim_that_is_only_read_is_read_only_at_its_source(make, origin, given):
    assert rewritten(make(origin, workload(**given))) == OWN
    assert "readOnly" not in LAB["persistentVolumeClaim"]


def test_so_is_a_jobs_data_claim():
    work = workload(jobs={"data_claims": {"lab": []}})
    assert rewritten(job(base(), work, data=[{"name": "sets", "claim": "lab"}])) == OWN


@pytest.mark.parametrize("make", [dev_pod, job])
@pytest.mark.parametrize(
    ("origin", "given"),
    [
        (base(), {"volumes": {"team": {"claim": "lab"}}}),
        (base(), {"volumes": {"team": {"claim": "lab", "read_only": True, "sub_path": "{username}"}}}),
        (base(), {"shared": {"enabled": True, "claim": "lab"}}),
        (base(), {"group_volumes": {"vision": {"claim": "lab"}}}),
        (base(), {"group_volumes": {"speech": {"claim": "lab", "readers": ["vision"], "sub_path": "a"}}}),
        (base(LAB), {}),
        (base({"name": "lab", "csi": {"driver": "nfs.csi.k8s.io"}}), {}),
    ],
)
def test_a_pod_that_writes_to_anothers_volume_has_the_group_but_leaves_fs_group_to_a_helper(
    make, origin, given
):
    pod = as_started(make(origin, workload(**given)), {"running": {}})
    assert "fsGroup" not in pod["spec"]["securityContext"]
    assert pod["spec"]["securityContext"]["supplementalGroups"] == [100]
    assert pod["spec"]["initContainers"][0]["name"] == fs_group.WAITER
    assert fs_group.awaits_fs_group(pod)
    helper = fs_group.helper_manifest(pod)
    assert (rewritten(helper), helper["spec"]["nodeName"]) == (OWN, "node2")


def test_the_files_pod_leaves_the_operators_claim_alone_and_prepares_one_of_ours():
    theirs = workload(volumes={"outputs": {"claim": "lab", "sub_path": "{username}"}})
    assert rewritten(files_pod(base(), theirs)) == set()
    assert rewritten(files_pod(base(LAB), workload())) == {"devpod-outputs-gh1"}


def test_the_hubs_own_shared_claims_and_volumes_that_fs_group_passes_over_need_no_helper():
    work = workload(shared={"enabled": True}, group_volumes={"vision": {}})
    pod = dev_pod(base({"name": "lab", "nfs": {"server": "nas", "path": "/"}}), work)
    assert rewritten(pod) == OWN | {"devpod-shared", "devpod-vision-group"}


def test_an_adopted_home_gets_fs_group_only_if_the_operator_always_gave_it():
    work = workload([z2jh_home("claim-ada", "ada")])
    assert rewritten(dev_pod(base(), work)) == set()
    assert "claim-ada" in rewritten(dev_pod(base(context={"fsGroup": 100}), work))


def test_an_operator_can_allow_it_on_a_claim():
    work = workload([claim("lab", labels={fs_group.ALLOWED: "true"})])
    assert rewritten(dev_pod(base(LAB), work)) == OWN | {"lab"}


def test_claims_that_were_found_writable_are_not_waited_for_again():
    claims = {name: claim(name) for name in OWN}
    pod = dev_pod(base(LAB), workload(claims.values()))
    assert fs_group.newly_writable(as_started(pod, {"terminated": {"exitCode": 0}}), claims) == {}
    patches = fs_group.newly_writable(as_started(pod, {"terminated": {"message": "writable"}}), claims)
    noted = [claim(name, **patch["metadata"]) for name, patch in patches.items()]
    again = dev_pod(base(LAB), workload(noted))
    assert fs_group.WAITER not in [each["name"] for each in again["spec"]["initContainers"]]


def test_the_operators_scratch_claim_and_secret_stay_usable_without_fs_group():
    origin = base(LAB)
    origin["spec"]["volumes"] += [
        {"name": "fast", "ephemeral": {"volumeClaimTemplate": {}}},
        {"name": "licence", "secret": {"secretName": "licence", "defaultMode": 0o400}},
    ]
    pod = as_started(dev_pod(origin, workload()), {"running": {}})
    assert rewritten(fs_group.helper_manifest(pod)) == OWN | {"jupyter-ada-fast"}
    assert pod["spec"]["volumes"][2]["secret"]["defaultMode"] == 0o444


def test_a_copy_leaves_its_source_alone_and_can_write_to_its_target():
    work = workload([z2jh_home("claim-ada", "ada")])
    runner = runner_from_pod(dev_pod(base(), work), work.settings, ADA, (), ())
    fill = CopyState(source="the disk workspace", from_claim="claim-ada", runner=runner)
    target = claim("devpod-trial-gh1", labels={OWNER: "gh1"}, uid="2")
    assert rewritten(copy_pod_manifest(target, fill, work.settings)) == {"devpod-trial-gh1"}
