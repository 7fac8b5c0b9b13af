"""A hub user's servers, seen and handled as dev pods."""

import asyncio
from collections.abc import Mapping
from datetime import UTC
from typing import Any

from jupyterhub.scopes import get_scopes_for, has_scope
from jupyterhub.utils import url_path_join
from tornado.web import HTTPError

from devpod_spawner.control import context
from devpod_spawner.control.pods.starts import already_waiting
from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core import names
from devpod_spawner.core.admin.windows import notices_in_view
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import (
    PodExists,
    Queued,
    Refusal,
    StillStarting,
    StillStopping,
    already_started,
    quoted,
    suggestion,
)
from devpod_spawner.core.idle.probe import jupyter_facts
from devpod_spawner.core.objects import Obj, has_ended, is_terminating
from devpod_spawner.core.pods.diagnosis import has_just_begun
from devpod_spawner.core.pods.multi_node import multi_node_facts
from devpod_spawner.core.pods.view import pod_facts
from devpod_spawner.core.queue.explain import place_of
from devpod_spawner.core.queue.scheduling_gates import gate_message, gated_facts
from devpod_spawner.core.storage.choice import (
    workspace_facts,
    workspace_notices,
    workspace_of_options,
    workspace_of_pod,
)
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.auth.restored_users import take_back_named_pods
from devpod_spawner.hub.config import options
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.named_servers import delete_from_hub, forget_mere_names, is_only_a_name, lock_of
from devpod_spawner.hub.plugin import Plugin
from devpod_spawner.hub.pods.base_pod import build_base_pod
from devpod_spawner.hub.upstream.private import dry_run_spawner, get_or_create_spawner, spawn_error
from devpod_spawner.store import database
from devpod_spawner.store import pods as stored
from devpod_spawner.store.models import Pod as Remembered
from devpod_spawner.store.models import WaitingPod

# A start is answered once its pod exists, so that a refusal comes back as the answer itself.
_VERDICT_SECONDS = 20
_WITH_THE_GPUS = (("nodes", int), ("cpu", str), ("memory", str))

_spawns: set[asyncio.Task[None]] = set()


class Servers:
    """One user's servers: their views for the API, their options, and starting and stopping them."""

    def __init__(self, plugin: Plugin, user: Any, person: Person) -> None:
        self._plugin, self._services = plugin, plugin.services
        self.user, self.person = user, person

    @classmethod
    async def of(cls, plugin: Plugin, user: Any) -> "Servers":
        await plugin.services.resizes.records.load()
        servers = cls(plugin, user, await plugin.person(user))
        # Or after the loss of the hub's database, a pod that runs would be shown as stopped, and a stop do nothing.
        if not plugin.restored.has_looked and await servers._lacks_a_pod():
            await plugin.services.cluster.current()
            await plugin.restored.take_back_once()
        waiting = {
            server for owner, server in plugin.services.queue.records.pods if owner == servers.person.owner
        }
        if waiting - user.orm_spawners.keys():
            await take_back_named_pods(plugin, user)
        return servers

    async def _lacks_a_pod(self) -> bool:
        """Whether our database has a start with no end, of which the hub's knows nothing."""
        await self._services.queue.records.load()
        remembered = await self._plugin.database.run(stored.of_owner, self.person.owner)
        return not all(
            pod.reason or (server in self.user.orm_spawners and (self.active(server) or self.waiting(server)))
            for server, pod in remembered.items()
        )

    def server_named(self, pod: str) -> str:
        server = names.server_of_pod(pod)
        if server and server not in self.user.orm_spawners:
            known = sorted({names.DEFAULT_POD, *filter(None, self.user.orm_spawners)})
            message = f"You have no pod {quoted(pod)}.{suggestion(pod, known)} Yours are: {', '.join(known)}."
            raise Refusal("no_such_pod", message)
        return server

    def active(self, server: str) -> Any:
        spawner = self.user.spawners.get(server)
        return spawner if spawner and spawner.active else None

    def waiting(self, server: str) -> WaitingPod | None:
        """The server's request in the queue. A resize is that only once the old pod has gone."""
        records = self._services.queue.records
        pod = records.pods.get((self.person.owner, server))
        return None if pod and records.replaces_a_pod(pod) else pod

    def running_pod(self, server: str) -> Obj:
        spawner, name = self.active(server), names.pod_of_server(server)
        pod: Obj | None = spawner.cached_pod if spawner else None
        if pod and not is_terminating(pod) and not has_ended(pod):
            if gated := gate_message(pod):
                raise Queued(f"The pod {name} has not started. {gated}")
            return pod
        resize = self._services.resizes.records.active.get((self.person.owner, server))
        if resize and resize.has_stopped_the_pod:
            raise StillStarting(f"The pod {name} is being resized. Try again in a moment.")
        if self.waiting(server):
            raise Queued(
                f"The pod {name} is waiting for its turn. The queue says how long (`devpodctl queue`)."
            )
        if spawner and spawner.pending == "spawn":
            raise StillStarting(f"The pod {name} is still starting. Try again in a moment.")
        command = f"devpodctl up {server}".strip()
        raise Refusal("pod_stopped", f"The pod {name} is not running. Start it (`{command}`).")

    async def view_all(self) -> list[results.Pod]:
        remembered = await self._plugin.database.run(stored.of_owner, self.person.owner)
        listed = [""] if "" in self.user.orm_spawners and ("" in remembered or self.active("")) else []
        named = sorted(filter(None, self.user.orm_spawners))
        listed += [each for each in named if not is_only_a_name(self.user, each, remembered.get(each))]
        return [self.view_of(server, remembered.get(server)) for server in listed]

    async def view(self, server: str) -> results.Pod:
        remembered = await self._plugin.database.run(stored.of_owner, self.person.owner)
        return self.view_of(server, remembered.get(server))

    def view_of(self, server: str, remembered: Remembered | None) -> results.Pod:
        url, row = self.user.server_url(server), self.user.orm_spawners.get(server)
        if waiting := self.waiting(server):
            facts = self._while_waiting(waiting)
        elif spawner := self.active(server):
            facts = self._while_active(spawner)
        else:
            facts = _while_stopped(remembered)
        if facts.get("stage") == "stopping" and remembered and remembered.reason not in (None, "stopped"):
            facts |= {"reason": remembered.reason, "message": remembered.message}
        # Admins' lists have no `remembered`, and so show no command lines.
        if remembered and facts["state"] not in ("stopped", "failed"):
            facts["resize"] = self._services.resizes.records.view((self.person.owner, server))
        return results.Pod(
            name=names.pod_of_server(server),
            owner=self.person.name,
            url=url,
            tensorboard_url=url_path_join(url, "tensorboard/"),
            home=self._plugin.settings.home,
            request=waiting.options if waiting else remembered.request if remembered else None,
            ssh_host=names.ssh_host(server),
            last_activity=row.last_activity.replace(tzinfo=UTC) if row and row.last_activity else None,
            **facts,
        )

    def _while_waiting(self, pod: WaitingPod) -> dict[str, Any]:
        queue = self._services.queue
        request = queue.records.item_of(pod).request
        facts: dict[str, Any] = {"state": "queued", "gpu_type": request.gpu_type, "gpus": request.gpus}
        chosen = self._own_options(pod)
        facts |= {"nodes": request.nodes, "image": request.image, "profiling": bool(chosen.get("profiling"))}
        workspace = workspace_of_options(chosen)
        facts |= workspace_facts(workspace)
        facts["notices"] = workspace_notices(workspace, workspace, self._plugin.settings.home)
        if waiting := queue.waiting(pod.id):
            facts |= {
                "gpu_type": waiting.gpu_type,
                "gpus": waiting.gpus,
            }  # of several, the one that is planned
            return facts | {"reason": waiting.reason, "message": waiting.message, "queue": place_of(waiting)}
        unplanned = results.Place(position=None, estimated_start=None, held=False, booked_for=request.at)
        return facts | {"reason": "queued", "message": "Its place is being worked out.", "queue": unplanned}

    def _own_options(self, pod: WaitingPod) -> dict[str, Any]:
        return options.without_profiles(pod.options, self.user.spawner.profile_list)

    def _while_active(self, spawner: Any) -> dict[str, Any]:
        cluster, pod = self._services.cluster, spawner.cached_pod
        facts = pod_facts(pod) if pod else options.requested_facts(spawner)
        if pod:
            facts |= multi_node_facts(pod, cluster.peers_of(pod), facts["notices"])
            facts["activity"] = self._services.idle.activity(pod["metadata"]["uid"])
        if pod and (service := cluster.services.items.get(names.ssh_service(pod["metadata"]["uid"]))):
            node = cluster.nodes.items.get(facts["node"])
            facts |= {
                "ssh_node_port": service["spec"]["ports"][0]["nodePort"],
                "node_address": node and node.address,
            }
        # JupyterLab can be ready a moment before Kubernetes shows the pod as running, which callers count on.
        starting = spawner.is_starting or (
            pod and has_just_begun(pod, cluster.events_about({pod["metadata"]["uid"]}))
        )
        gone = is_terminating(pod) if pod else not (starting or cluster.trouble)
        if gone or spawner.pending == "stop":
            facts |= {"stage": "stopping", "message": "Stopping"}
        elif pod and (gated := gate_message(pod, *cluster.peers_of(pod))):
            return facts | gated_facts(gated) | {"started_at": None, "activity": None}
        elif starting:
            latest = spawner.startup.stages[-1]
            facts |= {"stage": latest.stage, "message": latest.message}
        elif pod:
            uid, windows = pod["metadata"]["uid"], self._services.context.windows.at(context.now())
            facts |= jupyter_facts(self._services.idle.jupyter_problem(uid))
            ahead = notices_in_view(windows, cluster.allocations().get(uid)) if windows.maintenance else []
            # First, since clients take the last notice for the cause of a restart.
            facts["notices"] = [*ahead, *self._services.idle.notices(uid), *facts["notices"]]
        return facts | {"state": "starting" if starting else "running"}

    async def options_for(self, server: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options for a start: what was given, and for the rest the pod's last choice."""
        last = await self._plugin.database.run(stored.last_choice, self.person.owner, server)
        kept = await options.still_on_offer(last, self.user.spawner, self._plugin.settings, self.person)
        given = {name: value for name, value in given.items() if value is not None}
        of_profile = given.pop("profile_options", {})
        if of_profile or given.keys() & {"profile", "image"}:
            profiles = await options.profiles_of(self.user.spawner)
            before, now = (options.profile_in(each, profiles) for each in (kept, kept | given))
            if now is not before:
                ours = {"gpu", "image"} - options.taken_by([before or {}, now or {}])
                kept = {name: value for name, value in kept.items() if name in ours}
            given |= options.as_user_options(of_profile, now)
            kept = {n: value for n, value in kept.items() if n.removesuffix(options.UNLISTED) not in given}
        # Whoever names the GPUs anew does not expect them with last time's nodes, CPU or memory.
        if "gpu" not in given:
            plain = options.without_profiles(last, self.user.spawner.profile_list)
            kept |= {name: last[name] for name, kind in _WITH_THE_GPUS if isinstance(plain.get(name), kind)}
        return kept | given

    async def base_pod_for_work(
        self, server: str, image: str | None, handler: Any
    ) -> tuple[BasePod, str | None]:
        """The base of a files pod or a copy that goes with this dev pod, and the name of its image."""
        spawner = await dry_run_spawner(
            self.user, server, await self.options_for(server, {"image": image}), handler
        )
        base_pod, chosen = await build_base_pod(spawner)
        return base_pod, chosen.image

    async def base_pod_for_job(
        self, server: str, request: SubmitJob, handler: Any
    ) -> tuple[BasePod, SubmitJob]:
        """A job's base pod, and its request with the image and the profile filled in, for a rerun."""
        given = request.model_dump(include={"image", "profile", "profile_options"})
        spawner = await dry_run_spawner(self.user, server, await self.options_for(server, given), handler)
        profile = options.profile_in(spawner.user_options, await options.profiles_of(spawner))
        base_pod, chosen = await build_base_pod(spawner)
        settled: dict[str, Any] = {"image": chosen.image}
        if profile:
            choices = options.profile_choices(spawner.user_options, profile)
            as_text = {name: value for name, value in choices.items() if isinstance(value, str)}
            settled |= {"profile": profile["slug"], "profile_options": as_text}
        return base_pod, request.model_copy(update=settled)

    def workspace_of(self, server: str) -> str:
        """The name of a pod's workspace. That of a stopped pod is the one that it would start with."""
        if waiting := self.waiting(server):
            return workspace_of_options(self._own_options(waiting))
        pod = spawner.cached_pod if (spawner := self.active(server)) else None
        return workspace_of_pod(pod) if pod else WORKSPACE

    async def files_pod(self, handler: Any) -> Obj:
        base_pod, _ = await self.base_pod_for_work("", None, handler)
        return await self._services.files.answering_pod(base_pod)

    def check_may_start(self) -> None:
        held = get_scopes_for(self.user.orm_user)
        if not any(
            has_scope(f"{s}!user={self.user.name}", held, db=self.user.db)
            for s in ("servers", "start:servers")
        ):
            raise Refusal("forbidden", "Your role on this hub cannot start anything. Ask your administrator.")

    async def check_name(self, server: str, handler: Any) -> None:
        if not server:
            return
        if not handler.allow_named_servers:
            raise Refusal("bad_name", "This hub gives each user one pod. Leave the name out.")
        if server not in self.user.orm_spawners:
            names.check_server_name(server)
            await forget_mere_names(self.user, self.person.owner, self._plugin.database)
            limit = await handler.get_current_user_named_server_limit()
            if 0 < limit <= sum(map(bool, self.user.orm_spawners)):
                raise Refusal(
                    "too_many_pods",
                    f"You have {limit} named pods, which is the limit. Use one of them, or remove one "
                    "(`devpodctl rm NAME`).",
                )

    async def start(self, server: str, user_options: dict[str, Any], handler: Any) -> None:
        async with lock_of(self.person.owner, server):
            await self._start(server, user_options, handler)

    async def _start(self, server: str, user_options: dict[str, Any], handler: Any) -> None:
        name = names.pod_of_server(server)
        await self._services.cluster.current()
        await self._plugin.restored.take_back_once()  # or this start would replace a pod that runs
        if (waiting := self.waiting(server)) and waiting.id != getattr(handler, "waiting_id", None):
            raise PodExists(already_waiting(name))
        if active := self.active(server):
            if self._while_active(active).get("stage") == "stopping":
                raise StillStopping(f"The pod {name} is still stopping. Try again in a moment.")
            raise PodExists(f"The pod {name} is already starting or running. Stop it first to change it.")
        is_new = server not in self.user.orm_spawners
        spawner = get_or_create_spawner(self.user, server, replace_failed=True)
        spawn = asyncio.create_task(handler.spawn_single_user(self.user, server, options=user_options))
        _spawns.add(spawn)
        spawn.add_done_callback(_forget)

        for _ in range(_VERDICT_SECONDS * 50):
            await asyncio.sleep(0.02)
            if spawner.pod_uid or (spawn.done() and not spawner.active):
                break
        error = spawn_error(spawner) or (spawn.done() and not spawn.cancelled() and spawn.exception())
        if database.is_outage(error):
            self._plugin.app.db.rollback()
            raise database.unavailable()
        if isinstance(error, RuntimeError) and spawner.active:
            raise PodExists(f"The pod {name} is already starting.")
        is_queued = isinstance(error, RefusalError) and isinstance(error.refusal, Queued)
        if error and not (spawner.active or is_queued):
            if is_new and server:
                await self._remove(server)
            message = f"The hub could not start {name}. Its log has the cause; tell your administrator."
            raise error if isinstance(error, HTTPError) else RefusalError(Refusal("start_failed", message))

    async def _remove(self, server: str) -> None:
        delete_from_hub(self.user, server)
        await self._services.pods.forget(self.person.owner, server)

    async def remove(self, name: str) -> None:
        """Delete a named server that has stopped, as the hub's own API does."""
        async with lock_of(self.person.owner, names.server_of_pod(name)):
            if not (server := self.server_named(name)):
                raise Refusal("bad_name", f"The pod {name} cannot be removed. Only pods that you named can.")
            await self._services.queue.records.load()
            if self.active(server) or self.waiting(server):
                fact = "is waiting. Cancel" if self.waiting(server) else "has not stopped. Stop"
                raise PodExists(f"The pod {name} {fact} it first (`devpodctl down {name}`).")
            await self.user.spawners[server].delete_forever()
            await self._remove(server)

    async def cancel_wait(self, server: str, reason: str, message: str, *, must_wait: bool) -> bool:
        """Take the server out of the queue, and say if it was there. `must_wait` refuses one that has started."""
        queue = self._services.queue
        await queue.records.load()
        # A pod that runs keeps the resize that it has waiting.
        may_cancel = self.waiting(server) or not must_wait
        if may_cancel and await queue.cancel_pods(self.person.owner, reason, message, server):
            return True
        if (
            must_wait
            and (spawner := self.active(server))
            and self._while_active(spawner)["state"] != "queued"
        ):
            raise already_started(f"The pod {names.pod_of_server(server)}")
        return False

    async def stop(self, server: str, reason: str, message: str) -> None:
        """Cancel the server's wait or start, or delete its pod. The hub follows, as if the pod had ended by itself."""
        if spawner := self.active(server):
            await self._services.cluster.current()
            spawner.start_cancelled = True
        cancelled = ("cancelled", "You cancelled it.") if reason == "stopped" else (reason, message)
        await self._services.queue.cancel_pods(self.person.owner, *cancelled, server)
        await self._services.resizes.records.forget((self.person.owner, server))
        if (spawner := self.active(server)) and (pod := spawner.cached_pod):
            await self._services.pods.stop(pod, reason, message)


def _while_stopped(remembered: Remembered | None) -> dict[str, Any]:
    if remembered is None:
        return {"state": "stopped"}
    state = "failed" if remembered.failed else "stopped"
    return {"state": state, "reason": remembered.reason, "message": remembered.message}


def _forget(spawn: asyncio.Task[None]) -> None:
    _spawns.discard(spawn)
    if not spawn.cancelled():
        spawn.exception()  # the hub has logged it
