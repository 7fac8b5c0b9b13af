"""Preemptible jobs use what the plan leaves over, and go when it wants that."""

from collections import Counter, defaultdict

from devpod_spawner.core.queue.cluster_state import Situation
from devpod_spawner.core.queue.items import NEVER, Entry, Slot
from devpod_spawner.core.queue.pacing import Pause, paced
from devpod_spawner.core.queue.timelines.free_capacity import Room
from devpod_spawner.core.queue.timelines.timeline import Need, Timeline

# Seconds that it must be able to run for, to be worth starting.
_SHORTEST_RUN = 60


def lend_what_is_left(room: Room, situation: Situation, pause: Pause) -> list[str]:
    """Returns the keys of the running jobs that must go now to be gone in time. The oldest stay first."""
    running = [each for each in situation.holdings.values() if each.preemptible]
    if not running:
        return []
    loads = defaultdict(list)
    for load in situation.capacity.loads:
        loads[load.holding].append(load)
    needs = _needs_by_holding(room, situation)
    now, victims, leaving = situation.now, [], []
    for holding in paced(sorted(running, key=lambda each: (each.started_at, each.key)), pause):
        end, grace = situation.end_of(holding), holding.grace.total_seconds()
        its = needs.get(holding.key, [])
        wanted_at = min(
            [
                *(line.wanted_at(now, amount) for line, amount in its),
                *(room.mounts.wanted_elsewhere_at(load.claims, load.node) for load in loads[holding.key]),
            ],
            default=NEVER,
        )
        if holding.stopping:
            leaving.append((its, end))
        elif wanted_at < end and wanted_at <= now + grace:
            victims.append(holding.key)
            leaving.append((its, now + grace + 1))
        else:
            _take(its, now, min(end, wanted_at))
    for its, end in leaving:
        _take(its, now, end)
    for line, _ in (need for its in needs.values() for need in its):
        line.borrowed = 0
    room.hosts.changed(room.hosts.named)
    return victims


def _needs_by_holding(room: Room, situation: Situation) -> dict[str, list[Need]]:
    for gpu in (*situation.capacity.catalog.values(), None):
        room.hosts.of_type(gpu)
    host_of = {id(load): name for name, host in room.hosts.named.items() for load in host.loads}
    needs: dict[str, Counter[Timeline]] = defaultdict(Counter)
    for load in situation.capacity.loads:
        if (holding := situation.holding_of(load)) and holding.preemptible:
            on_node = room.hosts.needs(load.requests, [name]) if (name := host_of.get(id(load))) else []
            for line, amount in (*on_node, *room.namespace_needs(load.requests, 1)):
                needs[holding.key][line] += amount
    return {key: list(its.items()) for key, its in needs.items()}


def _take(needs: list[Need], start: float, end: float) -> None:
    for line, amount in needs:
        line.take(start, end, amount)


def place_preemptible(room: Room, entry: Entry, start: float) -> Slot | None:
    ask = entry.ask
    slot = room.find(entry, start, min(ask.span, _SHORTEST_RUN + ask.grace.total_seconds()))
    if slot:
        needs = room.physical_needs(ask, slot.nodes)
        wanted_at = min((line.free_until(slot.start, amount) for line, amount in needs), default=NEVER)
        room.take(entry, slot, min(ask.span, wanted_at - slot.start))
    return slot
