"""What the move means for profiles, and for what the operator adds to users' pods."""

from collections.abc import Iterator

from ...models.doctor import Finding
from ..findings import Check
from .move import GUIDE, Move, overrides_of
from .values import Values, at, entries

_PROFILES, _PODS = Check("profiles"), Check("pods")
_RESOURCES = ("extra_resource_limits", "extra_resource_guarantees")
_SIZES = ("cpu_guarantee", "cpu_limit", "mem_guarantee", "mem_limit")


def check(move: Move) -> Iterator[Finding]:
    yield from _profiles(move)
    yield from _gpus(move)
    yield from _pods(move)


def _profiles(move: Move) -> Iterator[Finding]:
    offers_images = move.ours("images") or move.ours("image_policy.allow", "list") != "list"
    for profile in move.profiles:
        title = f"The profile {str(profile.get('display_name') or profile.get('slug'))!r}"
        for name in at(profile, "profile_options", {}):
            if name in ("gpu", "duration") or (name == "image" and offers_images):
                message = (
                    f"{title} has an option named {name}, as does the GPU picker, so the hub does not start."
                )
                yield _PROFILES.fault("option_name_taken", message, "Rename the option.")
            elif name in ("disk", "nodes", "profiling"):
                message = f"{title} has an option named {name}, which takes the place of the picker's."
                yield _PROFILES.warning("option_name_taken", message, "Rename the option to have both.")
        if move.ours("images") and any("image" in each for each in overrides_of(profile)):
            message = f"{title} sets an image, as does DevPod.images, so the hub does not start."
            yield _PROFILES.fault("images_twice", message, "Offer images in one of the two.")
    if move.profiles:
        yield _PROFILES.ok(
            f"Your profiles ({len(move.profiles)}) appear below the GPU picker, and jobs take them."
        )


def _has_gpus(overrides: Values) -> bool:
    asked = (item for name in _RESOURCES for item in at(overrides, name, {}).items())
    return any(("gpu" in name or "/mig-" in name) and count not in (None, 0, "0") for name, count in asked)


def _gpus(move: Move) -> Iterator[Finding]:
    chart_keys = ("extraResource.limits", "extraResource.guarantees")
    own = {name: move.spawner(name, key) for name, key in zip(_RESOURCES, chart_keys, strict=True)}
    follows, advice = move.ours("gpus_follow_profiles"), f"See {GUIDE}#who-may-have-gpus."
    is_filtered = any("allowed_groups" in each or "allowed_teams" in each for each in move.profiles)
    if not any(map(_has_gpus, [own, *move.overrides])):
        if follows or (follows is None and is_filtered):
            message = "Users get only the GPUs that their profile gives, and none here gives any."
            yield _PROFILES.warning("no_gpus", message, advice)
        else:
            yield _PROFILES.warning(
                "gpus_for_all", "Every user may choose any of the cluster's GPUs.", advice
            )
    elif follows is False:
        message = "Your settings give GPUs while gpus_follow_profiles is false, so the hub does not start."
        yield _PROFILES.fault("gpus_twice", message, advice)
    else:
        sized = any(name in each for each in move.overrides for name in _SIZES)
        yield _PROFILES.warning(
            "gpus_follow_profiles",
            "A profile's GPUs become the most that a user may choose in the picker."
            + " A pod with GPUs gets their share of the node, whatever CPU and memory its profile names."
            * sized,
            advice,
        )


def _pods(move: Move) -> Iterator[Finding]:
    pod = move.spawner("extra_pod_config", "extraPodConfig")
    is_on_the_host = at(pod, "hostNetwork") or at(pod, "host_network")
    if is_on_the_host and not move.ours("accept_unenforced_network_policies"):
        message = "The hub does not start while users' pods are on their node's network."
        yield _PODS.fault("host_network", message, "Remove hostNetwork from singleuser.extraPodConfig.")
    if at(move.new, "singleuser.networkPolicy.enabled") is False:
        yield _PODS.warning(
            "policies_needed",
            "You have NetworkPolicies off, and no work starts until they keep users' pods apart.",
            "See docs/security.md#the-hubs-own-check.",
        )
    elif at(move.new, "singleuser.networkPolicy.egress") or at(
        move.new, "singleuser.networkPolicy.egressAllowRules.privateIPs"
    ):
        yield _PODS.warning(
            "egress_not_for_jobs",
            "What singleuser.networkPolicy opens is open to dev pods, and not to jobs.",
            "Open what jobs need in the companion chart's networkPolicy.",
        )
    if at(move.old, "singleuser.networkPolicy.egressAllowRules.nonPrivateIPs") is False:
        yield _PODS.warning(
            "internet_opens",
            "You keep users' pods from the internet, which the companion chart opens.",
            "Close it in that chart's networkPolicy.",
        )
    if entries(move.spawner("init_containers", "initContainers")):
        yield _PODS.ok("Your init containers keep their mounts of the home, and also run before each job.")
    only_for_pods = {"extraContainers": "extra_containers", "lifecycleHooks": "lifecycle_hooks"}
    for key, name in only_for_pods.items():
        if move.spawner(name, key) or any(each.get(name) for each in move.overrides):
            message = f"singleuser.{key} applies to dev pods, and not to jobs."
            yield _PODS.warning(
                "not_for_jobs", message, "Move what jobs need to an init container or the image."
            )
    old, new = (at(values, "singleuser.image.name") for values in (move.old, move.new))
    if old and old != new:
        message = "site.yaml replaces your singleuser.image."
        yield _PODS.warning("image_replaced", message, "To keep yours, remove singleuser.image there.")
