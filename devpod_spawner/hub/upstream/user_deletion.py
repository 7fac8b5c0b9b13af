"""Deleting a hub user is one step, whatever they have running."""

import asyncio
from typing import TYPE_CHECKING, Any

from jupyterhub.utils import maybe_future

from devpod_spawner.control.services import Services
from devpod_spawner.core.errors import Refusal, StillStopping
from devpod_spawner.hub.auth.revocations import credentials_of
from devpod_spawner.hub.errors import RefusalError

if TYPE_CHECKING:
    from devpod_spawner.hub.plugin import Plugin

_TIMEOUT_SECONDS = 50


def follow_user_deletions(plugin: "Plugin") -> None:
    """The hub tells its authenticator just before it deletes a user, which is the one proof of a deletion.

    The hub itself stops only a running main server, and fails on any other that is active.
    """
    authenticator, services = plugin.app.authenticator, plugin.services
    theirs = authenticator.delete_user

    async def delete_user(user: Any) -> None:
        try:
            await _stop_pods(user, services)
            person = await plugin.person(user)
            await services.people.delete(person.owner, credentials_of(user))
            plugin.checks.revocations.enforce()
        except Refusal as refusal:
            raise RefusalError(refusal) from None
        await services.audit.record("the hub", "delete", person, None, "The user was deleted.")
        await maybe_future(theirs(user))

    authenticator.delete_user = delete_user


async def _stop_pods(user: Any, services: Services) -> None:
    for _ in range(_TIMEOUT_SECONDS * 10):
        active = [spawner for spawner in user.spawners.values() if spawner.active]
        if not active:
            return
        for spawner in active:
            spawner.start_cancelled = True
            if pod := spawner.cached_pod:
                await services.pods.stop(pod, "stopped_by_admin", "Its owner was being deleted.")
        await asyncio.sleep(0.1)
    raise StillStopping(f"The pods of {user.name} are still stopping. Try again in a moment.")
