"""Who may open an SSH session: users' keys, host keys and tickets."""

import asyncio
import base64
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_private_key,
)

from devpod_spawner.cluster.api import PODS, SECRETS, SERVICES, Missing
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import AddKey
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.dev_pod import node_port_manifest
from devpod_spawner.core.manifests.sidecar import SSH_USER
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, is_terminating, labels_of, name_of
from devpod_spawner.core.users.ssh_keys import parse_public_key, sign_ticket
from devpod_spawner.store import keys as stored
from devpod_spawner.store import owners
from devpod_spawner.store.models import Key

KeyFetcher = Callable[[int], Awaitable[Sequence[str] | None]]
"""Gives the keys of a GitHub account, or None when GitHub does not answer."""

_TICKET_LIFE = timedelta(seconds=60)
_KEYS_FRESH_SECONDS = 30
_PLAIN_PORT_KEYS_FRESH_SECONDS = 150
_TIMEOUT_FOR_GITHUB_SECONDS = 3
# A hub that starts has every owner's to do, and the queue must move meanwhile.
_SECONDS_OF_PUBLISHING_IN_A_PASS = 1


class Ssh:
    """Keeps users' keys and host keys, signs tickets for sidecars, and opens the plain SSH ports."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._cluster = context.cluster
        self.fetch_github_keys: KeyFetcher | None = None
        self._ports = Tasks("The Service")
        self.is_barred: Callable[[str], bool] = lambda _: False
        """Whether an owner has lost access, so that the plain port takes none of their keys."""
        self._signer: Ed25519PrivateKey | None = None
        self._host_keys: dict[str, str] = {}
        self._refreshes: dict[str, tuple[float, asyncio.Task[None]]] = {}
        self._publishing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._published: set[str] = set()
        self._job_owners: tuple[int, set[str]] = (-1, set())

    async def keys(self, owner: str) -> list[results.Key]:
        with suppress(TimeoutError):
            refresh = self._refresh_if_older(owner, _KEYS_FRESH_SECONDS)
            await asyncio.wait_for(asyncio.shield(refresh), _TIMEOUT_FOR_GITHUB_SECONDS)
        return [_view(key) for key in await self._context.db.run(stored.of_owner, owner)]

    async def add_key(self, owner: str, request: AddKey) -> results.Key:
        key = parse_public_key(request.key)
        row = await self._context.db.run(
            stored.add, owner, key, request.title or key.comment or key.type, now()
        )
        await self.keys_changed(owner)
        return _view(row)

    async def remove_key(self, owner: str, key_id: str) -> None:
        await self._context.db.run(stored.remove, owner, key_id, now())
        await self.keys_changed(owner)

    async def set_github_keys(self, owner: str, texts: Sequence[str]) -> None:
        keys = []
        for text in texts:
            with suppress(Refusal):  # GitHub still lists types that we do not accept
                keys.append(parse_public_key(text))
        if await self._context.db.run(stored.replace_github_keys, owner, keys, now()):
            await self.keys_changed(owner)

    def _refresh_if_older(self, owner: str, seconds: float) -> asyncio.Task[None]:
        last = self._refreshes.get(owner)
        if last is None or (last[1].done() and time.monotonic() - last[0] > seconds):
            last = self._refreshes[owner] = (time.monotonic(), asyncio.create_task(self._refresh(owner)))
        return last[1]

    async def _refresh(self, owner: str) -> None:
        try:
            account = await self._context.db.run(owners.github_id_of, owner)
            if (
                account
                and not self.is_barred(owner)
                and self.fetch_github_keys
                and (texts := await self.fetch_github_keys(account)) is not None
            ):
                await self.set_github_keys(owner, texts)
        except Refusal as refusal:
            log.warning("Keeping the known keys of %s: %s", owner, refusal)

    async def access(self, owner: str) -> results.SshAccess:
        if owner not in self._host_keys:
            await self._secret(owner)
        host_key = self._host_keys[owner]
        return results.SshAccess(
            user=SSH_USER, host_key=host_key, host_key_alias=f"devpod-{names.digest(host_key)}"
        )

    async def ticket_key(self) -> str:
        """The public key that checks tickets, which is all that pods hold."""
        return base64.b64encode((await self._ticket_signer()).public_key().public_bytes_raw()).decode()

    async def ticket(self, owner: str, pod: Obj, use: str = "ssh") -> tuple[str, datetime]:
        keys = await self.keys(owner) if use == "ssh" else []
        if use == "ssh" and not keys:
            raise Refusal(
                "no_keys", "You have no SSH key here. Run `devpodctl keys add`, or add one on the dashboard."
            )
        expires_at, fingerprints = now() + _TICKET_LIFE, (key.fingerprint for key in keys)
        signer = await self._ticket_signer()
        return sign_ticket(signer, pod["metadata"]["uid"], fingerprints, expires_at, use=use), expires_at

    async def sign(self, pod_uid: str, life: timedelta, **limits: str) -> str:
        """Sign a ticket for the hub's own use, or a job's."""
        return sign_ticket(await self._ticket_signer(), pod_uid, (), now() + life, **limits)

    async def _ticket_signer(self) -> Ed25519PrivateKey:
        if self._signer is None:
            self._signer = _private_key(await self._key_secret(names.TICKET_KEY_SECRET, "key", {}), "key")
        return self._signer

    async def _secret(self, owner: str) -> Obj:
        secret = await self._key_secret(names.ssh_secret(owner), "host_key", {names.OWNER: owner})
        self._host_keys[owner] = public_text(_private_key(secret, "host_key"))
        return secret

    async def _key_secret(self, name: str, field: str, labels: dict[str, str]) -> Obj:
        if secret := await self._cluster.api.read(SECRETS, name):
            return secret
        key = private_text(Ed25519PrivateKey.generate())
        metadata = {"name": name, "labels": names.MANAGED_BY | labels}
        return await self._cluster.api.ensure(SECRETS, {"metadata": metadata, "stringData": {field: key}})

    async def publish(self, owner: str) -> None:
        """Put the owner's host key, and their keys for the plain port, where their pods mount them."""
        async with self._publishing[owner]:
            self._published.add(owner)  # first, so that a change during this is not lost
            try:
                await self._write_keys(owner)
            except BaseException:
                self.publish_later(owner)
                raise

    async def _write_keys(self, owner: str) -> None:
        keys = [] if self.is_barred(owner) else await self._context.db.run(stored.of_owner, owner)
        text = "".join(f"{key.text}\n" for key in keys)
        data, secret = base64.b64encode(text.encode()).decode(), await self._secret(owner)
        if secret["data"].get("authorized_keys") == data:
            return
        await self._cluster.api.patch(SECRETS, name_of(secret), {"data": {"authorized_keys": data}})
        for pod in self._pods_of(owner):
            # Any change to a pod makes its kubelet refresh the mount now, not within a minute or so.
            with suppress(Missing):
                nudge = {"metadata": {"annotations": {names.KEYS_VERSION: names.digest(text)}}}
                await self._cluster.api.patch(PODS, name_of(pod), nudge)

    def publish_later(self, owner: str) -> None:
        """Have the reconcile loop publish the owner's keys, once they have a pod or a job."""
        self._published.discard(owner)

    async def keys_changed(self, owner: str) -> None:
        """Publish the keys now if the owner has a pod or a job, even one that waits. A failure is made up for later."""
        self.publish_later(owner)
        if self._pods_of(owner) or owner in await self._owners_of_jobs():
            await self._try_to_publish(owner)

    async def _try_to_publish(self, owner: str) -> None:
        try:
            await self.publish(owner)
        except Refusal as refusal:
            log.warning("The keys of %s will reach the plain port later: %s", owner, refusal)

    async def _owners_of_jobs(self) -> set[str]:
        if (version := self._context.jobs_changed.version) != self._job_owners[0]:
            jobs = await self._context.db.run(self._context.active_jobs.read)
            self._job_owners = version, {job.owner_id for job in jobs}
        return self._job_owners[1]

    def _pods_of(self, owner: str) -> list[Obj]:
        return [pod for pod in self._cluster.pods_of(owner, ("pod", "job")) if not has_ended(pod)]

    async def reconcile(self) -> None:
        pods = [pod for pod in self._cluster.pods("pod") if not is_terminating(pod)]
        enough = time.monotonic() + _SECONDS_OF_PUBLISHING_IN_A_PASS
        async for owner in yielding(
            {labels_of(pod)[names.OWNER] for pod in pods} | await self._owners_of_jobs()
        ):
            if self.fetch_github_keys:
                self._refresh_if_older(owner, _PLAIN_PORT_KEYS_FRESH_SECONDS)
            if owner not in self._published and time.monotonic() < enough:
                await self._try_to_publish(owner)
        wanted = {names.ssh_service(pod["metadata"]["uid"]): pod for pod in pods if _listens_in_public(pod)}
        api, services = self._cluster.api, dict(self._cluster.services.items)
        if self._context.settings.ssh.node_port:
            for name in wanted.keys() - services.keys():
                await self._ports.run(name, partial(api.ensure, SERVICES, node_port_manifest(wanted[name])))
        else:
            for name in wanted.keys() & services.keys():
                await self._ports.run(name, partial(api.delete, SERVICES, services[name]))


def private_text(key: Ed25519PrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def public_text(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _listens_in_public(pod: Obj) -> bool:
    return annotations_of(pod).get(names.NODE_PORT) == "true"


def _private_key(secret: Obj, field: str) -> Ed25519PrivateKey:
    with suppress(KeyError, ValueError, TypeError):
        key = load_ssh_private_key(base64.b64decode(secret["data"][field]), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise Refusal(
        "bad_hub_settings",
        f"The Secret {name_of(secret)} has no Ed25519 key in {field}. Tell your administrator.",
    )


def _view(key: Key) -> results.Key:
    return results.Key(
        id=key.id,
        source="github" if key.source == "github" else "added",
        title=key.title,
        type=key.text.split()[0],
        fingerprint=key.fingerprint,
        key=key.text,
        added_at=key.added_at,
    )
