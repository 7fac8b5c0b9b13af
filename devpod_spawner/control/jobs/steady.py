"""Finding the jobs that just run, which a pass over thousands can skip."""

from collections.abc import Collection, Sequence

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.context import now
from devpod_spawner.core.jobs.state import RankRecord
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.store.models import Job


class SteadyJobs:
    """Remembers the jobs whose ranks all ran. A row and an allocation stay the same objects until they change."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last_pass: dict[Job, Allocation] = {}
        self._this_pass: dict[Job, Allocation] = {}

    def begin_pass(self) -> None:
        self._last_pass, self._this_pass = self._this_pass, {}

    def note(self, job: Job, allocation: Allocation | None, ranks: Sequence[RankRecord]) -> None:
        """Remember a job if all its ranks run. `allocation` is from before the job was looked at."""
        all_run = all(rank.state == "running" and not rank.is_doomed for rank in ranks)
        if allocation and all_run and len(allocation.pods) == len(ranks) and not job.cancel_message:
            self._this_pass[job] = allocation

    def still_runs(self, job: Job, victims: Collection[str]) -> bool:
        """Whether nothing that can end the job has happened since the last pass."""
        allocation, nodes = self._last_pass.get(job), self._cluster.nodes.items
        if (
            allocation is None
            or allocation is not self._cluster.allocations().get(allocation.key)
            or allocation.key in victims
        ):
            return False
        if allocation.expires_at and allocation.expires_at <= now():
            return False
        if any(name not in nodes or nodes[name].down_since for name in allocation.nodes):
            return False
        self._this_pass[job] = allocation
        return True
