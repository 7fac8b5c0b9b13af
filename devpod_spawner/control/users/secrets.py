"""Users' secret variables and registry logins. Values go to Kubernetes and are never read back for anyone."""

import asyncio
import base64
import json
import re
from collections import defaultdict
from contextlib import suppress

from devpod_spawner.cluster.api import SECRETS, Missing
from devpod_spawner.control.context import Context, now
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import SetRegistry
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.pods.variables import check_secret, check_stored_secrets
from devpod_spawner.store import secrets as stored
from devpod_spawner.store.models import Secret

_MOST_SECRETS = 100
_MOST_BYTES = 512 * 1024
_REGISTRIES = ".dockerconfigjson"
# The kubelet would never use a login under these names, so pulls would meet the limit for strangers.
_NOT_DOCKER_HUBS_NAMES = ("docker.com", "hub.docker.com", "registry-1.docker.io", "registry.hub.docker.com")


class Secrets:
    def __init__(self, context: Context) -> None:
        self._api, self._db = context.cluster.api, context.db
        self._changing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def of_owner(self, owner: str) -> list[results.Secret]:
        return [_view(secret) for secret in await self._db.run(stored.of_owner, owner)]

    async def set_variable(self, owner: str, name: str, value: str) -> results.Secret:
        check_secret(name, value)
        async with self._changing[owner]:
            await self._check_room(owner, "variable", name)
            secret = await self._api.ensure(SECRETS, _empty(names.variables_secret(owner), owner))
            data = secret.get("data", {}) | {name: _encoded(value)}
            if sum(map(len, data.values())) * 3 // 4 > _MOST_BYTES:
                raise Refusal(
                    "too_large", "Your secret variables may come to 512 KiB in all. Remove some first."
                )
            # The name first: a crash in between must not leave a value that its owner cannot see or remove.
            noted = await self._db.run(stored.note, owner, "variable", name, now())
            await self._api.patch(SECRETS, names.variables_secret(owner), {"data": {name: data[name]}})
        return _view(noted)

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
            await self._check_room(owner, "registry", host)
            logins = await self._registry_logins(owner)
            noted = await self._db.run(stored.note, owner, "registry", host, now())
            await self._save_logins(
                owner, logins | {host: {"auth": _encoded(f"{login.username}:{login.password}")}}
            )
        return _view(noted)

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
                logins = await self._registry_logins(owner)
                await self._save_logins(
                    owner, {host: login for host, login in logins.items() if host != name}
                )
            await self._db.run(stored.forget, owner, kind, name)

    async def remove_all(self, owner: str) -> None:
        for secret in await self.of_owner(owner):
            await self.remove(owner, secret.kind, secret.name)

    async def _check_room(self, owner: str, kind: str, name: str) -> None:
        others = [
            secret for secret in await self.of_owner(owner) if (secret.kind, secret.name) != (kind, name)
        ]
        if len(others) >= _MOST_SECRETS:
            raise Refusal(
                "too_many_secrets", f"You have {_MOST_SECRETS} secrets, which is the limit. Remove one first."
            )

    async def _registry_logins(self, owner: str) -> Obj:
        empty = _empty(names.registry_secret(owner), owner)
        empty |= {"type": "kubernetes.io/dockerconfigjson", "data": {_REGISTRIES: _encoded('{"auths": {}}')}}
        secret = await self._api.ensure(SECRETS, empty)
        return dict(json.loads(base64.b64decode(secret["data"][_REGISTRIES]))["auths"])

    async def _save_logins(self, owner: str, logins: Obj) -> None:
        data = {_REGISTRIES: _encoded(json.dumps({"auths": logins}))}
        await self._api.patch(SECRETS, names.registry_secret(owner), {"data": data})


async def check_variables_of(context: Context, owner: str) -> None:
    """Names a stored secret with which no container could start."""
    secret = await context.cluster.api.read(SECRETS, names.variables_secret(owner)) or {}
    check_stored_secrets({name: base64.b64decode(value) for name, value in secret.get("data", {}).items()})


def _empty(name: str, owner: str) -> Obj:
    return {"metadata": {"name": name, "labels": {**names.MANAGED_BY, names.OWNER: owner}}}


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _view(secret: Secret) -> results.Secret:
    return results.Secret.model_validate(secret, from_attributes=True)
