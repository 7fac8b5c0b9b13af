"""The choice among the forms that a request can take: one of its GPU types, and a time down to its least."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.hardware.node_selection import is_to_come
from devpod_spawner.core.queue import long_work
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, Slot
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity
from devpod_spawner.core.users.people import is_open_to

_MINUTE = timedelta(minutes=1)


def on_each_type(item: QueueItem) -> list[QueueItem]:
    """The item on each of its GPU types, with its whole time."""
    asked = item.asked or item.request
    return [replace(item, request=each, asked=asked) for each in asked.forms] if asked.is_flexible else [item]


def shortest(form: QueueItem) -> QueueItem:
    return _lasting(form, form.request.min_duration) if form.request.min_duration else form


def _lasting(form: QueueItem, duration: timedelta) -> QueueItem:
    return replace(form, request=form.request.model_copy(update={"duration": duration}))


def in_words(item: QueueItem) -> str:
    """Which form the plan has chosen, if there was a choice."""
    if not (asked := item.asked):
        return ""
    request, words = item.request, []
    if asked.alternatives:
        types = " or ".join(str(each.gpu_type) for each in asked.forms)
        words.append(f"It takes {types}, and {request.gpu_type} is expected first.")
    whole = asked.on_type(request.gpu_type).duration
    if whole and request.duration and request.duration < whole:
        words.append(
            f"It is planned for {format_duration(request.duration)} of its {format_duration(whole)}."
        )
    return " ".join(words)


class Forms:
    """Chooses forms by what is free just now. The choice is made anew in each plan, until the request starts."""

    def __init__(self, free_capacity: FreeCapacity, cluster_state: ClusterState) -> None:
        self._free_capacity, self._cluster_state = free_capacity, cluster_state

    def soonest(
        self,
        item: QueueItem,
        start: float,
        prefer: Sequence[str] = (),
        *,
        span_of: Callable[[QueueItem], float] = lambda form: form.request.span,
        paid: bool = False,
    ) -> QueueItem:
        """The form that starts first, with all the time that is free then.

        One that is `paid` is a reserved one, and takes only its least time: other reservations are still to be laid.
        Of types that are as early, the order is the user's, unless one would need a new node, preempt or be cut short.
        """
        if not (item.asked or item.request.is_flexible):
            return item

        def find(form: QueueItem, start: float) -> Slot | None:
            return self._free_capacity.find(form, start, span_of(form), prefer, paid=paid)

        forms = self._open(item)
        slots = [(form, slot) for form in forms if (slot := find(shortest(form), start))]
        first = min((slot.start for _, slot in slots), default=None)
        found = []
        for place, (whole, slot) in enumerate(each for each in slots if each[1].start == first):
            form, slot = (shortest(whole), slot) if paid else self._longest(whole, slot, find)
            is_now = slot.start == self._cluster_state.now
            drawbacks = (
                bool(item.is_reserved and slot.nodes != tuple(prefer)),
                any(map(is_to_come, slot.nodes)),
                is_now and self._free_capacity.must_preempt(form.request, slot.nodes),
                whole.request.seconds - form.request.seconds if whole.request.min_duration else 0,
            )
            found.append((drawbacks, place, form))
        return min(found)[2] if found else shortest(forms[0])

    def _open(self, item: QueueItem) -> list[QueueItem]:
        """Its forms on the types that its owner may still use. With none left, a gate or its start says so."""
        catalog, groups = self._cluster_state.capacity.catalog, self._cluster_state.person(item.owner).groups
        forms = on_each_type(item)
        types = ((form, catalog.get(form.request.gpu_type or "")) for form in forms)
        return [form for form, gpu in types if gpu and is_open_to(gpu.settings.groups, groups)] or forms[:1]

    def _longest(
        self, whole: QueueItem, slot: Slot, find: Callable[[QueueItem, float], Slot | None]
    ) -> tuple[QueueItem, Slot]:
        """The longest form, to the minute, that starts when the shortest does in `slot`."""
        least, most = whole.request.min_duration, whole.request.duration
        if not (least and most):
            return whole, slot
        if (cap := long_work.cap_on(whole, self._cluster_state)) and whole.request.charged_gpus > cap.allowed:
            most = max(least, timedelta(seconds=cap.longer_than))
        fitting = {least: slot}

        def is_too_long(duration: timedelta) -> bool:
            if (its := find(_lasting(whole, duration), slot.start)) and its.start == slot.start:
                fitting[duration] = its
            return duration not in fitting

        if is_too_long(most):
            minutes = range(least // _MINUTE + 1, most // _MINUTE + 1)
            bisect_left(minutes, True, key=lambda each: is_too_long(each * _MINUTE))
        return _lasting(whole, max(fitting)), fitting[max(fitting)]
