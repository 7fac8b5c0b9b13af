"""Taking back the dev pods that run although a lost or restored database does not have them.

The hub has no server for such a pod, or has an earlier one of that name, and does not know its token.
"""

import asyncio
from datetime import timedelta
from typing import Any

from jupyterhub import orm
from jupyterhub.objects import Server

from devpod_spawner.cluster.api import PODS
from devpod_spawner.control.context import log, now
from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import (
    Obj,
    annotations_of,
    created_at,
    has_ended,
    is_terminating,
    labels_of,
    name_of,
)
from devpod_spawner.core.pods.multi_node import is_half_made, is_peer
from devpod_spawner.core.pods.repeats import lease_of
from devpod_spawner.core.queue.allocations import expiry_of
from devpod_spawner.core.queue.scheduling_gates import began_at
from devpod_spawner.core.storage.choice import SCRATCH, workspace_of_pod
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.hub.auth.access_checks import AccessChecks
from devpod_spawner.hub.running_hub import RunningHub
from devpod_spawner.hub.upstream.private import get_or_create_spawner, pod_url
from devpod_spawner.hub.upstream.server_tokens import admit_server_token, server_path
from devpod_spawner.store import database
from devpod_spawner.store import pods as stored
from devpod_spawner.store.models import WaitingPod

# A start is noted just before its pod is made, and the API server has a clock of its own.
LEEWAY = timedelta(seconds=5)


class RestoredPods:
    """Takes such pods back, once after each start of the hub."""

    def __init__(self, hub: RunningHub, checks: AccessChecks) -> None:
        self._hub, self._checks = hub, checks
        self.has_looked = False
        self._looking = asyncio.Lock()

    async def take_back_once(self) -> None:
        async with self._looking:
            if not self.has_looked:
                await self._look()
                self.has_looked = True

    async def _look(self) -> None:
        """Take back each pod that the hub lacks, unless our database has noted its stop."""
        hub, records = self._hub, self._hub.services.queue.records
        await self._checks.settle_users()
        noted = await hub.database.run(stored.last_runs)
        await records.load()
        known = {each.pod_name: each.pod_uid for each in hub.spawners() if each.active}
        for pod in hub.services.cluster.pods("pod"):
            # One whose objects were not all made can never start.
            is_left_over = is_half_made(pod) and not hub.services.multi_node.is_let_go(pod)
            if is_peer(pod) or is_left_over or is_terminating(pod) or has_ended(pod):
                continue
            key = labels_of(pod).get(names.OWNER, ""), _server_of(pod)
            noted_at, was_stopped = noted.get(key, (None, False))
            is_newer = bool(_its_request(hub, key)) or noted_at is None or noted_at + LEEWAY < created_at(pod)
            is_known = name_of(pod) in known and known[name_of(pod)] in (None, pod["metadata"]["uid"])
            if is_newer or not (was_stopped or is_known):
                try:
                    await _take_back(hub, pod, is_newer=is_newer)
                except Refusal:
                    raise
                except Exception as error:
                    self._hub.app.db.rollback()
                    if database.is_outage(error):
                        raise database.unavailable() from None
                    log.exception("%s is not in the database, and could not be taken back", name_of(pod))


def _its_request(hub: RunningHub, key: tuple[str, str]) -> WaitingPod | None:
    """The request that a pod was started for, if it is still in the queue. A resize of that pod is another."""
    records = hub.services.queue.records
    waiting = records.pods.get(key)
    return None if waiting and records.replaces_a_pod(waiting) else waiting


async def _take_back(hub: RunningHub, pod: Obj, *, is_newer: bool) -> None:
    """Make the pod a server of the hub again. `is_newer`: our database does not know of its start either."""
    services, pod_name = hub.services, name_of(pod)
    owner, server = labels_of(pod)[names.OWNER], _server_of(pod)
    user = hub.app.users.get(annotations_of(pod).get(names.HUB_USER, ""))
    if user is None or await hub.owner_of(user) != owner:
        log.warning("%s belongs to a user whom the database does not have", pod_name)
        return
    spawner = get_or_create_spawner(user, server)
    if spawner.pod_name != pod_name or spawner.pod_uid == pod["metadata"]["uid"] or spawner.is_starting:
        return
    if (whole := await services.cluster.api.read(PODS, pod_name)) is None:
        return
    log.warning("Taking back %s, which the hub's database does not have", pod_name)
    variables = main_container(whole)["env"]
    token = next(each["value"] for each in variables if each["name"] == "JUPYTERHUB_API_TOKEN")
    await admit_server_token(hub.app, spawner, token)
    await _record_the_server(hub.app, spawner, whole)
    if waiting := _its_request(hub, (owner, server)):
        await services.queue.records.remove_started(waiting.id)
    if is_newer:
        await hub.database.run(stored.note_start, owner, server, _choice_of(whole), now())
    if not spawner.is_starting:
        await services.pods.note_running(owner, server)


async def _record_the_server(app: Any, spawner: Any, pod: Obj) -> None:
    user, is_new = spawner.user, spawner.server is None
    if is_new:
        row = orm.Server(base_url=server_path(spawner))
        app.db.add(row)
        app.db.flush()  # for its defaults
        spawner.server = Server(orm_server=row)
    if is_new and pod["status"].get("podIP"):  # or else it gets its address from `follow_pod`
        spawner.set_address(pod_url(spawner, pod))
    spawner.pod_uid = None  # that of an earlier pod
    spawner.startup.resume(pod)
    spawner.pod_uid, spawner.has_run_before = pod["metadata"]["uid"], True
    spawner.orm_spawner.started = spawner.orm_spawner.last_activity = created_at(pod).replace(tzinfo=None)
    spawner.orm_spawner.state = spawner.get_state()
    app.db.commit()
    if is_new:
        spawner.add_poll_callback(spawner.stop_in_the_hub)
        spawner.start_polling()
        await app.proxy.add_user(user, spawner.name)


def _choice_of(pod: Obj) -> dict[str, Any]:
    """The options that the pod must have had, which its jobs inherit and a restart repeats."""
    labels = labels_of(pod)
    gpu = f"{labels[names.GPU_TYPE]}:{labels[names.GPUS]}" if labels.get(names.GPU_TYPE) else "cpu"
    nodes = {"nodes": int(size)} if (size := annotations_of(pod).get(names.NODE_COUNT)) else {}
    lease = {"duration": lease_of(end - began_at(pod))} if (end := expiry_of(pod)) else {}
    disk = workspace_of_pod(pod)
    workspace = {"persist": False} if disk == SCRATCH else {} if disk == WORKSPACE else {"disk": disk}
    image = main_container(pod)["image"]
    return {"gpu": gpu, "image": image, **nodes, **lease, **workspace}


def _server_of(pod: Obj) -> str:
    return annotations_of(pod).get(names.HUB_SERVER, "")
