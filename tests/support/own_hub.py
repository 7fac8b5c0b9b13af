"""A hub of a test's own: the real jupyterhub_config.py, with its own proxy, namespace and settings."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import yaml

from sandbox.host.environments import LAZY_GC
from sandbox.layout import REPO
from sandbox.ports import LOOPBACK, Ports, is_listening, url
from sandbox.process import last_lines
from sandbox.relay import Forwarder
from tests.support import unique, wait_until
from tests.support.users import User

# Answers on Jupyter's port in a tenth of the time, for tests that are not about Jupyter.
LIGHT_SERVER = ["python3", "-S", "-m", "http.server", "8888", "--directory=/tmp"]
_LIGHT_CONFIG = f"""
c.KubeSpawner.cmd = {LIGHT_SERVER}
# /shared costs each pod one more container, so a test that wants it says so.
c.DevPod.shared = {{}}
c.DevPod.group_volumes = {{}}
# Other tests' pods count as work without GPUs. They would fill the tenth of a node that usual shares leave for that.
c.DevPod.queue = {{"gpu_share_percent": 40}}
"""


@contextmanager
def extended_resource(sandbox, counts):
    """Stands for GPUs that no other test can take. `counts` has the number on each node."""
    resource = f"example.com/{unique('gpu')}"
    try:
        for node, count in counts.items():
            advertise(sandbox, node, resource, count)
        yield resource
    finally:
        for node in sandbox.nodes:
            advertise(sandbox, node, resource, None)


def advertise(sandbox, node, resource, count):
    amounts = {resource: count and str(count)}
    patch = json.dumps({"status": {"capacity": amounts, "allocatable": amounts}})
    sandbox.kubectl("patch", "node", node, "--subresource=status", "--type=merge", f"--patch={patch}")


class OwnHub:
    """Made by `own_hub`. Set up its namespace, then call `start` with the config."""

    def __init__(self, sandbox, stack):
        self._sandbox, self._stack = sandbox, stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="devpod-")))
        namespace = stack.enter_context(sandbox.new_namespace())
        self.namespace, self.log = namespace.name, self._folder / "hub.log"
        self._process = None
        self._probe = stack.enter_context(httpx.Client(trust_env=False))

        public, api, proxy_api = Ports.unused()
        self.url = url(public)
        self.embedded = SimpleNamespace(access=replace(sandbox.embedded.access, url=self.url))  # for User
        self._env = {
            "PATH": os.environ["PATH"],
            LAZY_GC: "1",
            "CONFIGPROXY_AUTH_TOKEN": secrets.token_hex(),
            "JUPYTERHUB_CRYPT_KEY": secrets.token_hex(32),
            "DEVPOD_GITHUB_ADMIN_TEAM": sandbox.github.admin_team,
            "DEVPOD_GITHUB_ORG": sandbox.github.organization,
            "DEVPOD_HUB_API_URL": f"http://{sandbox.host_address}:{api}",
            "DEVPOD_HUB_BIND_URL": self.url,
            "DEVPOD_HUB_DATA": str(self._folder),
            "DEVPOD_NAMESPACE": self.namespace,
            "DEVPOD_PROXY_API_URL": url(proxy_api),
            "DEVPOD_SSHD_IMAGE": sandbox.images.sshd,
            "DEVPOD_USER_IMAGE": sandbox.images.user,
            "GITHUB_CLIENT_ID": sandbox.github.client_id,
            "GITHUB_CLIENT_SECRET": sandbox.github.client_secret,
            "GITHUB_URL": sandbox.github.url,
            "KUBECONFIG": str(self._folder / "kubeconfig"),
        }
        outside = socket.create_server((LOOPBACK, public))
        with sandbox.network():
            stack.enter_context(closing(Forwarder(outside, (LOOPBACK, public))))
            self._kubernetes = stack.enter_context(closing(self._reroute(namespace.kubeconfig)))
        self._proxy, self._proxy_ports = None, (public, proxy_api)
        stack.callback(lambda: self._proxy and _kill(self._proxy))
        self.restart_proxy()
        stack.callback(self.crash)

    def restart_proxy(self, *options):
        """It loses its routes. Says whether one was running."""
        was_running, (public, api) = _is_running(self._proxy), self._proxy_ports
        if was_running:
            _kill(self._proxy)
        addresses = (f"--ip={LOOPBACK}", f"--port={public}", f"--api-ip={LOOPBACK}", f"--api-port={api}")
        with self._sandbox.network():
            self._proxy = self._run("configurable-http-proxy", *addresses, *options, "--log-level=error")
            wait_until(lambda: is_listening(api), what="the proxy")
        return was_running

    def serve_https(self, trust, *proxy_options):
        """Restarts the proxy with these options, which name a certificate for 127.0.0.1 that `trust` accepts."""
        self.url = self.url.replace("http:", "https:")
        self._probe = self._stack.enter_context(httpx.Client(trust_env=False, verify=trust))
        self.restart_proxy(*proxy_options)

    @property
    def is_running(self):
        return _is_running(self._process)

    def _reroute(self, kubeconfig):
        config, listener = yaml.safe_load(kubeconfig.read_text()), socket.create_server((LOOPBACK, 0))
        cluster = config["clusters"][0]["cluster"]
        server = urlsplit(cluster["server"])
        cluster["server"] = f"https://{LOOPBACK}:{listener.getsockname()[1]}"
        Path(self._env["KUBECONFIG"]).write_text(yaml.safe_dump(config))
        return Forwarder(listener, (server.hostname, server.port))

    def _run(self, *command, **variables):
        with self.log.open("a") as log:
            return subprocess.Popen(
                ("setpriv", "--pdeathsig=KILL", *command),
                env=self._env | variables,
                cwd=self._folder,
                stdout=log,
                stderr=log,
            )

    def start(self, config_text=None, checkout=REPO):
        """With no text, the last config stays. `checkout` has the hub's code."""
        self.crash()
        if config_text is not None:
            (self._folder / "config.py").write_text(f"{_LIGHT_CONFIG}\n{config_text}")
        with self._sandbox.network():
            self._process = self._run(
                *(sys.executable, "-m", "jupyterhub", f"--config={checkout}/jupyterhub_config.py"),
                DEVPOD_CONFIG_FILES=f"{checkout}/sandbox/hub_config/demo.py:{self._folder}/config.py",
                PYTHONPATH=str(checkout),
            )
        wait_until(self._answers, 240, "the hub")

    def _answers(self):
        assert self._process.poll() is None, last_lines(self.log.read_text())
        with suppress(httpx.HTTPError):
            return self._probe.get(f"{self.url}/hub/health").is_success

    def crash(self):
        if self._process:
            _kill(self._process)

    def kubernetes_out_of_reach(self):
        return self._kubernetes.cut()

    def user(self, login=None):
        user = User(self, login or unique("user"), Path(tempfile.mkdtemp(dir=self._folder)))
        self._stack.callback(user.api.close)
        return user

    @contextmanager
    def users(self):
        """Gives a function like `user`, for a test that has the hub to itself and leaves it empty."""
        made = []

        def sign_in(login=None):
            made.append(self.user(login))
            return made[-1]

        try:
            yield sign_in
        finally:
            self.clear(*made)

    def clear(self, *users):
        """Stop these users' pods and jobs, and wait until the hub runs none."""
        for user in reversed(users):
            user.clean_up()
        work = ("get", "pods", "--selector=devpod-spawner.io/kind in (pod,job)", "--output=name")
        wait_until(lambda: not self.kubectl(*work), 120, "the pods to go")

    def hub_api(self, user, method, path, **options):
        """JupyterHub's own REST API."""
        return user.api.request(method, f"{self.url}/hub/api/{path}", **options)

    def kubectl(self, *arguments, **options):
        return self._sandbox.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def objects_of(self, user, kinds="pods,pvc"):
        found = json.loads(self.kubectl("get", kinds, "--output=json"))["items"]
        return [
            o
            for o in found
            if o["metadata"].get("annotations", {}).get("devpod-spawner.io/user") == user.name
        ]

    def run_in(self, pod, script):
        return self.kubectl("exec", pod["kubernetes_name"], "--container=notebook", "--", "sh", "-c", script)

    def open_page(self, browser, login, **context_options):
        """Sign in from a new browser profile, which the caller closes."""
        page = browser.new_page(**context_options)
        page.set_default_timeout(60_000)
        page.goto(f"{self.url}/hub/oauth_login")
        page.fill("#login", login)
        with page.expect_navigation():
            page.click("#sign-in")
        return page


@contextmanager
def own_hub(sandbox):
    with ExitStack() as stack:
        yield OwnHub(sandbox, stack)


def _is_running(process):
    return process is not None and process.poll() is None


def _kill(process):
    process.kill()
    process.wait()
