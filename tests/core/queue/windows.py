"""Windows laid down in a `World`, with the checks that the hub makes."""

from devpod_spawner.core.api.requests.windows import AddMaintenance, AddReservation
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.queue import new_windows, window_effects
from devpod_spawner.core.queue.items import as_moment
from tests.core.queue.world import HOUR


def add(world, kind, in_hours, hours, **asked):
    at = as_moment(world.now + int(in_hours * HOUR)).isoformat()
    request = kind(at=at, duration=hours and f"{hours}h", reason="planned", **asked)
    items, state = [*world.waiting.values()], world.cluster_state()
    window = new_windows.new_window(f"w{len(world.windows)}", request, Constraints(), items, state)
    world.windows[window.id] = window
    return window


def close(world, *nodes, in_hours, hours=2):
    return add(world, AddMaintenance, in_hours, hours, nodes=list(nodes))


def own(world, group, *nodes, in_hours=0, hours=None, **asked):
    return add(world, AddReservation, in_hours, hours, group=group, nodes=list(nodes), **asked)


def reserve(world, group, gpus, *, in_hours, hours=2):
    return own(world, group, in_hours=in_hours, hours=hours, gpu=f"h100:{gpus}")


def effects(world, window):
    found = window_effects.effects_of(window, [*world.waiting.values()], world.cluster_state())
    return [each.key for each in found.running], [item.id for item, _ in found.delayed]
