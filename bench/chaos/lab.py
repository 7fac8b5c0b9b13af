"""A hub with its own GPUs, GitHub and database volume, so that only it suffers when those break."""

import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from bench.chaos.api_relay import ApiRelay
from bench.chaos.records import IDLE_POD, LEASE_MARK
from bench.chaos.witness import Witness
from sandbox.accounts import sign_in
from sandbox.github.client import GitHub
from sandbox.layout import REPO
from sandbox.ports import Ports, is_listening, url
from sandbox.process import read_from, run, wait_for
from tests.support.cluster import Sandbox
from tests.support.gpu_load import load_script
from tests.support.own_hub import OwnHub, extended_resource, own_hub

GPUS_OF_A_NODE = 6

_CONFIG = """
c.JupyterHub.db_url = "sqlite:///{volume}/jupyterhub.sqlite"
c.KubeSpawner.k8s_api_host = "{relay}"
c.KubeSpawner.cmd = {command}
c.DevPodGitHubAuthenticator.github_url = "{github}"
c.Authenticator.enable_auth_state = True
c.Authenticator.auth_refresh_age = 15
c.DevPod.update({settings})

def mark(spawner, pod):
    pod.metadata.annotations["{mark}"] = spawner.user_options.get("duration") or ""
    return pod

c.KubeSpawner.modify_pod_hook = mark
"""


@dataclass(frozen=True)
class Lab:
    """The hub under test, and the parts around it that faults act on."""

    sandbox: Sandbox
    hub: OwnHub
    relay: ApiRelay
    witness: Witness
    github: GitHub
    database_volume: Path
    """Has the hub's database and ours, as under z2jh."""
    stack: ExitStack

    def api_of(self, login: str) -> httpx.Client:
        with closing(sign_in(self.hub.url, login)) as browser:
            token = browser.post(f"api/users/{login}/tokens").raise_for_status().json()["token"]
        api = httpx.Client(
            base_url=f"{self.hub.url}/hub/api/devpod/v1/",
            headers={"Authorization": f"token {token}"},
            timeout=60,
            trust_env=False,
            verify=False,  # no TLS is used, and loading the certificates takes long
        )
        return self.stack.enter_context(api)

    def from_now_in_the_log(self, words: str) -> Callable[[], bool]:
        offset = self.hub.log.stat().st_size
        return lambda: words in read_from(self.hub.log, offset)

    @contextmanager
    def full_database(self) -> Iterator[None]:
        with tempfile.TemporaryFile(dir=self.database_volume, buffering=0) as filler:
            # Under the locks, since a journal that goes afterwards would leave room.
            with self.locked_database(), suppress(OSError):
                while filler.write(bytes(1 << 20)):
                    pass
            yield

    @contextmanager
    def locked_database(self) -> Iterator[None]:
        with ExitStack() as locks:
            for file in self.database_volume.glob("*.sqlite"):
                database = sqlite3.connect(file, timeout=60, isolation_level=None)
                locks.enter_context(closing(database)).execute("BEGIN EXCLUSIVE")
            yield


@contextmanager
def open_lab(sandbox: Sandbox, seed: int = 0, more_config: str = "") -> Iterator[Lab]:
    """Start a lab. While it is open, this thread is in the cluster's network."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="devpod-")))
        volume = stack.enter_context(_small_volume(folder / "database"))
        resource = stack.enter_context(
            extended_resource(sandbox, dict.fromkeys(sandbox.nodes, GPUS_OF_A_NODE))
        )
        hub = stack.enter_context(own_hub(sandbox))
        stack.enter_context(sandbox.network())
        witness = stack.enter_context(Witness(sandbox.kubeconfig, hub.namespace, folder).watching())
        relay = stack.enter_context(ApiRelay(witness.server, witness.trust(), seed).running())
        github = stack.enter_context(_own_github())
        settings = {
            "gpu_types": {"toy": {"resource": resource, "cpu_per_gpu": "20m", "memory_per_gpu": "256Mi"}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            # Short, so that culls happen throughout, and a wrong one would too.
            "idle": {"after": "10s", "warning": "3s", "sample_every": "3s"},
            "jobs": {"lost_node_after": "2s"},
        }
        places = {"volume": volume, "relay": relay.url, "github": github.url}
        config = _CONFIG.format(**places, command=_pod_command(), settings=settings, mark=LEASE_MARK)
        hub.start(config + more_config)
        yield Lab(sandbox, hub, relay, witness, github, volume, stack)


def _pod_command() -> list[str]:
    load = (
        f'if [ "$JUPYTERHUB_SERVER_NAME" = {IDLE_POD} ]; then use=0; else use=90; fi; {load_script("$use")}'
    )
    server = Path(__file__).with_name("pod_server.py").read_text()
    return ["sh", "-c", f'{load}; exec python3 -S -c "$0"', server]


@contextmanager
def _small_volume(path: Path) -> Iterator[Path]:
    path.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", path)
    try:
        yield path
    finally:
        run("umount", "--lazy", path)


@contextmanager
def _own_github() -> Iterator[GitHub]:
    port = Ports.unused().github
    command = ("setpriv", "--pdeathsig=KILL", sys.executable, "-m", "sandbox.github", f"--port={port}")
    with subprocess.Popen(command, cwd=REPO, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: is_listening(port), "the stand-in GitHub")
            yield GitHub(url(port))
        finally:
            server.kill()
