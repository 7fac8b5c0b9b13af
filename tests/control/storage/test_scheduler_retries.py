"""Pods that the scheduler turned down just as their disks were bound. tests/sandbox shows what wakes it."""

import pytest

from devpod_spawner.control.storage.scheduler_retries import SchedulerRetries
from devpod_spawner.core import names
from tests.control.test_stale_cache import CLAIMS, cluster, dev_pod  # noqa: F401
from tests.core.values import claim

UNBOUND = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found"


@pytest.mark.parametrize(
    ("said", "datasets", "touched"),
    [
        (UNBOUND, "Bound", ["workspace"]),
        ('0/2 nodes are available: persistentvolumeclaim "workspace" not found.', "Bound", ["workspace"]),
        (
            "2 node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s).",
            "Bound",
            ["workspace"],
        ),
        (UNBOUND, "Pending", []),
        ("0/2 nodes are available: 2 Insufficient cpu.", "Bound", []),
    ],
)
async def test_our_claim_is_touched_once_the_scheduler_lags_twice(cluster, said, datasets, touched):  # noqa: F811
    cluster.put(CLAIMS, claim("datasets", phase=datasets))
    cluster.put(CLAIMS, claim("workspace", labels={names.OWNER: "gh1"}))
    pod = dev_pod()
    del pod["spec"]["nodeName"]
    pod["spec"]["volumes"] = [{"persistentVolumeClaim": {"claimName": n}} for n in ("datasets", "workspace")]
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": said}
    cluster.put("pods", pod | {"status": {"phase": "Pending", "conditions": [refused]}})
    await cluster.refresh()
    retries = SchedulerRetries(cluster.services.cluster)
    await retries.reconcile()
    assert cluster.written("PATCH") == []
    await retries.reconcile()
    assert cluster.written("PATCH") == touched
