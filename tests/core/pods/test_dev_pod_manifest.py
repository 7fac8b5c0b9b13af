import copy
import json

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.storage.disks import plan_disks
from devpod_spawner.core.users.people import Person
from tests.core.values import ADA, GPU, NOON, in_zone, node, settings


def base(main=(), **spec):
    container = {"name": "notebook", "image": "spawners:1", "args": ["jupyterhub-singleuser"], **dict(main)}
    metadata = {"name": "jupyter-ada", "labels": {"app.kubernetes.io/managed-by": "kubespawner"}}
    return {"metadata": metadata, "spec": {"containers": [container], **spec}}


def build(gpu="cpu", given=None, *, image="torch:1", person=ADA, **ours):
    chosen = settings(**ours)
    choice = choose_gpu(gpu, build_catalog(chosen, [node()], []), ())
    workload = Workload(chosen, person, choice, image, plan_disks(chosen, person, "", {}, ()))
    return dev_pod_manifest(given or base(), workload, server="", ticket_key="key", expires_at=NOON)


def main(pod):
    return pod["spec"]["containers"][0]


def everyone(pod):
    return pod["spec"]["initContainers"] + pod["spec"]["containers"]


def env(container):
    return {each["name"]: each.get("value") for each in container["env"]}


def mounted(pod, path):
    (mount,) = [each for each in main(pod)["volumeMounts"] if each["mountPath"] == path]
    return mount | next(volume for volume in pod["spec"]["volumes"] if volume["name"] == mount["name"])


def test_an_extension_rewrites_no_volume_that_a_starting_container_mounts_a_file_of():
    pod = build("h100")
    rewritten = {each["name"] for each in pod["spec"]["volumes"] if names.EXPIRES_AT in json.dumps(each)}
    mounts = [mount for container in everyone(pod) for mount in container["volumeMounts"]]
    assert [mount.get("subPath") for mount in mounts if mount["name"] in rewritten] == [None, None]


def test_under_any_restart_policy_the_sidecar_is_restarted_and_the_pod_can_end():
    once = build(given=base(restartPolicy="Never"))["spec"]
    assert (once["restartPolicy"], len(once["containers"])) == ("Never", 1)
    assert (once["initContainers"][-1]["name"], once["initContainers"][-1]["restartPolicy"]) == (
        "sshd",
        "Always",
    )
    assert build(given=base(restartPolicy="Always"))["spec"]["restartPolicy"] == "OnFailure"


def test_gpus_bring_their_share_with_cpu_uncapped():
    pod = build(
        "h100:2", base({"resources": {"limits": {"cpu": 1}}, "env": [{"name": "CPU_LIMIT", "value": "1"}]})
    )
    assert main(pod)["resources"] == {
        "requests": {GPU: "2", "cpu": "21", "memory": "224Gi", "ephemeral-storage": "0"},
        "limits": {GPU: "2", "memory": "224Gi", "ephemeral-storage": "100Gi"},
    }
    assert mounted(pod, "/dev/shm")["emptyDir"] == {"medium": "Memory", "sizeLimit": "112Gi"}
    assert "CPU_LIMIT" not in env(main(pod))
    assert {names.GPU_TYPE: "h100", names.GPUS: "2", names.OWNER: "gh1"}.items() <= pod["metadata"][
        "labels"
    ].items()
    assert pod["metadata"]["annotations"][names.EXPIRES_AT] == "2026-03-01T12:00:00Z"


def test_a_gpu_start_leaves_nothing_in_the_next():
    given = base(tolerations=[{"key": "theirs"}], nodeSelector={"theirs": "yes"})
    before = copy.deepcopy(given)
    types = {"h100": {"node_selector": node().labels, "runtime_class": "nvidia"}}
    first = pinned(build("h100", given, gpu_types=types), "node")["spec"]
    assert (first["runtimeClassName"], len(first["nodeSelector"]), len(first["tolerations"])) == (
        "nvidia",
        2,
        3,
    )
    assert given == before
    assert "nvidia" not in json.dumps(build("cpu", given, gpu_types=types))


@pytest.mark.parametrize("gpu", ["cpu", "h100"])
def test_every_container_that_asks_for_no_gpu_is_shown_none(gpu):
    greedy = {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}
    given = base(greedy, initContainers=[{"name": "theirs", **greedy}])
    given["spec"]["containers"].append({"name": "extra"})
    pod = build(gpu, given, volumes={"data": {"claim": "nfs", "sub_path": "{owner}"}})
    shown = {each["name"]: env(each).get("NVIDIA_VISIBLE_DEVICES") for each in everyone(pod)}
    assert shown.pop("notebook") == ("void" if gpu == "cpu" else None)
    assert shown == dict.fromkeys(["theirs", "devpod-writable", "devpod-folders", "sshd", "extra"], "void")
    assert {env(each)["AMD_VISIBLE_DEVICES"] for each in everyone(pod)} == {"none"}


def test_a_hook_cannot_take_gpus_past_the_count():
    with pytest.raises(Refusal, match=r"past the count.*DevPod\.gpus_follow_profiles"):
        build("cpu", base({"resources": {"limits": {GPU: 1}}}))


def test_a_pod_is_confined_and_never_walks_its_disks():
    pod = build(volumes={"data": {"claim": "nfs", "sub_path": "{owner}"}})
    assert build()["spec"]["securityContext"] == {
        "fsGroup": 100,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert pod["spec"]["automountServiceAccountToken"] is False
    confined = {"runAsUser": 1000, "runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}}
    for container in everyone(pod):
        assert confined.items() <= container["securityContext"].items()
        assert container["securityContext"]["allowPrivilegeEscalation"] is False
    assert "chown" not in json.dumps(pod)


def test_the_sidecar_shares_the_uid_and_alone_has_the_host_key():
    pod = build(given=base({"securityContext": {"runAsUser": 54321}}))
    _, sidecar = pod["spec"]["containers"]
    assert (pod["spec"]["initContainers"], sidecar["securityContext"]["runAsUser"]) == ([], 54321)
    assert env(sidecar)["DEVPOD_SSH_BIND"] == "127.0.0.1"
    holders = [c["name"] for c in everyone(pod) for m in c["volumeMounts"] if m["name"] == "devpod-ssh"]
    assert holders == ["sshd"]


def test_caches_go_to_the_cache_disk_unless_the_operator_says_otherwise():
    variables = env(main(build(given=base({"env": [{"name": "HF_HOME", "value": "/models"}]}))))
    for name in ("PIP_CACHE_DIR", "UV_CACHE_DIR", "CONDA_PKGS_DIRS", "TORCH_HOME", "TRITON_CACHE_DIR"):
        assert variables[name].startswith("/cache/")
    assert (variables["HF_HOME"], variables["HOME"]) == ("/models", "/workspace")
    assert variables["HF_TOKEN_PATH"].startswith("/workspace/")
    for cache in (False, {"claim": "nfs", "read_only": True}):
        assert "PIP_CACHE_DIR" not in env(main(build(volumes={"cache": cache})))


def test_user_packages_are_kept_apart_by_image():
    assert env(main(build(image="a:1")))["PYTHONUSERBASE"] != env(main(build(image="b:1")))["PYTHONUSERBASE"]


def test_with_no_workspace_home_is_scratch():
    assert mounted(build(volumes={"workspace": False}), "/workspace")["emptyDir"] == {"sizeLimit": "50Gi"}


def test_a_shared_claim_is_listed_once_and_a_users_folder_is_made_as_text():
    volumes = {
        "data": {"claim": "nfs", "read_only": True},
        "outputs": {"claim": "nfs", "sub_path": "{username}"},
    }
    pod = build(volumes=volumes, person=Person("u1", "a; $(HOME)"))
    data, outputs = mounted(pod, "/data"), mounted(pod, "/outputs")
    assert (data["name"], data["readOnly"], outputs["subPath"]) == (outputs["name"], True, "a; $(HOME)")
    assert pod["spec"]["initContainers"][1]["command"][-1] == "/mnt/devpod-disk-data/a; $$(HOME)"


def test_pinning_narrows_each_of_the_operators_terms():
    required = {"nodeSelectorTerms": in_zone("a") + in_zone("b")}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    (after,) = pinned(build(given=base(affinity=affinity)), "n1")["spec"]["affinity"]["nodeAffinity"].values()
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    assert after["nodeSelectorTerms"] == [term | here for term in required["nodeSelectorTerms"]]
