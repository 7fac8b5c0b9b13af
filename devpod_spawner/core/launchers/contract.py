"""What a launcher is: a pure function from a group of nodes and a user's command to what each node runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

# Stand-ins for what only the pod knows. A user's text cannot hold a null character, so cannot fake one.
NODE_RANK = "\0NODE_RANK\0"
POD_IP = "\0DEVPOD_POD_IP\0"
# The job wrapper writes it: a line of `HOST slots=N` for each node.
HOSTFILE = "/tmp/devpod/hostfile"


@dataclass(frozen=True)
class Group:
    """The nodes and processes that a job runs on, as a launcher is told of them."""

    nodes: int
    nproc_per_node: int
    gpus_per_node: int
    master_addr: str
    master_port: int
    gpu_type: str | None = None
    vendor: str | None = None
    """`nvidia`, `amd` or `intel`; None without GPUs."""
    node_rank: str = NODE_RANK
    pod_ip: str = POD_IP
    hostfile: str = HOSTFILE
    image: str = ""

    @property
    def world_size(self) -> int:
        return self.nodes * self.nproc_per_node


@dataclass(frozen=True)
class Launch:
    """What a launcher makes of a command: the words that each node runs, and their variables."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    """The user's own variables win over these."""
    worker_arguments: Sequence[str] = ()
    """Added to the end of the command on every rank but 0."""


Launcher = Callable[[Group, Sequence[str]], Launch]
"""The first line of its docstring is shown to users. It raises `Refusal` for a command that it cannot run."""
