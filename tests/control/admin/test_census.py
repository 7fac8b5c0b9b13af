"""A reader of the admin panel waits for a new census only when the last is well out of date."""

import asyncio
from types import SimpleNamespace

from devpod_spawner.control.admin import panel
from devpod_spawner.core import names
from devpod_spawner.core.api.requests.admin import ListWork
from tests.control.silent_cluster import silent_cluster
from tests.core.jobs.values import rank_pod
from tests.core.values import ADA, settings


async def test_a_census_that_has_just_gone_stale_is_served_while_the_next_is_taken(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(panel, "time", clock)
    monkeypatch.setattr(panel, "_FRESH_SECONDS_FOR_A_ROW", 60)
    async with silent_cluster(tmp_path, settings()) as cluster:

        async def add_a_pod(name):
            pod = rank_pod()
            pod["metadata"] |= {
                "name": name,
                "uid": name,
                "labels": {names.KIND: "pod", names.OWNER: ADA.owner},
            }
            cluster.put("pods", pod)
            await cluster.refresh()

        async def total_at(seconds):
            clock.now = seconds
            return (await cluster.services.panel.work(ListWork(), panel.PUBLIC)).total

        await add_a_pod("a")
        assert await total_at(0) == 1
        await add_a_pod("b")
        assert [await total_at(2), await total_at(3)] == [1, 1]
        async with asyncio.timeout(30):
            while await total_at(3) != 2:
                await asyncio.sleep(0.01)
        await add_a_pod("c")
        assert await total_at(8) == 3
        await add_a_pod("d")
        await cluster.services.panel.forget()
        assert await total_at(8) == 4
