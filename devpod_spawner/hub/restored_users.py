"""Bringing the hub's users into line with our owners, since its database may be an old backup, or new."""

from typing import TYPE_CHECKING, Any

from jupyterhub import orm, roles
from jupyterhub.utils import maybe_future

from devpod_spawner.control.context import log
from devpod_spawner.core import names
from devpod_spawner.core.objects import labels_of
from devpod_spawner.store import owners

if TYPE_CHECKING:
    from devpod_spawner.hub.plugin import Plugin


def make_hub_user(app: Any, name: str) -> Any:
    app.db.add(row := orm.User(name=name))
    roles.assign_default_roles(app.db, entity=row)
    app.db.commit()
    return app.users[row]


async def take_back_users_with_work(plugin: "Plugin") -> dict[str, str]:
    """Pods and waiting work need a hub user. Anyone else finds their things when they next sign in.

    Returns the names of those taken back, by owner.
    """
    services, app, users = plugin.services, plugin.app, plugin.hub_users()
    missing = [
        owner
        for owner in await plugin.database.run(owners.everyone)
        if owner.hub_user and owner.hub_user not in users and not services.access.record(owner.id).is_deleted
    ]
    if not missing:
        return {}
    log.warning(
        "The hub's database lacks %d users who were never deleted. Nothing of theirs is ended or erased.",
        len(missing),
    )
    await services.cluster.current()
    await services.queue.records.load()
    at_work = {labels_of(pod).get(names.OWNER) for pod in services.cluster.pods("pod")}
    at_work |= {owner for owner, _ in [*services.queue.records.pods, *await services.jobs.active()]}
    taken_back = {}
    for owner in missing:
        if owner.id in at_work and owner.name not in app.authenticator.blocked_users:
            await plugin.person(app.users.get(owner.name) or make_hub_user(app, owner.name))
            taken_back[owner.id] = owner.name
    return taken_back


async def delete_again(plugin: "Plugin") -> None:
    """Finish the deletions that a restored database, or a crash, has undone."""
    services, app = plugin.services, plugin.app
    everyone, users = await plugin.database.run(owners.everyone), plugin.hub_users()
    deleted = {owner.id: owner for owner in everyone if services.access.record(owner.id).is_deleted}
    await services.people.cancel_jobs(deleted)
    for owner in deleted.values():
        if user := app.users.get(users.get(owner.hub_user or "", "")):
            log.warning("Deleting the user %s, who was deleted since this database's backup", user.name)
            await maybe_future(app.authenticator.delete_user(user))
            await user.delete_spawners()
            app.users.delete(user)
