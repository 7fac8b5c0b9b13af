"""How far a node's pull of an image has come."""

import re
from collections.abc import Iterable
from datetime import datetime

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.objects import Node, Obj
from devpod_spawner.core.pods.events import last_seen
from devpod_spawner.core.queue.image_pulls import image_size
from devpod_spawner.core.units import describe_amount


def describe_pull(pulling: Obj, nodes: Iterable[Node], now: datetime) -> str:
    """The kubelet's `Pulling` event, with the image's size where a node tells it, and the time so far."""
    named = re.search(r'"(.+)"', pulling["message"])
    size = named and image_size(named[1], nodes)
    seconds = (now - (last_seen(pulling) or now)).total_seconds()
    # In steps, since each new message is a line in a terminal and on the progress page.
    seconds -= seconds % (10 if seconds < 60 else 60)
    how_much = f" ({describe_amount('storage', size)})" if size else ""
    return f"{pulling['message']}{how_much}{f', {format_duration(seconds)} so far' if seconds > 0 else ''}."
