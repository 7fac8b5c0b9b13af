"""Finding out when a waiting pod whose start was refused may have its turn again."""

from collections.abc import Sequence
from functools import partial

from devpod_spawner.cluster.api import Kind, KubernetesApi, QuotaExceeded, Unavailable
from devpod_spawner.control.queue.records import QueueRecords
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj


class StalledPods:
    """Retries stalled pods as dry runs first, or each vain try of one would preempt someone's job."""

    def __init__(self, api: KubernetesApi, records: QueueRecords) -> None:
        self._api, self._records = api, records
        self._samples: dict[str, Sequence[tuple[Kind, Obj]]] = {}
        self._tasks = Tasks("Trying the waiting pod")

    def note_samples(self, item_id: str, samples: Sequence[tuple[Kind, Obj]]) -> None:
        """Keep the objects that a waiting pod's start makes, for its dry runs."""
        self._samples[item_id] = samples

    async def reconcile(self) -> None:
        records = self._records
        waiting = {pod.id for pod in records.pods.values()}
        self._samples = {key: samples for key, samples in self._samples.items() if key in waiting}
        due = (key for key in waiting if records.is_stalled(key) and records.backoff.is_due(key))
        await self._tasks.run_all({key: partial(self._try, key) for key in due})

    async def _try(self, item_id: str) -> None:
        try:
            for kind, manifest in self._samples.get(item_id, ()):
                await self._api.create(kind, manifest, dry_run=True)
        except (Unavailable, QuotaExceeded) as refusal:
            self._records.note_refusal(item_id, refusal)
            return
        except Refusal:
            pass  # the start itself will meet it, and tell the owner
        self._records.lift_stall(item_id)
