"""./scripts/demo --kubeconfig, with the embedded cluster as the cluster that already exists."""

import json
import os
import re
import shlex
import signal
import socket
import struct
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

from sandbox.cluster.image_store import ImageStore
from sandbox.images import reference
from sandbox.kubectl import write_kubeconfig
from sandbox.layout import CACHE, REPO
from sandbox.ports import Ports
from tests.z2jh import stand_in_image

pytestmark = pytest.mark.slow


class Laptop:
    def __init__(self, home):
        self.home = home
        (home / "bin").mkdir()
        (home / "cache").mkdir()
        (home / "cache/devpod-sandbox").symlink_to(CACHE)  # has kubectl and helm already
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("DEVPOD_")} | {
            "PATH": f"{home / 'bin'}:{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(home / "cache"),
            "XDG_STATE_HOME": str(home / "state"),
            "DEVPOD_DEMO_BUILDER": "buildah",
        }

    def install(self, name, script):
        (self.home / "bin" / name).write_text(f"#!/bin/sh -e\n{script}\n")
        (self.home / "bin" / name).chmod(0o755)

    def run(self, *command, check=True):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        print(done.stderr, end="")
        assert not check or done.returncode == 0, done.stdout + done.stderr
        assert "Traceback" not in done.stderr or "From its log" in done.stderr
        return done

    def demo(self, *arguments, check=True):
        return self.run(REPO / "scripts/demo", *arguments, check=check)

    def act_as(self, user):
        for line in self.demo("env", user).stdout.splitlines():
            name, _, value = shlex.split(line)[1].partition("=")
            self.env[name] = value

    @property
    def has_demo(self):
        return any(self.home.glob("state/*/*/kubeconfig"))


@pytest.fixture
def laptop(tools, tmp_path):
    laptop = Laptop(tmp_path)
    yield laptop
    if laptop.has_demo:
        laptop.demo("reset")


@pytest.fixture
def local_images(sandbox, tools, laptop):
    """The hub's image is built and loaded by the demo. The nodes have the others."""
    base = stand_in_image.build(sandbox.builder)
    laptop.install(
        "buildah", f'cd {shlex.quote(str(REPO))}; exec {sys.executable} -m tests.external.buildah "$@"'
    )
    ctr = tools.containerd.with_name("ctr")
    sockets = [ImageStore(sandbox.embedded.layout.node(name)).socket for name in sandbox.nodes]
    # The stand-in base holds the proxy too, so the hub's image also serves as that, under a second name.
    proxy = reference("demo-proxy")
    imports = (f'{ctr} -a {each} -n k8s.io images import --index-name={proxy} "$1"' for each in sockets)
    laptop.install("load", " &\n".join(imports) + "\nwait")
    laptop.env |= {
        "DEVPOD_DEMO_LOADER": "load",
        "DEVPOD_DEMO_HUB_BASE": base.id,
        "DEVPOD_DEMO_PROXY_IMAGE": proxy,
        "DEVPOD_DEMO_SSHD_IMAGE": sandbox.images.sshd,
        "DEVPOD_DEMO_PYTORCH_IMAGE": sandbox.images.user,
    }


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("local_images")
def test_the_demo_from_start_to_reset(sandbox, laptop):
    port = Ports.unused().hub
    start = ("--kubeconfig", sandbox.kubeconfig, "--detach", f"--port={port}")
    assert f"http://127.0.0.1:{port}/" in laptop.demo(*start).stdout
    assert "already running" in laptop.demo(*start, check=False).stderr

    laptop.act_as("ada")
    hub = json.loads(laptop.run("kubectl", "get", "pod", "hub", "--output=json").stdout)
    namespace = hub["metadata"]["namespace"]
    [h100] = json.loads(laptop.run("devpodctl", "gpus", "--json").stdout)
    assert (h100["name"], h100["total"]) == ("h100", 16)
    assert "simulated-gpus" not in sandbox.kubectl("get", "nodes", "--output=json")
    laptop.run("devpodctl", "up", "--gpu", "h100")
    laptop.run("devpodctl", "ssh", "--", "echo kept > notes")

    # An open session outlives another client's broken connection, and the hub.
    config = laptop.home / "hub.py"
    config.write_text("c.DevPod.banner = 'Set by a file'")
    session = ("devpodctl", "ssh", "--", "echo open; cat")
    with subprocess.Popen(session, env=laptop.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:
        assert ssh.stdout.readline() == b"open\n"
        _abort_a_download(laptop.env["DEVPOD_URL"])
        laptop.demo("restart-hub", "--set", config)
        assert ssh.communicate(b"still here")[0] == b"still here"
    assert "Set by a file" in _get(f"http://127.0.0.1:{port}/hub/login")

    config.write_text("c.DevPod.baner = 'A mistake'")
    assert "DevPod.baner is not a setting" in laptop.demo("restart-hub", check=False).stderr

    laptop.demo("stop")
    assert sandbox.kubectl.get("pods", f"--namespace={namespace}")["items"] == []
    assert "not running" in laptop.demo("env", "ada", check=False).stderr
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))

    laptop.env["DEVPOD_DEMO_HUB_IMAGE"] = hub["spec"]["containers"][0]["image"]
    config.write_text("c.JupyterHub.base_url = '/lab/'")
    in_front = (REPO / "scripts/demo", f"--port={port}", "--kubeconfig", sandbox.kubeconfig, "--set", config)
    with subprocess.Popen(in_front, env=laptop.env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert f"http://127.0.0.1:{port}/lab/" in demo.stdout.readline() + demo.stdout.readline()
            laptop.act_as("ada")
            laptop.run("devpodctl", "up", "--gpu", "cpu")
            assert laptop.run("devpodctl", "ssh", "--", "cat notes").stdout == "kept\n"
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 130
    assert sandbox.kubectl.get("pods", f"--namespace={namespace}")["items"] == []

    laptop.demo("reset")
    assert namespace not in sandbox.kubectl("get", "namespaces,clusterroles,clusterrolebindings")
    assert list(laptop.home.glob("state/*/*")) == []


def _get(address):
    return httpx.get(address, trust_env=False, timeout=60).text


def _abort_a_download(address):
    with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as client:
        client.sendall(b"GET /hub/devpod/devpodctl.pyz HTTP/1.1\r\nHost: hub\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def test_a_cluster_that_does_not_answer_is_reported_and_not_remembered(laptop):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        kubeconfig = laptop.home / "kubeconfig"
        cluster = {"server": f"https://127.0.0.1:{unused.getsockname()[1]}"}
        write_kubeconfig(kubeconfig, cluster, {"token": "none"}, "default")
        done = laptop.demo("--kubeconfig", kubeconfig, f"--port={Ports.unused().hub}", check=False)
    assert done.returncode == 1
    assert re.fullmatch(r"Cannot list the cluster's nodes: .*refused.*\n", done.stderr)
    assert not laptop.has_demo


def test_a_busy_port_is_reported(laptop):
    (laptop.home / "kubeconfig").touch()
    port = Ports.unused().hub
    with socket.create_server(("127.0.0.1", port)):
        done = laptop.demo("--kubeconfig", laptop.home / "kubeconfig", f"--port={port}", check=False)
    assert done.stderr == f"Port {port} is in use. Free it, or choose others with --port.\n"
