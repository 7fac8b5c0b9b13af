"""Most jobs just run, and a pass over thousands can leave those alone."""

from collections.abc import Collection, Sequence

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.context import now
from devpod_spawner.core.jobs.state import RankRecord
from devpod_spawner.core.queue.allocations import Holding
from devpod_spawner.store.models import Job


class SteadyJobs:
    """A row and a holding stay the same objects until they change. All else that can end a job is checked."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last_pass: dict[Job, Holding] = {}
        self._this_pass: dict[Job, Holding] = {}

    def begin_pass(self) -> None:
        self._last_pass, self._this_pass = self._this_pass, {}

    def note(self, job: Job, holding: Holding | None, ranks: Sequence[RankRecord]) -> None:
        """`holding` is from before the job was looked at."""
        all_run = all(rank.state == "running" and not rank.is_doomed for rank in ranks)
        if holding and all_run and len(holding.pods) == len(ranks) and not job.cancel_message:
            self._this_pass[job] = holding

    def still_runs(self, job: Job, victims: Collection[str]) -> bool:
        holding, nodes = self._last_pass.get(job), self._cluster.nodes.items
        if (
            holding is None
            or holding is not self._cluster.holdings().get(holding.key)
            or holding.key in victims
        ):
            return False
        if holding.expires_at and holding.expires_at <= now():
            return False
        if any(name not in nodes or nodes[name].down_since for name in holding.nodes):
            return False
        self._this_pass[job] = holding
        return True
