"""Deciding which nodes and GPUs the tasks of one srun get, beside those of the others that are running."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from devpod_spawner.agent.common.slurm_options import (
    BadOption,
    gpus_of_gres,
    spread,
    typed_count,
    whole_number,
)
from devpod_spawner.agent.slurm.allocation import Allocation, expand_hosts, repeated

OPTIONS = {
    *("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "nodelist", "exclude", "relative"),
    *("cpus-per-task", "gres", "gpus", "gpus-per-node", "gpus-per-task", "gpu-bind"),
    *("exclusive", "exact", "overlap"),
}


class Share(NamedTuple):
    """What a step has of one node. `cpus` and `gpus` are those that no other step may take."""

    node: int
    tasks: int
    cpus: int
    gpus: list[int]


class StepShape:
    """What srun's options ask for. Where they are silent, the script's variables speak, as under Slurm."""

    def __init__(self, options: Mapping[str, str], environment: Mapping[str, str], job: Allocation) -> None:
        self._options, self._job = options, job
        self._candidates = self._allowed_nodes()
        per_node, tasks = self._number("ntasks-per-node"), self._number("ntasks")
        if per_gpu := self._number("ntasks-per-gpu"):
            per_node = per_gpu * job.gpus
        asked = options.get("nodes", "").rpartition("-")[2]
        most = math.ceil(tasks / (per_node or 1)) if tasks else len(self._candidates)
        nodes = whole_number("nodes", asked) if asked else len(self._candidates)
        nodes = min(nodes, tasks or nodes) if asked else min(nodes, most)
        if not 0 < nodes <= len(self._candidates):
            raise BadOption(f"It asks for {nodes or 1} nodes, and can choose from {len(self._candidates)}.")
        if not (tasks or per_node):
            inherited = environment.get("SLURM_NTASKS", "")
            per_node = whole_number("ntasks-per-node", environment.get("SLURM_NTASKS_PER_NODE", "1"))
            tasks = whole_number("ntasks", inherited) if inherited and nodes == len(job.names) else 0
        self.counts = [count for count in spread(tasks or per_node * nodes, nodes) if count]
        self._cpus_per_task = self._number("cpus-per-task") or int(
            job.environment.get("SLURM_CPUS_PER_TASK", 1)
        )
        self._gpus_per_task, self._gpus_per_node = self._gpus(environment)
        if (needed := self._gpus_for(self.counts[0])) > job.gpus:
            raise BadOption(f"It asks for {needed} GPUs on a node, and the job has {job.gpus} on each.")

    def place(self, taken: Sequence[Share]) -> list[Share] | None:
        """Its shares, in the order of the nodes. None means that it must wait for another step to end."""
        taken = () if "overlap" in self._options else taken
        left = sorted(
            self._candidates, key=lambda node: sum(each.tasks for each in taken if each.node == node)
        )
        shares = []
        for count in self.counts:
            fitting = (
                self._share(node, count, [each for each in taken if each.node == node]) for node in left
            )
            if not (share := next(filter(None, fitting), None)):
                return None
            left.remove(share.node)
            shares.append(share)
        return sorted(shares)

    def task_variables(self, shares: Sequence[Share], step: int) -> list[dict[int, dict[str, str]]]:
        """For each share, the variables of its tasks by their numbers."""
        counts, names = [share.tasks for share in shares], self._job.names
        common: dict[str, object] = {
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), sum(counts)),
            **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(shares)),
            **dict.fromkeys(("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), repeated(counts)),
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), step),
            "SLURM_STEP_NODELIST": ",".join(names[share.node] for share in shares),
            "SLURM_LAUNCH_NODE_IPADDR": self._job.environment.get("DEVPOD_POD_IP", "127.0.0.1"),
        }
        if len(set(counts)) == 1:
            common["SLURM_NTASKS_PER_NODE"] = counts[0]
        if "cpus-per-task" in self._options:
            common["SLURM_CPUS_PER_TASK"] = self._cpus_per_task
        result = []
        for index, share in enumerate(shares):
            numbers = range(sum(counts[:index]), sum(counts[: index + 1]))
            of_node = common | {"SLURM_NODEID": index, "SLURMD_NODENAME": names[share.node]}
            of_node["SLURM_GTIDS"] = ",".join(map(str, numbers))
            tasks = {
                task: of_node | {"SLURM_PROCID": task, "SLURM_LOCALID": local, **self._visible(share, local)}
                for local, task in enumerate(numbers)
            }
            result.append({task: {name: str(each[name]) for name in each} for task, each in tasks.items()})
        return result

    def _visible(self, share: Share, local: int) -> dict[str, str]:
        if not share.gpus:
            return {}
        each = 0 if self._options.get("gpu-bind", "").endswith("none") else self._gpus_per_task
        own = share.gpus[local * each : (local + 1) * each] if each else share.gpus
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, own)),
            "SLURM_STEP_GPUS": ",".join(map(str, share.gpus)),
            "SLURM_GPUS_ON_NODE": str(len(share.gpus)),
        }

    def _share(self, node: int, tasks: int, others: Sequence[Share]) -> Share | None:
        free = [gpu for gpu in range(self._job.gpus) if all(gpu not in other.gpus for other in others)]
        is_exact = "exclusive" in self._options or "exact" in self._options
        cpus, used = tasks * self._cpus_per_task * is_exact, sum(other.cpus for other in others)
        # As many as Slurm would have given the job. A GPU brings more, but the script has not counted on those.
        has = max(self._job.tasks[node], 1) * int(self._job.environment.get("SLURM_CPUS_PER_TASK", 1))
        if self._gpus_for(tasks) > len(free) or (cpus and used and used + cpus > has):
            return None
        return Share(node, tasks, cpus, free[: self._gpus_for(tasks)])

    def _gpus_for(self, tasks: int) -> int:
        return self._gpus_per_node or self._gpus_per_task * tasks

    def _gpus(self, environment: Mapping[str, str]) -> tuple[int, int]:
        """The GPUs that it takes for each task, and for each node. With neither, it sees all and takes none."""
        options = self._options
        per_node = options.get("gpus-per-node") or next(iter(gpus_of_gres(options.get("gres", ""))), "0")
        total = typed_count("gpus", options.get("gpus", "0"))[1]
        on_node = typed_count("gpus-per-node", per_node)[1] or math.ceil(total / len(self.counts))
        has_own = options.keys() & {"gres", "gpus", "gpus-per-node"}
        per_task = options.get("gpus-per-task") or (
            "0" if has_own else environment.get("SLURM_GPUS_PER_TASK")
        )
        each = typed_count("gpus-per-task", per_task or "0")[1]
        return each, max(on_node, each * self.counts[0]) if on_node else 0

    def _allowed_nodes(self) -> list[int]:
        options, names = self._options, self._job.names

        def named(option: str) -> list[int]:
            hosts = [
                host if host in names else host.partition(".")[0] for host in expand_hosts(options[option])
            ]
            if option == "nodelist" and (unknown := [host for host in hosts if host not in names]):
                raise BadOption(f"{unknown[0]} is not a node of this job. Those are in $SLURM_JOB_NODELIST.")
            return [node for node, name in enumerate(names) if name in hosts]

        nodes = named("nodelist") if options.get("nodelist") else list(range(len(names)))
        excluded = named("exclude") if "exclude" in options else []
        first = whole_number("relative", options.get("relative", "0"), least=0)
        nodes = [node for node in nodes[first:] if node not in excluded]
        return nodes[: self._number("nodes") or None] if "relative" in options else nodes

    def _number(self, name: str) -> int:
        return whole_number(name, self._options[name]) if name in self._options else 0
