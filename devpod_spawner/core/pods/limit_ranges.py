"""What a namespace's LimitRanges and ResourceQuotas demand of each container, and pods that meet it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from devpod_spawner.core.containers import SIDECAR, main_container
from devpod_spawner.core.objects import Obj, Resources, amounts, container_requests
from devpod_spawner.core.units import GIB, MIB, as_quantity, describe_amount, parse_quantity

_DISK = "ephemeral-storage"
# Limits for a container of our own image, where the namespace wants one that it does not have.
HELPER_LIMITS = {"cpu": 500, "memory": 128 * MIB, _DISK: GIB}
_USUAL_CPU_LIMIT = 1000


@dataclass(frozen=True)
class Bounds:
    """The strictest limits among a namespace's LimitRanges and quotas, by resource."""

    least: Resources = field(default_factory=dict)
    most: Resources = field(default_factory=dict)
    pod_least: Resources = field(default_factory=dict)
    pod_most: Resources = field(default_factory=dict)
    default_limits: Resources = field(default_factory=dict)
    ratios: Mapping[str, Fraction] = field(default_factory=dict)
    """Of a limit to its request."""
    limited: frozenset[str] = frozenset()
    """Those for which a container with no limit is refused, or is given the namespace's."""

    @classmethod
    def read(cls, limit_ranges: Iterable[Obj], limited_by_quotas: Iterable[str] = ()) -> "Bounds":
        rules = [rule for each in limit_ranges for rule in each["spec"].get("limits") or ()]

        def strictest(kind: str, key: str) -> Resources:
            found = (pair for r in rules if r["type"] == kind for pair in amounts(r.get(key)).items())
            return dict(sorted(found, reverse=key != "min"))

        stated = (pair for r in rules for pair in r.get("maxLimitRequestRatio", {}).items())
        ratios = dict(sorted(((name, Fraction(parse_quantity(n))) for name, n in stated), reverse=True))
        # The API server fills in `default` from a container's `max`.
        defaults, pod_most = strictest("Container", "default"), strictest("Pod", "max")
        return cls(
            least=strictest("Container", "min"),
            most=strictest("Container", "max"),
            pod_least=strictest("Pod", "min"),
            pod_most=pod_most,
            default_limits=defaults,
            ratios=ratios,
            limited=frozenset((*defaults, *pod_most, *ratios, *limited_by_quotas)),
        )

    @property
    def resources(self) -> list[str]:
        return sorted({*self.limited, *self.least, *self.pod_least})

    def capped(self, resource: str, amount: int) -> int:
        """The amount, cut to what one container may have beside the sidecar. The count of a device is never cut."""
        if resource not in HELPER_LIMITS:
            return amount
        sidecar = max(HELPER_LIMITS[resource], self.least.get(resource, 0))
        ceilings = (self.most.get(resource, 0), self.pod_most.get(resource, 0) - sidecar)
        return min([amount, *(each for each in ceilings if each > 0)])


def limited_by_quota(quota: Obj) -> frozenset[str]:
    """The resources whose limits this quota counts. In whatever scope, it refuses a container that has none."""
    hard = quota.get("spec", {}).get("hard", {})
    return frozenset(resource for resource in ("cpu", "memory") if f"limits.{resource}" in hard)


def fit_pod(spec: Obj, bounds: Bounds, helper_image: str) -> None:
    """Give the user's container, and ours, what the namespace demands. An operator's own are left alone."""
    main = main_container({"spec": spec})
    sidecars = [each for each in spec["containers"] if each.get("name") == SIDECAR]
    for resource in bounds.resources:
        _fit(main, resource, bounds, _first_limit(main, resource, bounds, helper_image), is_first=True)
        for each in (*(spec.get("initContainers") or ()), *sidecars):
            if each.get("image") == helper_image:
                usual = HELPER_LIMITS.get(resource, 0)
                # One that ends before the main container starts can have its CPU at no cost to a quota.
                if resource == "cpu" and each["name"] != SIDECAR:
                    usual = max(usual, _limits(main)["cpu"])
                _fit(each, resource, bounds, bounds.capped(resource, _limits(each)[resource] or usual))


def cut_notices(share: Resources, main: Obj, bounds: Bounds) -> list[str]:
    """Notices for a container that a LimitRange holds below the `share` that its GPUs bring."""
    requests = container_requests(main)
    return [
        f"A LimitRange of the hub's namespace holds this to {describe_amount(resource, most)} of {resource}, "
        f"where its GPUs would bring {describe_amount(resource, amount)}."
        for resource, amount in share.items()
        if amount > (most := bounds.capped(resource, amount)) == requests[resource]
    ]


def _limits(container: Obj) -> Resources:
    return amounts(container.get("resources", {}).get("limits"))


def _first_limit(main: Obj, resource: str, bounds: Bounds, helper_image: str) -> int:
    """The limit of a pod's first container. CPU or memory that a user asked for is refused, and not cut."""
    limit = _limits(main)[resource]
    if main.get("image") == helper_image or resource == _DISK:
        return bounds.capped(resource, limit or HELPER_LIMITS.get(resource, 0))
    if limit or resource != "cpu":
        return limit
    request, default = container_requests(main)["cpu"], bounds.default_limits.get("cpu", 0)
    usual = bounds.capped("cpu", default if default >= max(1, request) else _USUAL_CPU_LIMIT)
    # A larger request would take the share of other GPUs.
    ratio = bounds.ratios.get("cpu")
    return min(usual, int(request * ratio)) if ratio else usual


def _fit(container: Obj, resource: str, bounds: Bounds, limit: int, *, is_first: bool = False) -> None:
    least = max(bounds.least.get(resource, 0), bounds.pod_least.get(resource, 0) if is_first else 0)
    request = max(container_requests(container)[resource], least)
    resources = container.setdefault("resources", {})
    if resource in bounds.limited or resource in resources.get("limits", {}):
        limit = max(limit, request)
        resources.setdefault("limits", {})[resource] = as_quantity(resource, limit)
        if ratio := bounds.ratios.get(resource):
            request = max(request, math.ceil(limit / ratio))
    resources.setdefault("requests", {})[resource] = as_quantity(resource, request)
