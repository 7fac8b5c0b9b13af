"""Showing a port or JupyterLab to another user."""

from typing import Any

from ..errors import DevPodError
from ..models import Share
from ..names import this_pod
from ..records import Records
from ..times import Duration
from ..transport.hub import route
from .base import Calls, given


class ShareCalls(Calls):
    """The methods of `Client` for shares."""

    def share(
        self, user: str, name: str | None = None, *, port: int | None = None, duration: Duration | None = None
    ) -> Share:
        """Let a user into one port of the pod `name`. Send them the result's `url`.

        With no port they get the whole JupyterLab, and can run code as you. Sharing it again sets a new end.
        """
        body = given(user=user, port=port, duration=duration)
        return self._share(self._hub.call("POST", route("pods", name or this_pod(), "shares"), body))

    def shares(self) -> Records[Share]:
        """The shares that you have given and received."""
        return Records(map(self._share, self._hub.call("GET", "shares")))

    def unshare(
        self, user: str | Share | None = None, name: str | None = None, *, port: int | None = None
    ) -> Records[Share]:
        """End one `Share`, or all that you have given which match, and return them. Guests are cut off at once."""
        if isinstance(user, Share):
            self._hub.call("DELETE", route("shares", user.id))
            return Records([user])
        ended = Records(
            each
            for each in self.shares()
            if not each.received and name in (None, each.pod) and port in (None, each.port)
            if user is None or user.lower() == each.user.lower()
        )
        failures = []
        for each in ended:
            try:
                self.unshare(each)
            except DevPodError as error:  # one pod that is silent must not leave the others open
                failures += [error] * (error.reason != "no_such_share")
        if failures:
            raise failures[0]
        return ended

    def _share(self, answer: dict[str, Any]) -> Share:
        return Share.from_json(answer | {"url": self._hub.for_browser(answer["url"])})
