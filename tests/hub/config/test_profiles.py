"""Profiles for jobs, and what a profile's node selector means for counts and the queue."""

import json

from tests.hub.mock_hub import API, environment

HOST = "kubernetes.io/hostname"


def on(node):
    return {"kubespawner_override": {"node_selector": {HOST: node}, "environment": {"PLACE": node}}}


async def test_counts_starts_jobs_and_reruns_keep_to_the_profile(start_hub, c, no_disks, sandbox):
    first, second = sandbox.nodes
    room = {"choices": {"first": on(first), "second": on(second)}}
    c.KubeSpawner.profile_list = [
        {"display_name": "Office", **on("no-such-node")},
        {"display_name": "Rooms", "profile_options": {"room": room}},
        {"display_name": "Anywhere"},
    ]
    hub = await start_hub()
    user = hub.user()

    async def get(route, **query):
        return (await user.http.get(f"{API}{route}", params=query)).json()

    async def post(route, **body):
        return (await user.http.post(f"{API}{route}", json=body)).json()

    async def place_of(job):
        row = await hub.app.tornado_settings["devpod"].services.jobs.row(job["id"])
        request = await hub.app.tornado_settings["devpod"].services.jobs.request_of(row)
        return request.profile, request.profile_options

    assert [each["options"] for each in await get("profiles")] == [{}, {"room": ["first", "second"]}, {}]
    totals = [(await get("gpus", profile=slug))[0]["total"] for slug in ("office", "rooms", "anywhere")]
    assert totals == [0, 8, 16]
    assert (await get("gpus"))[0]["total"] == 8  # under the first profile that reaches them
    [size, *_] = (await get("gpus", profile="office"))[0]["sizes"]
    assert (size["fits"], size["can_wait"]) == (False, False)
    for answer in (
        await post("pods", gpu="h100"),
        await post("jobs", gpu="h100", command=["true"]),
        await get("queue/forecast", gpu="h100"),
    ):
        assert f"keeps to nodes with {HOST}=no-such-node" in answer["message"]
    assert (await get("queue/forecast", gpu="h100", profile="rooms"))["starts_now"]
    assert "cluster has 1" in (await get("queue/forecast", gpu="h100", nodes=2, profile="rooms"))["message"]

    choice = {"profile": "rooms", "profile_options": {"room": "second"}}
    assert environment(await user.dry_run(gpu="h100", **choice))["PLACE"] == second
    preview = await post("jobs", gpu="h100", command=["true"], dry_run=True, **choice)
    assert json.dumps({HOST: second}) in json.dumps(preview["manifests"])
    for wrong, told in (
        ({"gpu": "h100:8"}, "has no option 'gpu'"),
        ({"room": "third"}, "Choose: first, second"),
    ):
        assert (
            told in (await post("jobs", command=["true"], profile="rooms", profile_options=wrong))["message"]
        )

    job = await post("jobs", command=["true"], **choice)
    rerun = f"jobs/{job['id']}/rerun"
    assert await place_of(await post(rerun)) == ("rooms", {"room": "second"})
    assert await place_of(await post(rerun, profile_options={"room": "first"})) == (
        "rooms",
        {"room": "first"},
    )
    assert await place_of(await post(rerun, profile="anywhere")) == ("anywhere", {})
    await hub.kubectl("delete", "jobs", "--all", "--wait=false")
