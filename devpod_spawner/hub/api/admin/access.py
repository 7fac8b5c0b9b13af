"""Who is kept out of the hub: blocking and unblocking a user, and undoing a deletion."""

from jupyterhub.utils import maybe_future

from devpod_spawner.control.context import now
from devpod_spawner.core.admin.rights import Rights
from devpod_spawner.core.api.requests.admin import Act
from devpod_spawner.core.api.results.admin import BlockedUser
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.users.access import AccessRecord, Block, access_problem
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.api.admin.rights import reach_of, rights_of
from devpod_spawner.hub.api.admin.targets import as_the_hub_has_them, no_such_user
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.restored_users import make_hub_user
from devpod_spawner.hub.auth.scopes import OFFBOARD, SEE
from devpod_spawner.hub.running_hub import hub_user_key


@endpoint("GET admin/blocked", {200: list[BlockedUser]}, access="admin")
async def list_blocked(call: Call) -> list[BlockedUser]:
    """Those who are blocked, have left, must sign in again, or were deleted in the last 30 days."""
    see, at = reach_of(call, SEE), now()
    problems = {owner: access_problem(record, at) for owner, record in call.control.access.records.items()}
    found = {owner: problem for owner, problem in problems.items() if problem}
    people = await call.control.context.directory.everyone(found)
    listed = [
        BlockedUser(user=people[owner].name, **problem._asdict())
        for owner, problem in found.items()
        if see.covers(people[owner])
    ]
    return sorted(listed, key=lambda each: each.since, reverse=True)


@endpoint("POST admin/users/{user_name}/block", {204: None}, access="admin", body=Act)
async def block_user(call: Call, request: Act, user_name: str) -> None:
    """Refuse a user's sign-ins, tokens and keys, and hold their waiting work. What runs goes on."""
    rights = rights_of(call)
    person = await _person_named(call, rights, user_name)
    await set_block(call, rights, person, request.reason, active=True)
    await _report(call, rights, person, "block", request.reason)


@endpoint("POST admin/users/{user_name}/unblock", {204: None}, access="admin", body=Act)
async def unblock_user(call: Call, request: Act, user_name: str) -> None:
    """Lift a block or an offboarding. The user still needs to be someone whom the hub admits."""
    rights, access = rights_of(call), call.control.access
    person = await _person_named(call, rights, user_name)
    # The block of a deleted user also keeps out a new user of that name.
    namesakes = {person.owner, *(each.id for each in await call.control.people.named(user_name))}
    blocks = {owner: block for owner in namesakes if (block := access.record(owner).block) and block.active}
    if not blocks:
        bar = access.bar(person.owner)
        raise Refusal("conflict", f"No admin has blocked {user_name}. {bar.message if bar else ''}".strip())
    for owner, block in blocks.items():
        rights.check_lifting(block.by)
        await set_block(call, rights, Person(owner, user_name), request.reason, active=False)
    await _report(call, rights, person, "unblock", request.reason)


@endpoint("POST admin/users/{user_name}/undelete", {204: None}, access="admin", body=Act)
async def undelete_user(call: Call, request: Act, user_name: str) -> None:
    """Bring back the user of this name who was deleted last: their disks, and for 30 days their keys and secrets."""
    control, rights = call.control, rights_of(call)
    if not call.has_scope(OFFBOARD):
        raise Refusal("forbidden", "Undoing a deletion takes the right to delete any user.")
    records = {each.id: control.access.record(each.id) for each in await control.people.named(user_name)}
    deleted = {
        owner: each.deletion.at for owner, each in records.items() if each.deletion and each.is_deleted
    }
    if not deleted:
        raise Refusal("no_such_user", f"No user {quoted(user_name)} is known to have been deleted.")
    if call.find_user(user_name):
        raise Refusal(
            "conflict",
            f"The name {user_name} is in use again. Rename that user on the hub's Admin page first.",
        )
    owner, user = max(deleted, key=deleted.__getitem__), make_hub_user(call.plugin.app, user_name)
    await control.people.give_back(owner, hub_user_key(user), user_name)
    await maybe_future(call.authenticator.add_user(user))
    await control.audit.record(rights.actor, "undelete", Person(owner, user_name), None, request.reason)


async def set_block(call: Call, rights: Rights, person: Person, reason: str, *, active: bool) -> None:
    block = Block(at=now(), active=active, by=rights.actor, reason=reason)
    await call.control.access.note(person.owner, AccessRecord(block=block))


async def _person_named(call: Call, rights: Rights, name: str) -> Person:
    """Find a user, also a deleted one, since a GitHub account can sign in after its deletion."""
    user = call.find_user(name)
    rights.check_offboard(as_the_hub_has_them(user, name))
    if user:
        return await call.plugin.person(user)
    if earlier := await call.control.people.named(name):
        return Person(max(earlier, key=lambda owner: owner.github_id or 0).id, name)
    raise no_such_user(name)


async def _report(call: Call, rights: Rights, person: Person, action: str, reason: str) -> None:
    await call.control.audit.record(rights.actor, action, person, None, reason)
    await call.control.notices.send(person.owner, "admin", f"{rights.actor} {action}ed you: {reason}")
    await call.control.panel.forget()
