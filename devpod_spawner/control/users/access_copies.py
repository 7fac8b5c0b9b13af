"""Owners' copies in Kubernetes, which a lost or restored database leaves as they are."""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Mapping

from pydantic import ValidationError

from devpod_spawner.cluster.api import KubernetesApi
from devpod_spawner.cluster.secret_values import read_values, write_values
from devpod_spawner.control.context import log
from devpod_spawner.core.users.access import OwnerCopy

# A Secret holds 1 MiB at most, and the hub may not list them. Never change the number or the names.
ACCESS_SECRETS = tuple(f"devpod-access-{number}" for number in range(8))


async def read_copies(api: KubernetesApi) -> dict[str, OwnerCopy]:
    copies = {}
    for secret in await asyncio.gather(*(read_values(api, name) for name in ACCESS_SECRETS)):
        for owner, data in secret.items():
            try:
                copies[owner] = OwnerCopy.model_validate_json(data)
            except ValidationError:
                log.error("The copy of the owner %s in Kubernetes cannot be read, and is replaced", owner)
    return copies


def by_secret(copies: Mapping[str, OwnerCopy]) -> dict[str, dict[str, OwnerCopy]]:
    grouped: dict[str, dict[str, OwnerCopy]] = defaultdict(dict)
    for owner, copy in copies.items():
        grouped[ACCESS_SECRETS[zlib.crc32(owner.encode()) % len(ACCESS_SECRETS)]][owner] = copy
    return grouped


async def write_copies(api: KubernetesApi, secret: str, copies: Mapping[str, OwnerCopy]) -> None:
    values = {owner: copy.model_dump_json(exclude_defaults=True) for owner, copy in copies.items()}
    await write_values(api, secret, values, values)
