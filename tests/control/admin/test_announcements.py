"""Announcements reach a pod from before an upgrade, and a restarted hub still takes one down."""

from unittest.mock import AsyncMock

from aiohttp import web
from aiohttp.test_utils import TestServer

from devpod_spawner.control import sidecars
from devpod_spawner.control.admin.announcements import Announcements
from devpod_spawner.control.context import Context
from devpod_spawner.core.api.requests.operations import Announce
from tests.control.test_stale_cache import cluster, dev_pod  # noqa: F401


async def test_each_pod_is_told_once_of_each_change(cluster, monkeypatch):  # noqa: F811
    heard, methods = [], {"PUT", "POST"}

    async def sidecar(request):
        if request.method in methods:
            heard.append(await request.json())
        return web.Response(status=200 if request.method in methods else 405)

    async def told(announcements):
        heard.clear()
        await announcements.reconcile()
        await announcements._tasks.wait(list(announcements._tasks.running), 60)
        return heard

    def restarted():
        old = cluster.services.context
        return Announcements(
            Context(old.settings, old.cluster, old.db), AsyncMock(**{"sign.return_value": "t"})
        )

    pod = dev_pod()
    pod["status"]["podIP"] = "127.0.0.1"
    cluster.put("pods", pod)
    await cluster.refresh()
    (app := web.Application()).router.add_route("*", "/-/notice", sidecar)
    async with TestServer(app) as server:
        monkeypatch.setattr(sidecars, "agent_url", lambda _: str(server.make_url("")))
        first = restarted()
        assert await told(first) == []
        news = await first.add(Announce(message="Down\nat \x1b5"))
        assert await told(first) == [
            [{"id": news.id, "message": "Down at 5", "until": news.until.timestamp()}]
        ]
        assert await told(first) == []
        methods.remove("PUT")
        assert [each["message"] for each in await told(restarted())] == ["Announcement: Down at 5"]
        methods.add("PUT")
        await first.withdraw(news.id)
        assert await told(restarted()) == [[]]
