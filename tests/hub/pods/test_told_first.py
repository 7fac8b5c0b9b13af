"""What a user learns before anything is started or queued."""

from tests.hub.mock_hub import API


async def test_the_gpus_on_offer_follow_profiles_and_notices_precede_a_job(
    start_hub, c, no_disks, gpu_resource
):
    def profiles(spawner):
        two = {"display_name": "Two", "kubespawner_override": {"extra_resource_limits": {gpu_resource: "2"}}}
        return [{"display_name": "Small"}, *([two] if spawner.user.groups else [])]

    c.KubeSpawner.profile_list = profiles
    hub = await start_hub()
    denied, allowed = hub.user(), hub.user(groups=["gpu"])

    async def on_offer(user):
        [h100] = (gpu for gpu in (await user.http.get(f"{API}gpus")).json() if gpu["name"] == "h100")
        counts = [size["count"] for size in h100["sizes"] if size["fits"] or size["can_wait"]]
        return counts, h100["sizes"][-1]["why_not"]

    assert await on_offer(denied) == ([], "Your profiles give no H100.")
    assert await on_offer(allowed) == ([1, 2], "Your profiles give 2 × H100 at most.")

    answer = await allowed.http.post(f"{API}jobs?notices=first", json={"command": ["ls", "~/x"]})
    assert answer.status_code == 200, answer.text
    assert "~ reaches the program as text" in answer.json()["warnings"][0]
    assert (await allowed.http.get(f"{API}jobs")).json() == []
