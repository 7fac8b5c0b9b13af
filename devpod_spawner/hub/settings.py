"""`DevPod`, whose traits are the operator's settings."""

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from traitlets import Bool, Callable, Dict, TraitError, Unicode
from traitlets.config import Config, Configurable

from devpod_spawner.core.api.request_limits import RequestSettings
from devpod_spawner.core.errors import suggestion
from devpod_spawner.core.settings import devpod as sections
from devpod_spawner.core.settings import images as image_settings
from devpod_spawner.core.settings import policy
from devpod_spawner.core.settings.accounts import AccountSettings
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.disks import GroupVolumeSettings, SharedSettings, StorageSettings
from devpod_spawner.core.settings.hardware import MultiNodeSettings, ProfilingSettings
from devpod_spawner.core.settings.kernels import KernelSettings
from devpod_spawner.core.settings.notify import NotifySettings
from devpod_spawner.core.settings.shares import ShareSettings


class SettingsError(ValueError):
    """The hub must not start like this. The message names the setting."""


class DevPod(Configurable):
    """Set these as `c.DevPod.NAME`, or in z2jh as `hub.config.DevPod.NAME`.

    The `section` tag of a trait is the model of its keys, or of each of its entries.
    """

    gpu_types: Any = Dict(
        default_value=None,
        allow_none=True,
        help="The GPU types on offer, by name. Left out, they are found from node labels.",
    ).tag(config=True, section=sections.GpuTypeSettings)
    gpu_defaults: Any = Dict(help="What all GPU types have in common, found ones too.").tag(
        config=True, section=sections.GpuDefaults
    )
    images: Any = Dict(
        help="The images on offer, by name. An entry may be just the image. "
        "Left out, `KubeSpawner.image` is the only one."
    ).tag(config=True, section=image_settings.ImageSettings)
    image_policy: Any = Dict(help="Whether users may bring images that are not in `images`.").tag(
        config=True, section=image_settings.ImagePolicy
    )
    unlisted_pull_policy = Unicode(
        "Always",
        help="For the images that users bring. With `IfNotPresent`, one user can run a private image that "
        "another has pulled to a node, and a tag that has moved is not pulled again.",
    ).tag(config=True)
    volumes: Any = Dict(
        help="Each user's disks, by name. `workspace` (the home), `data`, `cache` and `outputs` are there "
        "unless turned off; another name adds a disk."
    ).tag(config=True, section=sections.VolumeSettings)
    shared: Any = Dict(help="One volume that all users read, with a folder that each alone writes.").tag(
        config=True, section=SharedSettings
    )
    group_volumes: Any = Dict(help="Volumes that only the members of some groups get, by name.").tag(
        config=True, section=GroupVolumeSettings
    )
    storage: Any = Dict(help="Named disks, snapshots and the warning of a full disk.").tag(
        config=True, section=StorageSettings
    )
    accounts: Any = Dict(help="Each user's uid and gids, and who gets root or sudo.").tag(
        config=True, section=AccountSettings
    )
    account_hook: Any = Callable(
        None,
        allow_none=True,
        help="A function of the spawner, plain or `async`, that returns a user's `uid`, `gid` and `extra_gids`.",
    ).tag(config=True)
    ssh: Any = Dict(help="The SSH sidecar.").tag(config=True, section=sections.SshSettings)
    pods: Any = Dict(help="Bounds on dev pods' CPU and memory.").tag(
        config=True, section=sections.PodSettings
    )
    jobs: Any = Dict(help="Batch jobs.").tag(config=True, section=sections.JobSettings)
    kernels: Any = Dict(help="The GPU kernels of dev pods that have no GPU.").tag(
        config=True, section=KernelSettings
    )
    shares: Any = Dict(help="What users may show one another.").tag(config=True, section=ShareSettings)
    multi_node: Any = Dict(help="Dev pods of several nodes.").tag(config=True, section=MultiNodeSettings)
    profiling: Any = Dict(help="Who may [profile](profiling.md), and with which rights.").tag(
        config=True, section=ProfilingSettings
    )
    leases: Any = Dict(help="How long pods and jobs run.").tag(config=True, section=policy.LeaseSettings)
    queue: Any = Dict(help="The order of the queue, and bookings.").tag(
        config=True, section=policy.QueueSettings
    )
    quotas: Any = Dict(help="Limits for users and groups.").tag(config=True, section=policy.QuotaSettings)
    idle: Any = Dict(help="Stopping dev pods that nobody uses.").tag(config=True, section=policy.IdleSettings)
    variables: Any = Dict(help="Keeping [notebooks' variables](variables.md) across stops.").tag(
        config=True, section=sections.VariableSettings
    )
    usage: Any = Dict(help="Prices, and how long records are kept.").tag(
        config=True, section=policy.UsageSettings
    )
    notify: Any = Dict(help="Where users may have [notices](notices.md) sent.").tag(
        config=True, section=NotifySettings
    )
    requests: Any = Dict(help="[Limits](security.md#limits) on what each caller asks of the hub.").tag(
        config=True, section=RequestSettings
    )
    users_trust_one_another = Bool(
        False,
        help="Lets the hub start without [a subdomain for each user](install.md#give-each-user-a-subdomain). "
        "A page from any user's pod can then act as whoever opens it, an admin included.",
    ).tag(config=True)
    accept_unenforced_network_policies = Bool(
        False,
        help="Starts work without [the check of NetworkPolicies](security.md#the-hubs-own-check). Where they are "
        "not enforced, users' pods reach one another, your network and the cloud's metadata service.",
    ).tag(config=True)
    gpus_follow_profiles = Bool(
        None,
        allow_none=True,
        help="A pod or job gets no more GPUs than [its profile gives](moving-from-z2jh.md#who-may-have-gpus). "
        "Left out, it is on where KubeSpawner's settings give GPUs or choose profiles by user.",
    ).tag(config=True)
    webhook_url = Unicode(
        help="All users' notices are posted here too, as JSON with a `text`, which Slack's incoming webhooks take. "
        "There is at most one post a second, with a line for each notice."
    ).tag(config=True)
    login_lifetime = Unicode("90d", help="How long a `devpodctl login` lasts.").tag(config=True)
    db_url = Unicode(
        help="Our database. Left out, it follows the hub's: `devpod.sqlite` beside its SQLite file, "
        "or our own tables in its PostgreSQL."
    ).tag(config=True)
    banner = Unicode(help="Text shown on every page of the hub.").tag(config=True)


def load_settings(config: Config) -> Settings:
    names = DevPod.class_trait_names(config=True)
    for name in config.get("DevPod", {}):
        if name not in names:
            raise SettingsError(f"DevPod.{name} is not a setting.{suggestion(name, names)}")
    try:
        given = {name: value for name, value in config.get("DevPod", {}).items() if value is not None}
        traits = DevPod(config=Config({"DevPod": given}))
        return Settings.model_validate({name: _without_nulls(getattr(traits, name)) for name in names})
    except TraitError as error:
        name = str(error).split("'")[1]
        expected = {Unicode: "text", Bool: "true or false", Callable: "a function"}.get(
            type(DevPod.class_traits()[name]), "a mapping"
        )
        raise SettingsError(f"DevPod.{name} must be {expected}.") from None
    except ValidationError as error:
        raise SettingsError("\n".join(_explain(problem) for problem in error.errors())) from None


def _without_nulls(value: Any) -> Any:
    """Drop the keys whose value is null, which in Helm values means "not set"."""
    if not isinstance(value, Mapping):
        return value
    return {key: _without_nulls(each) for key, each in value.items() if each is not None}


def section_in(annotation: Any) -> type[BaseModel] | None:
    """The model of a setting's keys, or of each of its entries."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def _section_at(place: list[str]) -> type[BaseModel]:
    section: type[BaseModel] = DevPod.class_traits()[place[0]].metadata["section"]
    is_entry_name = "dict[" in str(Settings.model_fields[place[0]].annotation)
    for key in place[1:]:
        field = None if is_entry_name else section.model_fields.get(key)
        is_entry_name = field is not None and get_origin(field.annotation) is dict
        section = (field and section_in(field.annotation)) or section
    return section


def _explain(problem: Mapping[str, Any]) -> str:
    place = [str(part) for part in problem["loc"] if part != "[key]"]
    key = ".".join(["DevPod", *place])
    if problem["type"] == "extra_forbidden":
        keys = list(_section_at(place[:-1]).model_fields)
        return f"{key} is not a setting.{suggestion(place[-1], keys)} The keys here are: {', '.join(keys)}."
    if problem["type"] == "missing":
        return f"{key} must be set."
    return f"{key}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
