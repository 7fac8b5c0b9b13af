"""The part of `Client.admin` that plans maintenance and reserves GPUs for groups."""

from collections.abc import Sequence
from datetime import datetime

from .. import times
from ..models.windows import NewWindow, Window
from ..records import Records
from ..times import Duration
from ..transport.hub import route
from .base import Calls, given, with_query


class WindowCalls(Calls):
    """Maintenance, and reservations for groups."""

    def maintenance(self) -> Records[Window]:
        """The maintenance that is on or planned."""
        return self._list(Window, "admin/maintenance")

    def add_maintenance(
        self,
        nodes: str | Sequence[str],
        *,
        at: str | datetime,
        duration: Duration,
        reason: str,
        dry_run: bool = False,
    ) -> NewWindow:
        """Close nodes from `at`, which may be `"now"`. What is still there is warned, and stopped as it begins."""
        return self._add("maintenance", nodes, at, duration=duration, reason=reason, dry_run=dry_run)

    def remove_maintenance(self, window_id: str, *, reason: str | None = None) -> None:
        """Call off a maintenance, or end it early."""
        self._hub.call("DELETE", with_query(route("admin", "maintenance", window_id), {"reason": reason}))

    def reservations(self) -> Records[Window]:
        """The groups' reservations that are on or planned."""
        return self._list(Window, "admin/reservations")

    def add_reservation(
        self,
        group: str,
        *,
        reason: str,
        gpu: str | None = None,
        nodes: str | Sequence[str] = (),
        at: str | datetime = "now",
        duration: Duration | None = None,
        dry_run: bool = False,
    ) -> NewWindow:
        """Keep a number of GPUs such as `a100:30` for a group, or whole `nodes`, which need no `duration`."""
        return self._add(
            "reservations", nodes, at, group=group, gpu=gpu, duration=duration, reason=reason, dry_run=dry_run
        )

    def remove_reservation(self, window_id: str, *, reason: str | None = None) -> None:
        """Give a reservation's GPUs back to everyone. What runs on them goes on."""
        self._hub.call("DELETE", with_query(route("admin", "reservations", window_id), {"reason": reason}))

    def _add(self, path: str, nodes: str | Sequence[str], at: str | datetime, **rest: object) -> NewWindow:
        names = " ".join([nodes] if isinstance(nodes, str) else nodes).replace(",", " ").split()
        body = given(nodes=names, at=at if at == "now" else times.start_time(at), **rest)
        return NewWindow.from_json(self._hub.call("POST", f"admin/{path}", body))
