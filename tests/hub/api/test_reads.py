"""What keeps a large hub quick, as far as it can be counted."""

from contextvars import ContextVar
from datetime import timedelta

from kubernetes_asyncio.client.rest import RESTClientObject
from tornado.web import RequestHandler

from tests.hub.mock_hub import API, until

READS = ("gpus", "pods", "jobs", "queue", "limits", "top", "admin/work", "admin/summary", "admin/nodes")


async def test_reads_call_no_kubernetes_and_a_route_check_keeps_routes_and_activity(
    start_hub, no_disks, monkeypatch
):
    hub = await start_hub()
    user = hub.user(admin=True)
    browser, _ = await user.browser()
    method, calls = ContextVar("method", default=None), []
    execute, request = RequestHandler._execute, RESTClientObject.request

    async def marking(handler, *args, **kwargs):
        method.set(handler.request.method)
        return await execute(handler, *args, **kwargs)

    async def counting(*args, **kwargs):
        calls.append(method.get())
        return await request(*args, **kwargs)

    monkeypatch.setattr(RequestHandler, "_execute", marking)
    monkeypatch.setattr(RESTClientObject, "request", counting)
    (await user.start(gpu="h100:1")).raise_for_status()
    await user.reaches("running")
    for path in (*(API + each for each in READS), "api/users", "metrics"):
        (await user.http.get(path)).raise_for_status()
    assert "h100:1" in (await browser.get(f"spawn/{user.name}/second")).text
    assert "POST" in calls
    assert "GET" not in calls

    app = hub.app
    spawner = app.users[user.name].spawner
    route = await app.proxy.route_to_pod(spawner.user, spawner.cached_pod)
    await app.proxy.delete_route(route)
    spawner.orm_spawner.last_activity = long_ago = spawner.user.created - timedelta(days=1)
    await app.update_last_activity()
    assert spawner.orm_spawner.last_activity > long_ago
    assert route in await app.proxy.get_all_routes()

    async def is_routed():
        return route in await app.proxy.get_all_routes()

    for each in (route, *(spec for spec in app.proxy.extra_routes if spec.endswith("devpod/-/"))):
        await app.proxy.delete_route(each)  # as a restart of the proxy does
    await until(is_routed, 60)

    app.proxy.extra_routes.clear()
    del app.proxy._pod_routes  # as in a restarted hub
    await app.proxy.check_routes(app.users, app._service_map)
    assert route in await app.proxy.get_all_routes()
