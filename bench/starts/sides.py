"""One start of a user's server, timed in the same way on either hub."""

import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx

from bench.changes import TIMEOUT_SECONDS, Changes, watch
from bench.setting import Setting
from bench.stock import CIPHER, stock_hub
from sandbox.errors import SandboxError
from sandbox.process import wait_for
from tests.support.cluster import Sandbox
from tests.support.own_hub import OwnHub, own_hub
from tests.support.users import User

OURS, STOCK = "ours", "stock"
# The rest is as a hub comes: the user's usual disks, and no /shared.
_OUR_CONFIG = """
c.KubeSpawner.cmd = ["jupyterhub-singleuser"]
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
"""
# What JupyterLab needs before it shows anything: its page, the files and the kernels.
_LAB = ("lab", "api/contents", "api/kernelspecs")
_PROBE_SECONDS = 0.02


@dataclass(frozen=True)
class Start:
    """The stages of one start, in seconds from the request."""

    pod_created: float
    first_container: float
    users_container: float
    server_answers: float
    hub_ready: float
    lab: float
    shell: float


@dataclass(frozen=True)
class Side:
    """One of the two hubs, with a user whose starts are timed."""

    sandbox: Sandbox
    http: httpx.Client
    """At the proxy, with the user's token."""
    user: str
    pods: Changes
    events: Changes
    ssh: Sequence[str]
    ssh_env: Mapping[str, str] | None = None
    ssh_waits_by_itself: bool = False

    def start(self, image: str) -> Start:
        """Time one start, in which the user asks for JupyterLab and for a shell at once."""
        began = time.monotonic()
        self.ask(image)
        with ThreadPoolExecutor() as pool:
            answered = pool.submit(self._first_answer, began)
            shell = pool.submit(self._first_command) if self.ssh_waits_by_itself else None
            ready = self.await_ready()
            shell = shell or pool.submit(self._first_command)
            lab = self.open_lab()
            times = (*self._in_the_cluster(began), answered.result(), ready, lab, shell.result())
        self.stop()
        return Start(*(at - began for at in times))

    def ask(self, image: str) -> None:
        self.http.post(f"hub/api/users/{self.user}/server", json={"image": image}).raise_for_status()

    def open_lab(self) -> float:
        for path in _LAB:
            self.http.get(f"user/{self.user}/{path}").raise_for_status()
        return time.monotonic()

    def stop(self) -> None:
        account = f"hub/api/users/{self.user}"
        self.http.delete(f"{account}/server").raise_for_status()
        wait_for(lambda: not self.http.get(account).json()["servers"], "the server to stop")

    def _in_the_cluster(self, began: float) -> tuple[float, float, float]:
        created = self.pods.first("the pod", began, lambda change: change.kind == "ADDED")

        def started(container: str) -> float:
            def is_its_start(event: Mapping[str, Any]) -> bool:
                return event["reason"] == "Started" and container in event["involvedObject"]["fieldPath"]

            return self.events.first("a container", began, lambda change: is_its_start(change.object)).at

        return created.at, started(""), started("{notebook}")

    def await_ready(self) -> float:
        """Wait for the server by the stream of events that a browser follows."""
        last = {}
        with self.http.stream("GET", f"hub/api/users/{self.user}/server/progress") as stream:
            for line in stream.raise_for_status().iter_lines():
                if line.startswith("data:") and (last := json.loads(line.removeprefix("data:"))).get("ready"):
                    return time.monotonic()
        raise SandboxError(f"The server did not start: {last}")

    def _first_command(self) -> float:
        done = subprocess.run(
            [*self.ssh, "echo hello"],
            env=self.ssh_env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
        if done.stdout != b"hello\n":
            raise SandboxError(f"The first SSH command failed: {done.stderr.decode()}")
        return time.monotonic()

    def _first_answer(self, began: float) -> float:
        """Return when Jupyter first answers at the pod's own address, where the hub asks too."""
        found = self.pods.first("an address", began, lambda change: change.object["status"].get("podIP"))
        url = f"http://{found.object['status']['podIP']}:8888/user/{self.user}/api"
        # Loading certificates, which plain HTTP has no use for, would take CPU from the start.
        with self.sandbox.network(), httpx.Client(trust_env=False, verify=False) as http:
            while time.monotonic() < began + TIMEOUT_SECONDS:
                with suppress(httpx.TransportError):
                    http.get(url).raise_for_status()
                    return time.monotonic()
                time.sleep(_PROBE_SECONDS)
        raise SandboxError(f"Nothing answered at {url}.")


def open_sides(
    setting: Setting, stack: ExitStack, image: str, *, ours: str, stock: str = ""
) -> tuple[OwnHub, User, dict[str, Side]]:
    """Start both hubs on one node, each with its own config. Returns our hub, its user, and the sides."""
    sandbox = setting.sandbox
    one_node = f"c.KubeSpawner.node_selector = {{'kubernetes.io/hostname': {sandbox.nodes[0]!r}}}\n"
    choice = "c.KubeSpawner.apply_user_options = {'image': 'image'}"
    peer = stack.enter_context(stock_hub(setting, config=f"{one_node}{choice}\n{stock}", image=image))
    hub = stack.enter_context(own_hub(sandbox))
    hub.start(f"{one_node}{ours}{_OUR_CONFIG}")
    user = hub.user()

    def side(url: str, token: str, name: str, namespace: str) -> partial[Side]:
        headers = {"Authorization": f"token {token}"}
        http = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)
        pods, events = (stack.enter_context(watch(sandbox, namespace, kind)) for kind in ("pods", "events"))
        return partial(Side, sandbox, stack.enter_context(http), name, pods, events)

    ssh = ["ssh", "-F", str(user.ssh_config), "-oBatchMode=yes", f"-oCiphers={CIPHER}", "devpod"]
    return (
        hub,
        user,
        {
            # devpodctl waits for a pod that is starting. The peer's way in is a route that comes with Jupyter's.
            OURS: side(hub.url, user.token, user.name, hub.namespace)(
                ssh, user.env, ssh_waits_by_itself=True
            ),
            STOCK: side(peer.url, peer.token, peer.user, peer.namespace)(peer.ssh),
        },
    )
