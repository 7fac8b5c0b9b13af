"""What the queue has settled, written on a pod: where it runs, until when, and whom it passed."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from devpod_spawner.core import names
from devpod_spawner.core.hardware.node_selection import without_nodes
from devpod_spawner.core.manifests.parts import tolerate
from devpod_spawner.core.objects import Obj


def pinned(
    pod: Obj,
    *nodes: str | None,
    tolerations: Iterable[Obj] = (),
    node_selector: Mapping[str, str] | None = None,
) -> Obj:
    """A copy of a pod or a Job's template, held to the nodes or the fabric's domain that admission chose."""
    pod = copy.deepcopy(pod)
    if node_selector:
        pod["spec"]["nodeSelector"] = {**pod["spec"].get("nodeSelector", {}), **node_selector}
    tolerate(pod["spec"], tolerations)
    if chosen := [node for node in nodes if node]:
        pod["metadata"].setdefault("annotations", {})[names.NODE] = ",".join(chosen)
        required = _required_affinity(pod)
        # A field selector takes one value, and terms are alternatives.
        required["nodeSelectorTerms"] = [
            term | {"matchFields": [*term.get("matchFields", []), _is_named(node)]}
            for term in required.get("nodeSelectorTerms") or [{}]
            for node in chosen
        ]
    return pod


def keep_off(pod: Obj, nodes: Sequence[str]) -> None:
    """Keep the scheduler from putting a pod, or a Job's template, on these nodes."""
    if nodes:
        required = _required_affinity(pod)
        required["nodeSelectorTerms"] = without_nodes(required.get("nodeSelectorTerms", ()), nodes)


def _required_affinity(pod: Obj) -> Obj:
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required: Obj = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    return required


def set_lease(pod: Obj, expires_at: datetime | None, backstop: int | None) -> None:
    if expires_at:
        pod["metadata"].setdefault("annotations", {})[names.EXPIRES_AT] = timestamp(expires_at)
    if backstop:
        pod["spec"]["activeDeadlineSeconds"] = min(
            backstop, pod["spec"].get("activeDeadlineSeconds", backstop)
        )


def note_leased_since(pod: Obj, began: datetime | None) -> None:
    """Record when a resized pod's lease began, so that resizing lifts no limit on its whole length."""
    if began:
        pod["metadata"].setdefault("annotations", {})[names.LEASED_SINCE] = timestamp(began)


def note_passed(pod: Obj, request: str | None) -> None:
    """Record which waiting request this pod went ahead of."""
    if request:
        pod["metadata"].setdefault("annotations", {})[names.PASSED] = request


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _is_named(node: str) -> Obj:
    return {"key": "metadata.name", "operator": "In", "values": [node]}
