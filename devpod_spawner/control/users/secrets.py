"""Users' secret variables and registry logins. Values go to Kubernetes and are never read back for anyone."""

import asyncio
import base64
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from devpod_spawner.cluster.api import SECRETS, KubernetesApi, Missing
from devpod_spawner.cluster.secret_values import encoded, patch_or_create, read_values
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.users.access import Access
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.api.requests import SetRegistry
from devpod_spawner.core.errors import Outage, Refusal, quoted, suggestion
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.pods.variables import check_secret, check_stored_secrets
from devpod_spawner.store import owners
from devpod_spawner.store import secrets as stored
from devpod_spawner.store.models import Secret

_OWNERS_IN_A_PASS = 10
_MOST_SECRETS = 100
_MOST_BYTES = 512 * 1024
_REGISTRIES = ".dockerconfigjson"
# The kubelet would never use a login under these names, so pulls would meet the limit for strangers.
_NOT_DOCKER_HUBS_NAMES = ("docker.com", "hub.docker.com", "registry-1.docker.io", "registry.hub.docker.com")


class Secrets:
    """Sets and removes users' secrets. The database has their names, and Kubernetes their values."""

    def __init__(self, context: Context) -> None:
        self._api, self._db = context.cluster.api, context.db
        self._changing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def of_owner(self, owner: str) -> list[results.Secret]:
        return [_view(secret) for secret in await self._db.run(stored.of_owner, owner)]

    async def set_variable(self, owner: str, name: str, value: str) -> results.Secret:
        check_secret(name, value)
        async with self._changing[owner]:
            secret = names.variables_secret(owner)
            values = await read_values(self._api, secret) | {name: value.encode()}
            if sum(map(len, values.values())) > _MOST_BYTES:
                raise Refusal(
                    "too_large", "Your secret variables may come to 512 KiB in all. Remove some first."
                )
            return await self._set(owner, "variable", name, _manifest(secret, owner, {name: value}))

    async def set_registry(self, owner: str, host: str, login: SetRegistry) -> results.Secret:
        host = host.lower()
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?(:\d{1,5})?", host):
            raise Refusal(
                "bad_name", f"{quoted(host)} is not a registry. Give its host, with a port if it has one."
            )
        if host in _NOT_DOCKER_HUBS_NAMES:
            raise Refusal(
                "bad_name", f"No node uses a login for {host}. For Docker Hub, set it for docker.io."
            )
        async with self._changing[owner]:
            auth = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
            logins = await registry_logins(self._api, owner) | {host: {"auth": auth}}
            return await self._set(owner, "registry", host, _registries_manifest(owner, logins))

    async def remove(self, owner: str, kind: str, name: str) -> None:
        async with self._changing[owner]:
            theirs = [secret.name for secret in await self.of_owner(owner) if secret.kind == kind]
            if name not in theirs:
                raise Refusal(
                    "no_such_secret", f"You have no secret {kind} {quoted(name)}.{suggestion(name, theirs)}"
                )
            if kind == "variable":
                with suppress(Missing):
                    await self._api.patch(SECRETS, names.variables_secret(owner), {"data": {name: None}})
            else:
                logins = await registry_logins(self._api, owner)
                logins.pop(name, None)
                await patch_or_create(self._api, _registries_manifest(owner, logins))
            await self._db.run(stored.forget, owner, kind, name)

    async def remove_all(self, owner: str) -> None:
        for secret in await self.of_owner(owner):
            await self.remove(owner, secret.kind, secret.name)

    async def _set(self, owner: str, kind: str, name: str, manifest: Obj) -> results.Secret:
        theirs = {(secret.kind, secret.name) for secret in await self.of_owner(owner)}
        if len(theirs - {(kind, name)}) >= _MOST_SECRETS:
            raise Refusal(
                "too_many_secrets", f"You have {_MOST_SECRETS} secrets, which is the limit. Remove one first."
            )
        # The name first: a crash in between must not leave a value that its owner cannot see or remove.
        noted = await self._db.run(stored.note, owner, kind, name, now())
        try:
            await patch_or_create(self._api, manifest)
        except Refusal as refusal:
            if (kind, name) not in theirs and not isinstance(refusal, Outage):
                await self._db.run(stored.forget, owner, kind, name)
            raise
        return _view(noted)


async def registry_logins(api: KubernetesApi, owner: str) -> Obj:
    """An owner's logins by host, as Docker's config.json has them."""
    values = await read_values(api, names.registry_secret(owner))
    return dict(json.loads(values[_REGISTRIES])["auths"]) if values else {}


async def check_variables_of(context: Context, owner: str) -> None:
    """Refuse a start if the owner has a stored variable with which no container could start."""
    check_stored_secrets(await read_values(context.cluster.api, names.variables_secret(owner)))


def _manifest(name: str, owner: str, values: Mapping[str, str]) -> Obj:
    return {
        "metadata": {"name": name, "labels": {**names.MANAGED_BY, names.OWNER: owner}},
        "data": encoded(values),
    }


def _registries_manifest(owner: str, logins: Obj) -> Obj:
    manifest = _manifest(names.registry_secret(owner), owner, {_REGISTRIES: json.dumps({"auths": logins})})
    return manifest | {"type": "kubernetes.io/dockerconfigjson"}


def _view(secret: Secret) -> results.Secret:
    return from_attributes(results.Secret, secret)


class RestoredSecrets:
    """Matches owners' lists of secrets to Kubernetes after each start, since our database may be old or new."""

    def __init__(self, context: Context, access: Access) -> None:
        self._api, self._db, self._access = context.cluster.api, context.db, access
        self._started_at = now()
        self._left: list[str] | None = None

    async def reconcile(self) -> None:
        if self._left is None and self._access.is_merged:
            self._left = [owner.id for owner in await self._db.run(owners.everyone)]
        for _ in range(_OWNERS_IN_A_PASS):
            if self._left:
                await self._list_anew(self._left[-1])
                self._left.pop()

    async def _list_anew(self, owner: str) -> None:
        if variables := await self._api.read(SECRETS, names.variables_secret(owner)):
            await self._db.run(stored.match, owner, "variable", variables.get("data", {}), self._started_at)
        if registries := await self._api.read(SECRETS, names.registry_secret(owner)):
            try:
                logins = json.loads(base64.b64decode(registries["data"][".dockerconfigjson"]))["auths"]
            except (KeyError, ValueError):
                log.error(
                    "The Secret %s cannot be read, so its logins are not listed", names.registry_secret(owner)
                )
                return
            await self._db.run(stored.match, owner, "registry", logins, self._started_at)
