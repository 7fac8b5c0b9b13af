"""The part of `Client.admin` for bad nodes, quotas, announcements and support."""

from collections.abc import Mapping

from .. import times
from ..models.operations import Announcement, BadNode, InspectedJob, QuotaChange
from ..records import Records
from ..times import Duration, When
from ..transport.hub import route
from .base import Calls, given, with_query


class OperationCalls(Calls):
    """An operator's daily work. The changes take the scope `admin:servers` over everyone."""

    def bad_nodes(self) -> Records[BadNode]:
        """The nodes that are out, or flagged for a lost GPU or for failing several people's work."""
        return self._list(BadNode, "admin/bad-nodes")

    def take_node_out(self, node: str, *, reason: str) -> None:
        """Start and extend nothing on a node. What runs there goes on, and its users are told `reason`."""
        self._hub.call("POST", route("admin", "nodes", node, "out"), {"reason": reason})

    def put_node_back(self, node: str, *, reason: str) -> None:
        """Put a node back, and clear its flag."""
        self._hub.call("POST", route("admin", "nodes", node, "in"), {"reason": reason})

    def quotas(self) -> Records[QuotaChange]:
        """The limits that admins have set on top of `DevPod.quotas`."""
        return self._list(QuotaChange, "admin/quotas")

    def set_quota(
        self,
        name: str | None,
        limits: Mapping[str, object],
        *,
        reason: str,
        scope: str = "user",
        until: When = None,
        duration: Duration | None = None,
    ) -> Records[QuotaChange]:
        """Set `limits`, which are written as in `DevPod.quotas`, such as `{"gpus": 16}`.

        `scope` is `user`, `members` for each of a group's, `group` for them together, or `default`, with no name.
        With neither `until` nor `duration`, they hold until they are removed.
        """
        body = given(scope=scope, name=name, limits=dict(limits), reason=reason, duration=duration)
        answer = self._hub.call("POST", "admin/quotas", body | times.period(None, until))
        return Records(map(QuotaChange.from_json, answer))

    def remove_quota(
        self,
        name: str | None,
        *,
        reason: str,
        scope: str = "user",
        limit: str | None = None,
        gpu_type: str | None = None,
    ) -> Records[QuotaChange]:
        """Remove all that `set_quota` has set for them, or only one `limit`, or the one on `gpu_type`."""
        query = given(scope=scope, name=name, limit=limit, gpu_type=gpu_type, reason=reason)
        return Records(
            map(QuotaChange.from_json, self._hub.call("DELETE", with_query("admin/quotas", query)))
        )

    def announcements(self) -> Records[Announcement]:
        """The announcements that are shown now, oldest first."""
        return self._list(Announcement, "admin/announcements")

    def announce(self, message: str, *, until: When = None, duration: Duration | None = None) -> Announcement:
        """Show everyone up to 500 characters of plain text, for 7 days unless you choose."""
        body = given(message=message, duration=duration) | times.period(None, until)
        return Announcement.from_json(self._hub.call("POST", "admin/announcements", body))

    def withdraw_announcement(self, announcement_id: str) -> None:
        """Take an announcement down before its end."""
        self._hub.call("DELETE", route("admin", "announcements", announcement_id))

    def inspect_job(self, job_id: str) -> InspectedJob:
        """Anyone's job, with its states, events and nodes, and without its command, variables, code or output."""
        return self._read(InspectedJob, route("admin", "jobs", job_id))
