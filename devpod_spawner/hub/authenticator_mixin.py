"""What we add to the hub's authenticator, whichever that is."""

import asyncio
from contextlib import suppress
from typing import Any

from jupyterhub.auth import Authenticator
from jupyterhub.utils import maybe_future
from oauthenticator.oauth2 import OAuthenticator

from devpod_spawner.control.services import Services
from devpod_spawner.core.errors import Refusal, StillStopping
from devpod_spawner.hub.auth.revocations import credentials_of
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.plugin import plugin_of
from devpod_spawner.hub.upstream.refused_spawns import refuse_spawn

_STOP_SECONDS = 50


class AuthenticatorMixin(Authenticator):
    """Comes before the operator's `authenticator_class`, and holds every way into the hub to each user's access."""

    async def get_authenticated_user(self, handler: Any, data: Any) -> Any:
        if model := await maybe_future(super().get_authenticated_user(handler, data)):
            await plugin_of(self.config).checks.check_sign_in(model["name"])
        return model

    async def refresh_user(self, user: Any, handler: Any = None) -> Any:
        checks = plugin_of(self.config).checks
        if not await checks.admits(user, handler):
            return False
        answer = (
            await maybe_future(super().refresh_user(user, handler)) if checks.operator_refreshes else True
        )
        return await still_allowed(self, user.name, answer) and answer

    async def pre_spawn_start(self, user: Any, spawner: Any) -> None:
        plugin = plugin_of(self.config)
        with suppress(Refusal):  # the start itself reports an outage
            if bar := plugin.services.access.bar(await plugin.owner_of(user)):
                raise refuse_spawn(
                    user.name, Refusal("forbidden", f"{user.name} cannot start work. {bar.message}")
                )
        await maybe_future(super().pre_spawn_start(user, spawner))

    async def delete_user(self, user: Any) -> None:
        """End the user's work and revoke their credentials. This call is the one proof of a deletion."""
        plugin = plugin_of(self.config)
        try:
            await _stop_pods(user, plugin.services)
            person = await plugin.person(user)
            await plugin.services.people.delete(person.owner, credentials_of(user))
            plugin.checks.revocations.enforce()
        except Refusal as refusal:
            raise RefusalError(refusal) from None
        await plugin.services.audit.record("the hub", "delete", person, None, "The user was deleted.")
        await maybe_future(super().delete_user(user))


async def still_allowed(authenticator: Any, name: str, refreshed: Any) -> bool:
    """Whether a refreshed user could still sign in. An OAuthenticator reads their groups again, but does not ask."""
    is_whole = isinstance(authenticator, OAuthenticator) and not authenticator.refresh_user_hook
    if not (is_whole and isinstance(refreshed, dict)) or authenticator.allow_all:
        return True
    return bool(await maybe_future(authenticator.check_allowed(name, {"admin": None} | refreshed)))


async def _stop_pods(user: Any, services: Services) -> None:
    """Stop all the user's pods. The hub stops only a running main server, and fails on any other that is active."""
    for _ in range(_STOP_SECONDS * 10):
        active = [spawner for spawner in user.spawners.values() if spawner.active]
        if not active:
            return
        for spawner in active:
            spawner.start_cancelled = True
            if pod := spawner.cached_pod:
                await services.pods.stop(pod, "stopped_by_admin", "Its owner was being deleted.")
        await asyncio.sleep(0.1)
    raise StillStopping(f"The pods of {user.name} are still stopping. Try again in a moment.")
