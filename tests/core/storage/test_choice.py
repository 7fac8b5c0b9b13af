import pytest

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import claims_of
from devpod_spawner.core.storage.choice import (
    SCRATCH,
    from_picker,
    what_a_stop_left,
    workspace_for_a_job,
    workspace_notices,
)
from devpod_spawner.core.storage.disks import plan_disks
from devpod_spawner.core.users.people import Person
from tests.core.storage.values import disk
from tests.core.values import ADA, settings

CLAIMS = {
    each["metadata"]["name"]: each for each in (disk("trial"), disk("his", person=Person("gh2", "bob")))
}
OTHERS = {f"devpod-{name}-gh1" for name in ("data", "cache", "outputs")}


def workload(hub=None, **choice):
    hub = hub or settings()
    return Workload(hub, ADA, None, "image", plan_disks(hub, ADA, "", CLAIMS, (), **choice))


@pytest.mark.parametrize(
    ("choice", "home", "annotation"),
    [
        ({}, {"devpod-workspace-gh1"}, None),
        ({"workspace": "workspace"}, {"devpod-workspace-gh1"}, None),
        ({"workspace": "trial"}, {"devpod-trial-gh1"}, "trial"),
        ({"persist": False}, set(), SCRATCH),
    ],
)
def test_only_the_home_follows_the_choice(choice, home, annotation):
    base = {"metadata": {"name": "pod"}, "spec": {"containers": [{"name": "notebook", "image": "image"}]}}
    pod = dev_pod_manifest(base, workload(**choice), server="", ticket_key="", expires_at=None)
    assert claims_of(pod["spec"]) == OTHERS | home
    assert pod["metadata"]["annotations"].get(names.WORKSPACE) == annotation
    assert what_a_stop_left(pod).startswith("Your disks are as you left them") == (annotation != SCRATCH)
    assert [each["mountPath"] for each in pod["spec"]["containers"][0]["volumeMounts"]].count(
        "/workspace"
    ) == 1


def test_a_named_disk_is_a_claim_of_its_own_where_homes_are_folders():
    hub = settings(volumes={"workspace": {"claim": "nfs", "sub_path": "{owner}"}})
    home = workload(hub, workspace="trial").disks[0]
    assert (home.claim, home.sub_path, home.is_personal) == ("devpod-trial-gh1", None, True)


@pytest.mark.parametrize(
    ("choice", "said"),
    [
        ({"workspace": "trail"}, "Did you mean trial"),
        ({"workspace": "his"}, "You have no disk 'his'"),
        ({"workspace": "devpod-his-gh2"}, "You have no disk"),
        ({"workspace": ""}, "You have no disk ''"),
        ({"workspace": "data"}, "is at /data in every pod"),
        ({"workspace": "trial", "persist": False}, "not both"),
    ],
)
def test_what_cannot_be_a_workspace(choice, said):
    with pytest.raises(Refusal, match=said) as refused:
        workload(**choice)
    assert refused.value.field == "disk"


def test_the_user_is_told_of_scratch_and_of_a_disk_left_behind():
    assert "will be lost" in workspace_notices(SCRATCH, SCRATCH, "/workspace")[0]
    assert "`--disk trial`" in workspace_notices("workspace", "trial", "/workspace")[0]
    assert workspace_notices("workspace", SCRATCH, "/workspace") == []


def test_the_pickers_scratch_is_no_persist():
    assert from_picker({"gpu": "cpu", "disk": SCRATCH}) == {"gpu": "cpu", "persist": False}
    assert from_picker({"disk": "trial"}) == {"disk": "trial"}


def test_a_job_has_its_pods_workspace_or_is_told_why_not():
    def settled(pods, **request):
        return workspace_for_a_job(SubmitJob(command=["true"], **request), "default", pods, "/workspace")

    assert settled("trial") == ("trial", ())
    assert settled(SCRATCH, disk="trial", workdir="/workspace") == ("trial", ())
    chosen, (notice,) = settled(SCRATCH, workdir="/workspace2")
    assert (chosen, "a job cannot see" in notice) == ("workspace", True)
    with pytest.raises(Refusal, match="--snapshot"):
        settled(SCRATCH, workdir="/workspace/code")


def test_uploaded_code_never_goes_to_a_named_disk_which_the_files_pod_lacks():
    hub = settings(volumes={"outputs": False})
    assert workload(hub).transfer_disk.title == "workspace"
    assert workload(hub, workspace="trial").transfer_disk is None
