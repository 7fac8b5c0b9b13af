"""`DevPodSpawner`: KubeSpawner describes the pod, and the control layer runs it."""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlparse

import jupyterhub
from jupyterhub.objects import Server
from jupyterhub.utils import url_path_join
from kubespawner import KubeSpawner
from traitlets import default

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, annotations_of, has_ended
from devpod_spawner.core.pods.diagnosis import explain_ending
from devpod_spawner.core.pods.multi_node import is_half_made
from devpod_spawner.hub.config import options
from devpod_spawner.hub.config.placement import PLACEMENT_SETTINGS
from devpod_spawner.hub.pages.picker import render_picker
from devpod_spawner.hub.plugin import plugin_of
from devpod_spawner.hub.pods.startup import Startup
from devpod_spawner.hub.upstream.private import pod_url, spawn_future
from devpod_spawner.hub.upstream.server_tokens import delete_server_tokens
from devpod_spawner.hub.upstream.spawner import PatchedKubeSpawner


def _leave_options_to_start(spawner: Any, user_options: Any) -> None:
    """Our `apply_user_options`, where the operator has none. The hub would warn that nothing reads the options."""


class DevPodSpawner(PatchedKubeSpawner):
    """Starts dev pods. `devpod_spawner.configure(c)` sets it up; KubeSpawner's settings apply to it."""

    pod_name: str
    apply_user_options: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plugin = plugin_of(self.config)
        self.apply_user_options = self.apply_user_options or _leave_options_to_start
        # Hooks and profiles write over these two during a start.
        self.configured_profiles = copy.copy(self.profile_list)
        self.configured_placement = copy.deepcopy({name: getattr(self, name) for name in PLACEMENT_SETTINGS})
        self.startup = Startup(self, self.plugin)
        self.pod_uid: str | None = None
        self.start_cancelled = self.has_run_before = False
        self._noticing: asyncio.Task[Any] | None = None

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
        return partial(options.from_form, drop_unknown=has_own_form and not self.has_options_hook)

    @property
    def has_options_hook(self) -> bool:
        """Whether the operator's `apply_user_options` may read options that we do not know."""
        return bool(self.apply_user_options) and self.apply_user_options is not _leave_options_to_start

    @property
    def label(self) -> str:
        """The server's name in the log."""
        return f"{self.user.name}:{self.name}" if self.name else str(self.user.name)

    async def apply_group_overrides(self) -> None:
        await super().apply_group_overrides()
        # The hub has just stored the options. This comes before the hooks and checks that can end a start.
        if (again := options.to_repeat(self.user_options, self.profile_list)) != self.user_options:
            self.orm_spawner.user_options = again
            self.plugin.app.db.commit()

    def get_env(self) -> dict[str, Any]:
        # The pod's init brings a Jupyter where the image's does not match it.
        return {**super().get_env(), "DEVPOD_HUB_VERSION": jupyterhub.__version__}

    def start(self) -> Awaitable[str]:
        limit = self.take_over_start_timeout()
        # Where a subclass awaits this, the hub's limit still applies. Ours comes first, as it names the stage.
        return self.startup.run(max(limit - 3, limit / 2))

    def progress(self) -> AsyncIterator[dict[str, Any]]:
        return self.startup.progress()

    @property
    def is_starting(self) -> bool:
        """Whether a start is under way, also while the hub clears up after one and calls the server stopping."""
        return any(each and not each.done() for each in (spawn_future(self), self.startup.resumed))

    def set_address(self, url: str) -> bool:
        """Store the server's address, and return whether it changed."""
        parts, row = urlparse(url), self.orm_spawner.server
        address = (parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        if address == (row.proto, row.ip, row.port):
            return False
        row.proto, row.ip, row.port = address
        self.server = Server(orm_server=row)
        return True

    @property
    def cached_pod(self) -> Obj | None:
        return self._if_mine(self.plugin.services.cluster.pod(self.pod_name))

    def _if_mine(self, pod: Obj | None) -> Obj | None:
        # An operator's name template may give two users' pods one name.
        if pod is None or pod["metadata"]["uid"] == self.pod_uid:
            return pod
        whose = annotations_of(pod).get(names.HUB_USER), annotations_of(pod).get(names.HUB_SERVER, "")
        return pod if whose == (self.user.name, self.name) else None

    async def poll(self) -> int | None:
        pods = self.plugin.services.pods
        self.watch_hubs_stop()
        try:
            pod = self._if_mine(await pods.find(self.pod_name, self.pod_uid))
            if pod is None:
                if self.ready or self.pending == "check":
                    await pods.note_gone(self.pod_uid)
                    await self._note_ending("deleted", "Its pod was deleted from the cluster.")
                # It has not stopped until its other nodes have.
                return None if self.pod_uid in self.plugin.services.cluster.peers() else 1
            if has_ended(pod):
                await pods.clear_ended(pod)
                return explain_ending(pod).exit_code or 0
            # A gated multi-node pod never starts by itself, so a later poll makes up for one that could not tell.
            is_left_over = is_half_made(pod) and not (self.pod_uid or self.is_starting)
            if is_left_over and not self.plugin.services.multi_node.is_let_go(pod):
                message = "The hub restarted while it was starting. Start it again."
                await pods.stop(pod, "interrupted", message, failed=True)
                return 1
            if self.pending == "check":
                self.startup.resume(pod)
        except Refusal as refusal:
            # The hub stops a server whose poll raises, so not knowing must count as alive.
            self.log.warning("Taking %s to be alive: %s", self.label, refusal)
        return None

    async def _note_ending(self, reason: str, message: str) -> None:
        owner = await self.plugin.owner_of(self.user)
        await self.plugin.services.pods.note_ending(
            owner, self.name, reason, message, failed=False, overwrite=False
        )

    async def get_url(self) -> str:
        """The server's address. A restarted hub asks for it once it has found the server alive."""
        self.skip_check_of_jupyter()
        url = self._url_of(self.cached_pod)
        return str(url_path_join(url, self.server.base_url) if url else self.server.url)

    def _url_of(self, pod: Obj | None) -> str | None:
        return pod_url(self, pod) if pod and pod["status"].get("podIP") else None

    async def follow_pod(self) -> None:
        """Tell the hub at once when a running server's pod is gone or has a new address."""
        pod = self.cached_pod
        if pod is None:
            if not self._noticing or self._noticing.done():
                self._noticing = asyncio.create_task(self.poll_and_notify())
            return
        self.startup.resume(pod)
        if (url := self._url_of(pod)) and self.set_address(url):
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
            self.log.warning("The pod of %s will be removed later: %s", self.label, refusal)
            with suppress(Refusal):  # or a restarted hub would take the pod back
                await self._note_ending("stopped", "It was stopped.")

    def run_post_stop_hook(self) -> Any:
        delete_server_tokens(
            self
        )  # a restarted hub has forgotten the pod's, and would leave it valid for ever
        return super().run_post_stop_hook()

    async def delete_forever(self) -> None:
        """Forget a server that is being deleted. Disks stay, whatever `delete_pvc` says."""
        with suppress(Refusal):
            services, owner = self.plugin.services, await self.plugin.owner_of(self.user)
            await services.queue.cancel_pods(owner, "cancelled", "It was deleted.", self.name)
            await services.resizes.records.load()
            await services.resizes.records.forget((owner, self.name))  # or its old size would return
            await services.pods.forget(owner, self.name)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "pod_uid": self.pod_uid, "has_run": self.has_run_before}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.pod_uid = state.get("pod_uid")
        # A server from before this spawner keeps its name, whatever that is.
        self.has_run_before = state.get("has_run", bool(state))

    def clear_state(self) -> None:
        super().clear_state()
        self.pod_uid = None
