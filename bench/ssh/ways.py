"""Setting up each way into a pod. They work from the cluster's network, so the sandbox adds no relay."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.setting import Setting
from bench.ssh.transfers import Way
from bench.stock import shared_image, stock_hub
from devpod_spawner.client import bundle
from devpod_spawner.core.manifests.sidecar import PLAIN_SSH_PORT
from sandbox.errors import SandboxError
from sandbox.host.environments import MAIN
from sandbox.layout import REPO
from sandbox.ports import LOOPBACK
from sandbox.process import run
from tests.support.cluster import Sandbox
from tests.support.network import policy_values
from tests.support.own_hub import own_hub

OURS, ZIPAPP = "devpodctl", "devpodctl.pyz"
DIRECT, FORWARD, STOCK = "direct TCP", "kubectl port-forward", "jupyter-sshd-proxy"


@contextmanager
def open_ways(setting: Setting) -> Iterator[dict[str, Way]]:
    """Set up every way. All but the stock one end at the same sshd of the same pod, under users' own config."""
    sandbox, folder, image = setting.sandbox, setting.folder(), shared_image(setting)
    installed = _install(folder)
    with ExitStack() as stack:
        stock = stack.enter_context(stock_hub(setting, image=image)) if setting.wants("ssh_ratio") else None
        if stock:
            stock.start(wait=False)
        hub = stack.enter_context(own_hub(sandbox))
        stack.enter_context(policy_values(sandbox, hub.namespace, sshNodePort=True))
        # With NodePorts on, the plain port listens at the pod's address.
        ssh_settings = {"image": sandbox.images.sshd, "node_port": True}
        hub.start(f"c.KubeSpawner.image = {image!r}\nc.DevPod.ssh = {ssh_settings}")
        user = hub.user()
        pod = user.up()["kubernetes_name"]

        def by_config_of(name: str, *devpodctl: str | Path) -> Way:
            config = folder / f"{name}.config"
            config.write_text(run(*devpodctl, "ssh-config", "--print", env=user.env))
            return Way(["ssh", "-F", str(config), "-oBatchMode=yes", "devpod"], user.env)

        ours = by_config_of(OURS, installed / "devpodctl")

        def by_port(address: str, port: int) -> Way:
            plain = ("-oProxyCommand=none", f"-oHostName={address}", f"-oPort={port}")
            return Way(["ssh", *plain, *ours.ssh[1:]], user.env)

        address = hub.kubectl("get", "pod", pod, "--output=jsonpath={.status.podIP}")
        ways = {
            OURS: ours,
            ZIPAPP: by_config_of(ZIPAPP, *_zipapp(folder)),
            DIRECT: by_port(address, PLAIN_SSH_PORT),
        }
        if stock:
            stock.wait()
            ways[STOCK] = Way(stock.ssh_by(installed / "python", like=folder / f"{OURS}.config"), user.env)
        stack.enter_context(sandbox.network())
        if setting.wants("ssh_forward_ratio"):
            ways[FORWARD] = by_port(LOOPBACK, stack.enter_context(_port_forward(sandbox, hub.namespace, pod)))
        yield ways


def _install(folder: Path) -> Path:
    """Install devpodctl as the manual says. The checkout's own is an editable install, which starts slower."""
    source = folder / "source"
    shutil.copytree(REPO / "devpod_spawner", source / "devpod_spawner")
    for name in ("LICENSE", "README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(REPO / name, source)
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    env = {**MAIN.uv_settings(), **os.environ, **places}
    run(MAIN.program("uv"), "tool", "install", f"--python={sys.executable}", source, env=env)
    return folder / "tools/devpod-spawner/bin"


def _zipapp(folder: Path) -> tuple[Path, Path]:
    """Return the command that runs the zipapp on a Python with no packages."""
    archive = folder / "devpodctl.pyz"
    archive.write_bytes(bundle.build())
    run(sys.executable, "-m", "venv", "--without-pip", folder / "bare")
    return folder / "bare/bin/python", archive


@contextmanager
def _port_forward(sandbox: Sandbox, namespace: str, pod: str) -> Iterator[int]:
    kubectl = ("kubectl", f"--kubeconfig={sandbox.kubeconfig}", f"--namespace={namespace}")
    command = (*kubectl, "port-forward", f"--address={LOOPBACK}", pod, f":{PLAIN_SSH_PORT}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forwarder:
        try:
            assert forwarder.stdout
            if not (opened := re.search(r":(\d+) ->", forwarder.stdout.readline())):
                raise SandboxError("kubectl port-forward did not start. Its error is above.")
            yield int(opened[1])
        finally:
            forwarder.kill()
