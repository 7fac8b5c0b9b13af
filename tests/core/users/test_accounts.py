import json
from dataclasses import replace

import pytest
from pydantic import ValidationError

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.files_pod import files_pod_manifest
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.privileges import reach_roots_files
from devpod_spawner.core.manifests.workload import FOLDER_MAKER, Workload
from devpod_spawner.core.settings.accounts import Account
from devpod_spawner.core.settings.images import ImageSettings
from devpod_spawner.core.storage.disks import plan_disks
from devpod_spawner.core.users.accounts import account_of, needs_baseline, under_account
from devpod_spawner.core.users.people import Person
from tests.core.pods.test_dev_pod_manifest import base, env
from tests.core.values import settings

ADA = Person("gh1", "ada", frozenset({"vision"}))
ROOT_IMAGE = {"image": "old:1", "root": True}


def account(person=ADA, hook=None, **accounts):
    return account_of(person, settings(accounts=accounts).accounts, hook)


def workload(image=None, **ours):
    chosen = settings(volumes={"data": {"claim": "nfs", "sub_path": "{owner}"}}, **ours)
    entry = image and ImageSettings(**image)
    return Workload(chosen, ADA, None, "image:1", plan_disks(chosen, ADA, "", {}, ()), image_settings=entry)


def specs(work, given=None):
    """Of a dev pod, a job and a files pod."""
    given = given or base()
    return [
        dev_pod_manifest(given, work, server="", ticket_key="", expires_at=None)["spec"],
        job_template(given, work, SubmitJob(command=["true"]), claims={}, ticket_key="").pod["spec"],
        files_pod_manifest(given, work, "", ())["spec"],
    ]


def uids(spec):
    return {
        each["name"]: each["securityContext"]["runAsUser"]
        for each in spec["initContainers"] + spec["containers"]
    }


def test_the_hook_comes_before_the_map_and_extra_gids_add_up():
    found = account(
        hook={"uid": 7, "extra_gids": [3]},
        users={"Ada": {"uid": 5, "gid": 6, "extra_gids": [2]}},
        group_gids={"vision": [1, 2], "speech": [9]},
    )
    assert found == Account(uid=7, gid=6, extra_gids=[1, 2, 3])


def test_a_lasting_id_follows_a_rename_and_passes_to_no_namesake():
    users = {"owner:gh1": {"uid": 5}}
    assert account(replace(ADA, name="lovelace"), users=users).uid == 5
    assert account(Person("gh2", "gh1"), users=users).uid is None


def test_an_operator_can_require_a_uid():
    with pytest.raises(Refusal, match="no uid for ada"):
        account(required=True, group_gids={"vision": [1]})


@pytest.mark.parametrize(
    "answer", [{"uid": 0}, {"uid": "7"}, {"uid": True}, {"gid": 2**31}, {"groups": [1]}, 7, {}.keys()]
)
def test_a_bad_id_is_refused_from_the_hook_and_in_the_map(answer):
    with pytest.raises(Refusal, match="account_hook must return"):
        account(hook=answer)
    with pytest.raises(ValidationError):
        account(users={"ada": answer})


def test_every_container_of_every_pod_has_the_ids_and_the_common_group():
    given = base({"securityContext": {"runAsUser": 1000}}, securityContext={"supplementalGroups": [50]})
    for spec in specs(workload(), under_account(given, Account(uid=7, gid=8, extra_gids=[9]))):
        contexts = [each["securityContext"] for each in spec["initContainers"] + spec["containers"]]
        assert {(each["runAsUser"], each["runAsGroup"]) for each in contexts} == {(7, 8)}
        pod = spec["securityContext"]
        assert {*pod["supplementalGroups"], pod.get("fsGroup")} - {None} == {9, 50, 100}
    assert under_account(given, Account()) == given


@pytest.mark.parametrize(
    "granted", [{"accounts": {"root": True}}, {"accounts": {"root": ["vision"]}}, {"image": ROOT_IMAGE}]
)
def test_root_is_for_the_users_container_and_its_sidecar_alone(granted):
    pod, job, files = specs(workload(**granted))
    for spec in (pod, job):
        main = spec["containers"][0]
        assert {name for name, uid in uids(spec).items() if uid == 0} == {main["name"], "sshd"}
        assert uids(spec)[FOLDER_MAKER] == int(env(main)["DEVPOD_UID"]) == 1000
        assert not main["securityContext"]["allowPrivilegeEscalation"]
    assert set(uids(files).values()) == {1000}


def test_sudo_leaves_the_sidecar_with_the_user():
    pod = specs(workload(accounts={"sudo": ["vision"]}))[0]
    main = pod["containers"][0]
    assert [name for name, uid in uids(pod).items() if uid == 0] == ["notebook"]
    assert (main["securityContext"]["allowPrivilegeEscalation"], env(main)["DEVPOD_SUDO"]) == (True, "1")


@pytest.mark.parametrize("who", [False, [], ["speech"]])
def test_others_get_neither(who):
    assert specs(workload(accounts={"root": who, "sudo": who})) == specs(workload())


@pytest.mark.parametrize(("groups", "uid"), [(["vision"], 0), (["speech"], 1000)])
def test_a_helper_is_root_only_for_someone_who_can_be(groups, uid):
    container = {"securityContext": {"runAsUser": 1000}}
    reach_roots_files(container, workload(images={"old": ROOT_IMAGE | {"groups": groups}}))
    assert container["securityContext"]["runAsUser"] == uid


def test_the_settings_that_need_baseline_are_named():
    assert needs_baseline(settings()) == []
    chosen = settings(accounts={"sudo": ["staff"]}, images={"old": ROOT_IMAGE, "new": "new:1"})
    assert needs_baseline(chosen) == ["DevPod.accounts.sudo", "DevPod.images.old.root"]


def test_an_images_own_cache_folders_and_entrypoint_are_kept():
    given = base({"env": [{"name": "MODELS", "value": "$(TORCH_HOME)/hub"}]})
    main = specs(workload({"image": "a:1"}), given)[0]["containers"][0]
    assert "command" not in main
    assert ("HF_HOME" in env(main), env(main)["TORCH_HOME"]) == (False, "/cache/torch")
    assert json.loads(env(main)["DEVPOD_DEFAULTS"])["HF_HOME"] == "/cache/huggingface"
    for spec in specs(workload({"image": "a:1", "entrypoint": False}))[:2]:
        assert spec["containers"][0]["command"][0] == "sh"
