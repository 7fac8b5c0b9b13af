"""Where pods may go, worked out without the operator's hooks: a user's under a profile, and the probes'."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from jupyterhub.utils import maybe_future
from kubernetes_asyncio.client import V1NodeSelectorTerm, V1Toleration
from kubespawner import KubeSpawner
from kubespawner.utils import get_k8s_model, recursive_format, recursive_update
from traitlets.config import Config

from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.manifests.doctor import PodShape
from devpod_spawner.core.objects import Obj
from devpod_spawner.hub.config import options
from devpod_spawner.hub.config.operator_config import spawner_setting, values_of
from devpod_spawner.hub.config.profiles import Overrides

PLACEMENT_SETTINGS = ("node_selector", "tolerations", "node_affinity_required")
_MOST_COMBINATIONS = 64


@dataclass(frozen=True)
class Placement:
    """The nodes that one choice of a profile and its options allows."""

    constraints: Constraints
    own_selector: Mapping[str, str]
    """The labels that it adds to those of every pod."""


async def placements_of(spawner: Any, chosen: Mapping[str, Any], *, with_others: bool) -> list[Placement]:
    """The placement of the chosen options and then, `with_others`, those of the other profiles and choices."""
    profiles, of_groups = await options.profiles_of(spawner), await _group_overrides(spawner)
    options.check_profile(chosen, profiles)
    chains = [list(_chosen_overrides(chosen, options.profile_in(chosen, profiles) or {}))]
    for profile in profiles if with_others else ():
        chains += _all_overrides(profile)
    distinct = {repr(placing): placing for placing in (list(filter(None, map(_placing, c))) for c in chains)}
    return [_placement(spawner, [*of_groups, *chain]) for chain in distinct.values()]


async def _group_overrides(spawner: Any) -> list[Overrides]:
    given = spawner.group_overrides
    given = await maybe_future(given(spawner)) if callable(given) else given
    groups = {group.name for group in spawner.user.groups} if given else set()
    theirs = (given[key] for key in sorted(given) if groups & set(given[key]["groups"]))
    return [_placing(each.get("spawner_override", {})) for each in theirs]


def _placing(overrides: Overrides) -> Overrides:
    return {name: overrides[name] for name in PLACEMENT_SETTINGS if name in overrides}


def _chosen_overrides(chosen: Mapping[str, Any], profile: options.Profile) -> Iterator[Overrides]:
    yield profile.get("kubespawner_override", {})
    for key, value in options.profile_choices(chosen, profile).items():
        option = profile["profile_options"][key.removesuffix(options.UNLISTED)]
        if key.endswith(options.UNLISTED):
            templates = _placing(option["unlisted_choice"].get("kubespawner_override", {}))
            yield recursive_format(templates, value=value)
        else:
            yield option["choices"][value].get("kubespawner_override", {})


def _all_overrides(profile: options.Profile) -> list[list[Overrides]]:
    by_option = [
        [choice.get("kubespawner_override", {}) for choice in option.get("choices", {}).values()]
        for option in profile.get("profile_options", {}).values()
    ]
    combinations = product(*(choices for choices in by_option if any(map(_placing, choices))))
    own = profile.get("kubespawner_override", {})
    return [[own, *each] for each in islice(combinations, _MOST_COMBINATIONS)]


def _placement(spawner: Any, chain: list[Overrides]) -> Placement:
    settings = copy.deepcopy(spawner.configured_placement)
    for name, value in (item for overrides in chain for item in overrides.items()):
        value = copy.deepcopy(value(spawner) if callable(value) else value)
        if isinstance(value, dict) and isinstance(settings[name], dict):
            recursive_update(settings[name], value)
        else:
            settings[name] = value

    def as_json(model: type, name: str) -> Any:
        # KubeSpawner takes snake_case keys too.
        models = [get_k8s_model(model, each) for each in values_of(settings[name])]
        return spawner.api.api_client.sanitize_for_serialization(models)

    selector = settings["node_selector"] or {}
    constraints = Constraints(
        as_json(V1Toleration, "tolerations"), selector, as_json(V1NodeSelectorTerm, "node_affinity_required")
    )
    return Placement(
        constraints, dict(selector.items() - spawner.configured_placement["node_selector"].items())
    )


def dev_pod_shape(config: Config) -> PodShape:
    """A dev pod's name, labels and placement from the operator's settings alone, for probes that have no user."""

    def given(name: str) -> Any:
        return spawner_setting(config, name, KubeSpawner.class_traits()[name].default())

    def as_json(model: type, name: str) -> list[Obj]:
        return [_in_camel_case(get_k8s_model(model, each)) for each in values_of(given(name))]

    labels = given("common_labels") | given("extra_labels")
    labels |= dict.fromkeys(("component", "app.kubernetes.io/component"), given("component_label"))
    pull_secrets = given("image_pull_secrets")
    spec: Obj = {
        "nodeSelector": given("node_selector"),
        "tolerations": as_json(V1Toleration, "tolerations"),
        "schedulerName": given("scheduler_name"),
        "imagePullSecrets": [
            {"name": each} if isinstance(each, str) else each
            for each in ([pull_secrets] if pull_secrets and isinstance(pull_secrets, str) else pull_secrets)
        ],
    }
    if terms := as_json(V1NodeSelectorTerm, "node_affinity_required"):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    of_every_user = {key: value for key, value in labels.items() if "{" not in key + value}
    return PodShape(given("pod_name_template"), of_every_user, spec)


def _in_camel_case(model: Any) -> Obj:
    """A Kubernetes model as JSON, since KubeSpawner takes snake_case keys too."""
    fields = {key: getattr(model, name) for name, key in model.attribute_map.items()}
    return {key: value for key, value in fields.items() if value is not None}
