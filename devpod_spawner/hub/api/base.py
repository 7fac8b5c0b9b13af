"""What all endpoints share: access, bodies, answers and errors."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Literal, TypeVar

from jupyterhub.apihandlers.base import APIHandler
from jupyterhub.user import User
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from tornado.web import HTTPError

from devpod_spawner.control.services import Services
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import adapter
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj
from devpod_spawner.hub.auth.access_checks import why_signed_out
from devpod_spawner.hub.auth.scopes import KEYS, WORK
from devpod_spawner.hub.errors import RefusalError, bad_request
from devpod_spawner.hub.plugin import SETTINGS_KEY, Plugin
from devpod_spawner.hub.pods.servers import Servers
from devpod_spawner.hub.throttled import Throttled
from devpod_spawner.hub.upstream.private import take_error_message

PREFIX = "api/devpod/v1/"
# For the limits that take more than a moment to clear: open logs, and logins that wait.
_RETRY_SECONDS = 30

Access = Literal["anyone", "work", "keys", "admin"]
Function = TypeVar("Function", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Lines:
    """An answer that is a stream, with one of these on each line."""

    model: type


@dataclass(frozen=True)
class Endpoint:
    """One method of one route, as `endpoint` declares it."""

    method: str
    path: str
    function: Callable[..., Awaitable[Any]]
    answers: Mapping[int, Any]
    """The type of the answer for each status. The first is the usual one."""
    access: Access
    body: type[BaseModel] | None
    query: type[BaseModel] | None


ENDPOINTS: list[Endpoint] = []


def endpoint(
    route: str,
    answers: Mapping[int, Any],
    *,
    access: Access = "work",
    body: type[BaseModel] | None = None,
    query: type[BaseModel] | None = None,
) -> Callable[[Function], Function]:
    """Declare an endpoint. Its function gets the call, then any `body` or `query`, and the path's parts by name."""

    def register(function: Function) -> Function:
        method, path = route.split()
        ENDPOINTS.append(Endpoint(method, path, function, answers, access, body, query))
        return function

    return register


class Call(Throttled, APIHandler):
    """One request to the API. It checks access, reads the arguments and calls the endpoint's function."""

    servers: Servers
    """The caller's own servers."""
    request: Any

    def initialize(self, endpoints: Mapping[str, Endpoint]) -> None:
        self._endpoints = endpoints
        self.client_left = asyncio.Event()

    def on_connection_close(self) -> None:
        self.client_left.set()

    @property
    def plugin(self) -> Plugin:
        plugin: Plugin = self.settings[SETTINGS_KEY]
        return plugin

    @property
    def control(self) -> Services:
        return self.plugin.services

    @property
    def owner(self) -> str:
        return self.servers.person.owner

    async def ticket_for(self, pod: Obj, use: str) -> results.Ticket:
        user = self.current_user
        path = await self.proxy.route_to_pod(user, pod)
        ticket, expires_at = await self.control.ssh.ticket(self.owner, pod, use)
        # A client in a pod knows only the hub's inner address, which has no such route.
        needs_host = self.settings.get("subdomain_host") or not self.has_scope(f"{KEYS}!user={user.name}")
        return results.Ticket(
            url=(user.host if needs_host else "") + path, ticket=ticket, expires_at=expires_at
        )

    async def _handle(self, **path: str) -> None:
        if not self._endpoints:
            raise HTTPError(404, "There is no such route. openapi.json lists them.")
        if not (found := self._endpoints.get(self.request.method)):
            raise HTTPError(405, "This route takes %s.", " and ".join(self._endpoints))
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        try:
            await self._check_access(found.access)
            if found.access != "anyone":
                ids = (each.id for each in self.control.announcements.current())
                self.set_header("X-Devpod-Announcements", " ".join(ids))
            if any("\0" in part for part in path.values()):
                raise Refusal("not_found", "No name holds a null character.")
            answer = await found.function(self, *self._arguments(found), **path)
        except Refusal as refusal:
            raise RefusalError(refusal) from None
        status = 200 if isinstance(answer, results.DryRun) else next(iter(found.answers))
        self.set_status(status)
        if answer is not None:
            self.write(adapter(found.answers[status]).dump_json(answer))

    get = post = put = patch = delete = _handle

    async def _check_access(self, access: Access) -> None:
        if access == "anyone":
            return
        user = self.current_user
        if not user:
            ended = "You are not signed in, or your login has ended. Run `devpodctl login`."
            raise Refusal("not_signed_in", why_signed_out(self) or ended)
        if access == "admin":
            if not self.has_scope("admin-ui"):
                raise Refusal(
                    "forbidden",
                    "This is for the hub's administrators. If you are one, run `devpodctl login --admin`.",
                )
            # JupyterLab's server gets a token for each browser, with the scopes that the operator allows it.
            if (token := self.get_token()) and token.oauth_client.spawner:
                raise Refusal("forbidden", "A pod's token cannot act as an admin. Use your own machine.")
            return
        if not isinstance(user, User):
            raise Refusal("forbidden", "A service has no pods or jobs. Use a user's token.")
        scope = KEYS if access == "keys" else WORK
        if not self.has_scope(f"{scope}!user={user.name}"):
            raise Refusal(
                "forbidden",
                f"This token lacks the scope {scope}"
                + (", as a pod's own always does" if access == "keys" else "")
                + ". Use the browser, or run `devpodctl login`.",
            )
        self.servers = await Servers.of(self.plugin, user)

    def _arguments(self, found: Endpoint) -> list[BaseModel]:
        if not (model := found.body or found.query):
            return []
        try:
            if found.body:
                return [model.model_validate_json(self.request.body or b"{}")]
            given = self.request.query_arguments.keys() - {"_xsrf"}
            return [model.model_validate({name: self.get_query_argument(name) for name in given})]
        except ValidationError as error:
            raise bad_request(error, model.model_fields) from None

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, RefusalError):
            reason, message, field = error.refusal.reason, error.refusal.message, error.refusal.field
            if status_code == HTTPStatus.TOO_MANY_REQUESTS:
                self.set_header("Retry-After", _RETRY_SECONDS)
        else:
            # The hub's own sets headers such as Retry-After, and rolls its session back.
            super().write_error(status_code, **kwargs)
            said = take_error_message(self)
            reason, field = HTTPStatus(status_code).name.lower(), None
            message = said if isinstance(error, HTTPError) else "The hub failed. Its log has the cause."
        self.set_header("Content-Type", "application/json")
        self.write(to_json(results.Error(message=message, reason=reason, field=field)))
