"""A job's nodes as Slurm would describe them: host lists, and the variables of the script and of each task."""

import itertools
import json
import os
import re
import socket
import zlib
from collections.abc import Mapping, Sequence

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.hostfile import hosts_of
from devpod_spawner.agent.common.slurm_options import BadOption, spread

FOLDER = paths.RUN / "slurm"
# The variables that the script started with. It may change any of its own, such as NNODES.
AT_START = FOLDER / "environment.json"
_OF_ACCOUNTING = ("SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT", "SLURM_JOB_QOS")
_MOST_HOSTS = 65536
_HOST = re.compile(r"(?:[^\s,\[\]]|\[[\d,-]+\])+")


class Allocation:
    """The nodes of this job, and what each has."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.addresses = list(hosts_of(environment).values())
        # As `hostname` prints them, since scripts compare the two.
        short = [re.sub(r"\.[a-z].*", "", address) for address in self.addresses]
        self.names = short if len(short) > 1 else [socket.gethostname()]
        self.rank = int(environment.get("NODE_RANK", 0))
        self.gpus = int(environment.get("DEVPOD_GPUS", 0))
        self.cpus = int(environment.get("SLURM_CPUS_ON_NODE", 1))
        self.key = environment["DEVPOD_SRUN_KEY"].encode()
        nodes, per_node = len(self.names), int(environment.get("SLURM_NTASKS_PER_NODE", 1))
        self.tasks = spread(int(environment.get("SLURM_NTASKS", nodes * per_node)), nodes)

    @classmethod
    def of_this_job(cls) -> "Allocation":
        return cls(json.loads(AT_START.read_text()))

    def script_variables(self, folder: str) -> dict[str, str]:
        """What sbatch would set, besides those that came with the request."""
        given, names = self.environment, ",".join(self.names)
        # A resumed job keeps the number, as a requeued one does under Slurm: scripts name checkpoints after it.
        job_id = given.get("DEVPOD_OUTPUT_ID") or given["DEVPOD_JOB_ID"]
        variables: dict[str, object] = {
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job_number(job_id)),
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), names),
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(self.names)),
            **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"), 0),
            "SLURM_TASKS_PER_NODE": repeated(self.tasks),
            "SLURM_JOB_CPUS_PER_NODE": repeated([self.cpus] * len(self.names)),
            "SLURM_CLUSTER_NAME": "devpod",
            # For scripts that print them under `set -u`.
            **{name: given.get(name, "devpod") for name in _OF_ACCOUNTING},
            "SLURM_JOB_UID": os.getuid(),
            "SLURM_GTIDS": 0,
            # Unset, it would make `rm -r $SLURM_TMPDIR/*` empty the user's disks. This name is never kept as an output.
            "SLURM_TMPDIR": given.get("SLURM_TMPDIR") or paths.TMP / "tmp-slurm",
            "SLURM_JOB_USER": given.get("USER", ""),
            "SLURM_SUBMIT_DIR": folder,
            "SLURM_SUBMIT_HOST": self.names[0],
            "SLURMD_NODENAME": self.names[self.rank],
        }
        # Slurm sets these only if the script asks for tasks. Otherwise Lightning starts its own processes.
        if "SLURM_NTASKS" in given or "SLURM_NTASKS_PER_NODE" in given:
            variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), sum(self.tasks))
        if self.gpus:
            indices = ",".join(map(str, range(self.gpus)))
            variables |= dict.fromkeys(("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), self.gpus)
            variables |= {"SLURM_GPUS": self.gpus * len(self.names), "SLURM_JOB_GPUS": indices}
            variables["CUDA_VISIBLE_DEVICES"] = given.get("CUDA_VISIBLE_DEVICES", indices)
        if "SLURM_ARRAY_TASK_ID" in given:
            variables["SLURM_ARRAY_JOB_ID"] = job_number(job_id.partition("-")[0])
        if restarts := int(given.get("DEVPOD_ATTEMPT", 1)) - 1:
            variables["SLURM_RESTART_COUNT"] = restarts
        return {name: str(value) for name, value in variables.items()}


def job_number(job_id: str) -> int:
    """Nine digits that stand for a job's id, since scripts and libraries do sums with it."""
    return 10**8 + zlib.crc32(job_id.encode()) % (9 * 10**8)


def repeated(counts: Sequence[int]) -> str:
    """A number for each node, as Slurm writes them: `4(x2),3`."""
    runs = ((count, len(list(same))) for count, same in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def expand_hosts(hostlist: str) -> list[str]:
    """The names in a list such as `a,gpu[01-03,7]`."""
    if _HOST.sub("", hostlist).strip(", \t\n"):
        raise BadOption(f"'{hostlist[:60]}' is not a list of hosts.")
    names = list(itertools.islice(_expanded(_HOST.findall(hostlist)), _MOST_HOSTS + 1))
    if len(names) > _MOST_HOSTS:
        raise BadOption(f"'{hostlist[:60]}' names over {_MOST_HOSTS:,} hosts.")
    return names


def _expanded(patterns: list[str]) -> "itertools.chain[str]":
    def choices(index: int, part: str) -> list[str]:
        if index % 2 == 0:
            return [part]
        spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        ranges = ((first, range(int(first), int(last or first) + 1)) for first, last in spans)
        return [str(number).zfill(len(first)) for first, span in ranges for number in span[: _MOST_HOSTS + 1]]

    parts = (itertools.starmap(choices, enumerate(re.split(r"[\[\]]", each))) for each in patterns)
    return itertools.chain.from_iterable(map("".join, itertools.product(*each)) for each in parts)
