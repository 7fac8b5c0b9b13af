"""Owners' copies in Kubernetes, which a lost or restored database leaves as they are."""

import asyncio
import base64
import zlib
from collections import defaultdict
from collections.abc import Mapping

from pydantic import ValidationError

from devpod_spawner.cluster.api import SECRETS, KubernetesApi, Missing
from devpod_spawner.control.context import log
from devpod_spawner.core import names
from devpod_spawner.core.access import OwnerCopy

# A Secret holds 1 MiB at most, and the hub may not list them. Never change the number or the names.
ACCESS_SECRETS = tuple(f"devpod-access-{number}" for number in range(8))


async def read_copies(api: KubernetesApi) -> dict[str, OwnerCopy]:
    copies = {}
    for secret in await asyncio.gather(*(api.read(SECRETS, name) for name in ACCESS_SECRETS)):
        for owner, data in (secret or {}).get("data", {}).items():
            try:
                copies[owner] = OwnerCopy.model_validate_json(base64.b64decode(data))
            except ValidationError:
                log.error("The copy of the owner %s in Kubernetes cannot be read, and is replaced", owner)
    return copies


def by_secret(copies: Mapping[str, OwnerCopy]) -> dict[str, dict[str, OwnerCopy]]:
    grouped: dict[str, dict[str, OwnerCopy]] = defaultdict(dict)
    for owner, copy in copies.items():
        grouped[ACCESS_SECRETS[zlib.crc32(owner.encode()) % len(ACCESS_SECRETS)]][owner] = copy
    return grouped


async def write_copies(api: KubernetesApi, secret: str, copies: Mapping[str, OwnerCopy]) -> None:
    data = {
        owner: base64.b64encode(copy.model_dump_json(exclude_defaults=True).encode()).decode()
        for owner, copy in copies.items()
    }
    try:
        await api.patch(SECRETS, secret, {"data": data})
    except Missing:
        await api.create(SECRETS, {"metadata": {"name": secret, "labels": names.MANAGED_BY}, "data": data})
