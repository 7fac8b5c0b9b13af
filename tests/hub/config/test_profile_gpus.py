"""A hub that has moved from plain KubeSpawner keeps its rule for who may have GPUs."""

from tornado.web import HTTPError

from devpod_spawner.core.containers import main_container
from tests.hub.mock_hub import API


async def test_nobody_gets_more_gpus_than_their_profile_gave(start_hub, c, no_disks, gpu_resource):
    def with_gpus(name, count, **more):
        overrides = {"extra_resource_limits": {gpu_resource: str(count)}, **more}
        return {"display_name": name, "kubespawner_override": overrides}

    def profiles(spawner):
        theirs = [
            with_gpus("Two", 2),
            with_gpus("All", 8),
            with_gpus("Old", 8, node_selector={"kubernetes.io/os": "x"}),
        ]
        return [{"display_name": "Small"}, *(theirs if spawner.user.groups else [])]

    def guard(spawner):
        if spawner.user_options.get("profile") == "all":
            raise HTTPError(403, "Only for the staff")

    c.KubeSpawner.update(profile_list=profiles, pre_spawn_hook=guard)
    c.DevPod.gpu_types["h100"]["node_selector"] = {"kubernetes.io/os": "linux"}
    hub = await start_hub()
    denied, allowed = hub.user(), hub.user(groups=["gpu"])

    async def refusal(user, route="pods", **body):
        answer = await user.http.post(f"{API}{route}", json=body)
        assert answer.is_client_error, answer.text
        return answer.json()["message"]

    assert "gives no H100" in await refusal(denied, gpu="h100:8")
    assert "gives no H100" in await refusal(denied, "jobs", gpu="h100", command=["true"])
    assert "no profile 'two'" in await refusal(denied, gpu="h100", profile="two")
    assert "gives no H100" in await denied.refusal_by_the_hubs_api({"gpu": "h100"})
    assert await denied.dry_run(gpu="cpu")

    assert "with GPUs are: two, all, old" in await refusal(allowed, gpu="h100")
    assert "2 × H100 at most" in await refusal(allowed, gpu="h100:4", profile="two")
    assert "this needs 4" in await refusal(allowed, gpu="h100:2", nodes=2, profile="two")
    assert "gives no H100" in await refusal(allowed, gpu="h100", profile="old")
    assert "Only for the staff" in await refusal(allowed, gpu="h100:8", profile="all")
    for gpu, count in (("h100:2", "2"), ("h100", "1"), ("cpu", None)):
        pod = await allowed.dry_run(gpu=gpu, profile="two")
        assert main_container(pod)["resources"]["limits"].get(gpu_resource) == count


async def test_profiles_that_a_hook_hands_out_count_too(start_hub, c, no_disks, gpu_resource):
    def hand_out(spawner, _):
        overrides = {"extra_resource_limits": {gpu_resource: len(spawner.user.groups)}}
        spawner.profile_list = [{"display_name": "Yours", "kubespawner_override": overrides}]

    c.KubeSpawner.auth_state_hook = hand_out
    hub = await start_hub()
    assert await hub.user(groups=["gpu"]).dry_run(gpu="h100")
    assert "gives no H100" in (await hub.user().start(gpu="h100")).json()["message"]
