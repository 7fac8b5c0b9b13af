"""`Client.admin`: what the admin panel does."""

from __future__ import annotations

from collections.abc import Sequence

from .. import times
from ..errors import DevPodError
from ..models.admin import AuditEntry, BlockedUser, Culled, LeftDisk, Offboarded
from ..models.usage import Usage, UsersRun
from ..records import Records
from ..times import When
from ..transport.hub import route
from .base import given, with_query
from .board import Board

_LONGEST_LIST = 10_000
_HOW_TO_NAME = "Name a pod as USER/POD, such as ada/default, and a job by its id."


class Admin(Board):
    """An admin's lists and actions.

    A `target` is `USER/POD` or a job's id. Each `reason` goes to the user and to the audit log.
    """

    _root = "admin"

    def warn(self, target: str, *, reason: str) -> None:
        """Send `reason` to the owner, and stop nothing."""
        self._act(target, "warn", reason=reason)

    def stop(self, target: str, *, reason: str) -> None:
        """Stop a pod or a job, or cancel its wait. Disks are kept."""
        self._act(target, "stop", reason=reason)

    def extend(self, target: str, *, by: str, reason: str) -> None:
        self._act(target, "extend", by=by, reason=reason)

    def exempt(self, target: str, *, duration: str | None, reason: str) -> None:
        """Spare a pod from idle culling for this long. `None` ends its exemption."""
        if "/" not in target:
            raise DevPodError(
                "Jobs are never culled. Name a pod as USER/POD, such as ada/default.", "bad_usage"
            )
        self._act(target, "exempt", duration=duration, reason=reason)

    def move(self, target: str, to: str, *, reason: str) -> None:
        """Put a waiting request at the `front` or the `back` of the queue, or in its `normal` place."""
        if "/" in target:
            ids = {each.target: each.id for each in self.queue(_LONGEST_LIST)}
            if target not in ids:
                raise DevPodError(f"{target} is not waiting. See: devpodctl admin queue", "no_such_request")
            target = ids[target]
        self._hub.call("POST", route("admin", "queue", target, "move"), {"to": to, "reason": reason})

    def preview_cull(self, *, idle_for: str | None = None) -> Culled:
        """The pods that `cull` would stop, and the GPUs that would come back. Changes nothing."""
        return Culled.from_json(self._hub.call("POST", "admin/cull", given(idle_for=idle_for, dry_run=True)))

    def cull(self, *, reason: str, idle_for: str | None = None, only: Sequence[str] | None = None) -> Culled:
        """Stop the pods that have been idle this long. `only` takes the ids from a preview."""
        body = given(reason=reason, idle_for=idle_for, only=None if only is None else list(only))
        return Culled.from_json(self._hub.call("POST", "admin/cull", body))

    def offboard(self, user: str, *, reason: str) -> Offboarded:
        """Block a user, and end their tokens, keys, sessions, pods and jobs. Their disks are kept."""
        path = route("admin", "users", user, "offboard")
        return Offboarded.from_json(self._hub.call("POST", path, {"reason": reason}))

    def block(self, user: str, *, reason: str) -> None:
        """Refuse a user's sign-ins, tokens and keys, and hold their waiting work. What runs goes on."""
        self._hub.call("POST", route("admin", "users", user, "block"), {"reason": reason})

    def unblock(self, user: str, *, reason: str) -> None:
        """Lift a block or an offboarding."""
        self._hub.call("POST", route("admin", "users", user, "unblock"), {"reason": reason})

    def undelete(self, user: str, *, reason: str) -> None:
        """Bring back a deleted user: their disks, and for 30 days their keys and secrets."""
        self._hub.call("POST", route("admin", "users", user, "undelete"), {"reason": reason})

    def blocked(self) -> Records[BlockedUser]:
        """Those who are blocked, have left, must sign in again, or were deleted in the last 30 days."""
        return self._list(BlockedUser, "admin/blocked")

    def usage(self, by: str = "user", *, since: When = None, until: When = None) -> Usage:
        """GPU-hours by `user`, `group` or `type`."""
        return self._read(Usage, "admin/usage", by=by, **times.period(since, until))

    def usage_csv(self, by: str = "user", *, since: When = None, until: When = None) -> str:
        return self._csv("admin/usage", by=by, **times.period(since, until))

    def history(
        self, limit: int = 100, *, user: str | None = None, since: When = None, until: When = None
    ) -> Records[UsersRun]:
        return self._list(UsersRun, "admin/history", limit=limit, user=user, **times.period(since, until))

    def history_csv(
        self, limit: int = 100, *, user: str | None = None, since: When = None, until: When = None
    ) -> str:
        return self._csv("admin/history", limit=limit, user=user, **times.period(since, until))

    def audit(
        self, limit: int = 100, *, user: str | None = None, before: int | None = None
    ) -> Records[AuditEntry]:
        """What admins have done, newest first. `before` is the id of an entry to go on from."""
        return self._list(AuditEntry, "admin/audit", limit=limit, user=user, before=before)

    def left_disks(self) -> Records[LeftDisk]:
        """The disks of deleted users."""
        return self._list(LeftDisk, "admin/disks")

    def remove_disk(self, claim: str, *, reason: str) -> None:
        """Delete one of `left_disks`, for good."""
        self._hub.call("DELETE", with_query(route("admin", "disks", claim), {"reason": reason}))

    def _act(self, target: str, action: str, **body: str | None) -> None:
        user, is_pod, name = target.rpartition("/")
        if not name or (is_pod and not user):
            raise DevPodError(_HOW_TO_NAME, "bad_usage")
        subject = ("users", user, "pods", name) if is_pod else ("jobs", name)
        try:
            self._hub.call("POST", route("admin", *subject, action), body)
        except DevPodError as error:
            if error.reason == "no_such_job":
                raise DevPodError(f"{error.message}\n{_HOW_TO_NAME}", error.reason) from None
            raise
