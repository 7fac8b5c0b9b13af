"""Pulling waiting requests' images, and having their disks made, before their turn."""

import math
import time
from collections.abc import Collection, Sequence
from functools import partial

from devpod_spawner.cluster.api import CLAIMS, PODS
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log, now
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.tasks import Tasks, Work
from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.errors import Refusal, Transient
from devpod_spawner.core.manifests.pull_pod import KIND, pull_pod_manifest
from devpod_spawner.core.objects import (
    Obj,
    has_ended,
    is_terminating,
    labels_of,
    name_of,
    phase_of,
    pod_requests,
)
from devpod_spawner.core.pods.diagnosis import main_status
from devpod_spawner.core.pods.events import latest
from devpod_spawner.core.pods.pulls import describe_pull
from devpod_spawner.core.queue.head_starts import (
    SELECTED_NODE,
    Pull,
    claims_to_bind,
    has_room_for,
    pulls_wanted,
)
from devpod_spawner.core.queue.planner import Plan

# So that the registry has bandwidth left for the pods that start now.
MOST_PULLS = 8
_SECONDS_BEFORE_A_RETRY = 300


class HeadStarts:
    """Keeps at most one pull pod on a node, and removes each once it is done or nobody waits for its image.

    Nothing depends on it: a request that got no head start pulls its image and makes its disks at its turn.
    """

    def __init__(self, context: Context, queue: Queue) -> None:
        self._context, self._cluster, self._queue = context, context.cluster, queue
        self._tasks = Tasks("The head start of")
        self._plan: Plan | None = None
        self._wanted: Sequence[Pull] = ()
        self._not_before: dict[str, float] = {}
        """When each pull that has ended may be tried again."""
        self._unawaited: set[str] = set()
        self._nominated: set[str] = set()
        """The uids of the claims that were given a node. A driver that fails takes that off again."""

    async def reconcile(self) -> None:
        if not self._queue.has_planned:
            return
        work: dict[str, Work] = {}
        plan = self._context.queue_cache.plan if self._context.settings.queue.head_start else None
        if plan is not self._plan:
            self._plan, self._wanted = plan, pulls_wanted(plan) if plan else ()
            work |= self._bind_claims(plan) if plan else {}
            wanted = {pull.name for pull in self._wanted}
            self._not_before = {name: at for name, at in self._not_before.items() if name in wanted}
        pods = {name_of(pod): pod for pod in self._cluster.pods(KIND)}
        if pods or self._wanted or self._unawaited:
            work |= self._follow_pulls(pods.values())
        self._queue.note_head_starts(
            {pull.item.id: self._in_words(pods[pull.name]) for pull in self._wanted if pull.name in pods}
        )
        await self._tasks.run_all(work)

    def _follow_pulls(self, pods: Collection[Obj]) -> dict[str, Work]:
        ours = (pod for kind in ("pod", "job") for pod in self._cluster.pods(kind))
        starting = [pod for pod in ours if phase_of(pod) == "Pending"]
        # A pull goes on while the plan moves its request about, and when the turn comes in the midst of it.
        requests = self._queue.requests() if self._plan else ()
        awaited = {(each.owner, each.request.pull.image) for each in requests if each.request.pull}
        awaited.update(map(_whose_image, starting))
        # A kubelet finishes the pull of a deleted pod, which stays until then and so keeps its node busy.
        live = [pod for pod in pods if not is_terminating(pod)]
        unawaited = {name_of(pod) for pod in live if _whose_image(pod) not in awaited}
        # Only at the second look, since a job's pod comes a moment after it has left the queue.
        dropped, self._unawaited = unawaited & self._unawaited, unawaited
        work: dict[str, Work] = {
            name_of(pod): partial(self._cluster.api.delete, PODS, pod)
            for pod in live
            if self._note_if_over(pod) or name_of(pod) in dropped
        }
        # A kubelet pulls one image at a time, so no head start begins where a pod is starting.
        busy = {pod["spec"].get("nodeName") for pod in (*pods, *starting)}
        busy.update(pull.node for pull in self._wanted if pull.name in self._tasks.running)
        room = MOST_PULLS - len({*map(name_of, live), *self._tasks.running})
        for pull in self._wanted:
            if room > 0 and pull.node not in busy and time.monotonic() >= self._not_before.get(pull.name, 0):
                work[pull.name] = partial(self._begin, pull)
                busy.add(pull.node)
                room -= 1
        return work

    def _note_if_over(self, pod: Obj) -> bool:
        progress = self._context.diagnose(pod)
        if main_status(pod).get("imageID"):
            self._not_before[name_of(pod)] = math.inf
        elif has_ended(pod) or isinstance(progress, Refusal) or progress.is_retrying:
            log.info("%s did not pull its image: %s", name_of(pod), progress.message)
            self._not_before[name_of(pod)] = time.monotonic() + _SECONDS_BEFORE_A_RETRY
        else:
            return False
        return True

    async def _begin(self, pull: Pull) -> None:
        name, manifest = pull.name, pull_pod_manifest(pull, self._context.settings)
        needs = pod_requests(self._cluster.api.before_create(PODS, manifest)["spec"])
        if not has_room_for(pull, needs, self._cluster.capacity()):
            self._not_before[name] = time.monotonic() + _SECONDS_BEFORE_A_RETRY
            return
        try:
            await self._cluster.api.ensure(PODS, manifest)
        except Refusal as refusal:
            if isinstance(refusal, Transient):
                raise
            log.warning("%s was refused, so its image is pulled at its turn: %s", name, refusal)
            self._not_before[name] = math.inf
        else:
            await self._cluster.until(lambda: self._cluster.pod(name), CACHE_SYNC_SECONDS)

    def _in_words(self, pod: Obj) -> str:
        step = latest(self._cluster.events_about({pod["metadata"]["uid"]}), "Pulling", "Pulled")
        if step.get("reason") != "Pulling":
            return ""
        said = describe_pull(step, self._cluster.nodes.items.values(), now())
        return f"Meanwhile its node is {said[0].lower()}{said[1:]}"

    def _bind_claims(self, plan: Plan) -> dict[str, Work]:
        work: dict[str, Work] = {}
        for name, node in claims_to_bind(plan, self._cluster.storage_classes.items).items():
            metadata = plan.cluster_state.claims[name]["metadata"]
            if metadata["uid"] not in self._nominated:
                # With its version, this never replaces the scheduler's own choice.
                patch = {"resourceVersion": metadata["resourceVersion"], "annotations": {SELECTED_NODE: node}}
                work[name] = partial(self._nominate, name, metadata["uid"], patch)
        return work

    async def _nominate(self, claim: str, uid: str, metadata: Obj) -> None:
        await self._cluster.api.patch(CLAIMS, claim, {"metadata": metadata})
        self._nominated.add(uid)


def _whose_image(pod: Obj) -> tuple[str, str]:
    return labels_of(pod).get(names.OWNER, ""), main_container(pod)["image"]
