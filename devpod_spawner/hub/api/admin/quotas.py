"""Quotas on top of the settings. Changing one takes `admin:servers` over everyone."""

from collections.abc import Sequence

from jupyterhub import orm

from devpod_spawner.core.api.requests.operations import RemoveQuota, SetQuota
from devpod_spawner.core.api.results.operations import QuotaChange
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.queue.quota_changes import covers
from devpod_spawner.core.queue.quotas import describe_changes
from devpod_spawner.hub.api.admin.targets import actor_of_whole_hub, as_the_hub_has_them, reach_of
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.scopes import SEE


@endpoint("GET admin/quotas", {200: list[QuotaChange]}, access="admin")
async def list_quotas(call: Call) -> list[QuotaChange]:
    """The limits that admins have set on top of `DevPod.quotas`, for those whom your role covers."""
    see = reach_of(call, SEE)

    def is_seen(change: QuotaChange) -> bool:
        if see.everyone or not change.name:
            return True
        if change.scope == "user":
            return see.covers(as_the_hub_has_them(call.find_user(change.name), change.name))
        return change.name in see.groups

    return list(filter(is_seen, call.control.quotas.listed()))


@endpoint("POST admin/quotas", {200: list[QuotaChange]}, access="admin", body=SetQuota)
async def set_quota(call: Call, request: SetQuota) -> list[QuotaChange]:
    """Set limits at once, each in the place of the same one in the settings. Nothing that runs is stopped."""
    actor = actor_of_whole_hub(call)
    changes = await call.control.quotas.set(request, _subject(call, request), actor)
    await _report(call, actor, "quota_set", changes, request.reason, f"set {describe_changes(changes)}")
    return changes


@endpoint("DELETE admin/quotas", {200: list[QuotaChange]}, access="admin", query=RemoveQuota)
async def remove_quota(call: Call, request: RemoveQuota) -> list[QuotaChange]:
    """Remove limits that an admin has set, so that those in the settings hold again."""
    actor = actor_of_whole_hub(call)
    changes = await call.control.quotas.remove(request)
    await _report(call, actor, "quota_rm", changes, request.reason, f"removed {describe_changes(changes)}")
    return changes


def _subject(call: Call, request: SetQuota) -> str | None:
    """The name as the hub has it. One that nobody has would be a quota that silently binds nobody."""
    if (request.scope == "default") == bool(request.name):
        raise Refusal(
            "bad_request", "Name a user or a group, unless the quota is everyone's default.", "name"
        )
    if not request.name:
        return None
    kind, name = orm.User if request.scope == "user" else orm.Group, request.name
    known = {each for (each,) in call.db.query(kind.name)}
    if request.scope == "user" and name not in known:
        name = name.lower()
    if name not in known:
        what = kind.__name__.lower()
        message = (
            f"There is no {what} {quoted(name)}.{suggestion(name, known)} Add one on the hub's Admin page."
        )
        raise Refusal(f"no_such_{what}", message, "name")
    return name


async def _report(
    call: Call, actor: str, action: str, changes: Sequence[QuotaChange], reason: str, detail: str
) -> None:
    control, first = call.control, changes[0]
    user = call.find_user(first.name) if first.scope == "user" else None
    person = await call.plugin.person(user) if user else None
    await control.audit.record(
        actor, action, person, f"{first.scope} {first.name or ''}".strip(), reason, detail
    )
    whose = "your quota" if first.scope != "group" else f"the quota of the group {first.name}"
    # A change for everyone is better announced than sent to thousands.
    for each in (await control.context.directory.everyone()).values() if first.name else ():
        if covers(first, each):
            await control.notices.send(
                each.owner, "admin", f"{actor} changed {whose}, and {detail}: {reason}"
            )
