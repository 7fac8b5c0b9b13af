"""The JupyterHub chart with our values, and our chart, installed as the install guide says."""

import socket
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import httpx
import pytest
import yaml

from sandbox.access import Access
from sandbox.external import manifests
from sandbox.github import defaults as github
from sandbox.kubectl import Kubectl, write_kubeconfig
from sandbox.ports import LOOPBACK, url
from sandbox.relay import accept_each, join
from tests.helm.charts import CHART, ROOT, Z2JH_CHART, helm, values_files
from tests.support import unique, wait_until
from tests.z2jh import stand_in_image


@dataclass(frozen=True)
class Site:
    access: Access
    kubectl: Kubectl

    @property
    def url(self):
        return self.access.url

    @property
    def embedded(self):
        """All that `User` needs of a sandbox."""
        return SimpleNamespace(access=self.access)

    def helm(self, *arguments, input=None):
        target = (f"--kubeconfig={self.kubectl.kubeconfig}", f"--namespace={self.access.namespace}")
        return helm(*arguments, *target, input=input)

    def install_z2jh(self, files, values=None):
        options = [f"--values={file}" for file in (*files, "-")]
        self.helm("upgrade", "--install", "jupyterhub", Z2JH_CHART, *options, input=yaml.dump(values or {}))
        self.await_hub()

    def await_hub(self):
        self.kubectl("wait", "--for=condition=Ready", "pod/github", "--timeout=240s")
        for workload in ("deployment/proxy", "deployment/hub"):
            self.kubectl("rollout", "status", workload, "--timeout=240s")
        health = f"{self.url}/hub/health"
        wait_until(lambda: httpx.get(health, trust_env=False, timeout=60).is_success, what="the hub")


@pytest.fixture(scope="session")
def hub_image(sandbox):
    base = stand_in_image.build(sandbox.builder)
    hub = sandbox.builder.build("hub", ROOT / "images/hub/Dockerfile", base)
    sandbox.load_images(hub)
    return hub.reference


@contextmanager
def empty_site(sandbox, hub_image, folder):
    """A namespace with the stand-in GitHub, and addresses for it and for a proxy that is still to come."""
    namespace, admin = unique("z2jh"), yaml.safe_load(sandbox.kubeconfig.read_text())
    kubectl = Kubectl(sandbox.kubectl.clients, folder / "kubeconfig")
    write_kubeconfig(
        kubectl.kubeconfig, admin["clusters"][0]["cluster"], admin["users"][0]["user"], namespace
    )
    with ExitStack() as stack:
        hub_url = stack.enter_context(_relayed(sandbox, kubectl, "proxy-public", 80))
        github_url = stack.enter_context(_relayed(sandbox, kubectl, "github", manifests.GITHUB_PORT))
        site = Site(Access(hub_url, github_url, namespace, kubectl.kubeconfig, kubectl.clients), kubectl)
        kubectl.apply(manifests.namespace(namespace))
        stack.callback(kubectl, "delete", "namespace", namespace)
        stack.callback(site.helm, "uninstall", "devpod", "--ignore-not-found")
        stack.callback(lambda: print(kubectl("logs", "deployment/hub", "--tail=40", check=False)))
        kubectl.apply(*manifests.stand_in_github(hub_image))
        yield site


@pytest.fixture(scope="module")
def site(sandbox, hub_image, tmp_path_factory):
    with empty_site(sandbox, hub_image, tmp_path_factory.mktemp("z2jh")) as site:
        site.helm("upgrade", "--install", "devpod", CHART)
        values = sandbox_values(sandbox.images, hub_image, site.url, site.access.github_url)
        site.install_z2jh(values_files(), values)
        site.kubectl("rollout", "status", "daemonset/continuous-image-puller", "--timeout=180s")
        yield site


def split(reference):
    """An image as the chart's values name one."""
    return dict(zip(("name", "tag"), reference.rsplit(":", 1), strict=True))


def sandbox_values(images, hub_image, hub_url, github_url):
    """What an operator would fill in, and what stands in for a registry, a load balancer and DNS."""
    authenticator = {
        "client_id": github.CLIENT_ID,
        "client_secret": github.CLIENT_SECRET,
        "oauth_callback_url": f"{hub_url}/hub/oauth_callback",
        "allowed_organizations": [github.ORGANIZATION],
        "admin_teams": [github.ADMIN_TEAM],
        "github_url": f"http://github:{manifests.GITHUB_PORT}",
        "authorize_url": f"{github_url}/login/oauth/authorize",
    }
    return {
        "hub": {
            "image": split(hub_image),
            "config": {
                "JupyterHub": {"public_url": hub_url, "subdomain_host": ""},
                "DevPodGitHubAuthenticator": authenticator,
                "DevPod": {
                    "ssh": {"image": images.sshd},
                    "users_trust_one_another": True,
                },
            },
        },
        "proxy": {
            "https": {"enabled": False},
            "service": {"type": "ClusterIP"},
            "chp": {"image": split(hub_image)},
        },
        "singleuser": {
            "image": split(images.user),
            "extraEnv": {"FROM_THE_OPERATOR": "kept"},
            # The sandbox's GPUs leave only a quarter of a core on each node.
            "cpu": {"guarantee": 0.01},
            "memory": {"guarantee": "128M"},
        },
        "prePuller": {"extraImages": {"sshd": split(images.sshd)}, "pause": {"image": split(images.pause)}},
    }


@contextmanager
def _relayed(sandbox, kubectl, service, port):
    """A URL on this machine for a Service, in place of a load balancer."""

    def carry(outside):
        target = (
            kubectl.get("service", service)["spec"]["clusterIP"],
            port,
        )  # it is made later, and may be again
        with sandbox.network():
            join(outside, target)

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=accept_each, args=(listener, carry), daemon=True).start()
        try:
            yield url(listener.getsockname()[1])
        finally:
            listener.shutdown(socket.SHUT_RDWR)
