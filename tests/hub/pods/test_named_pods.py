"""Which names count as pods, removing them, and stops and moves that come too late to mean what they did."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.core.pods.test_resizes import RECORD
from tests.hub.mock_hub import API, until

WHY = {"reason": "For the test."}


async def test_only_an_accepted_start_takes_a_name_and_removal_gives_it_back(start_hub, c, no_disks):
    c.JupyterHub.named_server_limit_per_user = 1
    user = (await start_hub()).user()
    browser, xsrf = await user.browser()

    async def listed():
        return [pod["name"] for pod in (await user.http.get(f"{API}pods")).json()]

    async def remove(name):
        answer = await user.http.post(f"{API}pods/{name}/remove")
        return answer.json()["reason"] if answer.is_error else "ok"

    for name in ("looked-at", "refused"):
        (await browser.get(f"spawn/{user.name}/{name}")).raise_for_status()
    await browser.post(f"spawn/{user.name}/refused", data={"gpu": "v100", "_xsrf": xsrf})

    async def none_listed():
        return not await listed()

    await until(none_listed)
    await browser.get("devpod/")
    (await browser.get(f"spawn/{user.name}/booked")).raise_for_status()
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    (await user.start(name="booked", gpu="h100", at=tomorrow)).raise_for_status()
    await browser.get("devpod/")
    assert (await listed(), await remove("booked")) == (["booked"], "pod_exists")

    (await user.http.delete(f"{API}pods/booked?if_waiting=true")).raise_for_status()
    assert (await user.start(name="next", at=tomorrow)).json()["reason"] == "too_many_pods"
    assert [await remove(name) for name in ("booked", "booked", "default")] == [
        "ok",
        "no_such_pod",
        "bad_name",
    ]
    assert await listed() == []
    (await user.start(name="next", gpu="h100", at=tomorrow)).raise_for_status()


@pytest.mark.slow
async def test_deleting_a_server_drops_its_resize_so_that_no_old_size_returns(start_hub, no_disks):
    hub = await start_hub()
    user, tomorrow = hub.user(), (datetime.now(UTC) + timedelta(days=1)).isoformat()
    (await user.start(name="gone", gpu="h100", at=tomorrow)).raise_for_status()
    spawner = hub.app.users[user.name].spawners["gone"]
    records, key = (
        spawner.plugin.services.resizes.records,
        (await spawner.plugin.owner_of(spawner.user), "gone"),
    )
    await records.save(key, RECORD.but(state="stopping"))

    (await user.http.request("DELETE", user.server_url("gone"), json={"remove": True})).raise_for_status()
    assert key not in records.active


@pytest.mark.slow
async def test_a_held_start_is_not_said_to_move_and_a_stop_for_its_wait_spares_it_later(
    start_hub, c, no_disks
):
    c.DevPod.queue = {"hold_after": "1s"}
    c.DevPod.quotas = {"default": {"gpus": 1}}
    hub = await start_hub()
    admin, user = hub.user(admin=True), hub.user()
    for name in ("first", "second"):
        (await user.start(name=name, gpu="h100", duration="1h")).raise_for_status()

    async def held():
        return [each["id"] for each in (await user.http.get(f"{API}queue")).json() if each["held"]]

    [waiting] = await until(held)
    moved = await admin.http.post(f"{API}admin/queue/{waiting}/move", json=WHY | {"to": "front"})
    assert "would start no sooner" in moved.json()["message"]
    assert (await admin.http.get(f"{API}admin/audit")).json() == []

    await user.http.delete(f"{API}pods/first")
    await user.reaches("running", name="second")
    late = [
        await admin.http.post(
            f"{API}admin/users/{user.name}/pods/second/stop", json=WHY | {"if_waiting": True}
        ),
        await user.http.delete(f"{API}pods/second?if_waiting=true"),
    ]
    assert [each.json()["reason"] for each in late] == ["already_started"] * 2
    pod = await user.pod("second")
    assert (pod["state"], pod["stage"]) == ("running", None)
