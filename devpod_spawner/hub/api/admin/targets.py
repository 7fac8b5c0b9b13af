"""What every admin action shares: the caller's rights, finding its target within them, and telling of it."""

from dataclasses import dataclass
from typing import Any

from jupyterhub import orm
from jupyterhub.scopes import Scope

from devpod_spawner.core import names
from devpod_spawner.core.admin.rights import Reach, Rights
from devpod_spawner.core.admin.table import pod_id
from devpod_spawner.core.api.results import Waiting
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.storage.choice import SCRATCH
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.api.base import Call
from devpod_spawner.hub.auth.scopes import MANAGE, OFFBOARD, OVERRULE, SEE
from devpod_spawner.hub.pods.servers import Servers
from devpod_spawner.store.jobs import ACTIVE
from devpod_spawner.store.models import Job


@dataclass(frozen=True)
class Target:
    """Someone's pod or job, which the caller may manage."""

    call: Call
    rights: Rights
    person: Person
    kind: str
    name: str

    @property
    def id(self) -> str:
        return pod_id(self.person, self.name) if self.kind == "pod" else self.name

    def allocation(self) -> Allocation:
        wanted = (self.kind, self.person.owner, self.name)
        for each in self.call.control.cluster.allocations().values():
            if (each.kind, each.owner, each.name) == wanted and not each.stopping:
                return each
        if self.kind == "pod":
            raise Refusal("pod_stopped", f"The pod {self.id} is not running.")
        raise Refusal("job_not_running", f"The job {self.id} is not running. Of a sweep, name one trial.")

    async def report(self, action: str, phrase: str, reason: str | None, detail: str | None = None) -> None:
        """Record the action and tell the user. `phrase` is such as "stopped {}", with braces for "your pod NAME"."""
        control, actor = self.call.control, self.rights.actor
        told = f"{actor} {phrase.format(f'your {self.kind} {self.name}')}"
        await control.audit.record(actor, action, self.person, self.id, reason or "", detail)
        await control.notices.send(
            self.person.owner, "admin", because(told, reason), **{self.kind: self.name}
        )
        await control.panel.forget()


def because(sentence: str, reason: str | None) -> str:
    return f"{sentence}: {reason}" if reason else f"{sentence}."


def as_the_hub_has_them(user: Any, name: str) -> Person:
    """A person to check rights with, so that those out of reach and those who do not exist look alike."""
    return Person("", name, frozenset(group.name for group in user.groups) if user else frozenset())


def no_such_user(name: str) -> Refusal:
    return Refusal("no_such_user", f"There is no user {quoted(name)}.")


async def users_pod(call: Call, user_name: str, name: str) -> tuple[Target, Servers]:
    rights, user = rights_of(call), call.find_user(user_name)
    rights.check_manage(as_the_hub_has_them(user, user_name))
    if not user:
        raise no_such_user(user_name)
    servers = await Servers.of(call.plugin, user)
    known = {names.DEFAULT_POD, *filter(None, user.orm_spawners)}
    await call.control.queue.first_plan()
    known |= {each.name or "" for each in waiting_pods(call, servers.person)}
    if name not in known:
        raise Refusal("no_such_pod", f"{user.name} has no pod {quoted(name)}.{suggestion(name, known)}")
    return Target(call, rights, servers.person, "pod", name), servers


def waiting_pods(call: Call, person: Person) -> list[Waiting]:
    return [each for _, each in call.control.queue.items(person.owner) if each.kind == "pod"]


async def anyones_job(call: Call, job_id: str) -> Job:
    try:
        return await call.control.jobs.row(job_id)
    except Refusal as refusal:
        if refusal.reason != "no_such_job":
            raise
        raise Refusal("no_such_job", f"There is no job {quoted(job_id)}.") from None


async def users_job(call: Call, job_id: str, *, or_ended: bool = False) -> Target:
    job = await anyones_job(call, job_id)
    target = await owners_work(call, job.owner_id, "job", job_id)
    if job.state not in ACTIVE and not or_ended:
        raise Refusal("job_not_running", f"The job {job_id} has ended: it is {job.state}.")
    return target


async def owner_as_the_hub_has_them(call: Call, owner: str) -> Person:
    # Not from the directory, whose groups may be a few seconds old.
    user_name = (await call.control.people.present(call.plugin.hub_users)).get(owner)
    return as_the_hub_has_them(user_name and call.find_user(user_name), user_name or "")


async def owners_work(call: Call, owner: str, kind: str, name: str) -> Target:
    rights = rights_of(call)
    rights.check_manage(await owner_as_the_hub_has_them(call, owner))
    return Target(call, rights, await call.control.context.directory.person(owner), kind, name)


async def stop_pod(target: Target, servers: Servers, reason: str | None, *, if_waiting: bool = False) -> bool:
    """Stop the pod or cancel its wait, and return whether there was anything to stop."""
    server, message = names.server_of_pod(target.name), because(f"{target.rights.actor} stopped it", reason)
    waited = await servers.cancel_wait(server, "stopped_by_admin", message, must_wait=if_waiting)
    if not (waited or servers.active(server)):
        return False
    loss = ", whose scratch workspace is gone" if servers.workspace_of(server) == SCRATCH else ""
    await servers.stop(server, "stopped_by_admin", message)
    await target.report("stop", "stopped {}" + loss, reason, "It was waiting." if waited else None)
    return True


async def stop_job(target: Target, reason: str | None) -> None:
    await target.call.control.jobs.cancel(
        [target.name], because(f"{target.rights.actor} cancelled it", reason)
    )
    await target.report("stop", "cancelled {}", reason)


def reach_of(call: Call, scope: str) -> Reach:
    filters = call.parsed_scopes.get(scope, {})
    if filters is Scope.ALL:
        return Reach(everyone=True)
    return Reach(users=frozenset(filters.get("user", ())), groups=frozenset(filters.get("group", ())))


def rights_of(call: Call) -> Rights:
    caller, admins = call.current_user, _hub_admins(call)
    is_user = caller.kind == "user"
    return Rights(
        # A service may have a user's name.
        actor=caller.name if is_user else f"the service {caller.name}",
        see=reach_of(call, SEE),
        manage=reach_of(call, MANAGE),
        offboard=reach_of(call, OFFBOARD),
        overrules=call.has_scope(OVERRULE),
        protected=frozenset() if caller.admin or (is_user and caller.name in admins) else admins,
    )


def actor_of_whole_hub(call: Call) -> str:
    """The caller's name for the audit log, if they may make a change that bears on everyone."""
    rights = rights_of(call)
    rights.check_whole_hub()
    return rights.actor


def _hub_admins(call: Call) -> frozenset[str]:
    """The admins' names. The role can come with a group too, which leaves the user's own flag unset."""
    is_admin, names = orm.Role.name == "admin", call.db.query(orm.User.name)
    found = names.filter(orm.User.admin).union(
        names.join(orm.User.roles).filter(is_admin),
        names.join(orm.User.groups).join(orm.Group.roles).filter(is_admin),
    )
    return frozenset(name for (name,) in found)
