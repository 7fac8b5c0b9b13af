"""The volumes that the caller has in common with others."""

from devpod_spawner.core.api.results.disks import SharedVolumeView
from devpod_spawner.core.storage.shared_volumes import mount_paths, plan_shared, shared_view
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.config.operator_config import values_of


@endpoint("GET shared-volumes", {200: list[SharedVolumeView]})
async def list_shared_volumes(call: Call) -> list[SharedVolumeView]:
    """The volume that all can read and those of your groups, and where you can write in each."""
    cluster, person = call.control.cluster, call.servers.person
    await cluster.current()
    mounted = mount_paths(values_of(call.current_user.spawner.volume_mounts))
    volumes = plan_shared(call.plugin.settings, person, cluster.claims.items, mounted)
    return [shared_view(volume, person) for volume in volumes]
