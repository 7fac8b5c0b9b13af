"""The GPU picker: the hub's spawn form."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader

from devpod_spawner.control.services import Services
from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.hardware.profile_gpus import out_of_reach, selector_reaches, within_profiles
from devpod_spawner.core.hardware.profiling import may_profile
from devpod_spawner.core.images.choice import images_on_offer, policy_for, resolve_image
from devpod_spawner.core.manifests.workload import cpu_only_size
from devpod_spawner.core.queue.availability import availability
from devpod_spawner.core.queue.leases import Kind
from devpod_spawner.core.storage.choice import SCRATCH
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.core.storage.disks import other_workspaces, size_of
from devpod_spawner.core.units import describe_amount
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.config import options
from devpod_spawner.hub.config.homes import home_claim_names
from devpod_spawner.hub.config.placement import Placement, placements_of
from devpod_spawner.hub.config.profiles import most_gpus_by_profile
from devpod_spawner.hub.named_servers import forget_mere_names
from devpod_spawner.hub.upstream.private import render_profile_form
from devpod_spawner.store import pods as stored

_templates = Environment(loader=PackageLoader("devpod_spawner.hub"), autoescape=True)
_templates.filters["memory"] = lambda size: describe_amount("memory", size)


async def gpus_for(
    spawner: Any,
    person: Person,
    image: str | None,
    disk: str | None,
    persist: bool,
    placements: Sequence[Placement],
    kind: Kind = "pod",
) -> list[results.Gpu]:
    """The GPU types on offer, for the picker and the API. Each is counted under the first placement that reaches it."""
    services: Services = spawner.plugin.services
    await services.cluster.current()
    disks = services.disks.plan(person, spawner.name, home_claim_names(spawner.user), disk, persist)
    settings = spawner.plugin.settings
    with about("image"):
        chosen = resolve_image(image, settings, spawner.image, person.groups) if image else None
    architectures = chosen.architectures if chosen else settings.ssh.architectures
    profiles = await most_gpus_by_profile(spawner, settings) if settings.gpus_follow_profiles else []
    await services.queue.first_plan()
    fit = services.context.fit(person, [disk.claim for disk in disks])

    @cache
    def offers_under(index: int) -> dict[str, results.Gpu]:
        constraints = placements[index].constraints.held_to(architectures)
        return {each.name: each for each in availability(fit, constraints, kind)}

    offers = []
    for name, offer in offers_under(0).items():
        gpu = fit.capacity.catalog[name]
        reaching = (n for n, each in enumerate(placements) if selector_reaches(each.own_selector, gpu))
        if (index := next(reaching, None)) is None:
            offer = out_of_reach(offer, f"The nodes of your profile have no {gpu.title}.")
        else:
            offer = offers_under(index)[name]
        offers.append(within_profiles(offer, gpu, profiles) if profiles else offer)
    return offers


async def render_picker(spawner: Any) -> str:
    plugin = spawner.plugin
    gpus, images, last, trouble, policy = [], [], {}, None, None
    offers_profiling, workspaces = False, []
    profiles = await options.profiles_of(spawner)
    taken = options.taken_by(profiles)
    try:
        person = await plugin.person(spawner.user)
        offers_profiling = may_profile(plugin.settings.profiling, person.groups)
        images = images_on_offer(plugin.settings.images, spawner.image, person.groups)
        policy = policy_for(plugin.settings, person.groups)
        remembered = await plugin.database.run(stored.of_owner, person.owner)
        last = stored.choice_among(remembered, spawner.name, or_any=True)
        last = await options.still_on_offer(last, spawner, plugin.settings, person)
        # Without the list, a profile's option may be named image too.
        preselected = last.get("image") or next((each.name for each in images if each.default), None)
        if "disk" not in taken:
            workspaces = await _workspaces_for(spawner, person, stored.choice_among(remembered, spawner.name))
        disk = next((each.value for each in workspaces if each.is_chosen), None)
        image = preselected if plugin.settings.images else None
        placements = await placements_of(spawner, last, with_others=True)
        gpus = await gpus_for(spawner, person, image, disk, True, placements)
        await forget_mere_names(spawner.user, person.owner, plugin.database)  # the form's POST makes it anew
    except Refusal as refusal:
        trouble = refusal.message
    return _templates.get_template("devpod/picker.html").render(
        gpus=gpus,
        profile_options=taken,
        images=images if plugin.settings.images or not profiles else [],
        chosen_gpu=_picker_value(last.get("gpu")),
        most_nodes=1 if "nodes" in taken else plugin.settings.multi_node.max_nodes,
        chosen_image=last.get("image"),
        image_policy=policy,
        cpu_only=cpu_only_size(spawner.cpu_guarantee, spawner.mem_guarantee, spawner.mem_limit),
        profile_form=render_profile_form(spawner, _preselected(profiles, last)) if profiles else "",
        may_profile=offers_profiling and "profiling" not in taken,
        has_gpu_kernels=plugin.settings.kernels.enabled,
        workspaces=workspaces,
        trouble=trouble,
        user=spawner.user.name,
        base_url=spawner.hub.base_url,
    )


def _picker_value(gpu: str | None) -> str:
    name, count = options.split_gpu(gpu)
    return f"{name}:{count}" if name else "cpu"


def _preselected(profiles: list[Any], last: dict[str, Any]) -> list[Any]:
    for profile in profiles if last.get("profile") else ():
        profile["default"] = profile["slug"] == last["profile"]
        for name, option in profile.get("profile_options", {}).items():
            if profile["default"] and last.get(name) in option.get("choices", {}):
                for key, choice in option["choices"].items():
                    choice["default"] = key == last[name]
    return profiles


class _Workspace(NamedTuple):
    value: str
    label: str
    is_chosen: bool = False


async def _workspaces_for(spawner: Any, person: Person, last: dict[str, Any]) -> list[_Workspace]:
    """The workspaces on offer. The pod's last named disk is preselected, and scratch never is."""
    plugin = spawner.plugin
    if WORKSPACE not in plugin.settings.disks:
        return []
    await plugin.services.cluster.current()
    claims = plugin.services.cluster.claims_for(person.owner)
    named = [
        _Workspace(
            disk.title,
            f"{disk.title} ({describe_amount('storage', size_of(disk.existing))})",
            disk.title == last.get("disk"),
        )
        for disk in other_workspaces(plugin.settings, person, claims, home_claim_names(spawner.user))
        if disk.existing and not disk.copy_state
    ]
    return [
        _Workspace("", "Your usual one"),
        *named,
        _Workspace(SCRATCH, "Scratch, lost when it stops"),
    ]
