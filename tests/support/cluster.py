"""The `sandbox` fixture's value."""

import os
import shutil
import signal
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sandbox.cluster import cgroups
from sandbox.cluster.network import HOST_ADDRESS, NODES
from sandbox.cluster.policies import PUBLIC_ADDRESS
from sandbox.cluster.storage import NODE_BOUND, SHARED
from sandbox.github.client import GitHub
from sandbox.host import linux
from sandbox.host.tools import install_tools
from sandbox.images import Builder, Image, reference
from sandbox.kubectl import Kubectl
from sandbox.process import run
from tests.support import unique, wait_until


@dataclass(frozen=True)
class HubNamespace:
    name: str
    kubeconfig: Path  # has the chart's rights and no more


class Images:
    """Names that the nodes know."""

    user = reference("pytorch")
    sshd = reference("sshd")
    base = reference("base")  # Debian with Python, and no Jupyter
    pause = reference("pause")
    missing = reference("no-such-image")

    def __init__(self, sandbox):
        self._sandbox = sandbox

    @cached_property
    def user_other(self):
        """The user image under a second name."""
        other = Image("pytorch-other", self._sandbox.embedded.image_id(self.user))
        self._sandbox.load_images(other)
        return other.reference


class Sandbox:
    # For what listens inside network(). Users' pods reach only the hub at the first, and anything at the second.
    host_address = HOST_ADDRESS
    public_address = PUBLIC_ADDRESS
    nodes = tuple(node.name for node in NODES)
    shared_class = SHARED
    node_bound_class = NODE_BOUND

    def __init__(self, embedded, scratch):
        self.embedded = embedded
        self._scratch = scratch
        access = embedded.access
        self.namespace = access.namespace
        self.kubeconfig = access.kubeconfig
        self.github = GitHub(access.github_url)
        self.kubectl = Kubectl(access.path, access.kubeconfig)
        self.images = Images(self)
        self.builder = Builder(install_tools())
        self.load_images = embedded.load_images
        self.hub_log = embedded.layout.log("hub")
        self.hub_data = embedded.layout.hub
        self._process = embedded.process

    @property
    def url(self):
        """With the hub's base path, and no slash at the end."""
        return self.embedded.access.url

    def network(self):
        """Move this thread, and what it starts meanwhile, into the cluster's network. URLs stay valid."""
        return linux.visit_network(self._process / "ns/net")

    def restart_hub(self, config_text=None):
        """Kill the hub and start it again. None keeps its extra config, and "" drops it."""
        file = None
        if config_text is not None:
            file = self.embedded.layout.private / f"{unique('config')}.py"
            file.write_text(config_text)
        self.embedded.restart_hub(file)

    @contextmanager
    def configured(self, config_text):
        try:
            self.restart_hub(config_text)
            yield
        finally:
            self.restart_hub("")

    @contextmanager
    def hub_stopped(self):
        self.embedded.call("stop_hub")
        try:
            yield
        finally:
            self.restart_hub()

    @contextmanager
    def api_server_stopped(self):
        self.embedded.call("stop_api_server")
        try:
            yield
        finally:
            self.embedded.call("start_api_server")

    @contextmanager
    def node_lost(self, node):
        """The node hangs, with its pods, and drops off the network. Kubernetes notices after 20 s."""
        try:
            self._signal_node(node, signal.SIGSTOP)
            with self.network():
                run("ip", "link", "set", node, "down")
            yield
        finally:
            with self.network():
                run("ip", "link", "set", node, "up")
            self._signal_node(node, signal.SIGCONT)
            wait_until(lambda: self.node_is_ready(node), 120, f"{node} to return")

    def node_is_ready(self, node):
        found = self.kubectl.get("node", node)
        ready = any((c["type"], c["status"]) == ("Ready", "True") for c in found["status"]["conditions"])
        taints = {taint["key"] for taint in found["spec"].get("taints", [])}
        return ready and not taints & {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}

    @contextmanager
    def new_namespace(self):
        """A namespace for a hub of the test's own, set up like the sandbox's."""
        name = unique("hub")
        kubeconfig = self._scratch / f"{name}.kubeconfig"
        self.kubectl.create_hub_namespace(name, kubeconfig)
        try:
            yield HubNamespace(name, kubeconfig)
        finally:
            self.kubectl(
                "delete", "jobs,pods", "--all", f"--namespace={name}", "--grace-period=1", "--wait=false"
            )
            # Deleting every claim and event is a fifth of the API server's work.
            if not self.embedded.layout.is_temporary:
                role = f"devpod-spawner:{name}"
                leftovers = (f"namespace/{name}", f"clusterrole/{role}", f"clusterrolebinding/{role}")
                self.kubectl("delete", *leftovers, "--wait=false")

    def create_claim(self, name, *, namespace=None, storage_class=SHARED, access_mode=None, size="1Gi"):
        mode = access_mode or ("ReadWriteOnce" if storage_class == NODE_BOUND else "ReadWriteMany")
        spec = {
            "storageClassName": storage_class,
            "accessModes": [mode],
            "resources": {"requests": {"storage": size}},
        }
        metadata = {"name": name, "namespace": namespace or self.namespace}
        self.kubectl.apply(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}
        )

    def claim_path(self, claim, namespace=None):
        """The claim's files, as pods see them. Waits until it is bound."""
        return self._process / "root" / self._volume(claim, namespace).relative_to("/")

    @contextmanager
    def full_disk(self, claim, namespace=None):
        """For pods that start meanwhile, the claim has its files, a `filler` to delete, and 0 bytes free.

        What they write goes with the context.
        """
        volume, path = self._volume(claim, namespace), self.claim_path(claim, namespace)
        size_kib = int(run("du", "-sk", volume).split()[0]) + 16 * 1024
        self._in_mounts("mount", "-t", "tmpfs", "-o", f"size={size_kib}k,mode=777", "tmpfs", volume)
        try:
            run("cp", "--archive", f"{volume}/.", path)
            with (path / "filler").open("wb") as filler:
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(path).free)
            yield path
        finally:
            self._in_mounts("umount", "--lazy", volume)

    @contextmanager
    def root_owned_disk(self, claim, namespace=None):
        """Only root can write to the claim. Use the shared class: fsGroup would repair a node-bound one."""
        path = self.claim_path(claim, namespace)
        path.chmod(0o755)
        try:
            yield path
        finally:
            path.chmod(0o777)

    def _signal_node(self, node, number):
        signalled = set()
        while new := cgroups.processes(self.embedded.layout, node) - signalled:  # some fork meanwhile
            for pid in new:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            signalled |= new

    def _volume(self, claim, namespace):
        where = f"--namespace={namespace or self.namespace}"
        name = wait_until(lambda: self.kubectl.get("pvc", claim, where)["spec"].get("volumeName"), what=claim)
        return self.embedded.layout.volumes / name

    def _in_mounts(self, *command):
        run("nsenter", f"--target={self._process.name}", "--mount", "--pid", *command)
