"""An admin's checks of the cluster. They ask Kubernetes itself, since the cache may be what is broken."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import TypeVar

from devpod_spawner.cluster import api as kinds
from devpod_spawner.cluster.api import Kind, Missing, NoAnswer, QuotaExceeded, Unavailable
from devpod_spawner.cluster.snapshots import SNAPSHOT_CLASSES
from devpod_spawner.control.context import Context
from devpod_spawner.control.doctor.network_check import NetworkCheck
from devpod_spawner.control.doctor.probes import Probes
from devpod_spawner.control.queue.records import QueueRecords
from devpod_spawner.core import names
from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor import hub_settings, kubernetes, nodes, pod_security, storage
from devpod_spawner.core.doctor.findings import Check
from devpod_spawner.core.doctor.hub_settings import HubFacts
from devpod_spawner.core.doctor.network import NETWORK
from devpod_spawner.core.doctor.pod_security import judge_accounts
from devpod_spawner.core.doctor.reconcile_loop import judge_loop
from devpod_spawner.core.doctor.unsupported import UNSUPPORTED, gate_trials, judge_dra, judge_gates
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuType, build_catalog
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.objects import Node, Obj, name_of
from devpod_spawner.core.storage.shared_volumes import mount_paths

T = TypeVar("T")

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_DRA = "apis/resource.k8s.io"
_PAGE = 250
_CALLS_AT_ONCE = 8
_SECONDS_FOR_A_CHECK = 25


class Doctor:
    """Gathers facts from Kubernetes, and has `core.doctor` judge them."""

    def __init__(self, context: Context, waiting: QueueRecords, network: NetworkCheck) -> None:
        self._cluster, self._api, self._settings = context.cluster, context.cluster.api, context.settings
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self.probes = Probes(context, waiting, network)
        self._network, self._loop = network, context.loop

    async def examine(self, hub: HubFacts, base: Obj | Refusal) -> list[Finding]:
        """Run every check. `base` is the pod that KubeSpawner makes from its settings, or why it makes none."""
        spec = {} if isinstance(base, Refusal) else base["spec"]
        server = spec["containers"][0] if spec else None
        own = [*hub_settings.judge_subdomains(hub), *hub_settings.judge_sign_in(hub)]
        own.append(judge_loop(self._loop.oldest_step()))
        try:
            version = (await self._api.call("GET", "/version"))["gitVersion"]
        except Refusal as why:
            return [kubernetes.out_of_reach(_cause(why)), *hub_settings.judge_cullers(hub, [], server), *own]

        raw_nodes, neighbours = await asyncio.gather(
            _or_why(self._list(kinds.NODES, everywhere=True)),
            _or_why(self._list(kinds.PODS, {"labelSelector": f"!{names.KIND}"})),
        )
        known = [] if isinstance(raw_nodes, Refusal) else raw_nodes
        catalog = build_catalog(self._settings, [Node.read(each) for each in known], [])
        gpu_nodes = {node.name for gpu in catalog.values() for node in gpu.nodes}
        trouble = self._cluster.trouble
        of_rights, *others = await asyncio.gather(
            _unless_unknown(kubernetes.RBAC, self._rights()),
            _unless_unknown(storage.STORAGE, self._storage(server)),
            _unless_unknown(pod_security.POD_SECURITY, self._admission(catalog, base)),
            _unless_unknown(NETWORK, self._network.report()),
            _unless_unknown(UNSUPPORTED, self._dra_only(known)),
            _unless_unknown(UNSUPPORTED, self._gates(base)),
        )
        return [
            *kubernetes.judge_kubernetes(version, known, gpu_nodes, _cause(trouble) if trouble else None),
            *of_rights,
            *self._nodes(catalog, raw_nodes, spec),
            *(finding for findings in others for finding in findings),
            *judge_accounts(self._settings, map(Node.read, known)),
            *hub_settings.judge_cullers(hub, [] if isinstance(neighbours, Refusal) else neighbours, server),
            *own,
        ]

    def _nodes(self, catalog: Mapping[str, GpuType], raw: list[Obj] | Refusal, spec: Obj) -> list[Finding]:
        if isinstance(raw, Refusal):
            return [_unchecked(check, raw) for check in (nodes.DEVICE_PLUGIN, nodes.NODES)]
        declared = self._settings.gpu_types is not None
        problems = nodes.judge_nodes(
            catalog, [Node.read(each) for each in raw], Constraints.of(spec), declared
        )
        problems += nodes.judge_hardware(self._settings, catalog)
        return [*nodes.judge_device_plugins(catalog, raw), *(problems or [nodes.nodes_are_fine(catalog)])]

    async def _rights(self) -> list[Finding]:
        answers = await asyncio.gather(*map(self._is_allowed, kubernetes.NEEDED))
        denied = [
            right for right, is_allowed in zip(kubernetes.NEEDED, answers, strict=True) if not is_allowed
        ]
        return kubernetes.judge_rights(denied, self._api.namespace)

    async def _is_allowed(self, right: kubernetes.Right) -> bool:
        async with self._calls:
            answer = await self._api.call("POST", _REVIEWS, body=right.review(self._api.namespace))
        return bool(answer["status"]["allowed"])

    async def _storage(self, server: Obj | None) -> list[Finding]:
        classes = await self._list(kinds.STORAGE_CLASSES, everywhere=True)
        claims = await self._list(kinds.CLAIMS)
        snapshot_classes, failures = None, []
        with suppress(Missing, kinds.Forbidden):
            if await self._is_allowed(kubernetes.TAKE_SNAPSHOTS):
                snapshot_classes = await self._list(SNAPSHOT_CLASSES, everywhere=True)
        with suppress(kinds.Forbidden):
            failures = await self._list(kinds.EVENTS, {"fieldSelector": "reason=ProvisioningFailed"})
        facts = storage.StorageFacts(
            {name_of(each): each for each in classes},
            snapshot_classes,
            {name_of(each): each for each in claims},
            failures,
            mount_paths((server or {}).get("volumeMounts", [])),
        )
        return storage.judge_storage(self._settings, facts)

    async def _admission(self, catalog: Mapping[str, GpuType], base: Obj | Refusal) -> list[Finding]:
        if isinstance(base, Refusal):
            return [pod_security.unusable_settings(base)]
        bounds = self._cluster.bounds()
        try:
            trials = pod_security.dev_pod_trials(self._settings, catalog, base, bounds)
        except Refusal as why:
            return [pod_security.unusable_settings(why)]
        trials += pod_security.feature_trials(self._settings)
        tries = (self._try(each.manifest(base)) for each in (pod_security.gauge(self._settings), *trials))
        of_the_gauge, *refusals = await asyncio.gather(*tries)
        outcomes = list(zip(trials, refusals, strict=True))
        findings = pod_security.judge_admission(outcomes, of_the_gauge, self._api.namespace)
        return findings + pod_security.judge_bounds(catalog, bounds)

    async def _try(self, pod: Obj) -> str | None:
        """Dry-run a pod, and return why it is refused, if it is."""
        try:
            async with self._calls:
                await self._api.create(kinds.PODS, pod, dry_run=True)
        except Unavailable as why:
            if "failed calling webhook" in why.cause:
                return why.cause
            raise
        except QuotaExceeded:
            pass  # quotas are asked last, so everything else has admitted it
        except Refusal as why:
            return why.said if isinstance(why, kinds.Rejected) else why.message
        return None

    async def _dra_only(self, known: list[Obj]) -> list[Finding]:
        """Look for GPUs that only DRA offers. A cluster may serve that API in any version, or not at all."""
        with suppress(Refusal):  # other checks report what cannot be asked
            if known:
                version = (await self._api.call("GET", f"/{_DRA}"))["preferredVersion"]["version"]
                slices = await self._list(Kind("resourceslices", f"{_DRA}/{version}"), everywhere=True)
                return judge_dra(slices, [Node.read(each) for each in known])
        return []

    async def _gates(self, base: Obj | Refusal) -> list[Finding]:
        """Look for webhooks that hold work back. A dry run comes back as it would be stored."""

        async def admitted(kind: Kind, trial: Obj) -> Obj | None:
            with suppress(Refusal):
                return await self._api.create(kind, trial, dry_run=True)
            return None

        pod, job = gate_trials(self._settings, {"metadata": {}} if isinstance(base, Refusal) else base)
        stored = await asyncio.gather(admitted(kinds.PODS, pod), admitted(kinds.JOBS, job))
        return judge_gates(*stored, self._api.namespace)

    async def _list(
        self, kind: Kind, query: Mapping[str, str] = {}, *, everywhere: bool = False
    ) -> list[Obj]:
        path, params, items = self._api.path(kind, everywhere=everywhere), {**query, "limit": str(_PAGE)}, []
        while True:
            page = await self._api.call("GET", path, params)
            items += page["items"]
            if not (more := page["metadata"].get("continue")):
                return items
            params["continue"] = more


async def _or_why(facts: Awaitable[T]) -> T | Refusal:
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_CHECK):
            return await facts
    except TimeoutError:
        return NoAnswer(f"no answer in {_SECONDS_FOR_A_CHECK} s")
    except Refusal as why:
        return why


async def _unless_unknown(check: Check, judging: Awaitable[list[Finding]]) -> list[Finding]:
    found = await _or_why(judging)
    return [_unchecked(check, found)] if isinstance(found, Refusal) else found


def _unchecked(check: Check, why: Refusal) -> Finding:
    if isinstance(why, kinds.Forbidden):
        return check.unchecked("The hub lacks a right that this takes.")
    return check.warning(
        "no_answer",
        f"Kubernetes did not give what this check needs: {_cause(why)}.",
        "Run this again. If it lasts, look at the API server and its admission webhooks.",
    )


def _cause(why: Refusal) -> str:
    if isinstance(why, kinds.Forbidden):
        return "it lacks a right"
    return why.cause if isinstance(why, Unavailable) else why.message.rstrip(".")
