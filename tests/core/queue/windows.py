"""Windows laid down in a `World`, with the checks that the hub makes."""

from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.queue import new_windows
from devpod_spawner.core.queue.items import as_moment
from devpod_spawner.core.queue.windows import GroupReservation, Maintenance
from tests.core.queue.world import HOUR


def _terms(world, in_hours, hours):
    start = world.now + int(in_hours * HOUR)
    end = as_moment(start + int(hours * HOUR)) if hours else None
    return {"id": f"w{len(world.windows)}", "start": as_moment(start), "end": end, "reason": "planned"}


def close(world, *nodes, in_hours, hours=2):
    window = world.windows[f"w{len(world.windows)}"] = Maintenance(
        nodes=nodes, **_terms(world, in_hours, hours)
    )
    return window


def own(world, group, *nodes, in_hours=0, hours=None):
    window = GroupReservation(nodes=nodes, group=group, **_terms(world, in_hours, hours))
    new_windows.check_whole_nodes(window, world.cluster_state())
    world.windows[window.id] = window
    return window


def reserve(world, group, gpus, *, in_hours, hours=2):
    state = world.cluster_state()
    window = GroupReservation(
        nodes=(), group=group, gpu_type="h100", gpus=gpus, **_terms(world, in_hours, hours)
    )
    seating = new_windows.Seating(
        state.capacity.catalog["h100"], Constraints(), [*world.waiting.values()], state
    )
    window = new_windows.with_seats(window, seating.all_seats(gpus, window.since, window.until))
    world.windows[window.id] = window
    return window


def effects(world, window):
    found = new_windows.effects_of(window, [*world.waiting.values()], world.cluster_state())
    return [each.key for each in found.running], [item.id for item, _ in found.delayed]
