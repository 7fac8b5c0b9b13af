"""Choosing where you are told of your jobs and pods."""

from collections.abc import Sequence

from ..errors import DevPodError
from ..models.notify import NotifyService, NotifyTarget, NotifyTest
from ..records import Records
from ..text import check_utf8
from ..transport.hub import route
from .base import Calls, given


class NotifyCalls(Calls):
    """The methods for notices by e-mail, Slack and the like."""

    def notify_services(self) -> Records[NotifyService]:
        """The kinds of address that this hub may send to."""
        return self._list(NotifyService, "notify/services")

    def notify_targets(self) -> Records[NotifyTarget]:
        """Where you are told."""
        return self._list(NotifyTarget, "notify/targets")

    def add_notify_target(
        self, address: str, *, when: str | Sequence[str] | None = None, name: str | None = None
    ) -> NotifyTarget:
        """Add an e-mail address or a webhook's URL, or change `when` for one that you have.

        `when` takes start, end, fail, pod and warning, or never. The default is end and pod.
        """
        check_utf8(address, "The address")
        body = given(address=address, name=name, when=None if when is None else _occasions(when))
        return NotifyTarget.from_json(self._hub.call("POST", "notify/targets", body))

    def change_notify_target(self, target: NotifyTarget | str, *, when: str | Sequence[str]) -> NotifyTarget:
        """Choose which notices go to one of your addresses."""
        return NotifyTarget.from_json(self._hub.call("PATCH", self._path(target), {"when": _occasions(when)}))

    def remove_notify_target(self, target: NotifyTarget | str) -> None:
        """Stop sending notices to an address, and forget it."""
        self._hub.call("DELETE", self._path(target))

    def test_notify_target(self, target: NotifyTarget | str) -> NotifyTest:
        """Send a test notice. The result has `sent`, and otherwise the `problem`."""
        return NotifyTest.from_json(self._hub.call("POST", f"{self._path(target)}/test"))

    def _path(self, target: NotifyTarget | str) -> str:
        """The route of a target, given by its name or its e-mail address."""
        name = target if isinstance(target, str) else target.name
        if "/" in name:  # a URL in a route would end up in logs
            raise DevPodError("Give its name, not its URL. `devpodctl notify ls` lists yours.", "bad_usage")
        if "@" in name:
            name = next(
                (each.name for each in self.notify_targets() if each.to.lower() == name.lower()), name
            )
        return route("notify", "targets", name)


def _occasions(when: str | Sequence[str]) -> list[str]:
    words = (when if isinstance(when, str) else ",".join(when)).lower().replace(",", " ").split()
    if "never" in words and len(words) > 1:
        raise DevPodError("never cannot go with another word. Give it alone.", "bad_usage", "when")
    return [word for word in words if word != "never"]
