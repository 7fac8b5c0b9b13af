"""Telling that a dev pod was taken from its node by a drain, which its own exit does not show."""

from collections.abc import Mapping
from datetime import datetime

from devpod_spawner.core.objects import Node, Obj, condition, is_terminating
from devpod_spawner.core.queue.windows import BACK_IN, Windows


def why_drained(pod: Obj, nodes: Mapping[str, Node], windows: Windows, now: datetime) -> str | None:
    """The words for a pod that is going, or has gone, as it was evicted or deleted from a node out of service.

    `nodes` are Kubernetes' own, in which a node that only the hub has closed is in service.
    """
    name, disruption = pod["spec"].get("nodeName"), condition(pod, "DisruptionTarget")
    is_evicted = disruption.get("status") == "True" and pod.get("status", {}).get("reason") != "Evicted"
    is_away = name not in nodes or not nodes[name].in_service
    if not (name and is_terminating(pod) and (is_evicted or is_away)):
        return None
    if disruption.get("reason") == "PreemptionByScheduler":
        return f"Kubernetes gave its place on {name} to a pod of higher priority."
    if name not in nodes or nodes[name].down_since:
        return f"Its node {name} was lost."
    window = windows.next_on([name])
    cause = f" {window.about([name])}" if window and window.since < now.timestamp() + BACK_IN else ""
    return f"Its node {name} was drained.{cause}"
