"""What *Restart* asks for: the same as last time."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal

# Giving the first of each replaces last time's others too.
_GO_TOGETHER = (("gpu", "nodes"), ("gpu", "cpu"), ("gpu", "memory"), ("disk", "persist"), ("persist", "disk"))


def pod_again(name: str, last: Mapping[str, Any] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """A pod's last request, with the `given` options changed."""
    if last is None:
        message = f"The hub has no earlier start of the pod {name} to repeat. Start it with the options that you want."
        raise Refusal("bad_request", message, "again")
    replaced = {other for option, other in _GO_TOGETHER if option in given}
    return {option: value for option, value in last.items() if option not in replaced} | dict(given)


def lease_of(start_to_end: timedelta) -> str:
    """A pod's lease as text, in whole minutes, since its end is set a moment before Kubernetes dates its start."""
    return format_duration(timedelta(minutes=max(1, round(start_to_end / timedelta(minutes=1)))))
