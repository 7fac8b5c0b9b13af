"""An older backup is restored beside running pods and jobs, with the operator's two commands."""

from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest

from devpod_spawner.control.context import now
from devpod_spawner.hub.restored_pods import LEEWAY
from tests.support import wait_until
from tests.support.jobs import finished, job_when, read_job, submit
from tests.support.own_hub import extended_resource, own_hub


def runs(user, job_id, attempt):
    job_when(user, job_id, lambda job: (job["state"], job["attempt"]) == ("running", attempt), "its start")


@pytest.fixture(scope="module")
def restored(sandbox, tmp_path_factory):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "128Mi"}},
            "volumes": dict.fromkeys(("workspace", "data", "cache", "outputs"), False),
        }
        hub.start(f"c.DevPod.update({settings})")
        ada, file = hub.user(), str(tmp_path_factory.mktemp("backup") / "backup.zip")
        holder = submit(ada, "sleep 600", gpu="h100:2", grace="1s")
        quick = submit(ada, "exit 3", gpu="h100:1")
        retried = submit(ada, "[ $DEVPOD_ATTEMPT = 2 ] && sleep 600", gpu="h100:1", retries=1)
        ada.api.post("pods", json={"gpu": "h100:1", "duration": "1h"}).raise_for_status()
        ada.ctl("admin", "backup", file, "--namespace", hub.namespace)  # her kubectl is the cluster admin's
        backed_up_at = now()

        newcomers_pod = hub.user().up()
        runs(ada, holder, 1)
        wait_until(
            lambda: now() > backed_up_at + LEEWAY + timedelta(seconds=1), what="a start that is clearly later"
        )
        ada.api.post(f"jobs/{holder}/cancel").raise_for_status()
        runs(ada, retried, 2)
        finished(ada, quick)
        wait_until(lambda: quick in hub.kubectl("get", "secret", "devpod-ended-jobs", "--output=json"))
        pod = wait_until(lambda: (pod := ada.pod())["state"] == "running" and pod, what="the pod's turn")
        token = hub.run_in(pod, "echo $JUPYTERHUB_API_TOKEN").strip()
        hub.crash()
        ada.ctl("admin", "restore", file, "--yes")
        hub.start()
        yield SimpleNamespace(
            hub=hub,
            ada=ada,
            holder=holder,
            quick=quick,
            retried=retried,
            pod=pod,
            token=token,
            newcomers_pod=newcomers_pod,
        )


def test_a_pod_that_started_after_the_backup_runs_on_with_its_token(restored):
    ada, hub = restored.ada, restored.hub
    pod = wait_until(lambda: (pod := ada.pod())["state"] == "running" and pod, what="the pod")
    for key in ("started_at", "expires_at", "gpus"):
        assert pod[key] == restored.pod[key]
    runs(ada, restored.retried, 2)  # which waited in the backup too
    assert ada.api.get("queue").json() == []
    assert ada.ssh("echo $DEVPOD_GPU_TYPE").stdout == "h100\n"
    with httpx.Client(headers={"Authorization": f"token {restored.token}"}, trust_env=False) as in_the_pod:
        assert in_the_pod.get(f"{hub.url}/hub/api/devpod/v1/me").json()["name"] == ada.name
        assert in_the_pod.post(f"{hub.url}/hub/api/devpod/v1/keys", json={"key": "x"}).status_code == 403
        ada.down()
        assert in_the_pod.get(f"{hub.url}/hub/api/devpod/v1/me").is_client_error


def test_a_job_that_went_again_is_followed_and_one_that_ended_does_not_run_again(restored):
    ada = restored.ada
    runs(ada, restored.retried, 2)
    job = read_job(ada, restored.retried)
    assert [attempt["reason"] for attempt in job["attempts"]] == ["unknown"]
    assert restored.hub.kubectl("get", "jobs", "--output=name").split() == [
        f"job.batch/devpod-job-{restored.retried}-r2"
    ]
    ended = finished(ada, restored.holder)
    assert ended["state"] == "cancelled"
    assert "ended after the backup" in ended["message"]
    waited = read_job(ada, restored.quick)
    assert (waited["state"], waited["exit_code"], waited["attempt"]) == ("failed", 3, 1)


def test_the_pod_of_a_user_whom_the_backup_lacks_runs_on(restored):
    before = restored.newcomers_pod
    newcomer = restored.hub.user(before["owner"])
    pod = wait_until(lambda: (pod := newcomer.pod())["state"] == "running" and pod, what="the pod")
    assert pod["started_at"] == before["started_at"]
