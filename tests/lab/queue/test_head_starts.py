"""While a request waits for the only GPU, its node pulls its image and its disks are made."""

import json

import pytest

from sandbox.cluster.registry import LOGIN, PRIVATE_HOST
from tests.support import wait_until
from tests.support.jobs import finished, submit
from tests.support.own_hub import extended_resource, own_hub
from tests.support.registry import PushedImage
from tests.support.storage import own_class

CONFIG = """
c.DevPod.gpu_types = {{"toy": {{"resource": "{resource}", "counts": [1]}}}}
c.DevPod.volumes = {{
    "workspace": {{"storage_class": "{anywhere}"}},
    "data": {{"storage_class": "node-bound", "access_mode": "ReadWriteOnce"}},
    "cache": False,
    "outputs": False,
}}
c.KubeSpawner.node_selector = {{"kubernetes.io/hostname": "{node}"}}
c.KubeSpawner.delete_grace_period = 1
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    node = sandbox.nodes[0]
    with (
        extended_resource(sandbox, {node: 1}) as resource,
        own_class(sandbox, node_bound=True, any_node=True) as anywhere,
        own_hub(sandbox) as hub,
    ):
        hub.start(CONFIG.format(resource=resource, anywhere=anywhere, node=node))
        yield hub


@pytest.fixture
def sign_in(hub):
    with hub.users() as make:
        yield make


def pull_pods(hub):
    return json.loads(hub.kubectl("get", "pods", "--selector=devpod-spawner.io/kind=pull", "-ojson"))["items"]


def disks_of(hub, user):
    claims = hub.objects_of(user, "pvc")
    return {each["metadata"]["labels"]["devpod-spawner.io/disk"]: each["status"]["phase"] for each in claims}


def test_a_waiting_pod_finds_its_private_image_and_its_disk_ready_at_its_turn(sandbox, hub, sign_in):
    image, holder, ada = PushedImage(sandbox, private=True), sign_in(), sign_in()
    holder.up("toy")
    login = dict(zip(("username", "password"), LOGIN, strict=True))
    ada.api.put(f"secrets/registries/{PRIVATE_HOST}", json=login).raise_for_status()
    with image.fault(bytes_per_second=20_000):
        assert ada.api.post("pods", json={"gpu": "toy", "image": image.name}).json()["state"] == "queued"
        wait_until(lambda: f'its node is pulling image "{image.name}"' in ada.pod()["message"], 120)
    wait_until(lambda: image.bytes_pulled() >= image.size and not pull_pods(hub), 120, "the pull to end")
    # The other would be tied to its node.
    wait_until(lambda: disks_of(hub, ada) == {"workspace": "Bound", "data": "Pending"})

    holder.down()
    wait_until(lambda: ada.pod()["state"] == "running", 120, "the pod's turn")
    assert image.bytes_pulled() < 2 * image.size


@pytest.mark.slow
def test_a_jobs_pull_pod_goes_when_nobody_waits_for_it_and_when_it_fails(sandbox, hub, sign_in):
    image, holder, ada = PushedImage(sandbox, size=8 * 2**20), sign_in(), sign_in()
    holder.up("toy")
    with image.fault(bytes_per_second=20_000):
        job = submit(ada, "true", gpu="toy", image=image.name)
        wait_until(lambda: image.bytes_pulled() > 50_000, 120, "the download")
        ada.api.post(f"jobs/{job}/cancel").raise_for_status()
        wait_until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in pull_pods(hub)))
    wait_until(lambda: not pull_pods(hub))

    job = submit(ada, "true", gpu="toy", image=f"{image.name}0")
    wait_until(lambda: "did not pull its image" in hub.log.read_text(), 120)
    wait_until(lambda: not pull_pods(hub))
    holder.down()
    assert finished(ada, job)["reason"] == "image_not_found"
