import json
import re
from dataclasses import replace
from datetime import datetime

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.launchers import Launch
from devpod_spawner.core.manifests.jobs.launch import companions, job_manifest
from devpod_spawner.core.manifests.masking import masked
from devpod_spawner.core.objects import claims_of
from tests.core.jobs.values import GPU, NOON, launch, settings

ONE_NODE_DISKS = settings(
    volumes={name: {"access_mode": "ReadWriteOnce"} for name in ("workspace", "outputs")}
)
HTTP = {"name": "set", "url": "https://example.org/set.tar", "sha256": "a" * 64}


def spec_of(*arguments, **asked):
    return job_manifest(launch(*arguments, **asked))["spec"]["template"]["spec"]


def env_of(container):
    return {each["name"]: each.get("value") for each in container["env"]}


def test_ranks_find_each_other_through_an_indexed_job_and_a_headless_service():
    two = launch(gpu="h100:4", nodes=2, master_port=4000, run={"number": 3, "attempt": 2})
    job = job_manifest(two, ["a", "b"])
    policy, service = companions(two, job | {"metadata": job["metadata"] | {"uid": "u1"}})
    name, pod = "devpod-job-bcdfghjkm-r3", job["spec"]["template"]
    assert (job["spec"]["completionMode"], job["spec"]["completions"], job["spec"]["parallelism"]) == (
        "Indexed",
        2,
        2,
    )
    assert job["metadata"]["name"] == service["metadata"]["name"] == pod["spec"]["subdomain"] == name
    assert (service["spec"]["clusterIP"], service["spec"]["publishNotReadyAddresses"]) == ("None", True)
    assert service["spec"]["selector"] == policy["spec"]["podSelector"]["matchLabels"]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in (policy, service)] == ["u1", "u1"]
    expected = {
        "MASTER_ADDR": f"{name}-0.{name}",
        "MASTER_PORT": "4000",
        "NNODES": "2",
        "NODE_RANK": None,
        "NPROC_PER_NODE": "4",
        "DEVPOD_ATTEMPT": "2",
        "DEVPOD_OUTPUT_DIR": "/outputs/bcdfghjkm",
    }
    assert expected.items() <= env_of(pod["spec"]["containers"][0]).items()


def test_no_name_grows_with_the_jobs_own():
    trial = replace(launch(name="ü x" * 66, nodes=512), job_id="bcdfghjkm-1000", number=999)
    job = job_manifest(trial)
    for name in (
        f"{job['metadata']['name']}-511-abcde",
        *job["spec"]["template"]["metadata"]["labels"].values(),
    ):
        assert re.fullmatch(r"[a-z][a-z0-9-]{0,62}", name)


def test_a_job_has_the_operators_settings_but_nothing_of_a_server():
    job = job_manifest(launch(gpu="h100"))
    pod = job["spec"]["template"]
    (main,) = pod["spec"]["containers"]
    assert (env_of(main)["LAB"], pod["metadata"]["labels"]["cost"]) == ("vision", "lab")
    assert not re.search(r"hub-token|JUPYTERHUB|singleuser-server|network-access|8888", json.dumps(job))
    assert pod["spec"]["automountServiceAccountToken"] is pod["spec"]["enableServiceLinks"] is False
    assert "NVIDIA_VISIBLE_DEVICES" not in env_of(main)
    assert {env_of(each)["NVIDIA_VISIBLE_DEVICES"] for each in pod["spec"]["initContainers"]} == {"void"}


@pytest.mark.parametrize(
    ("gpu", "env", "expected"),
    [
        ("h100:2", {}, {"NCCL_DEBUG": "WARN", "HSA_NO_SCRATCH_RECLAIM": None, "OMP_NUM_THREADS": "10"}),
        (
            "mi300x",
            {},
            {"NCCL_DEBUG": "WARN", "HSA_NO_SCRATCH_RECLAIM": "1", "MIOPEN_USER_DB_PATH": "/tmp/miopen"},
        ),
        (
            "mi300x",
            {"NCCL_DEBUG": "INFO", "LAB": "nlp"},
            {"NCCL_DEBUG": "INFO", "LAB": "nlp", "NCCL_IB_DISABLE": None},
        ),
    ],
)
def test_vendor_defaults_give_way_to_the_users_variables(gpu, env, expected):
    given = env_of(spec_of(gpu=gpu, env=env)["containers"][0])
    assert {name: given.get(name) for name in expected} == expected


def test_kubernetes_fills_in_a_launchers_stand_ins_and_nothing_of_the_users():
    def launcher(group, command):
        return Launch([f"--rank=${group.node_rank}", *command], {"HOST": group.pod_ip}, ["--headless"])

    main = spec_of(command=["$(NODE_RANK)", "$$", "$HOME"], launcher=launcher)["containers"][0]
    assert main["args"][4:] == ["--rank=$$$(NODE_RANK)", "$$(NODE_RANK)", "$$$", "$HOME"]
    assert (env_of(main)["HOST"], env_of(main)["DEVPOD_WORKER_ARGS"]) == (
        "$(DEVPOD_POD_IP)",
        '["--headless"]',
    )


def test_a_rank_is_told_its_end_and_has_a_backstop():
    pod = job_manifest(launch(grace="5m", run={"expires_at": NOON, "backstop": 900}))["spec"]["template"]
    assert datetime.fromisoformat(pod["metadata"]["annotations"]["devpod-spawner.io/expires-at"]) == NOON
    assert (pod["spec"]["activeDeadlineSeconds"], pod["spec"]["terminationGracePeriodSeconds"]) == (900, 300)


def test_a_job_may_size_and_place_itself():
    hub = settings(jobs={"toleration_keys": ["spot"]})
    wishes = {"cpu": "3", "memory": "8Gi", "memory_limit": "16Gi", "node_selector": {"rack": "7"}}
    tolerations = [
        {"key": "spot", "operator": "Exists"},
        {"key": GPU, "operator": "Exists", "effect": "NoSchedule"},
    ]
    spec = spec_of(hub, gpu="h100", tolerations=tolerations, image_pull_policy="Always", **wishes)
    main = spec["containers"][0]
    assert main["resources"] == {
        "requests": {GPU: "1", "cpu": "3", "memory": "8Gi", "ephemeral-storage": "0"},
        "limits": {GPU: "1", "memory": "16Gi", "ephemeral-storage": "50Gi"},
    }
    assert (spec["nodeSelector"], main["imagePullPolicy"]) == ({"rack": "7"}, "Always")
    assert tolerations[0] in spec["tolerations"]
    assert {"name": "devpod-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}} in spec["volumes"]


def test_several_nodes_on_one_node_disks_need_scratch_and_get_a_collector():
    with pytest.raises(Refusal, match=r"devpod-outputs-gh1, devpod-workspace-gh1\. .*--scratch"):
        launch(ONE_NODE_DISKS, nodes=2)
    scratched = launch(ONE_NODE_DISKS, nodes=2, scratch="10Gi", run={"collector_ticket": "signed"})
    job = job_manifest(scratched)
    spec, collector = job["spec"]["template"]["spec"], companions(scratched, job)[-1]
    assert claims_of(spec) == {"devpod-data-gh1", "devpod-cache-gh1"}
    assert spec["containers"][0]["resources"]["limits"]["ephemeral-storage"] == "80Gi"
    assert claims_of(collector["spec"]) == {"devpod-outputs-gh1"}
    address = f"http://{collector['spec']['hostname']}.{collector['spec']['subdomain']}:2223/"
    assert env_of(spec["containers"][0])["DEVPOD_COLLECTOR"] == address
    assert (env_of(spec["containers"][0])["DEVPOD_GRACE"], spec["terminationGracePeriodSeconds"]) == (
        "60",
        90,
    )
    assert "signed" not in json.dumps(masked(job))


def test_on_a_claim_of_many_users_no_mount_goes_through_a_link_that_the_user_can_change():
    spec = spec_of(settings(volumes={"data": {"claim": "homes", "sub_path": "{owner}"}}), data=[HTTP])
    on_it = [each for each in spec["containers"][0]["volumeMounts"] if each["mountPath"].startswith("/data")]
    assert [(each["mountPath"], each["subPath"]) for each in on_it] == [("/data", "gh1")]
    assert env_of(spec["initContainers"][-1])["DEVPOD_ONE_COPY"]


def test_data_is_staged_before_the_command_or_mounted_read_only():
    hub = settings(jobs={"data_claims": {"imagenet": ["lab:vision"]}})
    claims = {"imagenet": {"spec": {"accessModes": ["ReadOnlyMany"]}}}
    spec = spec_of(hub, claims=claims, nodes=2, data=[HTTP, {"name": "net", "claim": "imagenet"}])
    stager = spec["initContainers"][-1]
    assert [each["path"] for each in json.loads(env_of(stager)["DEVPOD_DATA"])] == ["/data/set"]
    [own_copy] = (each for each in spec["containers"][0]["volumeMounts"] if each["mountPath"] == "/data/set")
    assert own_copy["subPathExpr"] == ".devpod-staging/set/uses/$(DEVPOD_LAUNCH)"
    assert stager["envFrom"] == [{"secretRef": {"name": "devpod-variables-gh1", "optional": True}}]
    assert {"name": "devpod-data-1", "mountPath": "/data/net", "readOnly": True} in spec["containers"][0][
        "volumeMounts"
    ]


STRICT = settings(
    jobs={
        "max_cpu": 8,
        "max_memory": "64Gi",
        "node_selector_keys": ["rack"],
        "pull_policies": ["IfNotPresent"],
        "data_claims": {"private": ["lab:other"]},
    }
)


@pytest.mark.parametrize(
    ("asked", "reason", "field"),
    [
        ({"cpu": "9"}, "not_allowed", "cpu"),
        ({"memory_limit": "65Gi"}, "not_allowed", "memory_limit"),
        ({"memory": "16"}, "bad_quantity", "memory"),
        ({"memory": "16 GB"}, "bad_quantity", "memory"),
        ({"cpu": "2", "cpu_limit": "1"}, "bad_quantity", "cpu_limit"),
        ({"scratch": "lots"}, "bad_quantity", "scratch"),
        ({"node_selector": {"zone": "a"}}, "not_allowed", "node_selector.zone"),
        ({"tolerations": [{"key": "", "operator": "Exists"}]}, "not_allowed", "tolerations.0.key"),
        ({"image_pull_policy": "Never"}, "not_allowed", "image_pull_policy"),
        ({"grace": "31m"}, "not_allowed", "grace"),
        ({"grace": "2m", "preemptible": True}, "not_allowed", "grace"),
        ({"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "bad_variable", "env.NVIDIA_VISIBLE_DEVICES"),
        ({"env": {"JUPYTERHUB_API_TOKEN": "x"}}, "bad_variable", "env.JUPYTERHUB_API_TOKEN"),
        ({"env": {"NODE_RANK": "0"}}, "bad_variable", "env.NODE_RANK"),
        ({"env": {"A=B": "x"}}, "bad_variable", "env.A=B"),
        ({"workdir": "/data", "snapshot": {"digest": "a" * 64}}, "bad_request", "workdir"),
        ({"data": [{"name": "x", "claim": "private"}]}, "not_allowed", "data.0"),
        ({"data": [{"name": "x", "claim": "devpod-workspace-gh2"}]}, "not_allowed", "data.0"),
        ({"data": [HTTP, HTTP]}, "bad_data", "data.1"),
        ({"data": [{"name": "x"}]}, "bad_data", "data.0"),
        ({"data": [HTTP | {"sha256": None}]}, "bad_data", "data.0"),
        ({"data": [{"name": "x", "url": "file:///etc"}]}, "bad_data", "data.0"),
        ({"data": [{"name": "x", "url": "ssh://-oProxyCommand=x/y"}]}, "bad_data", "data.0"),
        ({"data": [{"name": "x", "url": "ssh://me:secret@nas/y"}]}, "bad_data", "data.0"),
    ],
)
def test_what_is_wrong_or_not_allowed_is_refused_by_field(asked, reason, field):
    with pytest.raises(Refusal) as refused:
        launch(STRICT, **asked)
    assert (refused.value.reason, refused.value.field) == (reason, field)
