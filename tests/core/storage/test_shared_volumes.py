"""The volume that all read, and those of groups: who gets which, and how it is mounted."""

import json

import pytest
from pydantic import ValidationError

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.files_pod import files_pod_manifest
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.shared_volumes import PREPARER
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import claims_of
from devpod_spawner.core.storage.disks import plan_disks
from devpod_spawner.core.storage.shared_volumes import (
    VOLUME_LABEL,
    SharedPlan,
    check_shared,
    growth,
    plan_shared,
    shared_view,
    shared_warnings,
)
from devpod_spawner.core.users.people import Person
from tests.core.values import ADA, NOON, claim, settings

ON = {"enabled": True}
BASE = {"metadata": {"name": "jupyter-ada"}, "spec": {"containers": [{"name": "notebook"}]}}
ONE_NODE = {name: {"access_mode": "ReadWriteOnce"} for name in ("workspace", "data", "cache", "outputs")}
OURS = {VOLUME_LABEL: "shared"}


def workload(person=ADA, **given):
    chosen = settings(**given)
    shared = SharedPlan(plan_shared(chosen, person, {}, ()), NOON)
    return Workload(chosen, person, None, "torch:1", plan_disks(chosen, person, "", {}, ()), shared=shared)


def dev_pod(work):
    return dev_pod_manifest(BASE, work, server="", ticket_key="key", expires_at=NOON)["spec"]


def job(work):
    request = SubmitJob(command=["true"], env={"PYTHONPATH": "/workspace"})
    return job_template(BASE, work, request, claims={}, ticket_key="key").pod["spec"]


def mounts_under(spec, path):
    claims = {
        each["name"]: each.get("persistentVolumeClaim", {}).get("claimName") for each in spec["volumes"]
    }
    return [
        (each["mountPath"], claims[each["name"]], each.get("subPath"), each.get("readOnly", False))
        for each in spec["containers"][0]["volumeMounts"]
        if each["mountPath"].startswith(path)
    ]


def test_with_no_setting_pods_are_as_before():
    work = workload()
    assert work.shared.new_claims == []
    assert "shared" not in json.dumps(dev_pod(work))


@pytest.mark.parametrize("build", [dev_pod, job])
def test_all_of_it_is_read_only_but_the_folder_of_the_lasting_id(build):
    assert mounts_under(build(workload(shared=ON)), "/shared") == [
        ("/shared", "devpod-shared", None, True),
        ("/shared/.owners/gh1", "devpod-shared", ".owners/gh1", False),
    ]


@pytest.mark.parametrize("build", [dev_pod, job])
def test_only_a_container_that_takes_nothing_from_the_user_can_write_all_of_it(build):
    spec = build(workload(shared=ON))
    (volume,) = [each["name"] for each in spec["volumes"] if "shared" in each["name"]]
    (writer,) = [
        container
        for container in spec["initContainers"] + spec["containers"]
        for mount in container["volumeMounts"]
        if mount["name"] == volume and not (mount.get("readOnly") or mount.get("subPath"))
    ]
    assert (writer["name"], writer["image"]) == (PREPARER, "sshd:1")
    assert not writer.keys() & {"envFrom", "restartPolicy"}
    assert [mount["name"] for mount in writer["volumeMounts"]] == [volume]
    assert [each["name"] for each in writer["env"] if "VISIBLE" not in each["name"]] == [
        "DEVPOD_SHARED_FOLDERS"
    ]


def test_the_files_pod_has_none_of_it():
    spec = files_pod_manifest(BASE, workload(shared=ON), "key", ())["spec"]
    assert claims_of(spec) == {"devpod-outputs-gh1"}


def test_one_claim_can_hold_homes_and_the_shared_folder_and_is_listed_once():
    work = workload(
        shared=ON | {"claim": "nfs", "sub_path": "./lab/"},
        volumes={"workspace": {"claim": "nfs", "sub_path": "homes/{owner}"}},
    )
    spec = dev_pod(work)
    assert [each[2] for each in mounts_under(spec, "/shared")] == ["lab", "lab/.owners/gh1"]
    assert json.dumps(spec["volumes"]).count('"nfs"') == 1
    assert work.shared.new_claims == []


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("ada", "/shared/ada"),
        ("Ада $(X)", "/shared/Ада $(X)"),
        *((name, "/shared/.owners/gh1") for name in (".owners", "..", "a/b", "a\nb", "é" * 128)),
    ],
)
def test_a_name_that_cannot_be_a_link_leaves_the_folder_under_its_id(name, path):
    person = Person("gh1", name)
    (volume,) = workload(person, shared=ON).shared.volumes
    assert shared_view(volume, person).writable_path == path


@pytest.mark.parametrize(
    ("groups", "mounts"),
    [
        ([], []),
        (["other"], []),
        (["vision"], [("/groups/vision", "devpod-vision-group", None, False)]),
        (["guests"], [("/groups/vision", "devpod-vision-group", None, True)]),
        (["guests", "vision"], [("/groups/vision", "devpod-vision-group", None, False)]),
    ],
)
def test_a_groups_volume_is_for_its_members(groups, mounts):
    work = workload(
        Person("gh1", "ada", frozenset(groups)), group_volumes={"vision": {"readers": ["guests"]}}
    )
    for spec in (dev_pod(work), job(work)):
        assert mounts_under(spec, "/groups") == mounts
        assert ("devpod-vision-group" in claims_of(spec)) == bool(mounts)
        assert PREPARER not in [each["name"] for each in spec["initContainers"]]


def test_the_claim_is_nobodys_and_takes_the_class_of_disks_that_nodes_can_share():
    volumes = ONE_NODE | {"data": {"storage_class": "nfs"}}
    (made,) = workload(shared=ON | {"size": "1Ti"}, volumes=volumes).shared.new_claims
    assert made["metadata"] == {"name": "devpod-shared", "labels": names.MANAGED_BY | OURS}
    assert made["spec"] == {
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1Ti"}},
        "storageClassName": "nfs",
    }


@pytest.mark.parametrize(
    ("volumes", "mounted", "why"),
    [
        (ONE_NODE, [], "no ReadWriteMany class"),
        ({"shared": {"claim": "theirs"}}, [], "another volume is mounted at /shared"),
        ({}, ["/shared/"], "another volume is mounted at /shared"),
        ({}, ["/shared/datasets"], "another volume is mounted at /shared/datasets"),
    ],
)
def test_it_gives_way_to_what_the_operator_had(volumes, mounted, why):
    chosen = settings(shared=ON, volumes=volumes)
    assert plan_shared(chosen, ADA, {}, mounted) == ()
    (warning,) = shared_warnings(chosen, mounted)
    assert warning.startswith("DevPod.shared is left out of pods")
    assert why in warning
    assert shared_warnings(settings(volumes=volumes), mounted) == []


@pytest.mark.parametrize(
    ("shared", "existing", "fact"),
    [
        ({}, None, "no default storage class"),
        ({"storage_class": "gone"}, None, "the storage class gone does not exist"),
        ({"claim": "lab"}, None, "(lab) does not exist"),
        ({"claim": "lab"}, claim("lab", mode="ReadWriteOnce"), "is not ReadWriteMany"),
        ({"claim": "lab"}, claim("lab", labels={names.OWNER: "gh2"}), "is a user's own disk"),
        ({}, claim("devpod-shared"), "was not made by the hub"),
        ({}, claim("devpod-shared", labels=OURS, phase="Lost"), "has lost its volume"),
        ({}, claim("devpod-shared", labels=OURS, deletionTimestamp="now"), "is being deleted"),
    ],
)
def test_a_volume_that_cannot_work_is_refused_by_its_setting(shared, existing, fact):
    claims = {existing["metadata"]["name"]: existing} if existing else {}
    with pytest.raises(Refusal) as refused:
        check_shared(plan_shared(settings(shared=ON | shared), ADA, claims, ()), {})
    assert fact in refused.value.message
    assert "DevPod.shared" in refused.value.message


@pytest.mark.parametrize(
    ("shared", "expands", "grows"),
    [
        ({"size": "20Gi"}, True, True),
        ({"size": "20Gi"}, False, False),
        ({"size": "10Gi"}, True, False),
        ({"size": "5Gi"}, True, False),
        ({"size": "20Gi", "claim": "devpod-shared"}, True, False),
    ],
)
def test_only_a_claim_of_the_hubs_grows_and_none_shrinks(shared, expands, grows):
    existing = claim("devpod-shared", labels=OURS)
    existing["spec"]["storageClassName"] = "nfs"
    (volume,) = plan_shared(settings(shared=ON | shared), ADA, {"devpod-shared": existing}, ())
    patch = growth(volume, {"nfs": {"allowVolumeExpansion": expands}})
    assert patch == ({"spec": {"resources": {"requests": {"storage": "20Gi"}}}} if grows else None)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"shared": {"mount_path": "shared"}}, "absolute"),
        ({"shared": {"mount_path": "/opt"}}, "is taken"),
        ({"shared": {"sub_path": "../x"}}, "relative path"),
        ({"shared": {"sub_path": "{username}"}}, "the same for every user"),
        ({"group_volumes": {"org:team": {}}}, "lower-case letters"),
        ({"group_volumes": {"vision": {"groups": []}}}, "at least 1"),
        (
            {"shared": ON | {"claim": "a"}, "group_volumes": {"v": {"claim": "a", "sub_path": "v"}}},
            "overlaps",
        ),
        ({"shared": ON, "volumes": {"data": {"claim": "devpod-shared"}}}, "overlaps DevPod.volumes.data"),
        (
            {
                "shared": ON | {"claim": "a", "sub_path": "lab"},
                "volumes": {"data": {"claim": "a", "sub_path": "{username}"}},
            },
            "overlaps",
        ),
    ],
)
def test_bad_settings_are_refused(given, problem):
    with pytest.raises(ValidationError, match=problem):
        settings(**given)
