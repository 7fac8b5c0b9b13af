"""`Client.board` and `Client.admin`: everyone's work, and what the admin panel does to it."""

from collections.abc import Sequence

from .. import times
from ..backups.taking import Backup, take_backup
from ..errors import DevPodError
from ..models.admin import AuditEntry, BlockedUser, Culled, GivenDisk, LeftDisk, Offboarded, UsersDisk
from ..models.board import NodePage, QueueRow, Summary, Timeline, WorkPage
from ..models.usage import Usage, UsersRun
from ..records import Records
from ..times import Duration, When
from ..transport.hub import route
from .admin_windows import WindowCalls
from .base import Calls, given, with_query
from .operations import OperationCalls

_LONGEST_LIST = 10_000
_HOW_TO_NAME = "Name a pod as USER/POD, such as ada/default, and a job by its id."


class Board(Calls):
    """Read-only lists of everyone's work."""

    _root = "board"

    def summary(self) -> Summary:
        """For each GPU type, how many are held, idle and free, and how many requests wait."""
        return self._read(Summary, f"{self._root}/summary")

    def work(
        self,
        limit: int = 50,
        *,
        offset: int = 0,
        search: str | None = None,
        kind: str | None = None,
        gpu_type: str | None = None,
        activity: str | None = None,
        sort: str = "gpus",
        descending: bool = True,
    ) -> WorkPage:
        """The pods and jobs on the nodes. `sort` is owner, name, gpus, use, idle, left or started."""
        return self._read(
            WorkPage,
            f"{self._root}/work",
            limit=limit,
            offset=offset,
            search=search,
            kind=kind,
            gpu_type=gpu_type,
            activity=activity,
            sort=sort,
            descending=int(descending),
        )

    def nodes(
        self, limit: int = 100, *, offset: int = 0, search: str | None = None, gpu_type: str | None = None
    ) -> NodePage:
        """The GPU nodes, and who has each one's GPUs."""
        path = f"{self._root}/nodes"
        return self._read(NodePage, path, limit=limit, offset=offset, search=search, gpu_type=gpu_type)

    def timeline(self, limit: int = 200, *, hours: int = 48, gpu_type: str | None = None) -> Timeline:
        """Leases, bookings and expected starts over the next `hours`."""
        return self._read(Timeline, f"{self._root}/timeline", limit=limit, hours=hours, gpu_type=gpu_type)

    def queue(self, limit: int = 200, *, offset: int = 0, gpu_type: str | None = None) -> Records[QueueRow]:
        """Everyone's waiting requests, in order, and their bookings."""
        return self._list(QueueRow, f"{self._root}/queue", limit=limit, offset=offset, gpu_type=gpu_type)


class Admin(Board, WindowCalls, OperationCalls):
    """An admin's lists and actions.

    A `target` is `USER/POD` or a job's id. Each `reason` goes to the user and to the audit log.
    """

    _root = "admin"

    def warn(self, target: str, *, reason: str) -> None:
        """Send `reason` to the owner, and stop nothing."""
        self._act(target, "warn", reason=reason)

    def stop(self, target: str, *, reason: str, if_waiting: bool = False) -> None:
        """Stop a pod or a job, or cancel its wait. Disks are kept. `if_waiting` refuses one that has started."""
        self._act(target, "stop", reason=reason, **given(if_waiting=if_waiting or None))

    def extend(self, target: str, *, by: Duration, reason: str) -> None:
        """Give a pod or a job more time."""
        self._act(target, "extend", by=by, reason=reason)

    def exempt(self, target: str, *, duration: Duration | None, reason: str) -> None:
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
        """The same as `usage`, as CSV."""
        return self._csv("admin/usage", by=by, **times.period(since, until))

    def history(
        self,
        limit: int = 100,
        *,
        user: str | None = None,
        node: str | None = None,
        since: When = None,
        until: When = None,
    ) -> Records[UsersRun]:
        """The runs of everyone's pods and jobs, newest first."""
        return self._list(
            UsersRun, "admin/history", limit=limit, user=user, node=node, **times.period(since, until)
        )

    def history_csv(
        self,
        limit: int = 100,
        *,
        user: str | None = None,
        node: str | None = None,
        since: When = None,
        until: When = None,
    ) -> str:
        """The same as `history`, as CSV."""
        return self._csv("admin/history", limit=limit, user=user, node=node, **times.period(since, until))

    def audit(
        self, limit: int = 100, *, user: str | None = None, before: int | None = None
    ) -> Records[AuditEntry]:
        """What admins have done, newest first. `before` is the id of an entry to go on from."""
        return self._list(AuditEntry, "admin/audit", limit=limit, user=user, before=before)

    def left_disks(self) -> Records[LeftDisk]:
        """The disks of deleted users."""
        return self._list(LeftDisk, "admin/disks")

    def disks(self, *, search: str | None = None, deleted_only: bool = False) -> Records[UsersDisk]:
        """Everyone's disks and snapshots. `search` is part of the user's or the claim's name."""
        return self._list(UsersDisk, "admin/disks", everyone=int(not deleted_only), search=search)

    def give_disk(
        self, claim: str, user: str, *, reason: str, name: str | None = None, set_aside: bool = False
    ) -> GivenDisk:
        """Give a disk that nothing uses to `user`. With `set_aside`, theirs of that name becomes `NAME-old`."""
        body = given(user=user, reason=reason, name=name, set_aside=set_aside)
        return GivenDisk.from_json(self._hub.call("POST", route("admin", "disks", claim, "give"), body))

    def backup(
        self,
        to: str = ".",
        *,
        namespace: str | None = None,
        keep: int | None = None,
        keep_volumes: bool = False,
    ) -> Backup:
        """Save the databases, Secrets and claims in a file or a folder. It takes kubectl, as the command does."""
        return take_backup(self._hub.login, to, namespace, keep=keep, keep_volumes=keep_volumes)

    def remove_disk(self, claim: str, *, reason: str) -> None:
        """Delete one of `left_disks`, for good."""
        self._hub.call("DELETE", with_query(route("admin", "disks", claim), {"reason": reason}))

    def _act(self, target: str, action: str, **body: object) -> None:
        user, is_pod, name = target.rpartition("/")
        if not name or (is_pod and not user):
            raise DevPodError(_HOW_TO_NAME, "bad_usage")
        subject = ("users", user, "pods", name) if is_pod else ("jobs", name)
        try:
            self._hub.call("POST", route("admin", *subject, action), body | given(**body))
        except DevPodError as error:
            if error.reason == "no_such_job":
                raise DevPodError(f"{error.message}\n{_HOW_TO_NAME}", error.reason) from None
            raise
