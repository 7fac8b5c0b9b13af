"""`Client.board`: who has what."""

from __future__ import annotations

from ..models.board import NodePage, QueueRow, Summary, Timeline, WorkPage
from ..records import Records
from .base import Calls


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
