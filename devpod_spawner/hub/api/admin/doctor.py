"""An admin's checks of the cluster. They are POSTs because they call Kubernetes, which no read does."""

import asyncio
from contextlib import suppress

from jupyterhub import orm
from jupyterhub.user import User
from tornado.iostream import StreamClosedError
from tornado.web import HTTPError

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import ProbeRecord, RunProbes
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj
from devpod_spawner.hub.api.admin.doctor_facts import hub_facts
from devpod_spawner.hub.api.admin.targets import reach_of
from devpod_spawner.hub.api.base import Call, Lines, endpoint
from devpod_spawner.hub.auth.scopes import OVERRULE, SEE
from devpod_spawner.hub.pods.base_pod import build_base_pod
from devpod_spawner.hub.upstream.private import dry_run_spawner

_HEARTBEAT_SECONDS = 10


@endpoint("POST admin/doctor", {200: list[Finding]}, access="admin")
async def examine_cluster(call: Call) -> list[Finding]:
    """Check the cluster and the hub's settings. It changes nothing, and needs `read:servers` over everyone."""
    if not reach_of(call, SEE).everyone:
        raise Refusal("forbidden", "This takes a role over the whole hub. Ask one of its administrators.")
    hub, base = await asyncio.gather(hub_facts(call.plugin.app, call.request), _operators_pod(call))
    return await call.control.doctor.examine(hub, base)


@endpoint("POST admin/doctor/probes", {200: Lines(ProbeRecord)}, access="admin", body=RunProbes)
async def run_probes(call: Call, request: RunProbes) -> None:
    """Run probe pods, and send each finding as it comes. It needs `admin:servers` over everyone."""
    if not reach_of(call, OVERRULE).everyone:
        raise Refusal(
            "forbidden", f"Probes take the scope {OVERRULE}. Ask an administrator of the whole hub."
        )
    base = await _operators_pod(call)
    spec = {} if isinstance(base, Refusal) else base["spec"]
    with suppress(StreamClosedError):
        async with call.control.doctor.probes.running(spec, **request.model_dump()) as probes:
            call.set_header("Content-Type", "application/x-ndjson")
            call.set_header("X-Accel-Buffering", "no")
            await _report(call, probes)
        await _send(call, ProbeRecord(end=True))


async def _report(call: Call, probes: list[asyncio.Task[Finding]]) -> None:
    left = asyncio.create_task(call.client_left.wait())
    try:
        for probe in probes:
            while not probe.done():
                await _send(call, ProbeRecord())
                await asyncio.wait(
                    [probe, left], timeout=_HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if left.done():
                    raise StreamClosedError
            await _send(call, ProbeRecord(finding=probe.result()))
    finally:
        left.cancel()


async def _send(call: Call, record: ProbeRecord) -> None:
    call.write(record.model_dump_json(exclude_unset=True) + "\n")
    await call.flush()


async def _operators_pod(call: Call) -> Obj | Refusal:
    """The pod that KubeSpawner's settings and hooks make for the caller. A service borrows an admin's."""
    users = [call.current_user] if isinstance(call.current_user, User) else _admins(call)
    if not users:
        return Refusal("not_for_you", "The hub's hooks need a user, and it has no admin user yet.")
    try:
        spawner = await dry_run_spawner(users[0], "", {}, call)
        base: Obj = (await build_base_pod(spawner))[0].base
    except Refusal as why:
        return why
    except Exception as error:
        if isinstance(error, HTTPError) and error.status_code < 500:
            return Refusal("not_for_you", "The hub's hooks give you no pod.")
        # An operator's hook may raise anything, and its text may hold a secret.
        call.log.exception("The doctor could not describe a pod")
        return Refusal("bad_hub_settings", f"Making one raised {type(error).__name__}.")
    return base


def _admins(call: Call) -> list[User]:
    return [call.users[row] for row in call.db.query(orm.User).filter(orm.User.admin).limit(1)]
