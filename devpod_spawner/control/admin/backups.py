"""Taking a backup, for a caller who shows that they may read the namespace's Secrets anyway."""

import asyncio
import json
import os
import secrets
import socket
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from sqlalchemy import Engine

from devpod_spawner.cluster.api import CLAIMS, PODS, SECRETS, VOLUMES
from devpod_spawner.cluster.secret_values import write_values
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.jobs.restored import ENDED_SECRET
from devpod_spawner.control.users.access import ACCESS_SECRETS
from devpod_spawner.core import names
from devpod_spawner.core.api.results.backup import CONTENTS, FORMAT, KEY_SECRET, Contents
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, is_terminating, name_of
from devpod_spawner.store import owners
from devpod_spawner.store.backups import add_database

_OF_EACH_OWNER = (names.ssh_secret, names.variables_secret, names.registry_secret, names.notify_secret)
_READS_AT_ONCE = 16


class Backups:
    """Writes backups, and keeps the key that they take in a Secret."""

    def __init__(self, context: Context) -> None:
        self._api, self._db = context.cluster.api, context.db
        # The one before stays good, for whoever read it a moment ago.
        self._keys: deque[str] = deque(maxlen=2)
        self._writing = asyncio.Lock()

    async def renew_key(self) -> None:
        """Replace the key, so that it is of no lasting use to someone whose rights in the cluster have ended."""
        values = {"key": secrets.token_urlsafe(32)}
        await write_values(self._api, KEY_SECRET, values, values)
        self._keys.append(values["key"])

    def check_key(self, key: str) -> None:
        if not any(secrets.compare_digest(key.encode(), each.encode()) for each in self._keys):
            raise Refusal(
                "forbidden",
                f"That is not the key in this hub's Secret {KEY_SECRET}. Check kubectl's context and "
                "namespace. If the hub has just started, try again.",
                "key",
            )

    async def write(self, file: IO[bytes], hubs: Engine, hubs_secrets: Collection[str]) -> Contents:
        """Write a backup, with the hub's database and Secrets. Ours is left out if it is the same database."""
        ours = self._db.engine
        is_shared = ours.url.set(drivername="") == hubs.url.set(drivername="")
        # Ours goes first, so that the hub's has every user that ours knows.
        engines = {"hub": hubs} if is_shared else {"devpod": ours, "hub": hubs}
        async with self._writing:
            with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=3) as archive:
                places = {
                    name: await asyncio.to_thread(add_database, archive, name, engine)
                    for name, engine in engines.items()
                }
                contents = await self._contents(places, hubs_secrets)
                await asyncio.to_thread(lambda: archive.writestr(CONTENTS, json.dumps(asdict(contents))))
        return contents

    async def _contents(self, places: Mapping[str, str | None], hubs_secrets: Collection[str]) -> Contents:
        api = self._api
        in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        pod = await api.read(PODS, socket.gethostname()) if in_a_pod else None
        # The hub may not list Secrets.
        wanted = [names.TICKET_KEY_SECRET, *ACCESS_SECRETS, ENDED_SECRET, *hubs_secrets, *_secrets_of(pod)]
        wanted += [name(owner.id) for owner in await self._db.run(owners.everyone) for name in _OF_EACH_OWNER]
        found = []
        for start in range(0, len(wanted), _READS_AT_ONCE):
            found += await asyncio.gather(*(api.read(SECRETS, n) for n in wanted[start:][:_READS_AT_ONCE]))
        claims = [c for c in (await api.call("GET", api.path(CLAIMS)))["items"] if not is_terminating(c)]
        bound = {claim["spec"].get("volumeName") for claim in claims}
        volumes = (await api.call("GET", api.path(VOLUMES, everywhere=True)))["items"]
        return Contents(
            format=FORMAT,
            version=version("devpod-spawner"),
            taken_at=now().isoformat(),
            namespace=api.namespace,
            databases=dict(places),
            hub_pod=pod,
            secrets=list(filter(None, found)),
            claims=claims,
            volumes_not_kept=[
                name_of(volume)
                for volume in volumes
                if name_of(volume) in bound and volume["spec"]["persistentVolumeReclaimPolicy"] != "Retain"
            ],
        )


def _secrets_of(pod: Obj | None) -> list[str]:
    """What pulls the hub's image, and z2jh's Secret with the cookie secret and the crypt key."""
    spec = pod["spec"] if pod else {}
    own = [each for each in spec.get("volumes", ()) if each["name"] == "secret" and "secret" in each]
    return [each["name"] for each in spec.get("imagePullSecrets", ())] + [
        each["secret"]["secretName"] for each in own
    ]
