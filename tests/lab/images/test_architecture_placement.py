"""Images that users bring, a node labelled arm64, and homes that plain KubeSpawner made."""

import json
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import yaml

from devpod_spawner.core.containers import main_container
from sandbox.layout import REPO
from tests.support import unique, wait_until
from tests.support.own_hub import extended_resource, own_hub

ARCH = "kubernetes.io/arch"
FOR_ARM = "sandbox.invalid/for-arm:1"
ONLY_A_HOME = dict.fromkeys(("data", "cache", "outputs"), False)
STOCK_KUBESPAWNER = """
import devpod_spawner
devpod_spawner.configure = lambda c: None
c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.KubeSpawner.update(
    storage_pvc_ensure=True,
    storage_capacity="1Gi",
    storage_class="node-bound",
    volumes=[{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}],
    volume_mounts=[{"name": "home", "mountPath": "/home/jovyan"}],
    fs_gid=100,
    delete_grace_period=0,
    pod_security_context={"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
    container_security_context={"capabilities": {"drop": ["ALL"]}},
)
"""


@contextmanager
def arm_node(sandbox, resource):
    """The scheduler binds pods to it, and none runs. Its taint keeps other tests' pods away."""
    name, done = unique("arm"), threading.Event()
    room = {"cpu": "8", "memory": "32Gi", "pods": "10", resource: "1"}

    def report():
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{datetime.now(UTC):%FT%TZ}"}
        patch = json.dumps({"status": {"capacity": room, "allocatable": room, "conditions": [ready]}})
        sandbox.kubectl("patch", "node", name, "--subresource=status", "--type=merge", f"--patch={patch}")

    def stay_ready():
        while not done.wait(6):
            report()

    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {ARCH: "arm64", "kubernetes.io/hostname": name}},
        "spec": {"taints": [{"key": resource, "effect": "NoSchedule"}]},
    }
    sandbox.kubectl("create", "--filename=-", input=json.dumps(node))
    heartbeat = threading.Thread(target=stay_ready)
    heartbeat.start()
    try:
        report()
        yield name
    finally:
        done.set()
        heartbeat.join()
        sandbox.kubectl("delete", "node", name)


@pytest.fixture(scope="module")
def hub(sandbox):
    """The type `mixed` has one GPU on a real node and one on the arm64 node, and `grace` only the latter."""
    with (
        extended_resource(sandbox, {sandbox.nodes[0]: 1}) as resource,
        own_hub(sandbox) as hub,
        arm_node(sandbox, resource) as hub.arm,
    ):
        small = {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "512Mi"}
        settings = {
            "gpu_types": {"mixed": small, "grace": small | {"node_selector": {ARCH: "arm64"}}},
            "images": {
                "x86": {"image": sandbox.images.user, "architectures": ["amd64"]},
                "each": {"per_architecture": {"amd64": sandbox.images.user, "arm64": FOR_ARM}},
            },
            "image_policy": {"allow": "patterns", "patterns": ["sandbox.invalid/*"]},
            "volumes": ONLY_A_HOME,
        }
        hub.start(f"c.DevPod.update({settings})")
        yield hub


def dry_run(user, kind, **body):
    answer = user.api.post(kind, json={"dry_run": True, **body}).json()
    made = next(each for each in answer["manifests"] if each["kind"] in ("Pod", "Job"))
    return main_container(made["spec"].get("template", made))["image"]


def test_an_unlisted_image_starts_from_the_picker_and_is_kept_for_jobs_and_the_next_start(
    sandbox, hub, browser
):
    user, image = hub.user(), sandbox.images.base
    with hub.open_page(browser, user.name) as page:
        page.goto(f"{hub.url}/hub/spawn")
        assert page.is_disabled("[value='grace:1']")
        page.select_option("#devpod-image", "each")
        page.wait_for_selector("[value='grace:1']:enabled")
        page.fill("#devpod-other-image", "sandbox.invalid.example.org/base:local")
        page.keyboard.press("Tab")
        page.wait_for_selector("#devpod-forecast:has-text('it allows: sandbox.invalid/*')")
        page.fill("#devpod-other-image", image)
        page.click("#spawn_form [type=submit]", no_wait_after=True)
        page.wait_for_url("**/user/**", wait_until="commit", timeout=180_000)
        assert user.pod()["image"] == image

        page.goto(f"{hub.url}/hub/devpod/jobs/new")
        page.fill("#job-command", "true")
        page.click("summary")
        page.fill("#job-other_image", "sandbox.invalid/other")
        page.click("#dry-run")
        page.wait_for_selector("#manifests pre:has-text('sandbox.invalid/other:latest')", state="attached")

    job = json.loads(user.ctl("run", "--detach", "--json", "--", "true").stdout)
    wait_until(lambda: user.api.get(f"jobs/{job['id']}").json()["state"] == "succeeded", what="the job")
    assert job["image"] == image
    user.down()
    assert dry_run(user, "pods") == image
    listed = user.ctl("images")
    assert re.search(r"each +amd64, arm64", listed.stdout)
    assert "matches: sandbox.invalid/*" in listed.stderr


def test_work_waits_for_its_own_kind_of_node_and_an_image_for_each_takes_the_free_one(sandbox, hub):
    user = hub.user()
    refused = user.api.post("pods", json={"gpu": "grace", "image": "x86"}).json()
    assert (refused["reason"], refused["field"]) == ("wrong_architecture", "image")
    two_ranks = {"gpu": "mixed", "nodes": 2, "image": "each", "command": ["true"]}
    assert user.api.post("jobs", json=two_ranks).json()["reason"] == "wrong_architecture"
    assert dry_run(user, "jobs", gpu="grace", image="each", command=["true"]) == FOR_ARM

    assert user.up("mixed", image="x86")["node"] == sandbox.nodes[0]
    waiting = user.api.post("pods", json={"name": "second", "gpu": "mixed", "image": "x86"}).json()
    assert waiting["state"] == "queued"
    third = user.api.post("pods", json={"name": "third", "gpu": "mixed", "image": "each"}).json()
    try:
        assert third["image"] == FOR_ARM
        name = third["kubernetes_name"]
        bound = wait_until(lambda: hub.kubectl("get", "pod", name, "--output=jsonpath={.spec.nodeName}"))
        assert bound == hub.arm
    finally:
        hub.kubectl("delete", "pods", f"--field-selector=spec.nodeName={hub.arm}", "--force", "--wait=false")
    assert user.pod("second")["state"] == "queued"
    user.clean_up()


@pytest.fixture
def moving_hub(sandbox):
    with own_hub(sandbox) as hub:
        hub.start("")  # to sign in, which our authenticator does only beside the plugin
        yield hub


@pytest.mark.slow
def test_a_home_survives_the_move_from_plain_kubespawner_and_the_way_back(moving_hub):
    hub = moving_hub
    guide = (REPO / "docs/moving-from-z2jh.md").read_text()
    moved = yaml.safe_load(re.findall(r"```yaml\n(hub:.*?)```", guide, re.DOTALL)[0])["hub"]["config"]
    user = hub.user(f"{unique('kim')}@example.org")

    def servers():
        return [
            name for name in re.findall(r"pod/(\S+)", hub.kubectl("get", "pods", "-oname")) if "kim" in name
        ]

    def plain_server(script):
        hub.start(STOCK_KUBESPAWNER)
        hub.hub_api(user, "POST", f"users/{user.name}/server").raise_for_status()
        wait_until(lambda: hub.hub_api(user, "GET", "user").json()["server"], what="the server")
        [name] = servers()
        output = hub.run_in({"kubernetes_name": name}, script)
        hub.hub_api(user, "DELETE", f"users/{user.name}/server").raise_for_status()
        wait_until(lambda: not servers(), what="the server to stop")
        return output

    plain_server("echo before > /home/jovyan/thesis")
    hub.start(f"c.DevPod.volumes = {moved['DevPod']['volumes'] | ONLY_A_HOME}")
    pod = user.up()
    assert re.fullmatch(r"Your existing home \(claim-kim\S+\) is mounted at /home/jovyan.", pod["notices"][0])
    assert hub.run_in(pod, "cat ~/thesis; echo after >> ~/thesis") == "before\n"
    user.down()
    assert plain_server("cat /home/jovyan/thesis") == "before\nafter\n"
