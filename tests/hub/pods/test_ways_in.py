"""The form, the hub's spawn API and ours are three ways to one start."""

import asyncio
import gc
import html
import json
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from logging import ERROR, INFO

import pytest

from devpod_spawner.control.context import log
from devpod_spawner.core.containers import main_container
from tests.hub.mock_hub import API, environment, until

CHOICE = {"gpu": "h100:2", "image": "torch", "duration": "8h"}


@pytest.fixture
def images(c, sandbox):
    c.DevPod.images = {
        "first": sandbox.images.base,
        "torch": sandbox.images.user,
        "staff": {"image": sandbox.images.pause, "groups": ["staff"]},
    }


def comparable(pod, server):
    """Without what tells one run from another: the server's name, its token and its node."""
    spec = {key: value for key, value in pod["spec"].items() if key not in ("nodeName", "affinity")}
    text = json.dumps(spec).replace(environment(pod)["JUPYTERHUB_API_TOKEN"], "TOKEN")
    spec = json.loads(text.replace(server, "SERVER"))
    for variable in main_container({"spec": spec})["env"]:
        if variable["name"].endswith("_SCOPES"):
            variable["value"] = sorted(json.loads(variable["value"]))
    return spec


async def test_each_gives_the_same_pod_and_can_stop_it(start_hub, images, sandbox, gpu_resource):
    hub = await start_hub()
    user = hub.user()
    browser, xsrf = await user.browser()
    assert (await user.start(name="by-ours", **CHOICE)).status_code == 202
    assert (await user.http.post(user.server_url("by-hubs"), json=CHOICE)).status_code == 202
    await browser.get(f"spawn/{user.name}/by-form")
    assert (await browser.post(f"spawn/{user.name}/by-form", data={**CHOICE, "_xsrf": xsrf})).is_redirect

    events = await user.progress("by-form")
    assert events[-1]["ready"]
    assert "Starting JupyterLab" in [event["message"] for event in events]
    specs = []
    for name in ("by-ours", "by-hubs", "by-form"):
        pod = await user.reaches("running", name=name)
        assert (pod["gpu_type"], pod["gpus"], pod["image"]) == ("h100", 2, sandbox.images.user)
        assert pod["expires_at"]
        specs.append(comparable(await user.manifest(name), name))
    assert specs[0] == specs[1] == specs[2]
    assert main_container({"spec": specs[0]})["resources"]["limits"][gpu_resource] == "2"
    assert (await user.start(name="by-ours")).json()["reason"] == "pod_exists"

    await asyncio.gather(
        user.http.delete(user.server_url("by-ours")),
        user.http.delete(f"{API}pods/by-hubs"),
        user.http.request("DELETE", user.server_url("by-form"), json={"remove": True}),
    )
    assert (await user.reaches("stopped", name="by-ours"))["message"] == "It was stopped."
    assert (await user.reaches("stopped", name="by-hubs"))["message"] == "You stopped it."

    async def removed():
        return (await user.http.get(f"{API}pods/by-form")).status_code == 404

    await until(removed)
    assert [each["kind"] for each in await hub.objects_of(user)] == ["PersistentVolumeClaim"] * 4


async def test_each_refuses_alike_before_anything_is_made(start_hub, images, c, gpu_resource):
    c.DevPod.gpu_types["b200"] = {"resource": gpu_resource, "groups": ["staff"]}
    c.Spawner.consecutive_failure_limit = 2
    hub = await start_hub()
    user = hub.user()
    browser, xsrf = await user.browser()
    refusals = [
        ({"gpu": "h10"}, 400, "no_such_gpu_type", "Did you mean h100? The choices are: h100, cpu."),
        ({"gpu": "<script>"}, 400, "no_such_gpu_type", "There is no GPU type '<script>'"),
        ({"gpu": "h100:-1"}, 400, "bad_gpu_count", "a count of 1 or more"),
        ({"gpu": "h100:16"}, 400, "more_than_a_node", "at most 8 × H100"),
        ({"gpu": "b200"}, 403, "gpu_type_not_allowed", "only for members of staff"),
        ({"image": "staff"}, 403, "image_not_allowed", "only for members of staff"),
        ({"image": "elsewhere/image:1"}, 400, "no_such_image", "The choices are: first, torch."),
        ({"duration": "8"}, 400, "bad_duration", "Write 90m"),
        ({"profile": "old"}, 400, "no_such_profile", "There is no profile 'old'"),
        ({"privileged": "true"}, 400, "bad_request", "There is no option 'privileged'"),
    ]
    for options, status, reason, message in refusals:
        answer = await user.start(**options)
        assert (answer.status_code, answer.json()["reason"]) == (status, reason)
        assert message in answer.json()["message"]
        assert message in await user.refusal_by_the_hubs_api(options)
        await browser.post("spawn", data={**options, "_xsrf": xsrf})
        await user.reaches("failed")
        page = (await browser.get(f"spawn-pending/{user.name}")).text
        assert message in html.unescape(page)
        assert not re.search(r"type (&#39;|')<script>", page)
    assert await hub.objects_of(user) == []

    for _ in range(2):
        assert re.search(
            "cannot name a pod|Invalid server", await user.refusal_by_the_hubs_api({}, "Big Name")
        )
    assert (await user.start(name="typo", gpu="h10")).status_code == 400
    assert (await user.http.get(f"{API}pods/typo")).json()["reason"] == "no_such_pod"
    assert (await hub.user(groups=["staff"]).dry_run(gpu="b200", image="staff"))["kind"] == "Pod"


async def test_a_start_can_be_cancelled_at_any_stage_or_time_out(start_hub, c, no_disks):
    hook_may_end = asyncio.Event()

    async def prepare(spawner):
        if spawner.name == "in-hook":
            await hook_may_end.wait()
        if spawner.name == "slow" and spawner.user_options["gpu"] == "pool":
            spawner.start_timeout = 6

    c.Spawner.pre_spawn_hook = prepare
    pool = {"resource": "example.com/none-yet", "max_nodes": 1, "gpus_per_node": 8}
    c.DevPod.gpu_types["pool"] = pool | {"cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}
    hub = await start_hub()
    user = hub.user()
    for name in ("slow", "in-hook", "by-ours", "by-hubs"):
        assert (await user.http.post(user.server_url(name), json={"gpu": "pool"})).status_code == 202

    await user.http.delete(f"{API}pods/in-hook")
    hook_may_end.set()
    for name, route in (("by-ours", f"{API}pods/by-ours"), ("by-hubs", user.server_url("by-hubs"))):
        await user.manifest(name)
        assert (await user.http.delete(route)).is_success
    for name in ("in-hook", "by-ours", "by-hubs"):
        await user.reaches("stopped", name=name)
    assert (await user.reaches("failed", name="slow"))["reason"] == "start_timeout"
    assert "did not start within 6 s. The last stage: " in (await user.progress("slow"))[-1]["message"]
    assert await hub.objects_of(user) == []

    # Nothing of the GPU start that failed is left in the next one.
    await user.start(name="slow", gpu="cpu")
    spec = (await user.manifest("slow"))["spec"]
    assert "example.com" not in json.dumps(spec)
    assert environment({"spec": spec})["DEVPOD_GPUS"] == "0"


async def test_a_pod_that_waits_is_spawned_later_under_the_operators_hooks(c, start_hub, no_disks):
    c.Spawner.pre_spawn_hook = lambda spawner: spawner.environment.update(
        BY=spawner.handler.current_user.name
    )
    hub = await start_hub()
    user = hub.user()
    at = (datetime.now(UTC) + timedelta(seconds=10)).isoformat()
    assert (await user.start(name="by-ours", gpu="h100", at=at)).json()["state"] == "queued"
    await user.http.post(user.server_url("by-hubs"), json={"gpu": "h100", "at": at})
    for name in ("by-ours", "by-hubs"):
        assert environment(await user.manifest(name))["BY"] == user.name
        await user.reaches("running", name=name)


# z2jh's, and JupyterHub's own
@pytest.mark.parametrize("slow_spawn_timeout", [0, pytest.param(10, marks=pytest.mark.slow)])
async def test_queueing_and_refusals_log_no_error(
    c, start_hub, no_disks, caplog, monkeypatch, slow_spawn_timeout
):
    async def prepare(spawner):
        if spawner.name == "slow":
            await asyncio.sleep(1.1)  # the hub's form waits for one second
        if hasattr(spawner.handler, "waiting_id"):
            spawner.user_options["gpu"] = "withdrawn"

    c.Spawner.pre_spawn_hook = prepare
    c.JupyterHub.tornado_settings = {"slow_spawn_timeout": slow_spawn_timeout}
    hub = await start_hub()
    monkeypatch.setattr(log, "parent", hub.app.log)  # as in a real hub, whose logger has another name
    caplog.set_level(INFO, log.name)
    user = hub.user()
    browser, xsrf = await user.browser()

    def booking(**delay):
        return {"gpu": "h100", "at": (datetime.now(UTC) + timedelta(**delay)).isoformat()}

    async def by_the_hubs_api(name, options):
        return await user.http.post(user.server_url(name), json=options)

    async def by_link(name, options):
        return await browser.get(f"spawn/{user.name}/{name}", params=options)

    async def by_form(name, options):
        await browser.get(f"spawn/{user.name}/{name}")
        return await browser.post(f"spawn/{user.name}/{name}", data={**options, "_xsrf": xsrf})

    async def settled(name):
        return not hub.app.users[user.name].spawners[name].active

    assert (await user.start(name="turn", **booking(seconds=10))).json()["state"] == "queued"
    for state, options in (("queued", booking(hours=1)), ("failed", {"gpu": "h10"})):
        await user.start(name=f"ours-{state}", **options)
        # In turn, since a refused name goes when the next one comes.
        for way in (by_the_hubs_api, by_link, by_form):
            answer = await way(name := f"{way.__name__.rpartition('_')[2]}-{state}", options)
            if name not in hub.app.users[user.name].orm_spawners:  # the picker is back, with the refusal
                assert (state, answer.status_code, "h10&#39;" in answer.text) == ("failed", 400, True)
                continue
            await user.reaches(state, name=name)
            await until(partial(settled, name))
            await browser.get(f"spawn-pending/{user.name}/{name}")
    await by_form("slow", {"gpu": "h10"})
    for name in ("slow", "turn"):
        assert (await user.reaches("failed", name=name))["reason"] == "no_such_gpu_type"
        await until(partial(settled, name))
        del hub.app.users[user.name].spawners[name]
    gc.collect()  # asyncio reports an exception that nobody read only as its task is freed

    assert [each.getMessage() for each in caplog.records if each.levelno >= ERROR or each.exc_info] == []
    assert (caplog.text.count(" is queued: "), caplog.text.count(" did not start (no_such_gpu_type)")) == (
        5,
        6,
    )
    hub.app.log.error("Another error: %s", "still shows")
    assert "still shows" in caplog.text
