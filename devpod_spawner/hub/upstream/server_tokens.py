"""The tokens that the hub gives its servers. It makes them only inside `User.spawn`, and marks them only by a note."""

from typing import Any

from jupyterhub import orm, roles, scopes
from jupyterhub.utils import maybe_future, url_escape_path, url_path_join

_NOTE = "Server at "


def server_path(spawner: Any) -> str:
    return str(url_path_join(spawner.user.base_url, url_escape_path(spawner.name), "/"))


def is_server_token(token: Any) -> bool:
    return str(token.note).startswith(_NOTE)


def delete_server_tokens(spawner: Any) -> None:
    user, note = spawner.user, _NOTE + server_path(spawner)
    for token in [each for each in user.api_tokens if each.note == note]:
        user.db.delete(token)
    user.db.commit()


async def admit_server_token(app: Any, spawner: Any, token: str) -> None:
    """Make a running pod's token valid, as a start would, in place of that of any earlier pod of this name."""
    user, note = spawner.user, _NOTE + server_path(spawner)
    granted, allowed = await _token_scopes(app, spawner), await spawner._get_oauth_client_allowed_scopes()
    delete_server_tokens(spawner)
    user.new_api_token(token, note=note, scopes=granted)
    spawner.api_token = token
    spawner.orm_spawner.oauth_client = app.oauth_provider.add_client(
        spawner.oauth_client_id,
        token,
        url_path_join(user.url, url_escape_path(spawner.name), "oauth_callback"),
        allowed_scopes=allowed,
        description=note,
    )


async def _token_scopes(app: Any, spawner: Any) -> set[str]:
    user, given = spawner.user.orm_user, spawner.server_token_scopes
    given = await maybe_future(given(spawner)) if callable(given) else given
    wanted = {
        f"{scope}={user.name}/{spawner.name}" if scope.endswith("!server") else scope
        for scope in given or orm.Role.find(app.db, "server").scopes
    }
    wanted.add("users:activity!user")
    held = {*roles.roles_to_scopes(roles.get_roles_for(user)), "inherit"}
    hubs_client = app.db.query(orm.OAuthClient).filter_by(identifier="jupyterhub").one()
    return set(scopes._resolve_requested_scopes(wanted, held, user, hubs_client, app.db)[0])
