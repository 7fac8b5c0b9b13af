"""A bare control plane, a hub and its proxy, in a network of their own where every pod's address is local."""

import base64
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import yaml
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from bench.figures import seconds_of
from bench.scale import etcd
from bench.scale.copies import Copies, add_first_tokens
from bench.scale.population import (
    JOB_GPU,
    POD_GPU,
    POD_RANGE,
    Population,
    daemon_pod,
    node,
    token_of,
    user_name,
)
from bench.scale.stand_in_nodes import API_PORT, API_URL, as_administrator
from devpod_spawner.core import names
from devpod_spawner.core.manifests.sidecar import AGENT_PORT
from sandbox.cluster.control_plane import ControlPlane, pki
from sandbox.errors import SandboxError
from sandbox.host import linux
from sandbox.host.tools import install_tools
from sandbox.kubectl import NAMESPACE, Kubectl
from sandbox.layout import REPO, Layout
from sandbox.ports import LOOPBACK, is_listening, url
from sandbox.process import last_lines, read_from, run, wait_for
from sandbox.programs import Programs, python_module

API = "/hub/api/devpod/v1/"
HUB_PORT, _PROXY_API_PORT, _HUB_API_PORT = 8000, 8001, 8081
_TIMEOUT = 600
_NEW_NETWORK = 0x40000000
_THIS_NETWORK = Path("/proc/thread-self/ns/net")
_STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "shared", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": "example.com/none",
}

Vitals = Mapping[str, float]


class _Programs(Programs):
    """Programs that are started from one lasting thread, since they are killed when that ends, however it does."""

    def __init__(self, layout: Layout, stack: ExitStack, network: Path) -> None:
        super().__init__(layout)
        self._thread = stack.enter_context(ThreadPoolExecutor(1, "programs", linux.join_network, (network,)))
        stack.callback(self._kill_all)

    def _kill_all(self) -> None:
        for name in reversed(list(self._running)):
            self.kill(name)

    def start(self, name: str, *command: str | Path, **options: Any) -> Any:
        return self._thread.submit(
            super().start, name, "setpriv", "--pdeathsig=KILL", *command, **options
        ).result()


class Site:
    """One cluster of the scale case, with its hub."""

    hub_config = str(Path(__file__).with_name("hub_config.py"))

    def __init__(self, stack: ExitStack, name: str, population: Population) -> None:
        self.population, self.layout, self._stack = population, Layout(f"scale-{name}"), stack
        self._tools, self._proxy_token = install_tools(), secrets.token_hex()
        os.environ["PATH"] = f"{os.environ['PATH']}:{self._tools.servers / 'bin'}"
        shutil.rmtree(self.layout.root, ignore_errors=True)
        for folder in (self.layout.hub, self.layout.logs, self.layout.client):
            folder.mkdir(parents=True)
        stack.callback(shutil.rmtree, self.layout.root)
        with linux.visit_network(_THIS_NETWORK):
            linux.unshare(_NEW_NETWORK)
            self._network = Path(f"/proc/self/fd/{stack.enter_context(_THIS_NETWORK.open()).fileno()}")
            run("ip", "-batch", "-", input=f"link set lo up\nroute add local {POD_RANGE} dev lo\n")
        self.programs = _Programs(self.layout, stack, self._network)
        self._hub = stack.enter_context(_client(url(HUB_PORT)))
        self.kubectl = Kubectl(self._tools.clients, self.layout.kubeconfig)

    def network(self) -> AbstractContextManager[None]:
        return linux.visit_network(self._network)

    def start(self) -> None:
        """Start the hub on a cluster that has nodes and no work."""
        with self.network():
            self._start_kubernetes()
            self.programs.start(
                "proxy",
                *("configurable-http-proxy", f"--ip={LOOPBACK}", f"--port={HUB_PORT}", "--log-level=error"),
                *(f"--api-ip={LOOPBACK}", f"--api-port={_PROXY_API_PORT}"),
                env={"CONFIGPROXY_AUTH_TOKEN": self._proxy_token},
            )
            self._start_nodes()
            self._start_hub()
            add_first_tokens(self.layout.hub)

    @contextmanager
    def without_the_hub(self) -> Iterator[None]:
        self.programs.kill("hub")
        yield
        self._start_hub()

    def populate(self) -> None:
        """Have the hub make one user's things, and start it again on a cluster full of copies of them."""
        self.start()
        with self.network():
            self._use_as_the_first_user()
            self.programs.kill("hub")
            self.programs.kill("nodes")
            originals = self.kubectl.get("pods,jobs,pvc,secrets", "--show-managed-fields", f"-l{names.OWNER}")
            copies = Copies(self.population, originals["items"], self.layout.hub)
            etcd.store(copies.objects())
            copies.add_rows()
            self._start_nodes()
        self.serve()

    def serve(self) -> None:
        with self.network():
            self._start_hub()
            users = [user_name(number) for number in range(self.population.users)]
            wait_for(
                lambda: self._is_watching(users[-1]), "the hub to know the cluster", _TIMEOUT, interval=0.5
            )
            for user in users:
                self.call(user, "POST", "pods/default/ticket", {})
            wait_for(self._has_asked_all_probes, "the hub to ask every pod's probe", _TIMEOUT, interval=2)
            wait_for(self._has_planned, "the first plan", _TIMEOUT, interval=1)
            self._check_population()

    def _start_kubernetes(self) -> None:
        ControlPlane(self.layout, self.programs, API_PORT).start_bare()
        user = yaml.safe_load(self.layout.kubeconfig.read_text())["users"][0]["user"]
        pem = b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
        (pki(self.layout) / "administrator.pem").write_bytes(pem)
        self.kubernetes = self._stack.enter_context(_client(API_URL, as_administrator(pki(self.layout))))
        self.kubectl.create_hub_namespace(NAMESPACE, self.layout.hub / "kubeconfig")
        self.kubectl.apply(_STORAGE_CLASS)
        etcd.store([*map(node, self.population.all_nodes), *map(daemon_pod, self.population.job_nodes)])

    def _start_nodes(self) -> None:
        self.programs.start("nodes", *python_module("bench.scale.stand_in_nodes"), pki(self.layout))
        wait_for(lambda: is_listening(AGENT_PORT), f"the nodes (see {self.layout.log('nodes')})")

    def _start_hub(self) -> None:
        environment = {
            "CONFIGPROXY_AUTH_TOKEN": self._proxy_token,
            "DEVPOD_CONFIG_FILES": self.hub_config,
            "DEVPOD_HUB_API_URL": url(_HUB_API_PORT),
            "DEVPOD_HUB_BIND_URL": url(HUB_PORT),
            "DEVPOD_HUB_DATA": str(self.layout.hub),
            "DEVPOD_NAMESPACE": NAMESPACE,
            "DEVPOD_PROXY_API_URL": url(_PROXY_API_PORT),
            "DEVPOD_SSHD_IMAGE": "sandbox.invalid/sshd:1",
            "DEVPOD_USER_IMAGE": "sandbox.invalid/pytorch:1",
            "KUBECONFIG": str(self.layout.hub / "kubeconfig"),
            "PYTHONPATH": str(REPO),
            **dict.fromkeys(("DEVPOD_GITHUB_ORG", "GITHUB_CLIENT_ID", "GITHUB_CLIENT_SECRET"), "unused"),
        }
        command = (sys.executable, "-m", "jupyterhub", f"--config={REPO / 'jupyterhub_config.py'}")
        hub = self.programs.start("hub", *command, env=environment, cwd=self.layout.hub)

        def answers() -> bool:
            if hub.poll() is not None:
                raise SandboxError(f"The hub ended:\n{last_lines(read_from(self.layout.log('hub')))}")
            with suppress(httpx.HTTPError):
                return self._hub.get("/hub/health").is_success
            return False

        self.start_seconds = seconds_of(lambda: wait_for(answers, "the hub", _TIMEOUT, interval=0.3))

    def _use_as_the_first_user(self) -> None:
        user, key = user_name(0), Ed25519PrivateKey.generate().public_key()
        self.call(
            user, "POST", "keys", {"key": key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()}
        )
        self.start_pod(user)
        job = self.submit_job(user)
        wait_for(lambda: self.call(user, "GET", f"jobs/{job}")["state"] == "running", "the first job")

    def _is_watching(self, user: str) -> bool:
        return bool(self.call(user, "GET", "pods/default")["ssh_ready"])

    def totals(self) -> list[dict[str, Any]]:
        with self.network():
            return list(self.call("admin", "GET", "admin/summary")["types"])

    def _has_asked_all_probes(self) -> bool:
        return not any(each["unknown"] for each in self.totals())

    def _has_planned(self) -> bool:
        return not self.population.waiting or any(each["waiting"] for each in self.totals())

    def _check_population(self) -> None:
        proxy = {"Authorization": f"token {self._proxy_token}"}
        routes = self._hub.get(f"{url(_PROXY_API_PORT)}/api/routes", headers=proxy).json()
        found = (
            self.call("admin", "GET", "admin/work?limit=1")["total"],
            sum(each["waiting"] for each in self.totals()),
            sum(path.startswith("/user/") for path in routes),
            sum(path.startswith("/devpod-ssh/") for path in routes),
        )
        users, jobs = self.population.users, self.population.jobs
        if found != (wanted := (users + jobs, self.population.waiting, users, users)):
            raise SandboxError(
                f"Running work, waiting jobs, servers and SSH routes are {found}, not {wanted}."
            )

    def call(self, user: str, method: str, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"token {token_of(user)}"}
        answer = self._hub.request(method, API + path, json=body, headers=headers)
        if answer.is_error:
            raise SandboxError(
                f"{method} {path} as {user} answered {answer.status_code}: {answer.text[:500]}"
            )
        return answer.json()

    def start_pod(self, user: str) -> None:
        self.call(user, "POST", "pods", {"gpu": POD_GPU})
        self.wait_for_pod(user, "running")
        self.call(user, "POST", "pods/default/ticket", {})

    def wait_for_pod(self, user: str, state: str) -> None:
        what = f"the pod of {user} to be {state}"
        wait_for(
            lambda: self.call(user, "GET", "pods/default")["state"] == state, what, _TIMEOUT, interval=0.5
        )

    def submit_job(self, user: str) -> str:
        return str(self.call(user, "POST", "jobs", {"command": ["python", "train.py"], "gpu": JOB_GPU})["id"])

    def sign_in(self, user: str) -> str:
        """Returns the browser's cookies, as a header."""
        with self.network(), _client(url(HUB_PORT)) as browser:
            browser.get("/hub/login")
            browser.post(
                "/hub/login", data={"username": user, "password": "any", "_xsrf": browser.cookies["_xsrf"]}
            )
            browser.get("/hub/home").raise_for_status()
            return "; ".join(f"{name}={value}" for name, value in browser.cookies.items())

    def vitals(self) -> Vitals:
        with self.network():
            vitals: Vitals = self._hub.get("/hub/vitals").raise_for_status().json()
        return vitals


def _client(base_url: str, verify: Any = False) -> httpx.Client:
    fresh = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=base_url, verify=verify, timeout=_TIMEOUT, trust_env=False, limits=fresh)
