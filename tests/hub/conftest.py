"""JupyterHub's MockHub, in this process, on a namespace of its own in the sandbox's cluster."""

import pytest
from kubernetes_asyncio.config import kube_config
from kubespawner.clients import load_config
from traitlets.config import Config

import devpod_spawner
from tests.hub.mock_hub import Hub
from tests.support.own_hub import LIGHT_SERVER, extended_resource


@pytest.fixture(scope="package")
def namespace(sandbox):
    with sandbox.new_namespace() as created:
        yield created


@pytest.fixture(scope="package")
def gpu_resource(sandbox):
    with extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 8)) as resource:
        yield resource


@pytest.fixture
def c(tmp_path):
    """The least that `configure` needs."""
    config = Config()
    config.JupyterHub.db_url = f"sqlite:///{tmp_path / 'jupyterhub.sqlite'}"
    config.DevPod.ssh = {"image": "sshd:1"}
    config.DevPod.update(users_trust_one_another=True, accept_unenforced_network_policies=True)
    return config


@pytest.fixture
def in_the_cluster(sandbox, namespace, monkeypatch):
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", str(namespace.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    load_config.cache_clear()
    with sandbox.network():
        yield


@pytest.fixture
async def start_hub(c, sandbox, namespace, gpu_resource, in_the_cluster, hub_app, tmp_path, monkeypatch):
    """Change `c` as an operator would, then await this."""
    monkeypatch.chdir(tmp_path)
    c.JupyterHub.hub_ip = sandbox.host_address
    c.JupyterHub.log_level = "INFO"
    c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
    c.KubeSpawner.update(
        namespace=namespace.name,
        image=sandbox.images.user,
        cmd=LIGHT_SERVER,
        cpu_guarantee=0.01,
        mem_guarantee="64M",
    )
    c.DevPod.ssh = {"image": sandbox.images.sshd}
    c.DevPod.gpu_types = {"h100": {"resource": gpu_resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}}
    hubs = []

    async def start():
        devpod_spawner.configure(c)
        hubs.append(Hub(await hub_app(c), sandbox, namespace.name))
        return hubs[-1]

    yield start
    for hub in hubs:
        await hub.close()


@pytest.fixture
def no_disks(c):
    """Saves a pod the seconds that new claims take."""
    c.DevPod.volumes = dict.fromkeys(("workspace", "data", "cache", "outputs"), False)
