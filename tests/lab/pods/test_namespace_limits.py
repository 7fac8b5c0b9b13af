"""Every kind of pod under a real ResourceQuota and LimitRange, and what programs find in those pods."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from devpod_spawner.core import names
from tests.agent.remote import Jupyter
from tests.lab.doctor.findings import examine, probe
from tests.support import wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.journey import run_journey
from tests.support.own_hub import extended_resource, own_hub

QUOTA = {"hard": dict.fromkeys(("limits.cpu", "requests.cpu"), "40") | {"limits.memory": "100Gi"}}
# Left to itself, a GPU pod asks for more CPU than the default limit, and the sidecar for less than the minimum.
RULES = [
    {
        "type": "Container",
        "default": {"cpu": "100m"},
        "min": {"cpu": "20m", "memory": "64Mi"},
        "max": {"cpu": "2", "memory": "2Gi", "ephemeral-storage": "2Gi"},
        "maxLimitRequestRatio": {"cpu": "10", "memory": "8"},
    },
    {"type": "Pod", "max": {"cpu": "4", "memory": "4Gi"}},
]
DESCRIBE = 'echo "$OMP_NUM_THREADS ${TRITON_CACHE_DIR%/*} $([ $(ulimit -n) -gt 1024 ] && echo raised)"'


@contextmanager
def limited_hub(sandbox, config="", *, cpu, **specs):
    with extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 2)) as resource, own_hub(sandbox) as hub:
        for kind, spec in specs.items():
            manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "lab"}, "spec": spec}
            hub.kubectl("create", "--filename=-", input=json.dumps(manifest))
        types = {"toy": {"resource": resource, "cpu_per_gpu": cpu, "memory_per_gpu": "1536Mi"}}
        hub.start(f"c.DevPod.gpu_types = {types}\n{config}")
        yield hub


@pytest.mark.slow
def test_pods_and_jobs_of_two_nodes_start_under_a_quota_on_limits(sandbox):
    with limited_hub(sandbox, cpu="10m", ResourceQuota=QUOTA) as hub, hub.users() as sign_in:
        ada = sign_in()
        job = submit(ada, DESCRIBE, gpu="toy", nodes=2)
        ada.up("toy", nodes=2)
        expected = "1 /tmp/devpod-cache/triton raised\n"
        assert ada.ssh(f"{DESCRIBE}; ssh rank-1 '{DESCRIBE}'").stdout == expected * 2
        assert finished(ada, job)["state"] == "succeeded"
        assert expected in log_of(ada, job)


@pytest.mark.slow
def test_every_kind_of_pod_starts_under_a_limit_range(sandbox):
    config = "c.KubeSpawner.cmd = ['jupyterhub-singleuser']\nc.DevPod.shared = {'enabled': True}"
    limits = {"ResourceQuota": QUOTA, "LimitRange": {"limits": RULES}}
    with limited_hub(sandbox, config, cpu="150m", **limits) as hub, hub.users() as sign_in:
        ada = sign_in()
        # A dev pod, a job's ranks and the files pod.
        run_journey(hub, ada, gpu="toy")

        # A copy pod: the cache's class has no snapshots.
        ada.api.post("disks/cache/snapshots", json={"name": "kept"}).raise_for_status()
        wait_until(lambda: ada.api.get("disk-snapshots/kept").json()["state"] == "ready", 120, "the copy")

        pod = ada.up("toy:2")
        assert "holds this to 2 GiB of memory" in " ".join(pod["notices"])
        cell = f"import subprocess; print(subprocess.getoutput({DESCRIBE!r}))"
        assert Jupyter(hub, ada, pod).in_notebook(cell) == "1 /cache/triton raised\n"
        assert ada.ssh("echo $TRITON_CACHE_DIR").stdout == f"/cache/triton/{names.digest(pod['image'])}\n"
        ada.down()

        # A submit has the API server judge the job's pod, with its stager. This one is never started.
        data = [{"name": "set", "url": "https://data.invalid/set.tar", "sha256": "0" * 64}]
        booked = submit(
            ada, "true", gpu="toy", data=data, at=(datetime.now(UTC) + timedelta(hours=2)).isoformat()
        )
        ada.api.post(f"jobs/{booked}/cancel").raise_for_status()

        refused = ada.api.post("jobs", json={"command": ["true"], "gpu": "toy", "memory": "3Gi"})
        assert "maximum memory usage per Container is 2Gi" in refused.json()["message"]

        # The probes of GPUs and of the network.
        admin = sign_in("admin")
        assert {each for each in examine(admin).of("fault") if each[0] == "pod_security"} == set()
        assert ("pod_security", "shares_cut") in examine(admin).of("warning")
        probed = probe(admin)
        assert ("gpu_probe", "ok") in probed.of("ok")
        assert "probe_failed" not in {reason for _, reason in probed.of("fault")}
