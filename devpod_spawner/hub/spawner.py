"""`DevPodSpawner`: KubeSpawner describes the pod, and the control layer runs it."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlparse

import aiohttp
import jupyterhub
from jupyterhub.objects import Server
from jupyterhub.utils import maybe_future, url_escape_path, url_path_join
from kubespawner import KubeSpawner
from sqlalchemy.exc import SQLAlchemyError
from traitlets import default

from devpod_spawner.cluster.signal import Signal
from devpod_spawner.control.pods.workloads import BasePod
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import PodOptions
from devpod_spawner.core.errors import Cancelled, Queued, Refusal
from devpod_spawner.core.hardware.profile_gpus import take_gpus
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, labels_of
from devpod_spawner.core.pods.containers import put_main_first
from devpod_spawner.core.pods.diagnosis import explain_ending
from devpod_spawner.core.pods.multi_node import is_half_made
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.pods.view import notices_of
from devpod_spawner.hub.auth.accounts import with_users_ids
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.pages.picker import render_picker
from devpod_spawner.hub.plugin import Plugin, plugin_of
from devpod_spawner.hub.pods import options
from devpod_spawner.hub.pods.homes import hand_home_over
from devpod_spawner.hub.pods.placement import PLACEMENT_SETTINGS
from devpod_spawner.hub.pods.profiles import slugs_with_gpus
from devpod_spawner.hub.pods.start_clock import StartClock
from devpod_spawner.store import pods as stored
from devpod_spawner.store.database import is_outage

_PERCENT = {"checking": 5, "node": 20, "disks": 35, "image": 55, "jupyter": 80}
_NO_TIMEOUT = 10 * 365 * 86400
_CHECKING = Progress("checking", "Checking your request")


class _RestoredServer(Server):
    """A restarted hub stops any server that does not answer. A silent Jupyter must not cost a training run."""

    async def wait_up(self, *args: Any, **kwargs: Any) -> SimpleNamespace:
        return SimpleNamespace(headers={"X-JupyterHub-Version": jupyterhub.__version__})


class DevPodSpawner(KubeSpawner):
    """Starts dev pods. `devpod_spawner.configure(c)` sets it up; KubeSpawner's settings apply to it."""

    pod_name: str
    _server: Any
    _stop_pending: bool
    start_timeout: int

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plugin: Plugin = plugin_of(self.config)
        self._configured_profiles = copy.copy(self.profile_list)
        # A start writes its profile's settings over these.
        self.configured_placement = copy.deepcopy({name: getattr(self, name) for name in PLACEMENT_SETTINGS})
        self.stages = [_CHECKING]
        self._new_stage = Signal()
        self._start_clock: StartClock | None = None
        self.pod_uid: str | None = None
        self.start_cancelled = False
        self._has_run_before = False
        self._gpu_type: str | None = None
        self._noticing: asyncio.Task[Any] | None = None
        self._resuming: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[Any] | None = None
        self._notifying = asyncio.Lock()
        if self.name:
            # The hub joins the two names with a hyphen, so a-b with c and a with b-c would share an id.
            in_use = self.orm_spawner.server and self.orm_spawner.oauth_client_id
            self.oauth_client_id = in_use or f"jupyterhub-user-{quote(self.user.name)}!{quote(self.name)}"

    @default("start_timeout")
    def _allow_for_new_disks_a_new_node_and_a_large_image(self) -> int:
        return 3600

    @default("delete_grace_period")
    def _allow_for_a_checkpoint(self) -> int:
        return 30

    @default("common_labels")
    def _label_as_ours(self) -> dict[str, str]:
        return {**KubeSpawner.common_labels.default(), **names.MANAGED_BY}

    @default("options_form")
    def _offer_the_picker(self) -> Any:
        return render_picker

    @default("options_from_form")
    def _read_the_picker(self) -> Any:
        has_own_form = bool(self.profile_form_template or self.additional_profile_form_template_paths)
        return partial(options.from_form, drop_unknown=has_own_form and not self.apply_user_options)

    async def _run_apply_user_options(self, user_options: Any) -> None:
        # The hub has just stored them. This comes before the hooks and checks that can end a start.
        if (again := options.to_repeat(user_options, self.profile_list)) != user_options:
            self.orm_spawner.user_options = again
            self.plugin.app.db.commit()
        # With no hook, the hub would warn that nothing reads the options; `start` does.
        if self.apply_user_options:
            await super()._run_apply_user_options(user_options)

    def get_env(self) -> dict[str, Any]:
        # The pod's init brings a Jupyter where the image's does not match it.
        return {**super().get_env(), "DEVPOD_HUB_VERSION": jupyterhub.__version__}

    async def describe(self) -> tuple[BasePod, PodOptions]:
        """Check the user's options, and build KubeSpawner's pod from the operator's settings and hooks."""
        profiles = await options.profiles_of(self)
        chosen = options.own_options(
            self.user_options, profiles, others_allowed=bool(self.apply_user_options)
        )
        try:
            await self.load_user_options()
        except ValueError as error:
            raise Refusal("no_such_profile", str(error)) from None
        pod = await self.get_pod_manifest()
        if self.modify_pod_hook:
            pod = await maybe_future(self.modify_pod_hook(self, pod))
        base = self.api.api_client.sanitize_for_serialization(pod)
        put_main_first(base)
        base["spec"].setdefault("terminationGracePeriodSeconds", self.delete_grace_period)
        hand_home_over(base, self, self.plugin.home, self.plugin.settings)
        person = await self.plugin.person(self.user, self)
        base = await with_users_ids(base, self, person, self.plugin.settings)
        persist = chosen.persist is not False
        settings, gpus = self.plugin.settings, None
        is_filtered_by_a_hook = self.profile_list != self._configured_profiles
        if settings.gpus_follow_profiles or (settings.gpus_follow_profiles is None and is_filtered_by_a_hook):
            base, gpus = take_gpus(base, settings, slugs_with_gpus(profiles, settings))
        homes = self.home_claim_names()
        usual = self.configured_placement["node_selector"].items()
        selector = dict(base["spec"].get("nodeSelector", {}).items() - usual)
        base_pod = BasePod(
            person, self.name, base, homes, chosen.disk, persist, profile_gpus=gpus, profile_selector=selector
        )
        return base_pod, chosen

    def home_claim_names(self) -> set[str]:
        """What plain KubeSpawner has, or would have, called this user's home claim."""
        main = self.user.spawner
        if "user" not in main.pvc_name_template.partition("{")[2]:
            return set()
        schemes = ("safe", "escape")
        return {
            main.pvc_name,
            *(main._expand_user_properties(main.pvc_name_template, slug_scheme=s) for s in schemes),
        }

    def start(self) -> Awaitable[str]:
        """The hub reads `start_timeout` just after this call. Its limit would count the wait at a scheduling gate."""
        limit, self.start_timeout = self.start_timeout, _NO_TIMEOUT
        asyncio.get_running_loop().call_soon(setattr, self, "start_timeout", limit)
        # Where a subclass awaits this, the hub's limit still applies. Ours comes first, as it names the stage.
        return self._start_within(max(limit - 3, limit / 2))

    async def _start_within(self, seconds: float) -> str:
        self.stages, self._start_clock = [_CHECKING], StartClock(seconds)
        try:
            async with self._start_clock.limit():
                url = await self._start_pod()
            await self._record_start(url)
            await self._note_running()
            return url
        except TimeoutError:
            refusal = self._timed_out()
        except Refusal as error:
            refusal = error
        if not isinstance(refusal, Queued):
            await self._give_up(refusal)
        elif self.start_cancelled:
            owner = (await self.plugin.person(self.user)).owner
            await self.plugin.services.queue.cancel_pods(owner, "cancelled", "It was cancelled.", self.name)
        raise RefusalError(refusal)

    async def _start_pod(self) -> str:
        pods = self.plugin.services.pods
        if not self._has_run_before or self.name == names.DEFAULT_POD:
            names.check_server_name(self.name)
        base_pod, chosen = await self.describe()
        await self.plugin.services.storage.at_stop.let_finish(
            base_pod, self._report, lambda: self.start_cancelled
        )
        if self.start_cancelled:
            raise Cancelled("The pod was stopped before it had started.")
        turn = getattr(self.handler, "waiting_id", None)
        pod = await self.plugin.services.starts.create(base_pod, chosen, dict(self.user_options), turn)
        self.pod_uid, self._has_run_before = pod["metadata"]["uid"], True
        self._gpu_type, created_at = labels_of(pod).get(names.GPU_TYPE), time.monotonic()
        if self.start_cancelled:
            await pods.stop(pod, "stopped", "It was stopped before it had started.")
        if self.after_pod_created_hook:
            await maybe_future(self.after_pod_created_hook(self, pod))
        await self.plugin.services.multi_node.watch_start(pod, self._report)
        # Asking often here spares the user the hub's own wait, which backs off by seconds.
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5, sock_connect=1)) as http:
            while True:
                url = str(self._get_pod_url(await pods.watch_start(pod, self._report)))
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with http.get(
                        url_path_join(url, self.server.base_url, "api"), allow_redirects=False
                    ) as answer:
                        if answer.status == HTTPStatus.FAILED_DEPENDENCY:
                            # Jupyter cannot start, and whoever waits for this start should hear why.
                            await self.plugin.services.idle.sample_now(pod["metadata"]["uid"])
                        if answer.status < 500:
                            seconds = time.monotonic() - created_at
                            self.plugin.services.context.meters.pod_started(self._gpu_type, seconds)
                            return url
                await asyncio.sleep(0.1)

    async def _record_start(self, url: str) -> None:
        """The hub stops a server whose start it cannot store. So we store it first, however long that takes."""
        while True:
            try:
                self._set_address(url)
                self.orm_spawner.state = self.get_state()
                self.plugin.app.db.commit()
                return
            except SQLAlchemyError as error:
                if not is_outage(error):
                    raise
                self.plugin.app.db.rollback()
                self.log.warning(
                    "The start of %s will be stored later: %s", self.pod_name, type(error).__name__
                )
                await asyncio.sleep(1)

    def _set_address(self, url: str) -> bool:
        """Says whether it is new."""
        parts, row = urlparse(url), self.orm_spawner.server
        address = (parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        if address == (row.proto, row.ip, row.port):
            return False
        row.proto, row.ip, row.port = address
        self._server = Server(orm_server=row)
        return True

    def _resume_start(self, pod: Obj) -> None:
        """Of a pod that was on its way when the hub restarted. To the hub, its server runs already."""
        if self.pod_uid or self.is_starting:
            return
        multi_node = self.plugin.services.multi_node
        if multi_node.is_let_go(pod) if is_half_made(pod) else pod["status"]["phase"] == "Pending":
            self.pod_uid, self._gpu_type = pod["metadata"]["uid"], labels_of(pod).get(names.GPU_TYPE)
            self._resuming = asyncio.create_task(self._see_start_through(pod))

    async def _see_start_through(self, pod: Obj) -> None:
        self._start_clock = StartClock(self.start_timeout)
        try:
            async with self._start_clock.limit():
                await self.plugin.services.multi_node.watch_start(pod, self._report)
                await self.plugin.services.pods.watch_start(pod, self._report)
            await self._note_running()
        except TimeoutError:
            await self._give_up(self._timed_out())
        except Refusal as refusal:
            await self._give_up(refusal)

    async def _note_running(self) -> None:
        if pod := self.cached_pod:
            await self.plugin.services.pods.note_running(labels_of(pod)[names.OWNER], self.name)

    def _timed_out(self) -> Refusal:
        return Refusal(
            "start_timeout",
            f"It did not start within {self.start_timeout} s. The last stage: {self.stages[-1].message}",
        )

    def _report(self, progress: Progress) -> None:
        if self._start_clock:
            self._start_clock.follow(progress)
        if progress != self.stages[-1]:
            self.stages.append(progress)
            self._new_stage.notify()

    async def _give_up(self, refusal: Refusal) -> None:
        pods, failed = self.plugin.services.pods, not isinstance(refusal, Cancelled)
        if failed and self.pod_uid:  # a request that was refused is no failed start
            self.plugin.services.context.meters.pod_failed_to_start(self._gpu_type, refusal.reason)
        with suppress(Refusal):
            owner = (await self.plugin.person(self.user)).owner
            await pods.note_ending(
                owner, self.name, refusal.reason, refusal.message, failed=failed, overwrite=failed
            )
            if self.pod_uid and (pod := self.cached_pod):
                # The hub's own stop follows, and waits until the pod is gone.
                await pods.delete(pod, refusal.reason, grace_seconds=1 if failed else None)
            if failed and self.pod_uid:
                await self._forget_options_that_failed(owner)

    async def _forget_options_that_failed(self, owner: str) -> None:
        """The hub's own API would use them again for every spawn that brings none."""
        choice = await self.plugin.database.run(stored.last_choice, owner, self.name)
        self.orm_spawner.user_options = options.to_repeat(
            choice, self.profile_list
        )  # stored with the hub's stop

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        told, percent, notices_told = 0, 0, False
        while True:
            seen = self._new_stage.version
            for stage in self.stages[told:]:
                told, percent = told + 1, max(percent, _PERCENT[stage.stage])
                yield {"progress": percent, "message": stage.message}
            if not notices_told and self.pod_uid and (pod := self.cached_pod):
                notices_told = True
                for notice in notices_of(pod):
                    yield {"progress": percent, "message": notice}
            if not self._spawn_pending:
                return
            await self._new_stage.after(seen, 0.1)

    @property
    def is_starting(self) -> bool:
        """Also while the hub clears up after a failed start, when it calls the server stopping."""
        return any(each is not None and not each.done() for each in (self._spawn_future, self._resuming))

    @property
    def cached_pod(self) -> Obj | None:
        return self._if_mine(self.plugin.services.cluster.pod(self.pod_name))

    def _if_mine(self, pod: Obj | None) -> Obj | None:
        """An operator's name template may give two users' pods one name."""
        if pod is None or pod["metadata"]["uid"] == self.pod_uid:
            return pod
        theirs = annotations_of(pod)
        return (
            pod
            if (theirs.get(names.HUB_USER), theirs.get(names.HUB_SERVER, "")) == (self.user.name, self.name)
            else None
        )

    async def poll(self) -> int | None:
        pods = self.plugin.services.pods
        if self._stop_pending and not self._stopping and (task := asyncio.current_task()):
            self._stopping = task  # the hub's stop begins with a poll
            task.add_done_callback(self._after_stop)
        try:
            pod = self._if_mine(await pods.find(self.pod_name, self.pod_uid))
            if pod is None:
                if self.ready or self._check_pending:
                    owner = (await self.plugin.person(self.user)).owner
                    gone = "Its pod was deleted from the cluster."
                    await pods.note_ending(owner, self.name, "deleted", gone, failed=False, overwrite=False)
                # It has not stopped until its other nodes have.
                return None if self.pod_uid in self.plugin.services.cluster.peers() else 1
            if has_ended(pod):
                await pods.clear_ended(pod)
                return explain_ending(pod).exit_code or 0
            # A gated multi-node pod never starts by itself, so a later poll makes up for one that could not tell.
            is_left_over = is_half_made(pod) and not (self.pod_uid or self.is_starting)
            if is_left_over and not self.plugin.services.multi_node.is_let_go(pod):
                await pods.stop(
                    pod,
                    "interrupted",
                    "The hub restarted while it was starting. Start it again.",
                    failed=True,
                )
                return 1
            if self._check_pending:
                self._resume_start(pod)
        except Refusal as refusal:
            # The hub stops a server whose poll raises, so not knowing must count as alive.
            self.log.warning("Taking %s to be alive: %s", self._log_name, refusal)
        return None

    def _after_stop(self, _: object) -> None:
        """A stop that the hub could not store would stay pending for ever. `follow_pod` repeats it."""
        self._stopping = None
        if self._stop_pending:
            self.plugin.app.db.rollback()
            self._stop_pending = False

    async def poll_and_notify(self) -> int | None:
        """The hub listens for an end only once, and not at all if it could not store the start."""
        async with self._notifying:
            if not self._is_the_hubs:
                return 0
            status: int | None = await super().poll_and_notify()
            if status is not None and self._is_the_hubs and self.ready:
                await self.plugin.app.proxy.delete_user(self.user, self.name)
                await self.user.stop(self.name)
            return status

    @property
    def _is_the_hubs(self) -> bool:
        """Once it has stopped, the server's name may be another spawner's."""
        return self.user.spawners.get(self.name) is self

    async def get_url(self) -> str:
        """The hub calls this when it starts and finds this server alive, just before it asks Jupyter."""
        self._server = _RestoredServer(orm_server=self.orm_spawner.server)
        pod = self.cached_pod
        return str(
            url_path_join(self._get_pod_url(pod), self.server.base_url) if _address(pod) else self.server.url
        )

    async def follow_pod(self) -> None:
        """Tell the hub at once when a running server's pod is gone or has a new address."""
        pod = self.cached_pod
        if pod is None:
            if not self._noticing or self._noticing.done():
                self._noticing = asyncio.create_task(self.poll_and_notify())
            return
        self._resume_start(pod)
        if _address(pod) and self._set_address(self._get_pod_url(pod)):
            self.plugin.app.db.commit()
            await self.plugin.app.proxy.add_user(self.user, self.name)

    async def stop(self, now: bool = False) -> None:
        pods = self.plugin.services.pods
        try:
            if pod := self._if_mine(await pods.find(self.pod_name, self.pod_uid)):
                await pods.stop(pod, "stopped", "It was stopped.")
                await pods.remove(pod, grace_seconds=0 if now else None)
        except Refusal as refusal:
            # The hub forgets the server either way, and the reconcile loop removes pods that it has forgotten.
            self.log.warning("The pod of %s will be removed later: %s", self._log_name, refusal)
            with suppress(Refusal):  # or a restarted hub would take the pod back
                owner = (await self.plugin.person(self.user)).owner
                await pods.note_ending(
                    owner, self.name, "stopped", "It was stopped.", failed=False, overwrite=False
                )

    def run_post_stop_hook(self) -> Any:
        """A restarted hub has forgotten the pod's token, and so would leave it valid for ever."""
        note = f"Server at {url_path_join(self.user.base_url, url_escape_path(self.name), '/')}"
        for token in [each for each in self.user.api_tokens if each.note == note]:
            self.user.db.delete(token)
        self.user.db.commit()
        return super().run_post_stop_hook()

    async def delete_forever(self) -> None:
        """The server or its user is being deleted. Disks stay, whatever `delete_pvc` says."""
        with suppress(Refusal):
            services, owner = self.plugin.services, (await self.plugin.person(self.user)).owner
            await services.queue.cancel_pods(owner, "cancelled", "It was deleted.", self.name)
            await services.pods.forget(owner, self.name)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "pod_uid": self.pod_uid, "has_run": self._has_run_before}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.pod_uid = state.get("pod_uid")
        # A server from before this spawner keeps its name, whatever that is.
        self._has_run_before = state.get("has_run", bool(state))

    def clear_state(self) -> None:
        super().clear_state()
        self.pod_uid = None


def _address(pod: Obj | None) -> str | None:
    return pod["status"].get("podIP") if pod else None
