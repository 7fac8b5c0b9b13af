"""The names of the ranks of a job or a dev pod, and the hostfile that lists them."""

from collections.abc import Mapping

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file


def hosts_of(environment: Mapping[str, str]) -> dict[int, str]:
    pattern = environment.get("DEVPOD_PEERS", "localhost")
    return {rank: pattern.replace("{rank}", str(rank)) for rank in range(int(environment.get("NNODES", 1)))}


def write_hostfile(environment: Mapping[str, str]) -> None:
    slots = environment.get("NPROC_PER_NODE", "1")
    lines = (f"{host} slots={slots}\n" for host in hosts_of(environment).values())
    replace_file(paths.HOSTFILE, "".join(lines), 0o644)
