"""What an operator has set for JupyterHub and KubeSpawner keeps working."""

import json
from datetime import UTC, datetime, timedelta

from jupyterhub.handlers.base import BaseHandler

from tests.hub.mock_hub import API, environment

PROFILES = [
    {"display_name": "Small", "default": True},
    {
        "display_name": "Large",
        "kubespawner_override": {"mem_limit": "3G"},
        "profile_options": {
            "disk": {  # a name that one of our own options has too
                "choices": {
                    name: {"display_name": name, "kubespawner_override": {"environment": {"FLAVOUR": name}}}
                    for name in ("plain", "fancy")
                }
            }
        },
    },
]


async def test_a_real_jupyter_runs_with_their_environment_volumes_hooks_and_profile(start_hub, c, no_disks):
    calls = []

    def modify(spawner, pod):
        calls.append("modify")
        pod.metadata.labels["modified"] = "yes"
        return pod

    c.KubeSpawner.update(
        cmd="jupyterhub-singleuser",
        environment={"GREETING": "hello {username}", "WANDB_API_KEY": "very-secret"},
        volumes={"theirs": {"name": "theirs", "emptyDir": {}}},
        volume_mounts={"theirs": {"name": "theirs", "mountPath": "/theirs"}},
        extra_labels={"team": "vision"},
        tolerations=[{"key": "hub.jupyter.org/dedicated", "operator": "Exists"}],
        profile_list=PROFILES,
        pre_spawn_hook=lambda spawner: calls.append("before"),
        modify_pod_hook=modify,
        after_pod_created_hook=lambda spawner, pod: calls.append(f"created {pod['kind']}"),
        post_stop_hook=lambda spawner: calls.append("stopped"),
    )
    c.Spawner.group_overrides = {
        "a": {"groups": ["staff"], "spawner_override": {"environment": {"STAFF": "1"}}}
    }
    hub = await start_hub()
    user = hub.user(groups=["staff"])
    browser, xsrf = await user.browser()
    form = {"gpu": "cpu", "profile": "large", "profile-option-large--disk": "fancy", "_xsrf": xsrf}
    assert 'name="disk"' not in (await browser.get(f"spawn/{user.name}/named")).text
    await browser.post(f"spawn/{user.name}/named", data=form)

    pod, manifest = await user.reaches("running", name="named"), await user.manifest("named")
    assert (pod["memory_bytes"], pod["notices"]) == (3 * 2**30, [])
    assert {"team": "vision", "modified": "yes"}.items() <= manifest["metadata"]["labels"].items()
    assert manifest["spec"]["tolerations"][0]["key"] == "hub.jupyter.org/dedicated"
    script = "touch /theirs/file && echo $GREETING $FLAVOUR $STAFF"
    said = await hub.kubectl("exec", pod["kubernetes_name"], "--", "sh", "-c", script)
    assert said.strip() == f"hello {user.name} fancy 1"
    lab = await browser.get(f"../user/{user.name}/named/lab", follow_redirects=True)
    assert "<title>JupyterLab</title>" in lab.text

    await user.http.delete(f"{API}pods/named")
    await user.reaches("stopped", name="named")
    assert calls == ["before", "modify", "created Pod", "stopped"]

    again = await user.dry_run(name="named")
    assert (environment(again)["FLAVOUR"], environment(again)["STAFF"]) == ("fancy", "1")
    assert "very-secret" not in json.dumps(again)
    assert "FLAVOUR" not in environment(await user.dry_run(name="named", profile="small"))
    assert "Choose: plain, fancy" in await user.refusal_by_the_hubs_api({"profile": "large", "disk": "odd"})


async def test_a_profile_that_was_removed_gives_way(start_hub, c, no_disks):
    offered = [{"display_name": "New"}, {"display_name": "Old", "kubespawner_override": {"mem_limit": "3G"}}]
    c.KubeSpawner.profile_list = lambda spawner: offered
    hub = await start_hub()
    user = hub.user()
    await user.start(profile="old")
    await user.http.delete(f"{API}pods/default")
    await user.reaches("stopped")
    offered.pop()

    assert "There is no profile 'old'. The choices are: new." in await user.refusal_by_the_hubs_api(None)
    browser, _ = await user.browser()
    assert 'value="new"' in (await browser.get("spawn")).text
    assert (await user.start()).json()["memory_bytes"] == 8 * 2**30


class Theirs(BaseHandler):
    def get(self):
        self.write("their handler")


async def test_their_pages_roles_and_limits_stay(start_hub, c, tmp_path):
    (tmp_path / "page.html").write_text(
        '{% extends "templates/page.html" %}{% block footer %}Footer of {{ lab }}{% endblock %}'
    )
    c.JupyterHub.update(
        template_paths=[str(tmp_path)],
        template_vars={"lab": "the lab"},
        extra_handlers=[("/theirs", Theirs)],
        named_server_limit_per_user=1,
        load_groups={"starters": {"users": []}},
        load_roles=[
            {"name": "user", "scopes": ["read:users!user", "access:servers!user", "users:activity!user"]},
            {"name": "starter", "scopes": ["self"], "groups": ["starters"]},
        ],
    )
    c.DevPod.banner = "<b>Down on Friday</b>"
    hub = await start_hub()
    user = hub.user(groups=["starters"])
    browser, _ = await user.browser()
    assert (await browser.get("")).headers["location"].endswith("/hub/devpod/")
    for path in ("home", "spawn", "devpod/"):
        page = (await browser.get(path)).text
        assert "Footer of the lab" in page
        assert ">Dashboard</a>" in page
        assert "&lt;b&gt;Down on Friday" in page
    assert (await browser.get("theirs")).text == "their handler"

    await browser.get(f"spawn/{user.name}/only-looked-at")
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    assert (await user.start(name="first", gpu="h100", at=tomorrow)).json()["state"] == "queued"
    assert (await user.start(name="second")).json()["reason"] == "too_many_pods"
    assert (await hub.user().start()).json()["reason"] == "forbidden"
