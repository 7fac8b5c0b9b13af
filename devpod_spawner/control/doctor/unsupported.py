"""The doctor's look for what the hub does not support. What it cannot ask about, other checks report."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from devpod_spawner.cluster.api import JOBS, PODS, Kind, KubernetesApi
from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.unsupported import gate_trials, judge_dra, judge_gates
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Node, Obj
from devpod_spawner.core.settings.devpod import Settings

_DRA = "apis/resource.k8s.io"


async def find_dra_only(
    api: KubernetesApi, list_everywhere: Callable[[Kind], Awaitable[list[Obj]]], nodes: Sequence[Obj]
) -> list[Finding]:
    """A cluster without DRA has no such API, and the others serve it in one of several versions."""
    with suppress(Refusal):
        if nodes:
            version = (await api.call("GET", f"/{_DRA}"))["preferredVersion"]["version"]
            slices = await list_everywhere(Kind("resourceslices", f"{_DRA}/{version}"))
            return judge_dra(slices, [Node.read(each) for each in nodes])
    return []


async def find_gates(api: KubernetesApi, settings: Settings, base: Obj | Refusal) -> list[Finding]:
    """Dry runs pass through the cluster's webhooks, and come back as they would be stored."""

    async def admitted(kind: Kind, trial: Obj) -> Obj | None:
        with suppress(Refusal):
            return await api.create(kind, trial, dry_run=True)
        return None

    pod, job = gate_trials(settings, {"metadata": {}} if isinstance(base, Refusal) else base)
    return judge_gates(*await asyncio.gather(admitted(PODS, pod), admitted(JOBS, job)), api.namespace)
