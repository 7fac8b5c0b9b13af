"""Keeping to a hub's profiles as the rule for who may have GPUs, as they are under plain KubeSpawner."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.hardware.gpu_labels import is_gpu_resource
from devpod_spawner.core.objects import Obj, container_requests
from devpod_spawner.core.settings.devpod import Settings


def is_gpu(resource: str, settings: Settings) -> bool:
    declared = (each.resource for each in (settings.gpu_types or {}).values())
    return is_gpu_resource(resource) or resource in declared


@dataclass(frozen=True)
class ProfileGpus:
    """What KubeSpawner would have given a user's pod, which is the most that they may choose."""

    counts: Mapping[str, int]
    """By resource."""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    profiles_with_gpus: tuple[str, ...] = ()
    """The slugs of those that this user is offered."""

    def most_of(self, gpu: GpuType) -> int:
        selector = gpu.settings.node_selector
        # The type's own selector would take the place of the profile's.
        is_elsewhere = any(selector.get(key, value) != value for key, value in self.node_selector.items())
        return 0 if is_elsewhere else self.counts.get(gpu.resource, 0)

    def check(self, choice: GpuChoice, nodes: int) -> None:
        allowed = self.most_of(choice.type)
        if (wanted := choice.count * nodes) <= allowed:
            return
        advice = "Ask your administrator for a profile with more (see DevPod.gpus_follow_profiles)."
        if self.profiles_with_gpus:
            advice = (
                f"Your profiles with GPUs are: {', '.join(self.profiles_with_gpus)}. Choose one of them (--profile). "
                "Without that, a job has the last profile of its pod."
            )
        gives = f"{allowed} × {choice.type.title} at most" if allowed else f"no {choice.type.title}"
        raise Refusal(
            "gpu_type_not_allowed", f"Your profile gives {gives}, and this needs {wanted}. {advice}"
        )


def selector_reaches(selector: Mapping[str, str], gpu: GpuType) -> bool:
    """Whether a node of this type has these labels, or one that is still to come may."""
    own = gpu.settings.node_selector
    if any(own.get(key, value) != value for key, value in selector.items()):
        return False
    return bool(gpu.settings.max_nodes or not gpu.nodes or any(n.matches_labels(selector) for n in gpu.nodes))


def check_selector_reaches(selector: Mapping[str, str], gpu: GpuType) -> None:
    if not selector_reaches(selector, gpu):
        labels = ", ".join(f"{key}={value}" for key, value in sorted(selector.items()))
        raise Refusal(
            "gpu_type_not_allowed",
            f"Your profile keeps to nodes with {labels}, and those have no {gpu.title}. "
            "Choose another type, or another profile (--profile).",
        )


def out_of_reach(offer: results.Gpu, why: str, *, but: int = 0) -> results.Gpu:
    """Marks the sizes above `but` as not to be had."""
    sizes = [
        size if size.count <= but else replace(size, fits=False, can_wait=False, why_not=why)
        for size in offer.sizes
    ]
    return replace(offer, sizes=sizes)


def within_profiles(offer: results.Gpu, gpu: GpuType, profiles: Sequence[ProfileGpus]) -> results.Gpu:
    """Marks the sizes that none of a user's profiles gives as not to be had."""
    most = max(profile.most_of(gpu) for profile in profiles)
    gives = f"{most} × {gpu.title} at most" if most else f"no {gpu.title}"
    return out_of_reach(offer, f"Your profiles give {gives}.", but=most)


def take_gpus(base: Obj, settings: Settings, profiles_with_gpus: tuple[str, ...]) -> tuple[Obj, ProfileGpus]:
    """Split KubeSpawner's pod into one with no GPUs, and the GPUs that it had."""
    base = copy.deepcopy(base)
    main = base["spec"]["containers"][0]
    counts = {name: count for name, count in container_requests(main).items() if is_gpu(name, settings)}
    for part in ("requests", "limits"):
        for name in counts:
            main["resources"].get(part, {}).pop(name, None)
    return base, ProfileGpus(counts, base["spec"].get("nodeSelector", {}), profiles_with_gpus)
