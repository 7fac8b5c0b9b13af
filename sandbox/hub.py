"""The hub, run from the checkout with the repository's own jupyterhub_config.py, and its proxy."""

import json
import os
import secrets
import sys
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sandbox.cluster.network import HOST_ADDRESS
from sandbox.errors import SandboxError
from sandbox.github import defaults as github
from sandbox.images import reference
from sandbox.kubectl import NAMESPACE
from sandbox.layout import REPO, Layout
from sandbox.ports import LOOPBACK, Ports, is_listening, url
from sandbox.process import last_lines, read_from, wait_for
from sandbox.programs import Programs

# Not JupyterHub's usual ports, which hubs that tests run in this network take.
_API_URL = f"http://{HOST_ADDRESS}:18081"
_PROXY_API_PORT = 18001
_CONFIG = Path(__file__).with_name("hub_config")


@dataclass(frozen=True)
class _Routing:
    """The hub's settings that its proxy must be started with."""

    base_url: str
    by_host: bool


class Hub:
    """Starts, stops and restarts the hub's process."""

    def __init__(self, layout: Layout, programs: Programs, ports: Ports) -> None:
        self._layout = layout
        self._programs = programs
        self._ports = ports
        self._proxy_token = secrets.token_hex()
        self._routing: _Routing | None = None
        self._routing_file = layout.private / "routing.json"
        self._config_file: str | None = None
        self.kubeconfig = layout.private / "hub-kubeconfig"

    def stop(self) -> None:
        self._programs.kill("hub")

    def restart(self, config_file: str | None) -> str:
        """Return the hub's URL once it answers. With no file, the last one that worked stays."""
        config_file = config_file or self._config_file
        self.stop()
        self._layout.hub.mkdir(exist_ok=True)
        self._routing_file.unlink(missing_ok=True)
        log = self._layout.log("hub")
        log.touch()
        offset = log.stat().st_size
        hub = self._programs.start(
            "hub",
            *(sys.executable, "-m", "jupyterhub", f"--config={REPO / 'jupyterhub_config.py'}"),
            env=self._environment(config_file),
            cwd=self._layout.hub,
            essential=False,
        )

        def wait_until(condition: Callable[[], bool]) -> None:
            wait_for(lambda: condition() or hub.poll() is not None, f"the hub (see {log})", interval=0.05)
            if hub.poll() is not None:
                raise SandboxError(
                    f"The hub did not start. From {log}:\n{last_lines(read_from(log, offset))}"
                )

        wait_until(self._routing_file.exists)
        routing = _Routing(**json.loads(self._routing_file.read_text()))
        if routing != self._routing:
            self._start_proxy(routing)
        self._routing_file.unlink()  # lets the hub go on
        public = url(self._ports.hub) + routing.base_url
        wait_until(lambda: _answers(f"{public}hub/health"))
        self._config_file = config_file
        return public.rstrip("/")

    def _start_proxy(self, routing: _Routing) -> None:
        """Start the proxy as a process of its own, so that open connections outlive the hub."""
        self._programs.start(
            "proxy",
            *("configurable-http-proxy", "--ip=0.0.0.0", f"--port={self._ports.hub}"),
            *(f"--api-ip={LOOPBACK}", f"--api-port={_PROXY_API_PORT}"),
            f"--error-target={_API_URL}{routing.base_url}hub/error",
            *(["--host-routing"] if routing.by_host else []),
            env={"CONFIGPROXY_AUTH_TOKEN": self._proxy_token},
        )
        wait_for(lambda: is_listening(_PROXY_API_PORT), "the proxy")
        self._routing = routing

    def _environment(self, config_file: str | None) -> dict[str, str]:
        files = (
            _CONFIG / "demo.py",
            config_file,
            _CONFIG / "report_routing.py",
            _CONFIG / "wait_for_proxy.py",
        )
        return {
            "CONFIGPROXY_AUTH_TOKEN": self._proxy_token,
            "DEVPOD_CONFIG_FILES": os.pathsep.join(str(file) for file in files if file),
            "DEVPOD_GITHUB_ADMIN_TEAM": github.ADMIN_TEAM,
            "DEVPOD_GITHUB_ORG": github.ORGANIZATION,
            "DEVPOD_HUB_API_URL": _API_URL,
            "DEVPOD_HUB_BIND_URL": url(self._ports.hub),
            "DEVPOD_HUB_DATA": str(self._layout.hub),
            "DEVPOD_NAMESPACE": NAMESPACE,
            "DEVPOD_PROXY_API_URL": url(_PROXY_API_PORT),
            "DEVPOD_SANDBOX_CHECKS_NETWORK": "" if self._layout.is_temporary else "1",
            "DEVPOD_SANDBOX_ROUTING_FILE": str(self._routing_file),
            "DEVPOD_SSHD_IMAGE": reference("sshd"),
            "DEVPOD_USER_IMAGE": reference("pytorch"),
            "GITHUB_CLIENT_ID": github.CLIENT_ID,
            "GITHUB_CLIENT_SECRET": github.CLIENT_SECRET,
            "GITHUB_URL": url(self._ports.github),
            "HOME": str(self._layout.hub),
            "KUBECONFIG": str(self.kubeconfig),
        }


def _answers(address: str) -> bool:
    try:
        with urllib.request.urlopen(address, timeout=5):
            return True
    except OSError:
        return False
