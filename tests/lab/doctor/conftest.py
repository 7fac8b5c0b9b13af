"""Each module has a hub of its own, and produces a finding by breaking that thing."""

import os
import shutil

import pytest

from tests.lab.doctor.findings import HOST
from tests.support import unique
from tests.support.own_hub import advertise, own_hub

SMALL = {"cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}
ONE_DISK = dict.fromkeys(("data", "cache", "outputs"), False)


@pytest.fixture(scope="module")
def resources(sandbox):
    """One GPU of each, with nothing behind it."""
    vendors = {"spare": "example.com", "driverless": "nvidia.com", "deviceless": "amd.com"}
    made = {name: f"{vendor}/{unique('doctor')}" for name, vendor in vendors.items()}
    for resource in made.values():
        advertise(sandbox, sandbox.nodes[0], resource, 1)
    yield made
    for resource in made.values():
        advertise(sandbox, sandbox.nodes[0], resource, None)


@pytest.fixture(scope="module")
def hub(sandbox, resources):
    types = {name: {"resource": resource, **SMALL} for name, resource in resources.items()}
    types["h100"] = {"node_selector": {HOST: sandbox.nodes[1]}, **SMALL}
    types["empty"] = {"node_selector": {"pool": unique("pool")}, "max_nodes": 1, "gpus_per_node": 1, **SMALL}
    with own_hub(sandbox) as hub:
        hub.start(f"c.DevPod.gpu_types = {types}\nc.DevPod.volumes = {ONE_DISK}")
        yield hub


@pytest.fixture(scope="module")
def admin(hub):
    return hub.user("admin")


@pytest.fixture(scope="module")
def ada(hub):
    return hub.user()


@pytest.fixture
def laptop(ada, tmp_path, monkeypatch):
    """This process as a new machine of ada's, with her key and her token."""
    shutil.copy(ada.key, tmp_path / "id_ed25519")
    for name in os.environ.keys() - ada.env.keys():
        monkeypatch.delenv(name)
    for name, value in (ada.env | {"HOME": str(tmp_path), "DEVPOD_CONFIG_DIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    return tmp_path
