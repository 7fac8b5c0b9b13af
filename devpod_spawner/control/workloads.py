"""The first half of starting anything: from a user's choices to a checked workload."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from devpod_spawner.control.context import Context, now
from devpod_spawner.control.users.secrets import check_variables_of
from devpod_spawner.core.errors import about
from devpod_spawner.core.hardware.catalog import choose_gpu
from devpod_spawner.core.hardware.demand import Constraints, Demand, usual_requests
from devpod_spawner.core.hardware.node_selection import nodes_without_gpus
from devpod_spawner.core.hardware.profile_gpus import ProfileGpus, check_selector_reaches, selector_reaches
from devpod_spawner.core.hardware.profiling import check_profiling
from devpod_spawner.core.images.builds import BuildNeeds, settle_build
from devpod_spawner.core.images.choice import resolve_image
from devpod_spawner.core.images.user_groups import check_unlisted_image, uses_strict_groups
from devpod_spawner.core.jobs.interactive import Interactive, kernel_variables
from devpod_spawner.core.manifests.fs_group import claims_allowing_fs_group
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, claims_of
from devpod_spawner.core.pods.local_disk import smallest_disk
from devpod_spawner.core.queue.quotas import caps_of
from devpod_spawner.core.settings.images import ImageSettings
from devpod_spawner.core.storage.disks import Disk, check_disks, plan_disks
from devpod_spawner.core.storage.shared_volumes import SharedPlan, check_shared, mount_paths, plan_shared
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import secrets


@dataclass(frozen=True)
class BasePod:
    """The pod that KubeSpawner would make with the operator's settings, and what else the spawner knows of a start."""

    person: Person
    server: str
    base: Obj
    home_names: Collection[str]
    disk: str | None = None
    persist: bool = True
    notices: tuple[str, ...] = ()
    """What the user must be told of the choice of a job's workspace."""
    profile_gpus: ProfileGpus | None = None
    """The GPUs that the profile allows, or None where profiles have no say in that."""
    profile_selector: Mapping[str, str] = field(default_factory=dict)
    """The node labels that a profile, a group or a hook has added to those of every pod."""
    interactive: Interactive | None = None
    """Set for the job of a GPU kernel or a shell."""

    def disks(self, context: Context) -> list[Disk]:
        claims = context.cluster.claims_for(self.person.owner)
        known = (context.settings, self.person, self.server, claims, self.home_names)
        return plan_disks(*known, workspace=self.disk, persist=self.persist)


async def plan_workload(
    context: Context,
    base_pod: BasePod,
    gpu: str | None,
    image: str | None,
    *,
    build_needs: BuildNeeds | None = None,
    profiling: bool = False,
    gets_secrets: bool = True,
) -> Workload:
    """Settle and check the GPU, the image and the disks of a dev pod, a job or a files pod."""
    settings, cluster, person = context.settings, context.cluster, base_pod.person
    kinds = {each.kind for each in await context.db.run(secrets.of_owner, person.owner)}
    has_logins = "registry" in kinds
    if gets_secrets and "variable" in kinds:
        await check_variables_of(context, person.owner)
    await cluster.current()
    context.directory.note(person)
    with about("gpu"):
        choice = choose_gpu(gpu, cluster.capacity().catalog, person.groups)
        if choice and base_pod.profile_gpus:
            base_pod.profile_gpus.check(choice, build_needs.nodes if build_needs else 1)
        if choice:
            check_selector_reaches(base_pod.profile_selector, choice.type)
    if profiling:
        check_profiling(settings.profiling, choice, person.groups)
    with about("image"):
        own_image = base_pod.base["spec"]["containers"][0]["image"]
        chosen_image = resolve_image(image, settings, own_image, person.groups)
    if not chosen_image.is_listed:
        check_unlisted_image(settings, person, cluster.capacity().nodes)
    disks = base_pod.disks(context)
    check_disks(disks, person, cluster.storage_classes.items)
    fit = context.fit(person, [disk.claim for disk in disks])
    demand = Demand(
        choice,
        usual_requests(choice),
        Constraints.of(base_pod.base["spec"]).for_profiling(profiling),
        fit.affinities,
    )
    build = settle_build(chosen_image, demand, fit, build_needs)
    # Nobody has checked that an unlisted image's ENTRYPOINT runs the command that it is given.
    entry = chosen_image.entry or ImageSettings(image=build.image, entrypoint=False)
    own_paths = mount_paths(base_pod.base["spec"]["containers"][0].get("volumeMounts", []))
    shared = SharedPlan(plan_shared(settings, person, cluster.claims.items, own_paths), now())
    check_shared(shared.volumes, cluster.storage_classes.items)
    mounted = (
        *claims_of(base_pod.base["spec"]),
        *(disk.claim for disk in disks),
        *(each.claim for each in shared.volumes),
    )
    return Workload(
        settings,
        person,
        choice,
        build.image,
        disks,
        has_logins,
        image_settings=entry if settings.images or not chosen_image.is_listed else None,
        profiling=profiling,
        architectures=build.architectures,
        image_is_listed=chosen_image.is_listed,
        strict_groups=uses_strict_groups(settings, cluster.capacity().nodes),
        pull_policy=None if chosen_image.is_listed else settings.unlisted_pull_policy,
        node_disk=smallest_disk(
            choice.type.nodes if choice else nodes_without_gpus(demand, cluster.capacity())
        ),
        shared=shared,
        bounds=cluster.bounds(),
        allowing_fs_group=claims_allowing_fs_group(mounted, cluster.claims.items),
    )


def offer_of_kernels(context: Context, base_pod: BasePod, workload: Workload) -> dict[str, str]:
    """The variables that offer a dev pod without GPUs the GPU kernels that its user may have."""
    if workload.gpu or not base_pod.persist:
        return {}
    settings, person, profile = context.current_settings(), base_pod.person, base_pod.profile_gpus
    most_by_type = (
        (gpu, profile.most_of(gpu) if profile else gpu.most_on_a_node)
        for gpu in context.cluster.capacity().catalog.open_to(person.groups)
        if selector_reaches(base_pod.profile_selector, gpu)
    )
    caps = caps_of(settings.quotas, person, types_are_discovered=settings.gpu_types is None)
    return kernel_variables(settings.kernels, most_by_type, caps)
