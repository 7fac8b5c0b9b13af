"""Disks, their snapshots, and shared volumes."""

from devpod_spawner.control.storage.repository import DiskOwner
from devpod_spawner.core.api.requests.disks import (
    CloneDisk,
    ConfirmRemoval,
    CreateDisk,
    ResizeDisk,
    RestoreSnapshot,
    TakeSnapshot,
)
from devpod_spawner.core.api.results.disks import Disk, DiskSnapshot, SharedVolumeView, Storage
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.storage.shared_volumes import mount_paths, plan_shared, shared_view
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.config.homes import home_claim_names
from devpod_spawner.hub.config.operator_config import values_of


def _owner(call: Call) -> DiskOwner:
    return DiskOwner(call.servers.person, home_claim_names(call.current_user))


async def _base_pod(call: Call) -> Obj:
    """The base of a copy's pod, with the ids and the nodes that the operator's hooks give the user."""
    call.servers.check_may_start()
    base_pod, _ = await call.servers.base_pod_for_work("", None, call)
    return base_pod.base


@endpoint("GET disks", {200: list[Disk]})
async def list_disks(call: Call) -> list[Disk]:
    """The disks that your pods and jobs mount, and your named ones, with size and use."""
    return await call.control.storage.repository.disks(_owner(call))


@endpoint("POST disks", {201: Disk}, body=CreateDisk)
async def create_disk(call: Call, request: CreateDisk) -> Disk:
    """Make an empty named disk, which a pod or a job can take as its workspace."""
    call.servers.check_may_start()
    await call.control.storage.changes.create(_owner(call), request.name, request.size)
    return await read_disk(call, request.name)


@endpoint("GET disks/{name}", {200: Disk})
async def read_disk(call: Call, name: str) -> Disk:
    """One disk."""
    return await call.control.storage.repository.disk(_owner(call), name)


@endpoint("DELETE disks/{name}", {204: None}, query=ConfirmRemoval)
async def remove_disk(call: Call, request: ConfirmRemoval, name: str) -> None:
    """Delete, for good, a disk that nothing uses or waits for. Its snapshots stay."""
    await call.control.storage.changes.remove(_owner(call), name, request.confirm)


@endpoint("POST disks/{name}/resize", {200: Disk}, body=ResizeDisk)
async def resize_disk(call: Call, request: ResizeDisk, name: str) -> Disk:
    """Make a disk larger, in use or not. It has grown once `growing_to_bytes` is null."""
    call.servers.check_may_start()
    await call.control.storage.changes.resize(_owner(call), name, request.size)
    return await read_disk(call, name)


@endpoint("POST disks/{name}/snapshots", {202: DiskSnapshot}, body=TakeSnapshot)
async def take_snapshot(call: Call, request: TakeSnapshot, name: str) -> DiskSnapshot:
    """Begin a snapshot of a disk, in use or not. Read the snapshot to follow it."""
    taken = await call.control.storage.changes.snapshot(
        _owner(call), await _base_pod(call), name, request.name
    )
    return await read_disk_snapshot(call, taken)


@endpoint("POST disks/{name}/clone", {202: Disk}, body=CloneDisk)
async def clone_disk(call: Call, request: CloneDisk, name: str) -> Disk:
    """Begin a verified copy of a disk. The answer is the new disk; read it to follow the copy."""
    await call.control.storage.changes.clone(_owner(call), await _base_pod(call), name, request.name)
    return await read_disk(call, request.name)


@endpoint("GET disk-snapshots", {200: list[DiskSnapshot]})
async def list_disk_snapshots(call: Call) -> list[DiskSnapshot]:
    """The snapshots of your disks, newest first."""
    return await call.control.storage.repository.snapshots(_owner(call))


@endpoint("GET disk-snapshots/{name}", {200: DiskSnapshot})
async def read_disk_snapshot(call: Call, name: str) -> DiskSnapshot:
    """One snapshot."""
    return await call.control.storage.repository.snapshot(_owner(call), name)


@endpoint("DELETE disk-snapshots/{name}", {204: None}, query=ConfirmRemoval)
async def remove_disk_snapshot(call: Call, request: ConfirmRemoval, name: str) -> None:
    """Delete a snapshot for good, or cancel one that is being taken."""
    await call.control.storage.changes.remove_snapshot(_owner(call), name, request.confirm)


@endpoint("POST disk-snapshots/{name}/restore", {202: Disk}, body=RestoreSnapshot)
async def restore_disk_snapshot(call: Call, request: RestoreSnapshot, name: str) -> Disk:
    """Begin a restore. What the disk holds now is kept as a snapshot. Read the disk to follow it."""
    disk = await call.control.storage.changes.restore(_owner(call), await _base_pod(call), name, request.to)
    return await read_disk(call, disk)


@endpoint("GET storage", {200: Storage})
async def read_storage(call: Call) -> Storage:
    """How much storage you have, and may have."""
    repository = call.control.storage.repository
    return await repository.storage(await repository.inventory(_owner(call)))


@endpoint("GET shared-volumes", {200: list[SharedVolumeView]})
async def list_shared_volumes(call: Call) -> list[SharedVolumeView]:
    """The volume that all can read and those of your groups, and where you can write in each."""
    cluster, person = call.control.cluster, call.servers.person
    await cluster.current()
    mounted = mount_paths(values_of(call.current_user.spawner.volume_mounts))
    volumes = plan_shared(call.plugin.settings, person, cluster.claims.items, mounted)
    return [shared_view(volume, person) for volume in volumes]
