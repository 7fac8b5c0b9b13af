"""Putting a guest out of Jupyter the moment their share ends.

By itself, Jupyter believes the hub's last answer for five minutes, and never checks an open WebSocket again.
"""

import json
import time
from weakref import WeakKeyDictionary

from jupyterhub.utils import maybe_future
from tornado.ioloop import PeriodicCallback
from tornado.web import HTTPError

from .marks import RUN
from .notices import renew_key

# The sidecar writes each guest's name and end here, from the first share on.
GUESTS = RUN.with_name("guests.json")
GUARDED = RUN / "jupyter-guarded"
CHECK_MILLISECONDS = 250


class Guard:
    """Knows whose each connection is, and closes those of guests who are no longer listed or whose time is up."""

    def __init__(self, server):
        self._server, self._hub_auth = server, server.identity_provider.hub_auth
        self._identify = server.identity_provider.get_user
        self._users = WeakKeyDictionary()
        self._ends, self._admitted, self._has_had_guests = {}, set(), False

    async def get_user(self, handler):
        stream = handler.request.connection.stream
        self.check()
        listed = self._ends
        user = await maybe_future(self._identify(handler))
        self.check()
        name = user.username if user else None
        if name in listed and name not in self._ends:
            self._hub_auth.cache.clear()  # it ended while the hub was answering
        if name in {*listed, *self._ends} - self._admitted:
            _refuse(handler, "This share has ended.")
        if self._has_had_guests and self._is_pods_token_from_outside(handler):
            _refuse(handler, "A guest could have copied this pod's token, so it works only inside the pod.")
        if stream:
            self._users[stream] = name
        return user

    def _is_pods_token_from_outside(self, handler):
        is_the_pods = self._hub_auth.get_token(handler) == self._hub_auth.api_token
        return is_the_pods and "X-Forwarded-For" in handler.request.headers

    def check(self):
        try:
            ends = json.loads(GUESTS.read_bytes())
        except (OSError, ValueError):
            ends = self._ends
        if ends != self._ends:
            self._ends = ends
            self._hub_auth.cache.clear()
        self._has_had_guests = self._has_had_guests or GUESTS.exists()
        admitted = {name for name, end in ends.items() if time.time() < end}
        gone, self._admitted = self._admitted - admitted, admitted
        if gone:
            for stream in [stream for stream, name in self._users.items() if name in gone]:
                stream.close()
            renew_key(self._server)


def _refuse(handler, why):
    handler.current_user = None  # Jupyter's error page asks for it
    raise HTTPError(403, why)


def load(server):
    GUARDED.unlink(missing_ok=True)
    if not hasattr(server.identity_provider, "hub_auth"):
        return  # it has a login of its own, so the hub can let nobody in
    guard = Guard(server)
    # JupyterHub puts in its own identity provider, and some handlers never ask the authorizer.
    server.identity_provider.get_user = guard.get_user
    PeriodicCallback(guard.check, CHECK_MILLISECONDS).start()
    GUARDED.touch()
