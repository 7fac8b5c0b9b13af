"""What a running dev pod holds, which counts towards the request that is to replace it."""

from collections import Counter
from collections.abc import Iterable

from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import ResourceRequest, as_seconds
from devpod_spawner.core.queue.timelines.allowances import Budget
from devpod_spawner.core.queue.timelines.timeline import Need, Timeline


class Replaced:
    """A pod's amounts on timelines and budgets.

    Only its replacement may count on them. For everyone else they are taken until the pod has gone, since the
    resize may yet be cancelled.
    """

    def __init__(
        self, pod: Allocation, held: Iterable[Need], budgets: Iterable[Budget], cluster_state: ClusterState
    ) -> None:
        self.pod, self._now, self._end = pod, cluster_state.now, cluster_state.ends[pod.key]
        self._held: Counter[Timeline] = Counter()
        for line, amount in held:
            self._held[line] += amount
        self._budgets = list(budgets)
        self._paid_until = as_seconds(pod.expires_at) if pod.expires_at and not pod.stopping else self._now
        self.is_set_aside = False

    def set_aside(self, aside: bool) -> None:
        """Show the timelines as they would be without the pod, or with it again."""
        self.is_set_aside, sign = aside, -1 if aside else 1
        for line, amount in self._held.items():
            line.take(self._now, self._end, sign * amount)
        for budget in self._budgets:
            budget.take(self._now, self._paid_until - self._now, sign * self.pod.charged_gpus)

    def beyond(self, needs: Iterable[Need]) -> list[Need]:
        """The needs, less what the pod already has of each."""
        return [(line, amount - line.common(amount, self._held[line])) for line, amount in needs]

    def count_once(self, needs: Iterable[Need], start: float, span: float, sign: int) -> None:
        """Give back what both the pod and its replacement have taken."""
        for line, amount in needs:
            line.take(start, min(start + span, self._end), -sign * line.common(amount, self._held[line]))

    def pay_once(self, request: ResourceRequest, start: float, sign: int) -> None:
        gpus = min(request.charged_gpus, self.pod.charged_gpus)
        for budget in self._budgets if gpus else ():
            budget.take(start, min(request.seconds, self._paid_until - start), -sign * gpus)
