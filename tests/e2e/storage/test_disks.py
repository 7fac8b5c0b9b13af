import json
import shutil

import pytest

from tests.support import unique, wait_until

CACHES = "$PIP_CACHE_DIR $UV_CACHE_DIR $CONDA_PKGS_DIRS $HF_HOME $TORCH_HOME $TRITON_CACHE_DIR"


def running(user, *starts):
    """Starts pods side by side."""
    for name, gpu in starts:
        user.api.post("pods", json={"name": name, "gpu": gpu}).raise_for_status()
    wait_until(lambda: all(user.pod(name)["state"] != "starting" for name, _ in starts), 120)
    pods = [user.pod(name) for name, _ in starts]
    assert all(pod["state"] == "running" for pod in pods), pods
    return pods


def claims(user):
    return {disk["name"]: disk["claim"] for disk in user.api.get("disks").json()}


def test_two_pods_on_two_nodes_share_disks_that_outlive_them(sandbox, lab, lab_user):
    (sandbox.claim_path("datasets", lab.namespace) / "set.txt").write_text("shared")
    user, other = lab_user(), lab_user()
    other.api.post("pods", json={}).raise_for_status()
    first, second = running(user, ("default", "h100:4"), ("second", "h100:2"))
    assert first["node"] != second["node"]

    lab.run_in(second, "for disk in workspace cache outputs; do echo $disk > /$disk/note; done")
    assert lab.run_in(first, "cat /workspace/note /cache/note /outputs/note").split() == [
        "workspace",
        "cache",
        "outputs",
    ]
    assert "Read-only file system" in lab.run_in(first, "touch /data/mine 2>&1; true")
    assert lab.run_in(first, "cat /data/set.txt") == "shared"
    folders = user.ssh(f"mkdir -p {CACHES} && echo {CACHES}").stdout.split()
    assert [folder.split("/")[1] for folder in folders] == ["cache"] * 6
    wait_until(lambda: other.pod()["state"] == "running")
    assert lab.run_in(other.pod(), "find /workspace /cache /outputs -name note") == ""

    before = {each["metadata"]["uid"] for each in lab.objects_of(user, "pvc")}
    lab.hub_api(user, "DELETE", f"users/{user.name}/servers/second", json={"remove": True}).raise_for_status()
    wait_until(lambda: user.api.get("pods/second").status_code == 404)
    user.down()
    assert {each["metadata"]["uid"] for each in lab.objects_of(user, "pvc")} == before
    assert (
        sandbox.claim_path(claims(user)["workspace"], lab.namespace) / "note"
    ).read_text() == "workspace\n"


def test_a_z2jh_home_is_kept_and_an_empty_one_never_replaces_it_unannounced(sandbox, lab, lab_user):
    user, home = lab_user(f"{unique('kim')}@example.org"), unique("claim-kim")
    sandbox.create_claim(home, namespace=lab.namespace)
    lab.kubectl("label", "pvc", home, "component=singleuser-storage")
    lab.kubectl("annotate", "pvc", home, f"hub.jupyter.org/username={user.name}")
    (sandbox.claim_path(home, lab.namespace) / "thesis.tex").write_text("years of work")
    wait_until(lambda: claims(user)["workspace"] == home)

    pod = user.up()
    assert pod["notices"] == [f"Your existing home ({home}) is mounted at /workspace."]
    assert lab.run_in(pod, "cat ~/thesis.tex") == "years of work"
    user.down()

    lab.kubectl("delete", "pvc", home)
    wait_until(lambda: claims(user)["workspace"] != home)
    (notice,) = user.api.post("pods", json={}).json()["notices"]
    assert f"({home}) was removed from the cluster. You have a new, empty one." in notice


@pytest.mark.slow
def test_a_users_folder_that_cannot_be_made_fails_the_start_with_its_path_and_uid(sandbox, lab, lab_user):
    user = lab_user()
    folders = sandbox.claim_path("results", lab.namespace) / "users"
    aside = folders.with_name("aside")
    folders.mkdir(exist_ok=True)
    folders.rename(aside)
    try:
        with sandbox.root_owned_disk("results", lab.namespace):
            user.api.post("pods", json={}).raise_for_status()
            wait_until(lambda: user.pod()["state"] != "starting")
    finally:
        shutil.rmtree(folders, ignore_errors=True)
        aside.rename(folders)
    pod = user.pod()
    assert (pod["state"], pod["reason"]) == ("failed", "cannot_start")
    assert "/outputs" in pod["message"]
    assert "1000" in pod["message"]
    assert lab.objects_of(user, "pods") == []


@pytest.mark.slow
def test_a_read_write_once_disk_draws_pods_and_jobs_to_its_node(sandbox, zonal):
    user = zonal.user()
    # The second is admitted before the disk is bound anywhere.
    first, second = running(user, ("default", "far"), ("second", "any"))
    job = user.api.post("jobs", json={"gpu": "any", "command": ["touch", "/workspace/by-job"]}).json()
    assert first["node"] == second["node"] == sandbox.nodes[1]
    wait_until(lambda: user.api.get(f"jobs/{job['id']}").json()["state"] == "succeeded", what="the job")
    assert zonal.run_in(second, "ls /workspace/by-job").strip() == "/workspace/by-job"

    answer = user.api.post("pods", json={"gpu": "near", "name": "third"}).json()
    assert answer["reason"] == "disk_elsewhere"
    assert (
        f"{claims(user)['workspace']} is on {sandbox.nodes[1]}, where there is no NEAR" in answer["message"]
    )
    offered = json.loads(user.ctl("gpus", "--json").stdout)
    assert {each["name"]: each["sizes"][0]["fits"] for each in offered} == {
        "near": False,
        "far": True,
        "any": True,
    }
    assert len(zonal.objects_of(user, "pvc")) == 1
    user.clean_up()
