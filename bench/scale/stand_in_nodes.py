"""What the scheduler, the Job controller, kubelets, sidecars and Jupyter would do, with nothing running.

python -m bench.scale.stand_in_nodes PKI_FOLDER
"""

import asyncio
import json
import ssl
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import aiohttp
from aiohttp import web

from bench.scale.population import address
from devpod_spawner.core.manifests.jobs.launch import RANK_ANNOTATION
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.manifests.sidecar import AGENT_PORT
from devpod_spawner.core.objects import Obj, chosen_nodes, is_terminating, name_of
from sandbox.kubectl import NAMESPACE
from sandbox.ports import LOOPBACK

API_PORT, JUPYTER_PORT, KUBELET_PORT = 6443, 8888, 10250
API_URL = f"https://{LOOPBACK}:{API_PORT}"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
MERGE = {"Content-Type": "application/merge-patch+json"}
# A job with this word in its command succeeds as soon as it has started.
ENDS_AT_ONCE = "ends-at-once"

_GIB = 2**30


def as_administrator(pki: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=pki / "ca.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # asks for extensions that kubeadm leaves out
    context.load_cert_chain(pki / "administrator.pem")
    return context


def pod_of_job(job_name: str) -> str:
    return f"{job_name}-0"


def status(pod: Obj, phase: str) -> Obj:
    now = timestamp(datetime.now(UTC))
    state: Obj = {"running": {"startedAt": now}}
    if phase == "Succeeded":
        times = {"startedAt": pod["status"]["startTime"], "finishedAt": now}
        # Without the wrapper's report, a quick end would count as a fault of the image.
        state = {"terminated": times | {"exitCode": 0, "message": json.dumps({"at": now})}}
    is_ready = phase == "Running"

    def statuses(containers: str) -> list[Obj]:
        return [
            {"name": each["name"], "image": each["image"], "state": state, "ready": is_ready}
            | {"containerID": f"containerd://{pod['metadata']['uid']}", "imageID": f"sha256:{'0' * 64}"}
            for each in pod["spec"].get(containers, ())
        ]

    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime", now),
        "conditions": [
            {"type": kind, "status": str(is_ready or "Ready" not in kind), "lastTransitionTime": now}
            for kind in kinds
        ],
        "initContainerStatuses": statuses("initContainers"),
        "containerStatuses": statuses("containers"),
    }


class Nodes:
    """Follows new Jobs and pods, and writes the status that real nodes would."""

    def __init__(self, api: aiohttp.ClientSession) -> None:
        self._api = api
        self._addresses = map(address, count(10_000))

    async def position(self, path: str) -> str:
        async with self._api.get(path, params={"limit": "1"}) as answer:
            return str((await answer.json())["metadata"]["resourceVersion"])

    async def follow(self, path: str, position: str, act: Callable[[str, Obj], Awaitable[None]]) -> None:
        while True:
            async with self._api.get(path, params={"watch": "1", "resourceVersion": position}) as changes:
                async for line in changes.content:
                    event = json.loads(line)
                    position = event["object"]["metadata"]["resourceVersion"]
                    await act(event["type"], event["object"])

    async def on_job(self, change: str, job: Obj) -> None:
        name, template = pod_of_job(name_of(job)), job["spec"]["template"]
        if change == "ADDED":
            annotations = template["metadata"]["annotations"] | {RANK_ANNOTATION: "0"}
            metadata = template["metadata"] | {"name": name, "annotations": annotations}
            await self._call("POST", PODS, {"metadata": metadata, "spec": template["spec"]})
        elif change == "DELETED":
            await self._call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})

    async def on_pod(self, change: str, pod: Obj) -> None:
        path = f"{PODS}/{name_of(pod)}"
        if change == "ADDED":
            target = {"kind": "Node", "name": chosen_nodes(pod)[0]}
            await self._call(
                "POST", f"{path}/binding", {"metadata": {"name": name_of(pod)}, "target": target}
            )
            running = status(pod, "Running") | {"podIP": next(self._addresses)}
            await self._call("PATCH", f"{path}/status", {"status": running})
            if ENDS_AT_ONCE in json.dumps(pod["spec"]):
                ended = status(pod | {"status": running}, "Succeeded")
                await self._call("PATCH", f"{path}/status", {"status": ended})
        elif change == "MODIFIED" and is_terminating(pod):
            this_one = {"uid": pod["metadata"]["uid"]}
            await self._call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": this_one})

    async def _call(self, method: str, path: str, body: Obj) -> None:
        headers = MERGE if method == "PATCH" else {}
        async with self._api.request(method, path, json=body, headers=headers) as answer:
            if answer.status >= 400 and answer.status not in (404, 409):
                sys.exit(f"{method} {path}: {await answer.text()}")


async def _answer(request: web.BaseRequest) -> web.Response:
    """Answer for any pod. One in five is idle. Jupyter and the kubelet's logs need only say that they are there."""
    if request.path != "/-/activity":
        return web.Response()
    number = int(request.host.partition(":")[0].rpartition(".")[2])
    is_idle = number % 5 == 0
    disk = {"total": 1000 * _GIB, "used": 500 * _GIB, "free": 500 * _GIB, "counted": _GIB}
    reading = {
        **{"v": 1, "age": 1, "uptime": 600, "blind": None},
        "person": {"ago": None},
        "compute": {"ago": None} if is_idle else {"ago": 0, "what": "gpu"},
        "gpu_percent": 0 if is_idle else 50 + number % 50,
        "gpu_memory_bytes": number * _GIB // 4,
        "cpu_cores": 0 if is_idle else 4,
        "disks": [disk | {"path": path} for path in ("/workspace", "/data", "/cache", "/outputs")],
    }
    return web.json_response(reading)


async def main(pki: Path) -> None:
    connector = aiohttp.TCPConnector(ssl=as_administrator(pki))
    async with aiohttp.ClientSession(API_URL, connector=connector, timeout=aiohttp.ClientTimeout()) as api:
        nodes = Nodes(api)
        jobs_at, pods_at = await nodes.position(JOBS), await nodes.position(PODS)
        kubelet = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        kubelet.load_cert_chain(pki / "apiserver.crt", pki / "apiserver.key")
        server = web.Server(_answer, access_log=None)
        for port, tls in ((KUBELET_PORT, kubelet), (JUPYTER_PORT, None), (AGENT_PORT, None)):
            await asyncio.get_running_loop().create_server(server, "0.0.0.0", port, ssl=tls)
        await asyncio.gather(
            nodes.follow(JOBS, jobs_at, nodes.on_job), nodes.follow(PODS, pods_at, nodes.on_pod)
        )


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
