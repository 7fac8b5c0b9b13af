"""The caller: who they are, their keys and secrets, and signing the CLI in and out."""

from datetime import UTC, timedelta

from jupyterhub.scopes import get_scopes_for
from jupyterhub.utils import url_path_join

import devpod_spawner
from devpod_spawner.control.context import now
from devpod_spawner.control.users.logins import ADMIN_TOKEN_LIFE, LOGIN_LIFE
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import AddKey, BeginLogin, FinishLogin, SetRegistry, SetVariable
from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.scopes import CLI_SCOPES, admin_scopes_among


@endpoint("GET me", {200: results.Me})
async def read_me(call: Call) -> results.Me:
    """Who you are."""
    person, token = call.servers.person, call.get_token()
    return results.Me(
        name=person.name,
        admin=call.current_user.admin,
        groups=sorted(person.groups),
        token_expires_at=token.expires_at.replace(tzinfo=UTC) if token and token.expires_at else None,
        version=devpod_spawner.__version__,
    )


@endpoint("GET ssh", {200: results.SshAccess})
async def read_ssh_access(call: Call) -> results.SshAccess:
    """The login name and the host key of your pods."""
    return await call.control.ssh.access(call.owner)


@endpoint("GET keys", {200: list[results.Key]})
async def list_keys(call: Call) -> list[results.Key]:
    """Your public SSH keys: those added here, and those of your GitHub account."""
    return await call.control.ssh.keys(call.owner)


@endpoint("POST keys", {201: results.Key}, access="keys", body=AddKey)
async def add_key(call: Call, request: AddKey) -> results.Key:
    """Add a public key. One that you have already is returned as it is."""
    key = await call.control.ssh.add_key(call.owner, request)
    await call.control.access.copy_soon()
    return key


@endpoint("DELETE keys/{key_id}", {204: None}, access="keys")
async def remove_key(call: Call, key_id: str) -> None:
    """Remove a key that was added here."""
    await call.control.ssh.remove_key(call.owner, key_id)
    await call.control.access.copy_soon()


@endpoint("POST login", {200: results.LoginCode}, access="anyone", body=BeginLogin)
async def begin_login(call: Call, request: BeginLogin) -> results.LoginCode:
    """Get a code for the user to approve in a browser."""
    login = call.control.logins.begin(request.device, call.request.remote_ip, now(), admin=request.admin)
    return results.LoginCode(
        device_code=login.device_code,
        user_code=login.user_code,
        verification_url=url_path_join(call.hub.base_url, "devpod/login"),
        interval=1,
        expires_in=int(LOGIN_LIFE.total_seconds()),
    )


@endpoint("POST login/token", {200: results.LoginResult}, access="anyone", body=FinishLogin)
async def finish_login(call: Call, request: FinishLogin) -> results.LoginResult:
    """Ask whether the code is approved. The token is given once."""
    login = call.control.logins.collect(request.device_code, now())
    if login is None:
        return results.LoginResult(state="pending")
    user = call.find_user(call.plugin.hub_users().get(login.approved_by or "", ""))
    if user is None:
        raise Refusal("login_denied", "The user who approved this login no longer exists.")
    if bar := call.control.access.bar(await call.plugin.owner_of(user)):
        raise Refusal("login_denied", bar.message)
    scopes, lifetime, program = CLI_SCOPES, call.plugin.settings.login_lifetime, "devpodctl"
    if login.admin:
        granted = admin_scopes_among(get_scopes_for(user))
        if "admin-ui" not in granted:
            raise Refusal(
                "login_denied", f"{user.name} is not an administrator here. Log in without --admin."
            )
        scopes, lifetime, program = [*scopes, *granted], min(lifetime, ADMIN_TOKEN_LIFE), "devpodctl admin"
    life = int(lifetime.total_seconds())
    life = min(life, call.settings.get("token_expires_in_max_seconds") or life)
    token = user.new_api_token(
        note=f"{program} on {login.device or 'a machine'}", scopes=scopes, expires_in=life
    )
    return results.LoginResult(
        state="approved",
        token=token,
        user=user.name,
        expires_at=now() + timedelta(seconds=life),
        admin=login.admin,
    )


@endpoint("DELETE token", {204: None}, access="keys")
async def revoke_token(call: Call) -> None:
    """Revoke the token that this request carries."""
    if not (token := call.get_token()):
        raise Refusal("bad_request", "This request carries no token. In a browser, use Logout.")
    call.db.delete(token)
    call.db.commit()
    await call.plugin.checks.revocations.try_to_save()


@endpoint("GET secrets", {200: list[results.Secret]})
async def list_secrets(call: Call) -> list[results.Secret]:
    """The names of your secrets."""
    return await call.control.secrets.of_owner(call.owner)


@endpoint("PUT secrets/variables/{name}", {200: results.Secret}, body=SetVariable)
async def set_variable(call: Call, request: SetVariable, name: str) -> results.Secret:
    """Set a secret variable."""
    return await call.control.secrets.set_variable(call.owner, name, request.value)


@endpoint("DELETE secrets/variables/{name}", {204: None})
async def remove_variable(call: Call, name: str) -> None:
    """Remove a secret variable."""
    await call.control.secrets.remove(call.owner, "variable", name)


@endpoint("PUT secrets/registries/{host}", {200: results.Secret}, body=SetRegistry)
async def set_registry(call: Call, request: SetRegistry, host: str) -> results.Secret:
    """Set the login with which your images are pulled from a registry."""
    return await call.control.secrets.set_registry(call.owner, host, request)


@endpoint("DELETE secrets/registries/{host}", {204: None})
async def remove_registry(call: Call, host: str) -> None:
    """Remove a registry login."""
    await call.control.secrets.remove(call.owner, "registry", host.lower())
