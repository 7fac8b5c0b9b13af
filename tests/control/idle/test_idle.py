"""Races and bad answers, which a real pod cannot be made to give on cue. tests/lab/idle has the real ones."""

import asyncio
from collections import defaultdict
from contextlib import closing, suppress
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from devpod_spawner.control import sidecars
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.idle.culler import Idle
from devpod_spawner.control.idle.watch import ASKED_AT_ONCE
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core import names
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.queue.allocations import pod_allocation
from devpod_spawner.store.database import Database, database_url
from tests.core.values import NOON, settings

MOMENT = timedelta(milliseconds=1)
QUIET = {"v": 1, "age": 0, "uptime": 10**6, "person": None, "compute": None, "blind": None}


def dev_pod(name, gpus=2):
    return {
        "metadata": {
            "name": name,
            "uid": name,
            "creationTimestamp": NOON.isoformat(),
            "labels": {names.KIND: "pod", names.OWNER: "gh1", names.GPUS: str(gpus)},
            "annotations": {names.HUB_SERVER: name},
        },
        "spec": {"containers": [{"name": "notebook"}]},
        "status": {
            "podIP": "127.0.0.1",
            "containerStatuses": [{"name": "notebook", "state": {"running": {}}}],
        },
    }


async def quiet():
    return web.json_response(QUIET)


async def until(holds):
    async with asyncio.timeout(30):
        while not holds():
            await asyncio.sleep(0.01)


@pytest.fixture
async def start(tmp_path, monkeypatch):
    """Each pod's probe is a function in `answers`."""
    answers, watches = defaultdict(lambda: quiet), []

    async def answer(request):
        return await answers[request.match_info["pod"]]()

    server = web.Application()
    server.router.add_get("/{pod}/-/activity", answer)
    runner = web.AppRunner(server, handler_cancellation=True, shutdown_timeout=0)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    base = f"http://127.0.0.1:{runner.addresses[0][1]}"
    monkeypatch.setattr(sidecars, "agent_url", lambda pod: f"{base}/{pod['metadata']['name']}")

    async def begin(*pods, **policy):
        live = {pod["metadata"]["name"]: pod for pod in pods}
        allocations = {name: pod_allocation(pod) for name, pod in live.items()}
        api = SimpleNamespace(read=AsyncMock(side_effect=lambda _, name: live.get(name)))
        cluster = SimpleNamespace(api=api, trouble=None, allocations=lambda: allocations, current=AsyncMock())
        # Quicker than an operator can set it.
        given = settings(idle=policy)
        pace = given.idle.model_copy(update={"sample_every": timedelta(seconds=0.05)})
        context = Context(given.model_copy(update={"idle": pace}), cluster, db)
        ssh, stop = SimpleNamespace(sign=AsyncMock(return_value="ticket")), AsyncMock()
        notices = Notices(context, ssh)
        idle = Idle(context, ssh, SimpleNamespace(stop=stop), notices, AsyncMock())
        watches.append(asyncio.create_task(idle.watch.run()))
        return SimpleNamespace(
            idle=idle,
            notices=notices,
            stop=stop,
            cluster=cluster,
            api=api,
            live=live,
            allocations=allocations,
        )

    begin.answers = answers
    with closing(Database(database_url(f"sqlite:///{tmp_path}/a.sqlite", ""))) as db:
        db.migrate()
        yield begin
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        await runner.cleanup()


@pytest.fixture
async def hub(start):
    hub = await start(dev_pod("a"))
    await until(lambda: hub.idle.idle_for(MOMENT))
    hub.cull = lambda: hub.idle.cull(hub.allocations["a"], MOMENT, "idle", "Too quiet.")
    return hub


async def test_a_cull_stops_the_pod_once_and_tells_its_user(hub):
    async def stop(*_):
        with pytest.raises(Refusal, match="already stopping"):
            await hub.idle.keep(hub.allocations["a"])
        await asyncio.sleep(0.05)
        hub.live["a"]["metadata"]["deletionTimestamp"] = NOON.isoformat()

    hub.stop.side_effect = stop
    assert sorted(await asyncio.gather(hub.cull(), hub.cull())) == [False, True]
    hub.stop.assert_awaited_once_with(hub.live["a"], "idle", "Too quiet.")
    assert [(n.kind, n.pod) for n in await hub.notices.newest("gh1", 9)] == [("culled", "a")]


@pytest.mark.parametrize("change", ["wakes", "falls silent", "kept", "exempted", "cache breaks", "replaced"])
async def test_what_changes_in_the_last_moment_spares_the_pod(start, hub, change, monkeypatch):
    async def typing():
        return web.json_response(QUIET | {"person": {"ago": 0, "what": "ssh"}})

    async def failing():
        return web.Response(status=503)

    async def read_pod(*_):
        match change:
            case "wakes" | "falls silent":
                start.answers["a"] = typing if change == "wakes" else failing
            case "kept":
                # At this pace it would count as activity for less time than storing it can take.
                monkeypatch.setattr("devpod_spawner.core.idle.policy.recent", lambda _: timedelta(hours=1))
                await hub.idle.keep(hub.allocations["a"])
            case "exempted":
                await hub.idle.exempt(hub.allocations["a"], now() + timedelta(hours=1))
            case "cache breaks":
                hub.cluster.trouble = Outage("cluster_unavailable", "Away.")
        return dev_pod("another" if change == "replaced" else "a")

    hub.api.read.side_effect = read_pod
    assert await hub.cull() is False
    hub.stop.assert_not_awaited()


@pytest.mark.parametrize(
    ("answer", "detail"),
    [
        ({"status": 400}, "status 400"),
        ({"status": 403}, "status 403"),
        ({"status": 401}, "clocks may disagree"),
        ({"status": 503}, "no sample"),
        ({"status": 302, "headers": {"Location": "/b/-/activity"}}, "status 302"),
        ({"text": "<html>"}, "makes no sense"),
        ({"text": '{"v": 2}'}, "makes no sense"),
        ({"text": " " * 10**6}, "too long"),
    ],
)
async def test_any_bad_answer_is_unknown(start, hub, answer, detail):
    start.answers["a"] = AsyncMock(side_effect=lambda: web.Response(**answer))
    await until(lambda: hub.idle.activity("a").state == "unknown")
    assert detail in hub.idle.activity("a").detail
    assert hub.idle.idle_for(timedelta()) == []


async def test_silent_probes_are_asked_a_few_at_a_time_and_hold_up_no_other(start):
    hanging, failed = [], set()

    async def fail_then_hang(name):
        if name not in failed:
            failed.add(name)
            return web.Response(status=503)
        hanging.append(name)
        await asyncio.Future()

    silent = [f"s{number}" for number in range(3 * ASKED_AT_ONCE)]
    start.answers.update({name: lambda name=name: fail_then_hang(name) for name in silent})
    start.answers["a"] = healthy = AsyncMock(side_effect=quiet)
    await start(*map(dev_pod, [*silent, "a"]))
    await until(lambda: len(hanging) >= ASKED_AT_ONCE)
    asked = healthy.await_count
    await until(lambda: healthy.await_count > asked + 1)
    assert len(hanging) == ASKED_AT_ONCE


async def test_a_warning_that_cannot_be_stored_does_not_run(start):
    hub = await start(dev_pod("a"), after="1s", warning="1s", sample_every="1s")
    hub.notices.deliver = AsyncMock(side_effect=Outage("database_unavailable", "Away."))
    await until(lambda: hub.idle.idle_for(timedelta(seconds=1.2)))
    assert hub.notices.deliver.await_count > 1
    assert hub.idle.activity("a").stops_at is None
    hub.stop.assert_not_awaited()


async def test_pods_without_gpus_can_be_left_alone(start):
    hub = await start(dev_pod("cpu", gpus=0), dev_pod("gpu"), cpu_pods=False)
    await until(lambda: hub.idle.idle_for(timedelta(seconds=0.1)))
    assert [each.name for each in hub.idle.idle_for(timedelta())] == ["gpu"]
    assert hub.idle.activity("cpu").state == "idle"
    assert await hub.idle.cull(hub.allocations["cpu"], MOMENT, "idle", "Too quiet.") is False


async def test_an_exemption_has_a_limit(hub):
    with pytest.raises(Refusal, match="An exemption lasts 30d at most"):
        await hub.idle.exempt(hub.allocations["a"], now() + timedelta(days=31))
