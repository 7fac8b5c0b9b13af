"""Reading and writing the values in Secrets, by key."""

import base64
from collections.abc import Mapping

from devpod_spawner.cluster.api import SECRETS, KubernetesApi, Missing
from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, name_of


async def read_values(api: KubernetesApi, secret: str) -> dict[str, bytes]:
    data = (await api.read(SECRETS, secret) or {}).get("data", {})
    return {key: base64.b64decode(value) for key, value in data.items()}


async def write_values(
    api: KubernetesApi, secret: str, changes: Mapping[str, str | None], whole: Mapping[str, str]
) -> None:
    """Apply `changes`, where None removes a key. A Secret that is missing is made with `whole`."""
    manifest = {"metadata": {"name": secret, "labels": names.MANAGED_BY}, "data": encoded(whole)}
    await patch_or_create(api, manifest, {"data": encoded(changes)})


async def patch_or_create(api: KubernetesApi, secret: Obj, patch: Obj | None = None) -> None:
    """Merge `patch`, or else this manifest, into the Secret. One that is missing is made from the manifest."""
    try:
        await api.patch(SECRETS, name_of(secret), patch or secret)
    except Missing:
        await api.create(SECRETS, secret)


def encoded(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Texts as a Secret's `data` holds them."""
    return {key: text and base64.b64encode(text.encode()).decode() for key, text in values.items()}
