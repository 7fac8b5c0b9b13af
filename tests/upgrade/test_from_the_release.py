"""A hub of the last release, with its own sidecar and devpodctl, is upgraded in the midst of work."""

import sys
from contextlib import chdir
from datetime import UTC, datetime, timedelta

import pytest

from sandbox.images import Image
from sandbox.layout import REPO
from sandbox.process import run
from tests.agent.remote import echoes, open_ssh
from tests.support import wait_until
from tests.support.jobs import finished, has_said, log_of, read_job, submit
from tests.support.own_hub import extended_resource, own_hub

pytestmark = pytest.mark.slow

RELEASE = "489d512"
# It runs in the release's tree, so the names are those of then.
BUILD_THE_SIDECAR = """
from sandbox.images import REPO, Builder
from sandbox.tools import install_tools
builder = Builder(install_tools())
print(builder.build("sshd", REPO / "images/sshd/Dockerfile", builder.base()).id)
"""


@pytest.fixture
def release(tmp_path):
    if not run("git", "cat-file", "-t", RELEASE, cwd=REPO, check=False):
        pytest.skip(f"This clone lacks the commit {RELEASE}")
    (folder := tmp_path / "release").mkdir()
    run("git", "archive", f"--output={tmp_path / 'release.tar'}", RELEASE, cwd=REPO)
    run("tar", "--extract", f"--file={tmp_path / 'release.tar'}", cwd=folder)
    return folder


@pytest.fixture
def old_sidecar(sandbox, release):
    image = Image("sshd-of-the-release", run(sys.executable, "-c", BUILD_THE_SIDECAR, cwd=release).strip())
    sandbox.load_images(image)
    return image.reference


@pytest.fixture
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        h100 = {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "512Mi"}
        hub.config = (
            f"c.DevPod.gpu_types = { ({'h100': h100}) }\nc.DevPod.usage = {{'prices': {{'h100': 3600}}}}"
        )
        yield hub


def lasting(user):
    def of(item, *keys):
        return {key: item[key] for key in keys}

    return {
        "pod": of(user.pod(), "state", "gpus", "started_at", "expires_at", "restarts", "disk"),
        "queue": [of(each, "id", "position", "booked_for") for each in user.api.get("queue").json()],
        "disks": [of(each, "name", "claim", "size_bytes") for each in user.api.get("disks").json()],
        "runs": [of(each, "name", "started_at", "ended_at") for each in user.api.get("history").json()],
        "keys": [each["fingerprint"] for each in user.api.get("keys").json()],
        "secrets": [each["name"] for each in user.api.get("secrets").json()],
        "host_key": user.api.get("ssh").json()["host_key"],
    }


@pytest.mark.timeout(600)
def test_running_waiting_and_booked_work_goes_on(hub, release, old_sidecar, tmp_path):
    # The release does not know the queue's setting that tests' hubs have.
    as_then = f"c.DevPod.queue = {{}}\nc.DevPod.ssh = {{'image': {old_sidecar!r}}}"
    hub.start(f"{hub.config}\n{as_then}", checkout=release)
    ada = hub.user()

    def old_ctl(*arguments, **options):
        old = ("env", f"PYTHONPATH={release}", sys.executable, "-P", "-m", "devpod_spawner.client")
        return ada.run(*old, *arguments, **options).stdout.strip()

    old_ctl("secret", "set", "GREETING", input="hello")
    ended = finished(ada, submit(ada, "echo early", gpu="h100"))
    old_ctl("up", "--gpu", "h100", "--for", "2h")
    ada.ssh("echo thesis >thesis")
    running = submit(
        ada, "echo began; until [ -e /workspace/go ]; do sleep 0.2; done; echo ended", gpu="h100"
    )
    has_said(ada, running, "began")
    (project := tmp_path / "project").mkdir()
    (project / "train.sh").write_text(
        "echo $GREETING $(cat /workspace/thesis) | tee $DEVPOD_OUTPUT_DIR/model"
    )
    with chdir(project):
        waiting = old_ctl("run", "--detach", "--gpu", "h100", "--", "sh", "train.sh")
    tomorrow = (datetime.now(UTC) + timedelta(days=3)).isoformat()
    old_ctl("up", "booked", "--gpu", "h100:2", "--for", "1h", "--at", tomorrow)
    wait_until(lambda: any(each["position"] for each in ada.api.get("queue").json()), what="the job's place")
    before = lasting(ada)
    assert len(before["queue"]) == 2
    so_far = {"until": datetime.now(UTC).isoformat(), "since": ended["submitted_at"]}
    cost = ada.api.get("usage", params=so_far).json()["cost"]

    with open_ssh(ada, "cat") as session:
        assert echoes(session)
        hub.start(hub.config)
        assert echoes(session)
    assert lasting(ada) == before
    assert ada.api.get("usage", params=so_far).json()["cost"] == pytest.approx(cost)
    assert read_job(ada, ended["id"])["state"] == "succeeded"
    assert log_of(ada, ended["id"]) == "early\n"

    assert old_ctl("ssh", "--", "cat thesis; touch go") == "thesis"
    assert (finished(ada, running)["state"], log_of(ada, running)) == ("succeeded", "began\nended\n")
    assert finished(ada, waiting)["state"] == "succeeded"
    for ctl, folder in ((old_ctl, tmp_path / "old"), (ada.ctl, tmp_path / "new")):
        ctl("fetch", waiting, folder)
        assert (folder / "model").read_text() == "hello thesis\n"
    with chdir(project):
        assert "hello thesis" in old_ctl("run", "--gpu", "h100", "--", "sh", "train.sh")
        (project / "train.sh").write_text("echo changed")
        assert "changed" in ada.ctl("run", "--gpu", "h100", "--", "sh", "train.sh").stdout
    ada.ctl("cp", project, ":")
    assert old_ctl("ssh", "--", "cat project/train.sh") == "echo changed"
    assert ada.pod("booked")["state"] == "queued"
    ada.down()
    assert hub.run_in(ada.up("h100"), "cat ~/thesis") == "thesis\n"
