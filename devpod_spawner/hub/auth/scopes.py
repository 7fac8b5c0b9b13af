"""Our scopes, and who holds them."""

from collections.abc import Iterable
from typing import Any

from jupyterhub.utils import maybe_future
from traitlets.config import Config

from devpod_spawner.hub.config.operator_config import setting, spawner_setting
from devpod_spawner.hub.settings import SettingsError

WORK = "custom:devpod:work"
KEYS = "custom:devpod:keys"
CLI_SCOPES = [f"{WORK}!user", f"{KEYS}!user"]
# Guests hold these for a server, through JupyterHub's shares.
SHARED_PORT, SHARED_JUPYTERLAB = "custom:devpod:shared-port", "custom:devpod:shared-jupyterlab"

SEE, MANAGE, OVERRULE, OFFBOARD = "read:servers", "delete:servers", "admin:servers", "delete:users"
_ADMIN_SCOPES = ("admin-ui", SEE, MANAGE, OVERRULE, OFFBOARD)

_DEFINITIONS = {
    WORK: {"description": "Start, stop and read your dev pods and jobs."},
    KEYS: {"description": "Add and remove your SSH keys, and share your pods."},
    SHARED_PORT: {"description": "Open the ports of a dev pod that were shared with you."},
    SHARED_JUPYTERLAB: {"description": "Open a JupyterLab that was shared with you."},
}
_SERVER_ROLE = ["users:activity!user", "access:servers!server"]
# With any of these, code in a pod could add a key, make itself a token that can, or act as an admin.
_TOO_MUCH_FOR_A_POD = ("inherit", "all", "self", "tokens", "admin-ui", "admin:users", KEYS)


def admin_scopes_among(held: Iterable[str]) -> list[str]:
    """The held scopes that the admin routes look at, with their filters."""
    return sorted(scope for scope in held if scope.partition("!")[0] in _ADMIN_SCOPES)


def grant_scopes(config: Config) -> None:
    hub = config.JupyterHub
    hub.custom_scopes = {**setting(config, "JupyterHub", "custom_scopes", {}), **_DEFINITIONS}

    loaded = setting(config, "JupyterHub", "load_roles", [])
    roles = (
        [{"name": name, **role} for name, role in loaded.items()]
        if isinstance(loaded, dict)
        else list(loaded)
    )
    user_role = next((role for role in roles if role["name"] == "user"), {"name": "user"})
    user_scopes = [
        *user_role.get("scopes", ["self"]),
        *setting(config, "JupyterHub", "extra_user_scopes", []),
    ]
    others = [role for role in roles if role is not user_role]
    hub.load_roles = [*others, user_role | {"scopes": list(dict.fromkeys([*user_scopes, *CLI_SCOPES]))}]

    server_role = next((role for role in roles if role["name"] == "server"), {}).get("scopes", _SERVER_ROLE)
    given = spawner_setting(config, "server_token_scopes", [])
    if callable(given):

        async def for_this_pod(spawner: Any) -> list[str]:
            return _pod_scopes(await maybe_future(given(spawner)) or server_role)

        config.DevPodSpawner.server_token_scopes = for_this_pod
    else:
        config.DevPodSpawner.server_token_scopes = _pod_scopes(given or server_role)


def _pod_scopes(operators: Iterable[str]) -> list[str]:
    for scope in operators:
        if scope.partition("!")[0] in _TOO_MUCH_FOR_A_POD:
            raise SettingsError(
                f"Spawner.server_token_scopes (or the server role) has {scope}, so any code in a pod could act "
                "as its owner at the keyboard. List narrower scopes."
            )
    return list(dict.fromkeys([*operators, f"{WORK}!user"]))
