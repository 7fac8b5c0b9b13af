"""Counting each request against its caller."""

import asyncio
import time
from collections.abc import Hashable
from typing import Any

from jupyterhub.utils import maybe_future
from tornado.web import Finish, RequestHandler

from devpod_spawner.core.api.request_limits import Throttle
from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub.upstream.gate import THROTTLE_KEY, answer_to, credential_of
from devpod_spawner.hub.upstream.server_tokens import is_server_token


class Throttled(RequestHandler):
    """Applies the caller's rate limit. It comes first among the bases of each of our handlers."""

    async def prepare(self) -> None:
        try:
            await maybe_future(super().prepare())
        finally:  # what the hub refuses, as for a missing XSRF token, counts too
            await self._wait_or_refuse()

    async def _wait_or_refuse(self) -> None:
        throttle: Throttle = self.settings[THROTTLE_KEY]
        caller = _caller(self)
        delay = throttle.enter(caller, credential_of(self.request), time.monotonic())
        if isinstance(delay, Refusal):
            status, headers, body = answer_to(delay)
            self.set_status(status)
            for name, value in headers.items():
                self.set_header(name, value)
            raise Finish(body)
        # Unlike on_finish, the end of the request's task comes whatever fails.
        task = asyncio.current_task()
        assert task
        task.add_done_callback(lambda _: throttle.leave(caller))
        if delay:
            await asyncio.sleep(delay)


def _caller(handler: Any) -> Hashable:
    """Whom a request counts against. A user's browsers, tokens and pods count apart, so a script can be stopped."""
    if not (user := handler.current_user):
        return str(handler.request.remote_ip)
    token = handler.get_token()
    way_in = "browser" if not token else "pod" if is_server_token(token) else "token"
    return user.kind, user.name, way_in
