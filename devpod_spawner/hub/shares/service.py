"""Giving and ending shares, and holding JupyterHub's records, the proxy and the pods to them."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import urlencode
from weakref import WeakValueDictionary

from jupyterhub import orm

from devpod_spawner.control.context import log, now
from devpod_spawner.control.pods.shares import ShareRecords
from devpod_spawner.control.sidecars import Silent
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.api.requests.shares import SharePod
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, Transient, quoted
from devpod_spawner.core.manifests.sidecar import agent_url
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.pods.shares import Share, Shares, check_may_share, length_of, with_share
from devpod_spawner.hub.running_hub import RunningHub
from devpod_spawner.hub.shares import grants
from devpod_spawner.hub.shares.addresses import address_of, link_to

_TICKET_LIFE = timedelta(minutes=1)


class Sharing:
    """A share holds while its pod lists it, JupyterHub grants it, and both its users have access."""

    def __init__(self, hub: RunningHub) -> None:
        self._hub, self._app, self._services = hub, hub.app, hub.services
        self._records = ShareRecords(hub.services.cluster, hub.services.ssh)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._settling = Tasks("Settling the shares of")
        self._has_read_pods = False

    async def find(self, is_wanted: Callable[[Share], bool]) -> list[tuple[Obj, Share]]:
        if not self._has_read_pods:  # from then on, shares can be opened and ended while Kubernetes is away
            await self._services.cluster.current()
            self._has_read_pods = True
        return [(pod, each) for pod, each in self._listed() if is_wanted(each) and self._holds(each)]

    def _listed(self) -> list[tuple[Obj, Share]]:
        return [(pod, each) for pod in self._records.pods() for each in self._records.of(pod)]

    def _holds(self, share: Share) -> bool:
        settings, access = self._hub.settings.shares, self._services.access
        return (
            now() < share.expires_at
            and (settings.ports if share.port else settings.jupyterlab)
            and not (access.bar(share.owner) or access.bar(share.guest))
            and grants.is_granted(self._app.db, share)
        )

    async def give(self, spawner: Any, pod: Obj, request: SharePod) -> Share:
        check_may_share(self._hub.settings.shares, request.port, spawner.port)
        length = length_of(self._hub.settings.shares, request.duration)
        owner, (guest, guest_name) = await self._hub.owner_of(spawner.user), await self._guest(request.user)
        if guest == owner:
            raise Refusal("bad_request", "That is you. Name the colleague who is to see it.", "user")
        async with self._lock(pod):
            await self._check_pod_keeps_guests_in_bounds(pod, request.port)
            before = self._drop_ended(pod)
            known = next((each for each in before if (each.guest, each.port) == (guest, request.port)), None)
            share = Share(
                id=known.id if known else secrets.token_hex(8),
                owner=owner,
                owner_name=spawner.user.name,
                server=spawner.name,
                guest=guest,
                guest_name=guest_name,
                port=request.port,
                expires_at=now() + length,
            )
            after = with_share(before, share)
            grants.grant(self._app.db, share)
            self._records.put(pod, after)
            try:
                await self._settle(pod)
            except BaseException:
                self._records.put(pod, before)  # the loop does the rest
                self._revoke_spare_grants()
                raise
        log.info("%s shared %s with %s until %s", share.owner_name, share.what, guest_name, share.expires_at)
        if not known:
            news = f"{share.owner_name} has shared {share.what} with you for {format_duration(length)}"
            await self._services.notices.send(guest, "shared", f"{news}. Your dashboard has the link.")
        return share

    async def _guest(self, typed: str) -> tuple[str, str]:
        row = orm.User.find(self._app.db, self._app.authenticator.normalize_username(typed.strip()))
        if row is None:
            message = f"This hub has no user {quoted(typed)}. Check the name, or have them sign in once."
            raise Refusal("no_such_user", message, "user")
        guest = await self._hub.owner_of(self._app.users[row])
        if self._services.access.bar(guest):
            raise Refusal("not_allowed", f"{row.name} has no access to this hub now.", "user")
        return guest, row.name

    async def _check_pod_keeps_guests_in_bounds(self, pod: Obj, port: int | None) -> None:
        """Ask before anything is granted, since a pod that takes no list would never put its guest out."""
        try:
            is_jupyter_guarded = await self._records.tell(pod, self._guest_list(pod))
        except Silent:
            message = (
                "The pod did not take the share. Try again. If it has run since before the hub was upgraded, "
                "restart it."
            )
            raise Transient("pod_silent", message) from None
        if not (port or is_jupyter_guarded):
            message = (
                "This pod runs no Jupyter that can put a guest out again, which takes Jupyter Server 2. "
                "Share one port (--port)."
            )
            raise Refusal("cannot_share", message, "port")

    async def end(self, pod: Obj, share: Share) -> None:
        """Return once the pod has closed the guest's connections."""
        async with self._lock(pod):
            self._records.put(pod, tuple(each for each in self._records.of(pod) if each.id != share.id))
            log.info("%s no longer shares %s with %s", share.owner_name, share.what, share.guest_name)
            await self._settle(pod)

    async def way_in(self, pod: Obj, share: Share, next_path: str) -> str:
        """The address that signs a browser in to a shared port. It works once, within a minute."""
        assert share.port
        await self._route()
        ticket = await self._services.ssh.sign(
            pod["metadata"]["uid"], _TICKET_LIFE, use=f"share {share.id}", once=secrets.token_hex(8)
        )
        address = address_of(self._app, pod, share.port)
        # The hub keeps a parameter that is called `token` out of its log.
        query = urlencode({"share": share.id, "next": next_path, "token": ticket})
        return f"{address.origin}{address.prefix}.devpod-guest?{query}"

    async def reconcile(self) -> None:
        async def settle(pod: Obj) -> None:
            async with self._lock(pod):
                await self._send(pod)

        pods, self._has_read_pods = self._records.pods(), True
        for pod in pods:
            self._drop_ended(pod)
        self._revoke_spare_grants()
        for pod in pods:
            self._settling.start(name_of(pod), partial(settle, pod))
        await self._route()

    def _lock(self, pod: Obj) -> asyncio.Lock:
        return self._locks.setdefault(pod["metadata"]["uid"], asyncio.Lock())

    def _drop_ended(self, pod: Obj) -> Shares:
        self._records.put(pod, left := tuple(filter(self._holds, self._records.of(pod))))
        return left

    def _revoke_spare_grants(self) -> None:
        grants.revoke_all_but(self._app.db, (share for _, share in self._listed()))

    async def _settle(self, pod: Obj) -> None:
        # First, since Jupyter asks the hub about everyone again when its list changes.
        self._revoke_spare_grants()
        try:
            await self._send(pod)
        finally:
            await self._route()

    async def _send(self, pod: Obj) -> None:
        """Tell the pod and store the list. Either goes ahead if the other fails."""
        guests = self._guest_list(pod)
        if not self._records.has_told(pod, guests):
            with suppress(Silent):
                await self._records.tell(pod, guests)
        await self._records.save(pod)
        if not self._records.has_told(pod, guests):
            message = (
                "The pod has not confirmed the change, so a guest may still be connected. The hub keeps trying. "
                "To be sure, stop the pod."
            )
            raise Transient("pod_silent", message)

    def _guest_list(self, pod: Obj) -> dict[str, object]:
        """What agent/sidecar/guests.py reads."""
        shares = self._records.of(pod)
        ports = [
            asdict(address_of(self._app, pod, each.port))
            | {"id": each.id, "port": each.port, "until": each.expires_at.timestamp()}
            | {"link": link_to(self._app, each)}
            for each in shares
            if each.port
        ]
        jupyterlab = {each.guest_name: each.expires_at.timestamp() for each in shares if not each.port}
        return {"ports": ports, "jupyterlab": jupyterlab}

    async def _route(self) -> None:
        def wanted() -> dict[str, str]:
            shared = [
                (pod, address_of(self._app, pod, each.port)) for pod, each in self._listed() if each.port
            ]
            return {to.host + to.prefix: target for pod, to in shared if (target := agent_url(pod))}

        await self._app.proxy.route_guests(wanted)
