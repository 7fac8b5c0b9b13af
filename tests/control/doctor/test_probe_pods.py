import asyncio

import pytest

from devpod_spawner.control.doctor.probe_pods import ProbePods
from tests.control.silent_cluster import silent_cluster
from tests.control.test_stale_cache import dev_pod
from tests.core.values import settings


async def test_a_probe_cancelled_as_its_pod_is_made_ends_only_once_the_cache_has_the_pod(tmp_path):
    async with silent_cluster(tmp_path, settings()) as cluster:
        await cluster.refresh()
        pod, arrived = dev_pod(), asyncio.Event()

        async def note_arrival(request):
            cluster.put("pods", await request.json())
            arrived.set()

        async def create():
            try:
                await ProbePods(cluster.services.context).create(pod)
            finally:
                seen_at_its_end.append(cluster.services.cluster.pod(pod["metadata"]["name"]))

        cluster.admission, seen_at_its_end = note_arrival, []
        creating = asyncio.create_task(create())
        await arrived.wait()
        creating.cancel()
        await cluster.refresh()
        with pytest.raises(asyncio.CancelledError):
            await creating
        assert seen_at_its_end[0] is not None
