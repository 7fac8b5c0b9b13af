"""Floods and oversized bodies, through the real proxy."""

import asyncio
from collections import Counter

from devpod_spawner.core.units import MIB
from tests.hub.mock_hub import API, until


async def statuses(client, count, **headers):
    answers = await asyncio.gather(*(client.get(f"{API}me", headers=headers) for _ in range(count)))
    return Counter(answer.status_code for answer in answers), answers


async def chunks(size):
    for _ in range(size // MIB + 1):
        yield bytes(MIB)


async def test_a_flood_or_an_oversized_body_is_refused_and_costs_nobody_else(start_hub, c):
    c.DevPod.requests = {"per_second": 1, "burst": 6, "waiting": 1, "max_other_body": "2Mi"}
    hub = await start_hub()
    flooder, other, nobody = hub.user(), hub.user(), hub.client()
    browser, xsrf = await flooder.browser()

    counts, answers = await statuses(flooder.http, 60)
    assert counts.keys() == {200, 429}
    assert counts[200] >= 7
    refusal = next(answer for answer in answers if answer.is_error)
    assert (refusal.json()["reason"], refusal.headers["Retry-After"]) == ("too_many_requests", "1")
    assert (await statuses(other.http, 6))[0] == {200: 6}
    assert (await statuses(browser, 3, **{"X-XSRFToken": xsrf}))[0] == {200: 3}
    for _ in range(10):  # where pods report their activity, and JupyterLab checks a token
        assert (await flooder.http.get("api/user")).is_success

    async def is_let_in_again():
        return (await flooder.http.get(f"{API}me")).is_success

    await until(is_let_in_again)
    assert (await statuses(nobody, 60))[0].keys() == {403, 429}
    assert (await statuses(hub.user().http, 60, **{"User-Agent": "devpodctl/0.1.0"}))[0].keys() == {200, 429}

    sender = hub.user().http
    for path, limit in ((f"{API}jobs", MIB), ("devpod/login", MIB), ("login", 2 * MIB)):
        for body in (bytes(limit + 1), chunks(limit)):
            answer = await sender.post(path, content=body)
            assert (answer.status_code, answer.json()["reason"]) == (413, "too_large")
    assert (await sender.get(f"{API}me")).is_success
