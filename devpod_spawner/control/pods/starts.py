"""Starting a dev pod: at once if the plan has a place for it now, or else when its turn comes."""

import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from devpod_spawner.cluster.api import PODS, Kind, QuotaFull
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, now
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.pods.multi_node import MultiNodePods, members
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.queue.stalled_pods import StalledPods
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.disks import Disks, provide_shared
from devpod_spawner.control.workloads import BasePod, offer_of_kernels, plan_workload
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import PodOptions
from devpod_spawner.core.containers import with_sidecar_first
from devpod_spawner.core.errors import Cancelled, Queued, Refusal, Transient
from devpod_spawner.core.hardware.gpu_lists import about_choice, each_choice
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.images.builds import BuildNeeds
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.masking import masked
from devpod_spawner.core.manifests.multi_node import MultiNodePod
from devpod_spawner.core.manifests.placement import keep_off, note_leased_since, note_passed, pinned
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, annotations_of, claims_of, name_of
from devpod_spawner.core.queue.allocations import blocked_by
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.leases import backstop
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.seats import seat_notice
from devpod_spawner.core.queue.terms import Terms, settle_terms
from devpod_spawner.core.storage.disks import claim_manifest
from devpod_spawner.store import pods as stored

_OF_A_RESIZE = {"replaces", "keeps_end", "ends_at", "leased_since"}


def already_waiting(name: str) -> str:
    return f"The pod {name} is already waiting or booked. Cancel that first, or give this one another name."


def new_pod_item(owner: str, server: str, request: ResourceRequest) -> QueueItem:
    # No job's id has an underscore.
    return QueueItem(f"pod_{secrets.token_hex(4)}", "pod", owner, names.pod_of_server(server), request, now())


def _on_its_node(manifest: Obj, place: Pin) -> Obj:
    return with_sidecar_first(pinned(manifest, *place.nodes, tolerations=place.tolerations))


class PodStarts:
    """Checks a dev pod's request, makes its disks, and then creates the pod or puts it in the queue."""

    def __init__(
        self, context: Context, queue: Queue, pods: Pods, disks: Disks, ssh: Ssh, multi_node: MultiNodePods
    ) -> None:
        self._context, self._cluster, self._db = context, context.cluster, context.db
        self._queue, self._records = queue, queue.records
        self._pods, self._disks, self._ssh, self._multi_node = pods, disks, ssh, multi_node
        self.stalled = StalledPods(context.cluster.api, queue.records)

    async def preview(self, base_pod: BasePod, options: PodOptions) -> results.DryRun:
        item, workloads = await self._on_each_type(base_pod, options)
        form, place, warnings = await self._queue.preview(item)
        workload = workloads[form.gpu_type]
        manifest = self._manifest(base_pod, workload, form, (form.at or now()).astimezone(UTC))
        keep_off(manifest, place.avoid)
        new_claims = [claim_manifest(disk, base_pod.person) for disk in workload.disks if not disk.existing]
        new_claims += workload.shared.new_claims
        if item.request.nodes > 1:
            pods = self._multi_node.preview(manifest, workload, item.request.nodes, place)
            return results.DryRun(manifests=[*new_claims, *pods], warnings=warnings)
        pod = masked(_on_its_node(manifest, place))
        return results.DryRun(manifests=[*new_claims, pod], warnings=warnings)

    async def describe(self, base_pod: BasePod, options: PodOptions, replaces: str) -> tuple[QueueItem, Obj]:
        """The request and the manifest of a pod that is to replace a running one, checked as a start would be."""
        workload = await self._workload(base_pod, options)
        item = self._item(base_pod, workload, options)
        pod = self._manifest(base_pod, workload, item.request, now())
        under_a_free_name = pod | {"metadata": pod["metadata"] | {"name": item.id.replace("_", "-")}}
        with suppress(QuotaFull):
            await self._cluster.api.create(PODS, under_a_free_name, dry_run=True)
        return replace(item, request=item.request.model_copy(update={"replaces": replaces})), pod

    async def create(
        self, base_pod: BasePod, options: PodOptions, user_options: dict[str, Any], queued_id: str | None
    ) -> Obj:
        """Create the pod, or raise `Queued`. `queued_id` is that of a waiting pod that the queue is starting."""
        await self._records.load()
        item, workloads = await self._on_each_type(base_pod, options, self._waiting(base_pod, queued_id))
        workload = workloads[item.request.gpu_type]  # its disks are those of all
        # Every check that needs no disk comes before the first disk is made.
        if not queued_id:
            await self._queue.check(item)
        await self._clear_name(base_pod)
        samples = self._samples(base_pod, workload, item.request)
        if queued_id:
            self.stalled.note_samples(queued_id, samples)
        with suppress(QuotaFull):
            await self._cluster.api.create(*samples[0], dry_run=True)

        await provide_shared(self._context, workload.shared)
        notices = await self._disks.provide(base_pod.person, workload.disks)
        notices += await self._disks.workspace_notices(base_pod)
        notices += await self._pods.fallback_notices(base_pod.person.owner, base_pod.server, user_options)
        await self._ssh.publish(base_pod.person.owner)
        ticket_key = await self._ssh.ticket_key()
        async with self._context.owner_locks[item.owner]:
            async with self._context.admitting:
                self._disks.check_unchanged(workload.disks)
                placement = await self._place(base_pod, item, user_options, queued_id)
                await self._db.run(stored.note_start, item.owner, base_pod.server, user_options, now())
                if not (placement and placement.is_ready):
                    raise await self._wait(base_pod, item, placement, user_options)
                form = item.request.on_type(placement.item.request.gpu_type)
                if placement.cut_by:
                    form = form.model_copy(update={"ends_at": placement.item.request.ends_at})
                    notices.append(seat_notice(placement.cut_by))
                workload = workloads[form.gpu_type]
                manifest = self._manifest(base_pod, workload, form, now(), ticket_key, notices)
                multi_node_pod, pods = self._reserve(manifest, workload, placement)
            try:
                return await self._create(multi_node_pod, pods, placement.item)
            except QuotaFull as full:
                async with self._context.admitting:
                    self._records.note_refusal(item.id, full)
                    queued = await self._wait(base_pod, item, placement, user_options)
                self.stalled.note_samples(item.id, samples)
                raise queued from None

    async def _on_each_type(
        self, base_pod: BasePod, options: PodOptions, waiting: QueueItem | None = None
    ) -> tuple[QueueItem, dict[str | None, Workload]]:
        """Its item, and its workload on each GPU type. One that has waited leaves out the types that it has lost."""
        await self._cluster.current()
        choices: list[tuple[str | None, QueueItem | None]]
        if waiting and "," in (options.gpu or ""):
            choices = [(f"{e.gpu_type}:{e.gpus}", replace(waiting, request=e)) for e in waiting.request.forms]
        else:
            choices = [(gpu, waiting) for gpu in each_choice(options.gpu, self._cluster.capacity().catalog)]
        items, workloads, refusals = [], {}, []
        for place, (gpu, waited) in enumerate(choices):
            its = options.model_copy(update={"gpu": gpu})
            try:
                with about_choice(gpu, place):
                    workload = await self._workload(base_pod, its, waited)
                    items.append(self._item(base_pod, workload, its, waited))
                workloads[items[-1].request.gpu_type] = workload
            except Refusal as refusal:
                if not waiting or isinstance(refusal, Transient):
                    raise
                refusals.append(refusal)
        if not items:
            raise refusals[0]
        return replace(items[0], request=ResourceRequest.any_of([each.request for each in items])), workloads

    async def _workload(
        self, base_pod: BasePod, options: PodOptions, waiting: QueueItem | None = None
    ) -> Workload:
        build_needs = BuildNeeds(
            options.nodes or 1, waited_as=waiting.request if waiting else None, duration=options.duration
        )
        workload = await plan_workload(
            self._context,
            base_pod,
            options.gpu,
            options.image,
            build_needs=build_needs,
            profiling=bool(options.profiling),
        )
        return replace(workload, size={"cpu": options.cpu, "memory": options.memory})

    def _waiting(self, base_pod: BasePod, queued_id: str | None) -> QueueItem | None:
        waiting = self._records.pods.get((base_pod.person.owner, base_pod.server))
        if waiting and not queued_id:
            raise Queued(already_waiting(names.pod_of_server(base_pod.server)))
        if queued_id and not (waiting and waiting.id == queued_id):
            raise Cancelled("The pod was stopped before it had started.")
        return self._records.item_of(waiting) if waiting else None

    async def _place(
        self, base_pod: BasePod, item: QueueItem, user_options: dict[str, Any], queued_id: str | None
    ) -> Placement | None:
        await self._cluster.current()
        if not (waiting := self._waiting(base_pod, queued_id)):
            return (await self._queue.try_out(item))[0]
        if waiting.request != item.request:  # the settings, or a node's size, have changed meanwhile
            await self._records.save_pod(item, base_pod.server, user_options)
        await self._queue.replan()
        return self._queue.placement(item.id)

    def _reserve(
        self, manifest: Obj, workload: Workload, placement: Placement
    ) -> tuple[MultiNodePod | None, list[Obj]]:
        """Count its GPUs as taken. Returns its pods, and the multi-node pod if there are several."""
        place, nodes = self._context.pin(placement), placement.item.request.nodes
        keep_off(manifest, place.avoid)
        note_passed(manifest, placement.passed)
        note_leased_since(manifest, placement.item.request.leased_since)
        multi_node_pod = self._multi_node.plan(manifest, workload, nodes, place) if nodes > 1 else None
        pods = members(multi_node_pod) if multi_node_pod else [_on_its_node(manifest, place)]
        for pod in pods:
            self._cluster.expected.add(PODS, pod)
        return multi_node_pod, pods

    async def _create(self, multi_node_pod: MultiNodePod | None, pods: Sequence[Obj], item: QueueItem) -> Obj:
        with self._records.starting(item.id):
            with self._cluster.expected.creating(PODS, list(map(name_of, pods))):
                pod = await (
                    self._multi_node.create(multi_node_pod)
                    if multi_node_pod
                    else self._cluster.api.create(PODS, pods[0])
                )
            self._context.log_pod_state(item.owner, names.server_of_pod(item.name or ""), "starting")
            self._context.meters.got_its_turn(item, now())
            await self._cluster.until(lambda: self._pods.cached(pod), CACHE_SYNC_SECONDS)
            await self._records.remove_started(item.id)
        return pod

    async def _wait(
        self, base_pod: BasePod, item: QueueItem, placement: Placement | None, user_options: dict[str, Any]
    ) -> Refusal:
        if (item.owner, base_pod.server) not in self._records.pods:
            self._context.log_pod_state(item.owner, base_pod.server, "queued")
        if placement and placement.reservation:
            await self._records.reserve({item.id: placement.reservation})
        elif placement:
            await self._records.keep([placement])
        await self._records.save_pod(item, base_pod.server, user_options)
        with suppress(Refusal):  # it waits, whether or not its place can be worked out just now
            await self._queue.replan()
        why = f" {waiting.message}" if (waiting := self._queue.waiting(item.id)) else ""
        return Queued(f"The pod {item.name} is in the queue, and will start by itself.{why}")

    def _item(
        self, base_pod: BasePod, workload: Workload, options: PodOptions, waiting: QueueItem | None = None
    ) -> QueueItem:
        person, gpu = base_pod.person, workload.gpu
        gpu_type = gpu.type.name if gpu else None
        if waiting:
            terms = Terms(waiting.request.duration, waiting.request.at, waiting.request.priority)
        else:
            terms = settle_terms(options, gpu_type, person.groups, self._context.settings, now())
        nodes = options.nodes or 1
        sample = self._sample(base_pod, workload, nodes)
        spec = sample["spec"]
        self._multi_node.check(nodes, person, workload.disks, claims_of(spec))
        request = ResourceRequest.of(
            spec,
            nodes=nodes,
            gpu_type=gpu_type,
            gpus=gpu.count if gpu else 0,
            blocked_gpus=blocked_by(sample),
            image=workload.image,
            **vars(terms),
            **(waiting.request.model_dump(include=_OF_A_RESIZE) if waiting else {}),
        )
        if waiting:
            return replace(waiting, request=request)
        return new_pod_item(person.owner, base_pod.server, request)

    def _sample(self, base_pod: BasePod, workload: Workload, nodes: int) -> Obj:
        """The pod that would run on each node, wherever that is."""
        single = self._manifest(base_pod, workload, ResourceRequest(), now())
        return self._multi_node.sample(single, workload, nodes) if nodes > 1 else single

    def _samples(
        self, base_pod: BasePod, workload: Workload, request: ResourceRequest
    ) -> list[tuple[Kind, Obj]]:
        """The objects to dry-run: one pod, and then what its nodes would share."""
        single = self._manifest(base_pod, workload, request, now())
        return (
            self._multi_node.samples(single, workload, request.nodes)
            if request.nodes > 1
            else [(PODS, single)]
        )

    def _manifest(
        self,
        base_pod: BasePod,
        workload: Workload,
        request: ResourceRequest,
        start: datetime,
        ticket_key: str = "",
        notices: Collection[str] = (),
    ) -> Obj:
        return dev_pod_manifest(
            base_pod.base,
            workload,
            server=base_pod.server,
            ticket_key=ticket_key,
            expires_at=request.end_from(start),
            backstop=backstop(self._context.settings.leases, "pod", request.gpu_type, request.duration),
            notices=list(notices),
            variables=offer_of_kernels(self._context, base_pod, workload),
        )

    async def _clear_name(self, base_pod: BasePod) -> None:
        """Remove a leftover pod that has the name, or refuse the start if that pod is not ours."""
        if old := self._cluster.pod(name_of(base_pod.base)):
            theirs = annotations_of(old)
            if (theirs.get(names.HUB_USER), theirs.get(names.HUB_SERVER, "")) != (
                base_pod.person.name,
                base_pod.server,
            ):
                raise Refusal(
                    "bad_hub_settings",
                    f"Another pod is already named {name_of(old)}. Ask your administrator for a "
                    "KubeSpawner.pod_name_template that tells users and servers apart.",
                )
            await self._pods.remove(old)
