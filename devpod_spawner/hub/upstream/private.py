"""Private methods and state of JupyterHub, KubeSpawner and OAuthenticator, each behind one function."""

import asyncio
import json
from types import SimpleNamespace
from typing import Any

from jupyterhub import orm
from jupyterhub.handlers.base import BaseHandler
from jupyterhub.utils import maybe_future
from tornado.httputil import HTTPServerRequest, RequestStartLine

from devpod_spawner.core.objects import Obj


async def wait_until_started(app: Any) -> None:
    """Wait until the hub serves and has checked its routes. It has no start hook."""
    await asyncio.shield(app._start_future)


def forget_refresh(user: Any) -> None:
    """Have the hub ask its authenticator about this user at their next request, not minutes later."""
    user._auth_refreshed = None


def take_error_message(handler: Any) -> str:
    """Take back the message that `APIHandler.write_error` has just written. It offers no other format."""
    return str(json.loads(handler._write_buffer.pop())["message"])


def get_or_create_spawner(user: Any, server: str, *, replace_failed: bool = False) -> Any:
    """Return a server's spawner. JupyterHub 5 and 6 create a server by different methods."""
    if hasattr(user, "get_or_create_spawner"):
        user.get_or_create_spawner(server, server, replace_failed=replace_failed)
    else:
        user.get_spawner(server, replace_failed=replace_failed)
    # Not what those return: JupyterHub 6 does not keep the spawner that it replaces a failed one with.
    return user.spawners[server]


def spawn_future(spawner: Any) -> asyncio.Future[None] | None:
    """The hub's own start of this server. `Spawner.pending` says "stop" while it clears up after a failure."""
    future: asyncio.Future[None] | None = spawner._spawn_future
    return future


def spawn_error(spawner: Any) -> BaseException | None:
    """What ended the server's last start. The hub shows only its text, and only on its own pages."""
    return spawner._failed or None


async def dry_run_spawner(user: Any, server: str, user_options: dict[str, Any], handler: Any) -> Any:
    """A spawner that starts nothing, prepared by the operator's hooks. `User.spawn` has no dry run."""
    spawner = user._new_spawner("", orm_spawner=orm.Spawner(name=server), user_options=user_options)
    spawner.clear_state()
    spawner.handler = handler
    await maybe_future(user.authenticator.pre_spawn_start(user, spawner))
    await spawner.run_auth_state_hook(await user.get_auth_state())
    await spawner.apply_group_overrides()
    await spawner._run_apply_user_options(user_options)
    await maybe_future(spawner.run_pre_spawn_hook())
    return spawner


class QueuedStartHandler(BaseHandler):
    """Stands for a user's own request to spawn. The hub's limits and the operator's hooks need a handler."""

    def __init__(self, app: Any, user: Any, waiting_id: str) -> None:
        nobody: Any = SimpleNamespace(set_close_callback=lambda _: None)
        line = RequestStartLine("POST", f"{app.hub_prefix}spawn", "HTTP/1.0")
        super().__init__(app.tornado_application, HTTPServerRequest(start_line=line, connection=nobody))
        self._jupyterhub_user, self.waiting_id = user, waiting_id


def expand_template(spawner: Any, template: str, **options: str) -> str:
    """Fill in `{username}` and its like. Homes are found only under exactly KubeSpawner's names."""
    return str(spawner._expand_user_properties(template, **options))


def with_profile_defaults(spawner: Any, profiles: Any) -> list[Any]:
    """A copy of the profiles, with the slugs and defaults that KubeSpawner gives them only during a start."""
    return list(spawner._get_initialized_profile_list(profiles) or [])


def render_profile_form(spawner: Any, profiles: list[Any]) -> str:
    """KubeSpawner's form for these profiles. It is public only as the `options_form` that the picker replaces."""
    return str(spawner._render_options_form(profiles))


def pod_url(spawner: Any, pod: Obj) -> str:
    """The address of a pod's Jupyter, by KubeSpawner's rules and the operator's `get_pod_url`."""
    return str(spawner._get_pod_url(pod))


async def auth_model_of(authenticator: Any, token: dict[str, Any]) -> dict[str, Any]:
    """What a sign-in with this token would give. The public `refresh_user` needs `enable_auth_state`."""
    return dict(await authenticator._token_to_auth_model(token))
