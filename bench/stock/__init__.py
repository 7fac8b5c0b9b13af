"""The peer: a stock JupyterHub with stock KubeSpawner, and SSH by jupyter-sshd-proxy."""

import os
import secrets
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from bench.setting import Setting
from sandbox.errors import SandboxError
from sandbox.host.environments import LAZY_GC
from sandbox.images import Image
from sandbox.ports import LOOPBACK, Ports, is_listening, url
from sandbox.process import last_lines, run, wait_for
from sandbox.relay import Forwarder

_HERE = Path(__file__).parent
CIPHER = "aes128-gcm@openssh.com"


def shared_image(setting: Setting, base: Image | None = None) -> str:
    """A user image, by default the sandbox's, with jupyter-sshd-proxy added. Both sides can run it."""
    sandbox = setting.sandbox
    base = base or Image("pytorch", sandbox.embedded.image_id(sandbox.images.user))
    image: Image = sandbox.builder.build(f"{base.name}-sshd-proxy", _HERE / "Dockerfile", base)
    sandbox.load_images(image)
    return image.reference


class StockHub:
    """A running stock hub, from `stock_hub`. `url` works on the host and in the cluster's network."""

    user = "ada"

    def __init__(self, setting: Setting, stack: ExitStack, config: str, image: str) -> None:
        self._sandbox, self._stack, self._folder = setting.sandbox, stack, setting.folder()
        namespace = stack.enter_context(self._sandbox.new_namespace())
        self._ports = Ports.unused()
        self.image, self.namespace, self.token = image, namespace.name, secrets.token_hex()
        self.url, self.log = url(self._ports[0]), self._folder / "hub.log"
        self.api = stack.enter_context(
            httpx.Client(
                base_url=f"{self.url}/hub/api/",
                headers={"Authorization": f"token {self.token}"},
                timeout=60,
                trust_env=False,
            )
        )
        self._env = {
            "PATH": os.environ["PATH"],
            LAZY_GC: "1",  # as for our own hub
            "CONFIGPROXY_AUTH_TOKEN": secrets.token_hex(),
            "KUBECONFIG": str(namespace.kubeconfig),
            "STOCK_URL": self.url,
            "STOCK_API_URL": f"http://{self._sandbox.host_address}:{self._ports[1]}",
            "STOCK_PROXY_API_URL": url(self._ports[2]),
            "STOCK_IMAGE": image,
            "STOCK_NAMESPACE": self.namespace,
            "STOCK_TOKEN": self.token,
            "STOCK_USER": self.user,
        }
        self._make_key()
        self._start_proxy()
        self._start_hub(config)

    def start(self, *, wait: bool = True) -> None:
        self.api.post(f"users/{self.user}/server").raise_for_status()
        if wait:
            self.wait()

    def wait(self) -> None:
        wait_for(self._is_ready, f"the stock server (see {self.log})", 330, interval=0.25)

    def stop(self) -> None:
        self.api.delete(f"users/{self.user}/server").raise_for_status()
        wait_for(lambda: not self.server(), "the stock server to stop", interval=0.25)

    def server(self) -> dict[str, Any]:
        """The hub's model of the user's server, which is empty while that is stopped."""
        return dict(self.api.get(f"users/{self.user}").raise_for_status().json()["servers"].get("", {}))

    @property
    def ssh(self) -> list[str]:
        """The ssh command for the pod. It holds across restarts, since the host key is in the pod's home."""
        return self.ssh_by(Path(sys.executable))

    def ssh_by(self, python: Path, like: Path | None = None) -> list[str]:
        """Return an ssh command whose ProxyCommand runs on `python`, which has our client.

        `like` is devpodctl's config.
        """
        address = f"{self.url}/user/{self.user}/sshd/"
        proxy = (python, "-I", _HERE / "proxy_command.py", address, self._folder / "token")
        options = {
            "ProxyCommand": shlex.join(map(str, proxy)).replace("%", "%%"),
            "IdentityFile": self._folder / "key",
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": self._folder / "known_hosts",
            "StrictHostKeyChecking": "accept-new",
            "Ciphers": CIPHER,
            "BatchMode": "yes",
            "LogLevel": "ERROR",
        }
        given = (f"-o{name}={value}" for name, value in options.items())
        return ["ssh", "-F", str(like or "none"), *given, "jovyan@devpod-stock"]

    def _is_ready(self) -> bool:
        if not (server := self.server()):
            raise SandboxError(f"The stock server did not start:\n{last_lines(self.log.read_text())}")
        return bool(server["ready"])

    def _make_key(self) -> None:
        key = self._folder / "key"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (self._folder / "token").write_text(self.token)
        where = f"--namespace={self.namespace}"
        self._sandbox.kubectl("create", "configmap", "keys", f"--from-file=keys={key}.pub", where)

    def _start_proxy(self) -> None:
        public, _, proxy_api = self._ports
        outside = socket.create_server((LOOPBACK, public))
        with self._sandbox.network():
            self._stack.enter_context(closing(Forwarder(outside, (LOOPBACK, public))))
            self.proxy = self._run(
                *("configurable-http-proxy", f"--ip={LOOPBACK}", f"--port={public}", "--log-level=error"),
                *(f"--api-ip={LOOPBACK}", f"--api-port={proxy_api}"),
            )
            wait_for(lambda: is_listening(proxy_api), "the stock proxy")

    def _start_hub(self, config: str) -> None:
        file = self._folder / "config.py"
        file.write_text(f"{(_HERE / 'hub_config.py').read_text()}\n{config}")
        with self._sandbox.network():
            hub = self._run(sys.executable, "-m", "jupyterhub", f"--config={file}")

        def answers() -> bool:
            if hub.poll() is not None:
                raise SandboxError(f"The stock hub did not start:\n{last_lines(self.log.read_text())}")
            with suppress(httpx.HTTPError):
                return self.api.get("user").is_success
            return False

        wait_for(answers, "the stock hub", interval=0.25)

    def _run(self, *command: str) -> subprocess.Popen[bytes]:
        with self.log.open("a") as log:
            process = subprocess.Popen(
                ("setpriv", "--pdeathsig=KILL", *command),
                env=self._env,
                cwd=self._folder,
                stdout=log,
                stderr=log,
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@contextmanager
def stock_hub(setting: Setting, *, config: str = "", image: str | None = None) -> Iterator[StockHub]:
    """Run a stock hub, with `config` after hub_config.py. The user's server is not yet started."""
    with ExitStack() as stack:
        yield StockHub(setting, stack, config, image or shared_image(setting))
