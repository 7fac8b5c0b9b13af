"""Everyone's pods and jobs in one answer, and stopping them with no reason given."""

from typing import Any

from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.results import admin as admin_results
from devpod_spawner.hub.api.admin import targets
from devpod_spawner.hub.api.admin.disks import not_deleted
from devpod_spawner.hub.api.admin.targets import reach_of
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.scopes import OFFBOARD, SEE
from devpod_spawner.hub.pods.servers import Servers
from devpod_spawner.store.jobs import ACTIVE


@endpoint("GET admin/overview", {200: admin_results.Overview}, access="admin")
async def read_overview(call: Call) -> admin_results.Overview:
    """Everyone's active pods and jobs, and the disks of deleted users. `admin/work` gives pages instead."""
    pods, see = [], reach_of(call, SEE)
    users: list[Any] = sorted(call.users.values(), key=lambda user: user.name)
    for user in users:
        is_active = any(spawner.active for spawner in user.spawners.values())
        if is_active and see.covers(targets.as_the_hub_has_them(user, user.name)):
            servers = await Servers.of(call.plugin, user)
            pods += [servers.view_of(name, None) for name in sorted(user.spawners) if servers.active(name)]
    active = await call.control.jobs.active()
    people = await call.control.context.directory.everyone({owner for owner, _ in active})
    jobs = [job for owner, job in active if see.covers(people[owner])]
    left = call.control.disks.left_behind(await not_deleted(call)) if call.has_scope(OFFBOARD) else []
    return admin_results.Overview(pods=pods, jobs=jobs, left_disks=left)


@endpoint("DELETE admin/users/{user_name}/pods/{name}", {202: results.Pod}, access="admin")
async def stop_users_pod(call: Call, user_name: str, name: str) -> results.Pod:
    """Stop someone's dev pod. Their disks stay."""
    target, servers = await targets.users_pod(call, user_name, name)
    await targets.stop_pod(target, servers, None)
    return await servers.view(names.server_of_pod(name))


@endpoint("POST admin/jobs/{job_id}/cancel", {200: results.Job}, access="admin")
async def cancel_users_job(call: Call, job_id: str) -> results.Job:
    """Cancel someone's job."""
    target = await targets.users_job(call, job_id, or_ended=True)
    if (await call.control.jobs.row(job_id)).state in ACTIVE:
        await targets.stop_job(target, None)
    return await call.control.jobs.get(job_id)
