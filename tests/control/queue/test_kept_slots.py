"""The plan's slots outlast the hub."""

from datetime import timedelta

import pytest

from devpod_spawner.control.context import now
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.store import queue as stored
from tests.control.test_stale_cache import cluster, dev_pod, node  # noqa: F401
from tests.core.values import ADA, H100

A_GPU = {"nvidia.com/gpu": 1}


@pytest.mark.parametrize("kept_on", "ab")
async def test_a_new_hub_plans_from_the_stored_slots(cluster, kept_on):  # noqa: F811
    context, running = cluster.services.context, dev_pod()
    for name in "ab":
        host = node(ready=True) | {"metadata": {"name": name, "labels": H100}}
        host["status"]["allocatable"] = {"cpu": "8", "memory": "8Gi", "pods": "10"} | A_GPU
        cluster.put("nodes", host)
        spec = {
            "nodeName": name,
            "containers": [{"name": "c", "image": "i", "resources": {"requests": A_GPU}}],
        }
        cluster.put(
            "pods", running | {"metadata": running["metadata"] | {"name": name, "uid": name}, "spec": spec}
        )
    await cluster.refresh()
    request = ResourceRequest(gpu_type="h100", gpus=1, requests=A_GPU, duration=timedelta(hours=1))
    old = Queue(context, cluster.services.usage)
    await old.records.load()
    await old.records.save_pod(QueueItem("next", "pod", ADA.owner, "next", request, now()), "next", {})
    await old.replan()
    slot = old.placement("next").slot
    assert (await context.db.run(stored.load))[2] == {"next": [slot.start, list(slot.nodes), False]}

    await old.records.keep_slots({"next": (slot.start, [kept_on], False)})
    context.queue_cache.plan, new = None, Queue(context, cluster.services.usage)
    await new.replan()
    assert new.placement("next").slot.nodes == (kept_on,)
    await new.records.remove(["next"])
    await new.replan()
    assert (await context.db.run(stored.load))[2] == {}
