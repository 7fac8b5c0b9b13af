"""Pods and jobs behind Kueue's scheduling gate, which the test lifts in Kueue's place."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import wait_until
from tests.support.jobs import finished, job_when, read_job, submit
from tests.support.own_hub import extended_resource, own_hub

GATE = "kueue.x-k8s.io/admission"
LEASE = timedelta(minutes=10)
CONFIG = f"""
def gate(spawner, pod):
    pod.spec.scheduling_gates = [{{"name": {GATE!r}}}]
    return pod
c.KubeSpawner.modify_pod_hook = gate
c.DevPod.volumes = dict.fromkeys(("data", "cache"), False)
"""


@pytest.mark.slow
def test_gated_work_waits_with_the_gates_name_and_then_has_all_its_time(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        toy = {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}
        hub.start(f"{CONFIG}\nc.DevPod.gpu_types = { ({'toy': toy}) }")
        ada = hub.user()
        ada.api.post("pods", json={"gpu": "toy", "duration": "10m"}).raise_for_status()
        job_id = submit(ada, "true", gpu="toy", duration="10m")
        job_when(ada, job_id, lambda job: job["reason"] == "gated", "waiting at the gate")
        wait_until(lambda: GATE in (ada.pod()["message"] or ""), what="the pod to wait there too")
        for work in (ada.pod(), read_job(ada, job_id)):
            assert (work["state"], work["expires_at"], work["started_at"]) == ("queued", None, None)
            assert GATE in work["message"]
        assert GATE in ada.ctl("up", "--no-wait").stdout
        assert ada.api.post("pods/default/extend", json={"by": "1h"}).json()["reason"] == "queued"

        let_go_at = datetime.now(UTC).replace(microsecond=0)
        for pod in hub.objects_of(ada, "pods"):
            patch = json.dumps({"spec": {"schedulingGates": None}})
            hub.kubectl("patch", "pod", pod["metadata"]["name"], "--patch", patch)
        wait_until(lambda: ada.pod()["state"] == "running", 120, "the pod to run")
        began, ends = (datetime.fromisoformat(ada.pod()[key]) for key in ("started_at", "expires_at"))
        assert began >= let_go_at
        assert abs(ends - began - LEASE) <= timedelta(seconds=2)
        assert finished(ada, job_id)["state"] == "succeeded"
