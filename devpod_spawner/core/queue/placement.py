"""One request's part of a plan."""

from dataclasses import dataclass

from devpod_spawner.core.queue.items import NEVER, QueueItem, Slot
from devpod_spawner.core.queue.timelines.allowances import Limited
from devpod_spawner.core.queue.windows import GroupReservation


@dataclass(slots=True)
class Placement:
    """Where and when a plan starts one request."""

    item: QueueItem
    """In the form that the plan has chosen, if it had several."""
    slot: Slot | None = None
    """None: no start is in sight."""
    reservation: Slot | None = None
    """The slot that is kept for it, which the next plan gets as the item's own."""
    limited: Limited | None = None
    position: int | None = None
    is_ready: bool = False
    """Its slot has begun, and no preemptible job is in it."""
    passed: str | None = None
    """If it starts now, the first request that it goes ahead of, and so must not delay."""
    cut_by: GroupReservation | None = None
    """The reservation that its lease ends with. Its item then has that end."""
    promised: float | None = None
    """The first start that it was shown, which the next plan gets as the item's own."""
    is_guarded: bool = False
    """Its promise was at risk, so it kept at least the slot of the last plan."""

    @property
    def start(self) -> float:
        return self.slot.start if self.slot else NEVER

    @property
    def has_news(self) -> bool:
        """Whether what is stored with its request has changed."""
        return self.promised != self.item.promised or self.reservation not in (None, self.item.reservation)

    @property
    def latest(self) -> float:
        """The start that it is told to count on. Until that is held, others may pass it as far as its promise."""
        return self.start if self.reservation else max(self.start, self.promised or 0)
