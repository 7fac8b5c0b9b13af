"""A hub with its own GPUs, GitHub and database, so that only it suffers when those break."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import httpx

from bench.chaos.api_relay import ApiRelay
from bench.chaos.records import IDLE_POD, LEASE_MARK, POD_UID, Journal
from bench.chaos.sessions import Ssh
from bench.chaos.witness import Witness
from sandbox.accounts import sign_in
from sandbox.errors import SandboxError
from sandbox.github.client import GitHub
from sandbox.layout import REPO
from sandbox.ports import Ports, is_listening, url
from sandbox.process import read_from, wait_for
from tests.support.cluster import Sandbox
from tests.support.databases import PostgresDatabase, SqliteFiles, breakable_database
from tests.support.gpu_load import load_script
from tests.support.own_hub import OwnHub, extended_resource, own_hub

GPUS_OF_A_NODE = 8

_CONFIG = """
c.JupyterHub.db_url = "{database}"
c.KubeSpawner.k8s_api_host = "{relay}"
c.KubeSpawner.cmd = {command}
c.DevPodGitHubAuthenticator.github_url = "{github}"
c.Authenticator.enable_auth_state = True
c.Authenticator.auth_refresh_age = 15
c.DevPod.update({settings})

def mark(spawner, pod):
    pod.metadata.annotations["{mark}"] = spawner.user_options.get("duration") or ""
    own_uid = {{"name": "{uid}", "valueFrom": {{"fieldRef": {{"fieldPath": "metadata.uid"}}}}}}
    pod.spec.containers[0].env.append(own_uid)
    return pod

c.KubeSpawner.modify_pod_hook = mark
"""


@dataclass
class Lab:
    """The hub under test, and the parts around it that faults act on."""

    sandbox: Sandbox
    hub: OwnHub
    relay: ApiRelay
    witness: Witness
    github: GitHub
    database: SqliteFiles | PostgresDatabase
    journal: Journal
    stack: ExitStack
    lost_databases: int = 0

    def api_of(self, login: str) -> httpx.Client:
        api = httpx.Client(
            base_url=f"{self.hub.url}/hub/api/devpod/v1/",
            auth=_Login(self, login),
            event_hooks={"response": [self._note_error]},
            timeout=60,
            trust_env=False,
            verify=False,  # no TLS is used, and loading the certificates takes long
        )
        return self.stack.enter_context(api)

    def _note_error(self, answer: httpx.Response) -> None:
        request = answer.request
        is_the_hubs = request.url.path.startswith("/hub/") and "X-JupyterHub-Version" in answer.headers
        if answer.status_code in (403, 500) and is_the_hubs:
            text = answer.read().decode()
            when = answer.headers["Date"]
            self.journal.errors.append((f"{request.method} {request.url.path}", f"{when}: {text[:300]}"))

    def ssh_of(self, login: str, api: httpx.Client) -> Ssh:
        laptop, signed_in = self.hub.user(login), api.auth
        assert isinstance(signed_in, _Login)
        ssh = Ssh(
            login,
            laptop.ssh_config,
            lambda: laptop.env | {"DEVPOD_TOKEN": signed_in.token()},
            self.journal.sessions,
        )
        return self.stack.enter_context(closing(ssh))

    def from_now_in_the_log(self, words: str) -> Callable[[], bool]:
        offset = self.hub.log.stat().st_size
        return lambda: words in read_from(self.hub.log, offset)


class _Login(httpx.Auth):
    """A user's token. They sign in again only after the hub's database was lost."""

    def __init__(self, lab: Lab, name: str) -> None:
        self._lab, self._name = lab, name
        self._tokens: dict[int, str] = {}
        self.token()

    def token(self) -> str:
        if (losses := self._lab.lost_databases) not in self._tokens:
            try:
                with closing(sign_in(self._lab.hub.url, self._name)) as browser:
                    made = browser.post(f"api/users/{self._name}/tokens")
            except SandboxError as error:
                raise httpx.TransportError(str(error)) from None
            self._tokens[losses] = made.raise_for_status().json()["token"]
        return self._tokens[losses]

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = f"token {self.token()}"
        yield request


@contextmanager
def open_lab(
    sandbox: Sandbox, seed: int = 0, more_config: str = "", backend: str = "sqlite"
) -> Iterator[Lab]:
    """Start a lab. While it is open, this thread is in the cluster's network."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="devpod-")))
        database = stack.enter_context(breakable_database(backend))
        resource = stack.enter_context(
            extended_resource(sandbox, dict.fromkeys(sandbox.nodes, GPUS_OF_A_NODE))
        )
        hub = stack.enter_context(own_hub(sandbox))
        stack.enter_context(sandbox.network())
        witness = stack.enter_context(Witness(sandbox.kubeconfig, hub.namespace, folder).watching())
        relay = stack.enter_context(ApiRelay(witness.server, witness.trust(), seed).running())
        github = stack.enter_context(_own_github())
        hub.embedded.access = replace(hub.embedded.access, github_url=github.url)
        settings = {
            "gpu_types": {"toy": {"resource": resource, "cpu_per_gpu": "20m", "memory_per_gpu": "384Mi"}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            # Short, so that culls happen throughout, and a wrong one would too.
            "idle": {"after": "10s", "warning": "3s", "sample_every": "3s"},
            "jobs": {"lost_node_after": "2s"},
        }
        places = {"database": database.url, "uid": POD_UID, "relay": relay.url, "github": github.url}
        config = _CONFIG.format(**places, command=_pod_command(), settings=settings, mark=LEASE_MARK)
        hub.start(config + more_config)
        yield Lab(sandbox, hub, relay, witness, github, database, Journal(), stack)


def _pod_command() -> list[str]:
    load = (
        f'if [ "$JUPYTERHUB_SERVER_NAME" = {IDLE_POD} ]; then use=0; else use=90; fi; {load_script("$use")}'
    )
    server = Path(__file__).with_name("pod_server.py").read_text()
    return ["sh", "-c", f'{load}; exec python3 -S -c "$0"', server]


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
