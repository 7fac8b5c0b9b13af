"""Bringing the hub's users into line with our owners, since its database may be an old backup, or new."""

from collections.abc import Sequence
from typing import Any

from jupyterhub import orm, roles
from jupyterhub.utils import maybe_future

from devpod_spawner.control.context import log
from devpod_spawner.core import names
from devpod_spawner.core.objects import labels_of
from devpod_spawner.hub.running_hub import RunningHub
from devpod_spawner.hub.upstream.private import get_or_create_spawner
from devpod_spawner.store import owners, pods


def make_hub_user(app: Any, name: str) -> Any:
    app.db.add(row := orm.User(name=name))
    roles.assign_default_roles(app.db, entity=row)
    app.db.commit()
    return app.users[row]


async def missing_owners(hub: RunningHub) -> list[owners.Listed]:
    """The owners whose hub user is gone, though nobody deleted it."""
    everyone, users = await hub.database.run(owners.everyone), hub.hub_users()
    return [
        owner
        for owner in everyone
        if owner.hub_user
        and owner.hub_user not in users
        and not hub.services.access.record(owner.id).is_deleted
    ]


async def take_back_users_with_work(hub: RunningHub, missing: Sequence[owners.Listed]) -> dict[str, str]:
    """Make hub users again for those with pods or waiting work, and return their names by owner.

    Anyone else finds their things when they next sign in.
    """
    services, app = hub.services, hub.app
    log.warning(
        "The hub's database lacks %d users who were never deleted. Nothing of theirs is ended or erased.",
        len(missing),
    )
    await services.cluster.current()
    await services.queue.records.load()
    at_work = {
        labels_of(pod).get(names.OWNER) for kind in ("pod", "job") for pod in services.cluster.pods(kind)
    }
    at_work |= {owner for owner, _ in [*services.queue.records.pods, *await services.jobs.active()]}
    taken_back = {}
    for owner in missing:
        if owner.id in at_work and owner.name not in app.authenticator.blocked_users:
            user = app.users.get(owner.name) or make_hub_user(app, owner.name)
            await take_back_named_pods(hub, user)
            taken_back[owner.id] = owner.name
    return taken_back


async def take_back_named_pods(hub: RunningHub, user: Any) -> None:
    """Make the hub's servers for a user's stopped and waiting pods, which are listed only if they have one."""
    owner, records = await hub.owner_of(user), hub.services.queue.records
    await records.load()
    servers = {*await hub.database.run(pods.of_owner, owner)}
    servers |= {server for theirs, server in records.pods if theirs == owner}
    for server in servers - user.orm_spawners.keys():
        get_or_create_spawner(user, server)


async def delete_again(hub: RunningHub) -> None:
    """Finish the deletions that a restored database, or a crash, has undone."""
    services, app = hub.services, hub.app
    everyone, users = await hub.database.run(owners.everyone), hub.hub_users()
    deleted = {owner.id: owner for owner in everyone if services.access.record(owner.id).is_deleted}
    await services.people.finish_deletions(deleted)
    for owner in deleted.values():
        if user := app.users.get(users.get(owner.hub_user or "", "")):
            log.warning("Deleting the user %s, who was deleted since this database's backup", user.name)
            await maybe_future(app.authenticator.delete_user(user))
            await user.delete_spawners()
            app.users.delete(user)
