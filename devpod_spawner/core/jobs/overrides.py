"""A job's overrides of its pods' resources and placement, and a dev pod's size, held to what the operator allows."""

from collections.abc import Mapping
from datetime import timedelta

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal, about, quoted
from devpod_spawner.core.objects import Obj, amounts
from devpod_spawner.core.settings.devpod import JobSettings, Settings
from devpod_spawner.core.units import MIB, amount, describe_amount, parse_duration, quantities

_LEAST = {"cpu": 1, "memory": 32 * MIB, "storage": MIB}
# Jupyter does not start with less.
_LEAST_FOR_A_POD = 256 * MIB
_MOST = 2**60


def apply_overrides(spec: Obj, request: SubmitJob, allowed: JobSettings) -> None:
    main = spec["containers"][0]
    asked = request.model_dump(include={"cpu", "cpu_limit", "memory", "memory_limit"})
    _apply_resources(main, asked, allowed.max_cpu, allowed.max_memory)
    _apply_placement(spec, request, allowed)
    if policy := request.image_pull_policy:
        if policy not in allowed.pull_policies:
            raise _not_allowed(f"the pull policy {policy}", list(allowed.pull_policies), "image_pull_policy")
        main["imagePullPolicy"] = policy
    spec["terminationGracePeriodSeconds"] = int(_grace(request, allowed).total_seconds())


def apply_pod_size(main: Obj, size: Mapping[str, str | None], settings: Settings) -> None:
    """Give a dev pod's container the `cpu` and `memory` that its user has asked for, if any."""
    if (memory := size.get("memory")) and read_amount("memory", memory, "memory") < _LEAST_FOR_A_POD:
        message = f"{quoted(memory)} is too little memory for a dev pod. Ask for 256Mi or more."
        raise Refusal("bad_quantity", message, "memory")
    pods, jobs = settings.pods, settings.jobs
    _apply_resources(main, size, pods.max_cpu or jobs.max_cpu, pods.max_memory or jobs.max_memory)


def asked_requests(size: Mapping[str, str | None], settings: Settings) -> Mapping[str, int]:
    """The requests that `apply_pod_size` would set."""
    main: Obj = {"resources": {"requests": {}, "limits": {}}}
    apply_pod_size(main, size, settings)
    return amounts(main["resources"]["requests"])


def read_amount(resource: str, text: str, field: str) -> int:
    example = "4 or 500m" if resource == "cpu" else "64Gi or 512Mi"
    try:
        value = amount(resource, text)
    except ValueError:
        value = 0
    if not _LEAST[resource] <= value <= _MOST:
        raise Refusal(
            "bad_quantity", f"{quoted(text)} is not a usable amount of {resource}. Write {example}.", field
        )
    return value


def _apply_resources(
    main: Obj, asked: Mapping[str, str | None], max_cpu: str | None, max_memory: str | None
) -> None:
    requests, limits = (amounts(main["resources"][part]) for part in ("requests", "limits"))
    for resource, most in (("cpu", max_cpu), ("memory", max_memory)):
        given = {
            field: read_amount(resource, text, field)
            for field in (resource, f"{resource}_limit")
            if (text := asked.get(field))
        }
        for field, value in given.items():
            if most and value > amount(resource, most):
                raise _not_allowed(
                    f"{describe_amount(resource, value)} of {resource} on a node", [f"up to {most}"], field
                )
        need, limit = given.get(resource), given.get(f"{resource}_limit")
        if need and limit and limit < need:
            raise Refusal(
                "bad_quantity", f"{resource}_limit is below {resource}. Raise it.", f"{resource}_limit"
            )
        if need:
            requests[resource] = need
            if resource == "memory" or 0 < limits[resource] < need:
                limits[resource] = need
        if limit:
            requests[resource], limits[resource] = min(requests[resource], limit), limit
    main["resources"] |= {"requests": quantities(requests), "limits": quantities(limits)}


def _apply_placement(spec: Obj, request: SubmitJob, allowed: JobSettings) -> None:
    for key, value in request.node_selector.items():
        field = f"node_selector.{key}"
        if allowed.node_selector_keys is not None and key not in allowed.node_selector_keys:
            raise _not_allowed(f"selecting nodes by {quoted(key)}", allowed.node_selector_keys, field)
        if (fixed := spec.setdefault("nodeSelector", {}).setdefault(key, value)) != value:
            raise Refusal("not_allowed", f"This hub already holds {key} to {fixed}. Leave it out.", field)
    for index, asked in enumerate(request.tolerations):
        toleration = asked.model_dump(exclude_none=True)
        if asked.key in allowed.toleration_keys:
            spec["tolerations"].append(toleration)
        elif not any(_covers(held, toleration) for held in spec["tolerations"]):
            raise _not_allowed(
                f"tolerating {quoted(asked.key)}", allowed.toleration_keys, f"tolerations.{index}.key"
            )


def _covers(held: Obj, asked: Obj) -> bool:
    is_equal = asked["operator"] == "Equal" and asked.get("value") == held.get("value")
    same_value = held.get("operator") == "Exists" or is_equal
    return (
        held.get("key") == asked["key"] and same_value and asked.get("effect") in (None, held.get("effect"))
    )


def _grace(request: SubmitJob, allowed: JobSettings) -> timedelta:
    with about("grace"):
        grace = parse_duration(request.grace) if request.grace else allowed.grace
    # A regular request waits out a preemptible job's grace period.
    most = allowed.grace if request.preemptible else allowed.max_grace
    if request.grace and grace > most:
        what = "so long a grace period" + (" for a preemptible job" if request.preemptible else "")
        raise _not_allowed(what, [f"up to {most.total_seconds():.0f}s"], "grace")
    return grace


def _not_allowed(what: str, allowed: list[str], field: str) -> Refusal:
    offer = f" It allows: {', '.join(allowed)}." if allowed else ""
    return Refusal(
        "not_allowed", f"This hub does not allow {what}.{offer} Change it, or ask your administrator.", field
    )
