"""Making and growing the claims that users have in common. The hub never deletes one."""

from devpod_spawner.cluster.api import CLAIMS
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import name_of
from devpod_spawner.core.storage.shared_volumes import (
    SharedPlan,
    growth,
)


async def provide_shared(context: Context, plan: SharedPlan) -> None:
    cluster = context.cluster
    for volume in plan.volumes:
        if patch := growth(volume, cluster.storage_classes.items):
            try:
                await cluster.api.patch(CLAIMS, volume.claim, patch)
            except Refusal as refusal:  # the pod can do with the present size
                log.warning("%s cannot grow to %s: %s", volume.claim, volume.settings.size, refusal.message)
    if made := {name_of(await cluster.api.ensure(CLAIMS, claim)) for claim in plan.new_claims}:
        await cluster.until(lambda: made <= cluster.claims.items.keys(), CACHE_SYNC_SECONDS)
