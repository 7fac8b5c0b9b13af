"""`DevPodGitHubAuthenticator`: GitHub sign-in that follows accounts, not names."""

import base64
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any

from jupyterhub import orm
from jupyterhub.utils import maybe_future
from oauthenticator.github import GitHubOAuthenticator
from oauthenticator.oauth2 import OAuthenticator
from tornado.httpclient import HTTPClientError
from tornado.web import HTTPError
from traitlets import Set, TraitError, Unicode, default, validate

from devpod_spawner.control.context import now
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.access import AccessRecord
from devpod_spawner.core.users.git_author import author_of
from devpod_spawner.hub.auth.github import (
    REFUSED,
    SSO_REQUIRED,
    GitHub,
    Headers,
    TokenRejected,
    broken_rule,
    unavailable,
)
from devpod_spawner.hub.config.operator_config import setting
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.plugin import plugin_of
from devpod_spawner.hub.running_hub import hub_user_key
from devpod_spawner.hub.upstream.private import auth_model_of
from devpod_spawner.store import owners

AuthModel = dict[str, Any]


class DevPodGitHubAuthenticator(GitHubOAuthenticator):
    """GitHub sign-in that makes a user's teams into hub groups, named `org:team` in lower case.

    It takes all of `GitHubOAuthenticator`'s settings. `allowed_organizations` holds `org` and `org:team` entries.
    """

    pins_names = True

    admin_teams: Any = Set(
        Unicode(),
        help="Teams, as `org:team`, whose members are the hub's admins. When it is set, anyone else who is not "
        "in `admin_users` stops being an admin.",
    ).tag(config=True)

    @validate("admin_teams")
    def _teams_name_their_organisation(self, proposal: Any) -> set[str]:
        for team in proposal.value:
            if team.count(":") != 1:
                raise TraitError(f"DevPodGitHubAuthenticator.admin_teams: write {team!r} as org:team.")
        return {team.lower() for team in proposal.value}

    @default("manage_groups")
    def _teams_are_groups(self) -> bool:
        # JupyterHub refuses load_groups beside this. There `sync_teams` makes the teams into groups.
        return not setting(self.config, "JupyterHub", "load_groups", {})

    @default("auth_state_groups_key")
    def _where_the_teams_are(self) -> str:
        return "team_groups"

    @default("custom_403_message")
    def _name_the_likely_causes(self) -> str:
        allowed = " or ".join(sorted(self.allowed_organizations)) or "its list of users"
        return (
            f"This hub is for members of {allowed}. If you are one, the likely cause is that the organisation has "
            "not approved this OAuth app: request that on GitHub, under Settings, Applications, then sign in again."
        )

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Private memberships and teams are invisible without it.
        self.scope: list[str] = list(dict.fromkeys([*self.scope, "read:org"]))
        self._first_sign_ins: dict[str, AuthModel] = {}

    @property
    def _organisations(self) -> set[str]:
        return {entry.lower().partition(":")[0] for entry in self.allowed_organizations | self.admin_teams}

    @property
    def _adds_teams_itself(self) -> bool:
        is_turned_off = any(
            "manage_groups" in self.config.get(section, {}) for section in self.section_names()
        )
        return not (self.manage_groups or is_turned_off)

    def sync_teams(self, user: Any, auth_model: AuthModel) -> None:
        """Where the hub manages groups, give this user the groups of their teams and leave the others."""
        if self._adds_teams_itself:
            teams = auth_model.get("auth_state", {}).get("team_groups", ())
            listed = plugin_of(self.config).app.load_groups
            user.sync_groups(with_teams(user, teams, self._organisations, listed))

    def add_user(self, user: Any) -> Any:
        if auth_model := self._first_sign_ins.pop(user.name, None):
            self.sync_teams(user, auth_model)
        return super().add_user(user)

    @cached_property
    def _github(self) -> GitHub:
        return GitHub(self.github_api, partial(self.httpfetch, validate_cert=self.validate_server_cert))

    def _as_user(self, auth_model: AuthModel) -> Headers:
        token = auth_model["auth_state"]["token_response"]
        return dict(self.build_userdata_request_headers(token["access_token"], token["token_type"]))

    def _account(self, auth_model: AuthModel) -> dict[str, Any]:
        return dict(auth_model["auth_state"][self.user_auth_state_key])

    async def update_auth_model(self, auth_model: AuthModel) -> AuthModel:
        auth_model = dict(await super().update_auth_model(auth_model))
        account_id, database = self._account(auth_model)["id"], plugin_of(self.config).database
        name = await database.run(owners.hub_name_of_account, account_id, auth_model["name"])
        ours = self._organisations
        teams = await self._github.teams(ours, self._as_user(auth_model)) if ours else set()
        auth_model["auth_state"]["team_groups"] = sorted(teams)
        is_admin = name in self.admin_users or bool(teams & self.admin_teams)
        return auth_model | {"name": name, "admin": is_admin if is_admin or self.admin_teams else None}

    async def check_allowed(self, username: str, auth_model: AuthModel) -> bool:
        # Past GitHubOAuthenticator's check, which would ask GitHub about the hub name instead of the account.
        if await OAuthenticator.check_allowed(self, username, auth_model):
            return True
        entries = {entry.lower() for entry in self.allowed_organizations}
        if entries & set(auth_model["auth_state"]["team_groups"]):
            return True
        # Also where only teams are allowed: GitHub leaves a hidden organisation's teams out, and says why only here.
        refusals = []
        for organisation in sorted({entry.partition(":")[0] for entry in entries}):
            try:
                if (
                    await self._github.is_member(organisation, self._as_user(auth_model))
                    and organisation in entries
                ):
                    return True
            except Refusal as refusal:
                refusals.append(refusal)
        if refusals:
            # One that says nothing of the user comes first, since they may be a member there.
            raise min(refusals, key=lambda each: each.reason in (REFUSED, SSO_REQUIRED))
        return False

    def check_blocked_users(self, username: str, authentication: AuthModel | None = None) -> bool:
        login = (
            self.normalize_username(self._account(authentication)["login"]) if authentication else username
        )
        return not {username, login} & self.blocked_users

    async def get_authenticated_user(self, handler: Any, data: Any) -> AuthModel | None:
        try:
            await plugin_of(self.config).services.access.load()  # which account has which name
            auth_model: AuthModel | None = await super().get_authenticated_user(handler, data)
            if auth_model:
                await self._link(auth_model)
            return auth_model
        except (HTTPClientError, OSError) as error:
            raise RefusalError(_refusal_of(error)) from None
        except Refusal as refusal:
            raise RefusalError(refusal) from None

    async def _link(self, auth_model: AuthModel) -> None:
        plugin, account, name = plugin_of(self.config), self._account(auth_model), auth_model["name"]
        existing = orm.User.find(plugin.app.db, name)
        hub_user = existing and hub_user_key(existing)
        if not await plugin.database.run(owners.with_account, account["id"]):
            plugin.services.people.check_may_make_owner(hub_user)
        owner = await plugin.database.run(
            owners.link_account, account["id"], name, hub_user, plugin.hub_users()
        )
        if plugin.services.access.record(owner.id).is_blocked:
            return  # the sign-in is refused next, as under any authenticator
        if existing:
            self.sync_teams(plugin.app.users[existing], auth_model)
        else:
            self._first_sign_ins[name] = auth_model
        await plugin.services.people.note_return(owner.id)
        await plugin.services.access.note(owner.id, AccessRecord(author=author_of(account, now())))
        await plugin.checks.memberships.note_sign_in(owner.id, auth_model["auth_state"]["token_response"])
        try:
            keys = await self._github.keys(account["login"], self._as_user(auth_model))
        except Refusal as refusal:
            self.log.warning("Keeping the known keys of %s: %s", name, refusal)
        else:
            await plugin.services.ssh.set_github_keys(owner.id, keys)

    async def refresh_user(self, user: Any, handler: Any = None, **kwargs: Any) -> AuthModel | bool:
        """Run the operator's hook alone. `Memberships` asks GitHub, with auth state or without."""
        if not (self.enable_auth_state and self.refresh_user_hook):
            return True
        refreshed = await maybe_future(self.refresh_user_hook(self, user, await user.get_auth_state()))
        return True if refreshed is None else refreshed

    async def ask_again(self, name: str, token: dict[str, Any]) -> tuple[dict[str, Any], AuthModel | None]:
        """The token to keep, and what a sign-in with it would give now: None if that would be refused.

        Raises `TokenRejected`, or a `Refusal` when GitHub does not answer.
        """
        try:
            try:
                auth_model = await auth_model_of(self, token)
            except HTTPClientError as error:
                if _says_suspended(error):
                    return token, None
                if error.code != HTTPStatus.UNAUTHORIZED:
                    raise
                token = await self._renewed(token)
                auth_model = await auth_model_of(self, token)
            if not (
                self.check_blocked_users(name, auth_model) and await self.check_allowed(name, auth_model)
            ):
                return token, None
        except (HTTPClientError, OSError, Refusal) as error:
            refusal = error if isinstance(error, Refusal) else _refusal_of(error)
            if refusal.reason == REFUSED:
                return token, None
            raise (TokenRejected() if refusal.reason == SSO_REQUIRED else refusal) from None
        try:  # it may add groups, which would otherwise last only until the first check
            return token, await self.run_post_auth_hook(None, auth_model)
        except Exception:
            self.log.exception("post_auth_hook failed for %s. At a recheck it gets no handler.", name)
            return token, auth_model

    async def _renewed(self, token: dict[str, Any]) -> dict[str, Any]:
        """Renew a GitHub App's token, which expires after some hours. An OAuth app's cannot be renewed."""
        if not (refresh_token := token.get("refresh_token")):
            raise TokenRejected
        try:
            renewed = await self.get_token_info(None, self.build_refresh_token_request_params(refresh_token))
        except HTTPError:
            raise TokenRejected from None
        return {"refresh_token": refresh_token, **renewed}

    def admits_by_name(self, name: str) -> bool:
        """Whether the hub's own settings let this user in, whatever GitHub says."""
        is_listed = self.allow_all or name in self.allowed_users or name in self.admin_users
        return bool(is_listed and name not in self.blocked_users)

    def without_teams(self, name: str) -> AuthModel:
        """The groups and admin rights of a user for whom GitHub vouches no more."""
        return {"groups": [], "admin": name in self.admin_users if self.admin_teams else None}

    async def fetch_keys(self, account_id: int) -> list[str] | None:
        """An account's public SSH keys, found by its id, since its login may be someone else's by now."""
        secret = base64.b64encode(f"{self.client_id}:{self.client_secret}".encode()).decode()
        as_app = {
            "Accept": "application/json",
            "User-Agent": "JupyterHub",
            "Authorization": f"Basic {secret}",
        }
        try:
            return await self._github.keys(await self._github.login_of(account_id, as_app), as_app)
        except Refusal as refusal:
            self.log.warning("Keeping the known keys of GitHub account %s: %s", account_id, refusal)
            return None


def _refusal_of(error: Exception) -> Refusal:
    return broken_rule(getattr(error, "response", None)) or unavailable(error)


def _says_suspended(error: HTTPClientError) -> bool:
    """Whether an enterprise has removed this managed account. Any other 403 may be a rate limit."""
    body = error.response.body if error.response else b""
    return error.code == HTTPStatus.FORBIDDEN and b"account was suspended" in body.lower()


def with_teams(
    user: Any, teams: Collection[str], organisations: Collection[str], load_groups: Mapping[str, Any]
) -> list[str]:
    """A user's groups once their teams are these. Only a group named `org:team` is GitHub's to take away."""

    def is_kept(group: str) -> bool:
        organisation, colon, _ = group.partition(":")
        listed = load_groups.get(group, ())
        members = listed.get("users", ()) if isinstance(listed, Mapping) else listed
        return not (colon and organisation in organisations) or user.name in map(str.lower, members)

    return sorted({*teams, *(group.name for group in user.groups if is_kept(group.name))})
