"""Everyone's disks: listing them, giving one to another user, and removing those that deleted users left."""

from devpod_spawner.control.storage.repository import DiskOwner
from devpod_spawner.core.api.requests.admin import RemoveDisk
from devpod_spawner.core.api.requests.admin_disks import GiveDisk, ListDisks
from devpod_spawner.core.api.results.admin_disks import GivenDisk, UsersDisk
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.hub.api.admin.targets import no_such_user, rights_of
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.scopes import OFFBOARD
from devpod_spawner.hub.config.homes import home_claim_names


async def not_deleted(call: Call) -> set[str]:
    return await call.control.people.not_deleted(call.plugin.hub_users)


@endpoint("GET admin/disks", {200: list[UsersDisk]}, access="admin", query=ListDisks)
async def list_users_disks(call: Call, wanted: ListDisks) -> list[UsersDisk]:
    """Users' disks and snapshots. Those of deleted users take the right to delete any user."""
    return await call.control.all_disks.listed(wanted, rights_of(call), await not_deleted(call))


@endpoint("POST admin/disks/{claim}/give", {200: GivenDisk}, access="admin", body=GiveDisk)
async def give_disk(call: Call, request: GiveDisk, claim: str) -> GivenDisk:
    """Make a disk that nothing uses another user's, whatever their quota. Both are told. Its snapshots stay behind."""
    control, rights = call.control, rights_of(call)
    rights.check_handover()  # before any answer tells who or what exists
    with about("user"):
        if not (user := call.find_user(request.user)):
            raise no_such_user(request.user)
    giver, receiver = await control.all_disks.owner_of(claim), await call.plugin.person(user)
    rights.check_handover(giver, receiver)
    given = await control.all_disks.give(claim, giver, DiskOwner(receiver, home_claim_names(user)), request)
    what = f"a disk of {giver.name} ({claim}) to {receiver.name}, as {given.disk}"
    what += f", and renamed the disk that had that name to {given.set_aside_as}" if given.set_aside_as else ""
    for person in {each.owner: each for each in (giver, receiver)}.values():
        await control.audit.record(rights.actor, "give_disk", person, claim, request.reason, what)
        await control.notices.send(person.owner, "admin", f"{rights.actor} gave {what}: {request.reason}")
    return given


@endpoint("DELETE admin/disks/{claim}", {204: None}, access="admin", query=RemoveDisk)
async def remove_left_disk(call: Call, request: RemoveDisk, claim: str) -> None:
    """Delete, for good, a disk whose user was deleted."""
    if not call.has_scope(OFFBOARD):
        raise Refusal("forbidden", "Removing a disk takes the right to delete any user.")
    actor = rights_of(call).actor
    await call.control.disks.remove_left(claim, await not_deleted(call), actor)
    await call.control.audit.record(actor, "remove_disk", None, claim, request.reason or "")
