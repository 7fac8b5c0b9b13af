"""A throwaway Prometheus server for tests."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import httpx
import yaml

from sandbox.errors import SandboxError
from sandbox.host import apt
from sandbox.ports import LOOPBACK, Ports, url
from sandbox.process import last_lines, wait_for


@dataclass(frozen=True)
class Programs:
    """The paths of prometheus and promtool."""

    prometheus: Path
    promtool: Path


@cache
def install_prometheus() -> Programs:
    server = apt.unpacked_program("prometheus")
    # From Debian 13 on, promtool has a package of its own.
    beside = shutil.which("promtool", path=server.parent)
    return Programs(server, Path(beside) if beside else apt.unpacked_program("promtool"))


@dataclass(frozen=True)
class Prometheus:
    """A running server, and queries to it."""

    api: httpx.Client
    log: Path

    def get(self, path: str, **parameters: str | float) -> Any:
        answer = self.api.get(path, params=parameters).json()
        if answer["status"] != "success":
            raise SandboxError(f"Prometheus refused {parameters}: {answer['error']}")
        return answer["data"]

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        found = self.get("query", query=expression)["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]


@contextmanager
def temporary_prometheus(
    scrape_configs: Sequence[Mapping[str, Any]], rules: Mapping[str, Any]
) -> Iterator[Prometheus]:
    """Run a Prometheus that scrapes and evaluates every second."""
    program, port = install_prometheus().prometheus, Ports.unused().hub
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": list(scrape_configs),
        "rule_files": ["rules.yaml"],
    }
    with tempfile.TemporaryDirectory(prefix="devpod-prometheus-") as name:
        folder, log = Path(name), Path(name, "log")
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        (folder / "rules.yaml").write_text(yaml.safe_dump(dict(rules)))
        command = (
            *("setpriv", "--pdeathsig=KILL", str(program)),
            f"--config.file={folder / 'prometheus.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={LOOPBACK}:{port}",
        )
        with (
            log.open("w") as output,
            subprocess.Popen(command, stderr=output, cwd=folder) as server,
            httpx.Client(base_url=f"{url(port)}/api/v1/", trust_env=False, timeout=60) as api,
        ):

            def ready() -> bool:
                if server.poll() is not None:
                    raise SandboxError(f"Prometheus did not start:\n{last_lines(log.read_text())}")
                with suppress(httpx.HTTPError):
                    return api.get(f"{url(port)}/-/ready").is_success
                return False

            try:
                wait_for(ready, "Prometheus")
                yield Prometheus(api, log)
            finally:
                server.kill()
