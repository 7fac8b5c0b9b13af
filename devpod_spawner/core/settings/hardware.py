"""The operator's settings for profiling, fast networks and dev pods of several nodes."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, field_validator

from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.hardware.gpu_labels import is_gpu_resource
from devpod_spawner.core.pods.variables import check_variable_name
from devpod_spawner.core.settings.types import Quantity, Section, matching
from devpod_spawner.core.units import parse_quantity

_KEY = re.compile(r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)
_PAGE_SIZE = matching(
    r"[1-9]\d{0,3}[KMG]i", "a page size is written as in the node's resources after hugepages-: 2Mi or 1Gi"
)

MOST_NODES = 64


def _key(value: str) -> str:
    if not _KEY.fullmatch(value):
        raise ValueError(f"{quoted(value)} is not a Kubernetes key, such as example.org/name")
    if value.startswith("devpod-spawner.io/"):
        raise ValueError("keys under devpod-spawner.io are the hub's own")
    return value


def _device(value: str) -> str:
    if "/" not in _key(value):
        raise ValueError("a device is an extended resource, such as vpc.amazonaws.com/efa or rdma/ib")
    if is_gpu_resource(value):
        raise ValueError("that is a GPU; offer it as a type of its own")
    return value


def _variable(name: str) -> str:
    try:
        check_variable_name(name)
    except Refusal as refusal:
        raise ValueError(refusal.message) from None
    return name


def _text(value: object) -> object:
    """A number as text: Helm hands over `NCCL_IB_GID_INDEX: 3` as a number, and a large one as a float."""
    if isinstance(value, bool):
        raise ValueError("put it in quotes, or write 0 or 1")
    return str(value).removesuffix(".0") if isinstance(value, int | float) else value


Key = Annotated[str, AfterValidator(_key)]
Devices = dict[Annotated[str, AfterValidator(_device)], PositiveInt]
Text = Annotated[str, BeforeValidator(_text)]


class FabricSettings(Section):
    """A GPU type's `fabric`: the fast network that work on several nodes gets."""

    devices: Devices = Field(
        {},
        description="A whole node's network devices, by resource. A pod gets its GPUs' part, at least one.",
    )
    shared_devices: Devices = Field(
        {}, description="Resources of which every pod takes this number, as with a shared RDMA device."
    )
    huge_pages: dict[Annotated[str, _PAGE_SIZE], Quantity] = Field(
        {}, description="A whole node's huge pages, by size: `{2Mi: 5120Mi}`. A pod gets its GPUs' part."
    )
    ipc_lock: bool = Field(
        False, description="Let pods pin memory beyond `ulimit -l`. Needs Pod Security `privileged`."
    )
    annotations: dict[Key, Text] = Field(
        {}, description="For the pods, such as the networks that Multus adds."
    )
    env: dict[Annotated[str, AfterValidator(_variable)], Text] = Field(
        {}, description="Variables for NCCL or libfabric. A job's own win over them."
    )
    topology_key: Key | None = Field(
        None, description="A node label. All the nodes of one job or dev pod have the same value of it."
    )

    @field_validator("huge_pages")
    @classmethod
    def _pages_are_whole(cls, pages: dict[str, str]) -> dict[str, str]:
        for size, total in pages.items():
            if parse_quantity(total) % parse_quantity(size):
                raise ValueError(f"{total} is not a whole number of pages of {size}")
        return pages

    @field_validator("topology_key")
    @classmethod
    def _nodes_can_share_it(cls, key: str | None) -> str | None:
        if key == "kubernetes.io/hostname":
            raise ValueError("no two nodes share a hostname; name the label of a zone, a block or a switch")
        return key

    @property
    def resources(self) -> list[str]:
        """The resources that the type's nodes must advertise."""
        return [*self.devices, *self.shared_devices, *(f"hugepages-{size}" for size in self.huge_pages)]


class ProfilingSettings(Section):
    """`DevPod.profiling`: who may profile, and with which privileges."""

    groups: list[str] = Field([], description="Hub groups that may ask for profiling. Empty: nobody.")
    capabilities: list[Literal["PERFMON", "SYS_PTRACE", "SYS_ADMIN"]] = Field(
        ["PERFMON", "SYS_PTRACE"],
        description="Of `PERFMON`, `SYS_PTRACE` and `SYS_ADMIN`. Any of them needs Pod Security `privileged`.",
    )
    unconfined: bool = Field(
        False, description="Turn off the seccomp filter. Needs Pod Security `privileged`."
    )


class MultiNodeSettings(Section):
    """`DevPod.multi_node`: dev pods of several nodes."""

    max_nodes: int = Field(
        16,
        ge=1,
        le=MOST_NODES,
        description=f"The most nodes of one dev pod, up to {MOST_NODES}. `1` turns `up --nodes` off.",
    )
    cluster_domain: str = Field(
        "cluster.local",
        pattern=r"^[a-z0-9]([a-z0-9.-]{0,98}[a-z0-9])?$",
        description="The cluster's DNS domain, so that short names such as `rank-1` resolve.",
    )
