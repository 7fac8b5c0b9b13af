"""Who is kept out of the hub: blocking, unblocking and offboarding a user, and undoing a deletion."""

from typing import Any, NamedTuple

from jupyterhub.utils import maybe_future, new_token

from devpod_spawner.control.admin.actions import REASON
from devpod_spawner.control.context import now
from devpod_spawner.core.admin.rights import Rights
from devpod_spawner.core.api.requests.admin import Act
from devpod_spawner.core.api.results.admin import BlockedUser, Offboarded
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.users.access import AccessRecord, Block, access_problem
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.api.admin.targets import as_the_hub_has_them, no_such_user, reach_of, rights_of
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.restored_users import make_hub_user
from devpod_spawner.hub.auth.revocations import credentials_of
from devpod_spawner.hub.auth.scopes import OFFBOARD, SEE
from devpod_spawner.hub.pods.servers import Servers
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
    await _set_block(call, rights, person, request.reason, active=True)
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
        await _set_block(call, rights, Person(owner, user_name), request.reason, active=False)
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


async def _set_block(call: Call, rights: Rights, person: Person, reason: str, *, active: bool) -> None:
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


@endpoint("POST admin/users/{user_name}/offboard", {200: Offboarded}, access="admin", body=Act)
async def offboard_user(call: Call, request: Act, user_name: str) -> Offboarded:
    """Block a user, and end their tokens, keys, sessions, pods and jobs. Their disks stay. Safe to repeat."""
    control, rights, user = call.control, rights_of(call), call.find_user(user_name)
    rights.check_offboard(as_the_hub_has_them(user, user_name))
    if not user:
        raise no_such_user(user_name)
    servers = await Servers.of(call.plugin, user)
    person, message = servers.person, f"{rights.actor} offboarded you: {request.reason}"
    # First, so that nothing can be started behind the rest. It needs no Kubernetes.
    await _set_block(call, rights, person, request.reason, active=True)
    await control.access.note(person.owner, credentials_of(user))
    tokens = await _sign_out(call, user)
    try:
        done = await _end_work_and_keys(call, servers, message)
    except Refusal as refusal:
        await control.audit.record(
            rights.actor, "offboard", person, None, request.reason, f"Unfinished. {refusal}"
        )
        raise Refusal(
            refusal.reason,
            f"{user.name} is blocked and signed out, but their work may still run: offboard them again. {refusal}",
        ) from None
    detail = f"tokens: {tokens}, keys: {done.keys}, pods: {done.pods}, jobs: {done.jobs}"
    await control.audit.record(rights.actor, "offboard", person, None, request.reason, detail)
    await control.notices.send(person.owner, "admin", message)
    await control.panel.forget()
    notes = [
        f"{user.name} is blocked until an admin unblocks them.",
        "Their disks, secrets and history are kept. The secrets go 30 days after the user is deleted on the hub's "
        "Admin page.",
    ]
    if done.already_stopping:
        notes.append(
            f"Pods that were already stopping: {done.already_stopping}. They keep their grace period, and a "
            "session that is open in one lasts until it has gone."
        )
    return Offboarded(
        user=user.name, tokens=tokens, keys=done.keys, pods=done.pods, jobs=done.jobs, notes=notes
    )


async def _sign_out(call: Call, user: Any) -> int:
    row = user.orm_user
    tokens = list(row.api_tokens)
    # The codes would turn into tokens, or into other people's access.
    for each in (*tokens, *row.oauth_codes, *row.share_codes):
        call.db.delete(each)
    row.cookie_id = new_token()
    call.db.commit()
    call.control.logins.withdraw(hub_user_key(user))
    await user.save_auth_state(None)
    return len(tokens)


class _Ended(NamedTuple):
    keys: int
    pods: int
    jobs: int
    already_stopping: int


async def _end_work_and_keys(call: Call, servers: Servers, message: str) -> _Ended:
    offboarding, owner = call.control.offboarding, servers.person.owner
    try:
        waiting = await call.control.queue.cancel_pods(owner, REASON, message)
        active = [server for server in servers.user.spawners if servers.active(server)]
        already_stopping = await offboarding.cut_short(owner, message)
    finally:
        # These two hold with Kubernetes away.
        jobs = await offboarding.cancel_jobs(owner, message)
        keys = await offboarding.remove_keys(owner)
        await call.control.access.copy_soon()
    for server in active:  # some may have had no pod yet
        await servers.stop(server, REASON, message)
    await call.control.targets.remove_all(owner)
    return _Ended(keys, waiting + len(active), jobs, already_stopping)
