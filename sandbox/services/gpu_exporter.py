"""Stands in for the GPU exporters of all nodes, and reports what `gpu-load` has set in each pod.

It runs as root on the sandbox's host, where it reads the load from each container's own files.
"""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from kubernetes import client, config

from devpod_spawner.core.containers import main_container
from sandbox.ports import LOOPBACK
from sandbox.services.gpu_exporter_formats import Gpu, exposition

_LOAD_FILE = "root/tmp/simulated-gpu-load"


class GpuExporter(HTTPServer):
    """An HTTP server with every node's metrics.

    Serves `/FORMAT/NODE`. Only the formats in `serving` have GPUs, so that none counts twice.
    """

    def __init__(self, kubeconfig: Path, namespace: str, resource: str, counts: Mapping[str, int]) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.serving = {"dcgm-4.8"}
        self.is_down = False
        self._api = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
        self._namespace, self._resource, self._counts = namespace, resource, counts
        self._processes: dict[str, Path] = {}

    def gpus_of(self, node: str) -> list[Gpu]:
        running = f"spec.nodeName={node},status.phase=Running"
        answer = self._api.list_namespaced_pod(
            self._namespace, field_selector=running, _preload_content=False
        )
        gpus: list[Gpu] = []
        for pod in sorted(
            json.loads(answer.data)["items"], key=lambda pod: pod["metadata"]["creationTimestamp"]
        ):
            container = main_container(pod)
            workload = {
                "container": container["name"],
                "namespace": self._namespace,
                "pod": pod["metadata"]["name"],
            }
            use, memory = self._load(pod)
            for _ in range(int(container["resources"].get("limits", {}).get(self._resource, 0))):
                percent = int(use) if use.isdigit() else 0
                gpus.append(Gpu(node, len(gpus), workload, percent, int(memory), use == "mig", use == "fail"))
        return gpus + [Gpu(node, index, {}) for index in range(len(gpus), self._counts[node])]

    def _load(self, pod: Mapping[str, Any]) -> list[str]:
        container_id = pod["status"]["containerStatuses"][0].get("containerID", "").rpartition("/")[2]
        with suppress(OSError, StopIteration):
            if not (known := self._processes.get(container_id)) or not known.exists():
                self._processes[container_id] = next(_processes_in(container_id))
            return (self._processes[container_id] / _LOAD_FILE).read_text().split()
        return ["0", "0"]


def _processes_in(container_id: str) -> Iterator[Path]:
    for process in Path("/proc").glob("[0-9]*") if container_id else ():
        with suppress(OSError):
            if container_id in (process / "cgroup").read_text():
                yield process


class _Handler(BaseHTTPRequestHandler):
    server: GpuExporter

    def do_GET(self) -> None:
        _, format_name, node = self.path.split("/")
        if self.server.is_down:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            return
        gpus = self.server.gpus_of(node) if format_name in self.server.serving else []
        with suppress(ConnectionError):  # on a busy machine, Prometheus may have given up
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(exposition(format_name, gpus).encode())

    def log_message(self, *arguments: Any) -> None:
        pass


@contextmanager
def gpu_exporter(
    kubeconfig: Path, namespace: str, resource: str, counts: Mapping[str, int]
) -> Iterator[GpuExporter]:
    """Run the exporter. `counts` has the number of `resource` on each node."""
    with GpuExporter(kubeconfig, namespace, resource, counts) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
