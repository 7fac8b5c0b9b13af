"""Ending everything that a user has on the hub, except their account and their disks."""

from typing import Any, NamedTuple

from jupyterhub.utils import new_token

from devpod_spawner.control.admin.offboarding import REASON
from devpod_spawner.core.api.requests.admin import Act
from devpod_spawner.core.api.results.admin import Offboarded
from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub.api.admin.access import set_block
from devpod_spawner.hub.api.admin.rights import rights_of
from devpod_spawner.hub.api.admin.targets import as_the_hub_has_them, no_such_user
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.revocations import credentials_of
from devpod_spawner.hub.pods.servers import Servers
from devpod_spawner.hub.running_hub import hub_user_key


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
    await set_block(call, rights, person, request.reason, active=True)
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
    return _Ended(keys, waiting + len(active), jobs, already_stopping)
