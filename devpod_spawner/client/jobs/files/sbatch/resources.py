"""From a script's tasks, and its GPUs, CPUs and memory in any spelling, to what each node of a job gets."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .....agent.common.slurm_options import BadOption, gpus_of_gres, typed_count, whole_number
from ....models import Gpu
from . import values
from .directives import Directives

_GPU_DIRECTIVES = ("gres", "gpus-per-node", "gpus", "gpus-per-task", "tres-per-task")
_MEMORY_DIRECTIVES = ("mem", "mem-per-gpu", "mem-per-cpu")


class Resources:
    """Sets `nodes`, `gpu`, `cpu` and `memory`. The flags `--nodes` and `--gpu` count in all that follows from them."""

    def __init__(
        self, script: Directives, flags: Mapping[str, Any], offered: Callable[[], Sequence[Gpu]]
    ) -> None:
        self._script, self._flags, self._offered = script, flags, offered
        self._types: list[str] = []
        self._per_node = self._gpus("gpus-per-node") or self._gres("gres")
        self._total = self._gpus("gpus")
        self._per_task = self._gpus("gpus-per-task") or self._gres("tres-per-task")

    def settle(self) -> str:
        """Set the options, and return the job's `gpu`, which already has the flag's part in it."""
        script = self._script
        kind, _, count = str(self._flags.get("gpu", "")).lower().partition(":")
        if not kind and (self._per_node or self._total or self._per_task):
            kind = self._choose_type()
        elif not kind:
            self._note_gpus_of_the_partition()
        tasks, per_node, per_gpu = map(script.number, ("ntasks", "ntasks-per-node", "ntasks-per-gpu"))
        if not tasks and self._total and self._per_task and not per_node:
            tasks = max(1, self._total // self._per_task)
        nodes = script.take("nodes", _least_nodes) or self._nodes_for(tasks, per_node, kind)
        if tasks and tasks < nodes:
            script.note("nodes", f"Lowered to {tasks}, the number of tasks, as Slurm does.")
            nodes = tasks
        if tasks and per_node and tasks > nodes * per_node:
            raise script.problem(
                "ntasks", f"{tasks} tasks do not fit on {nodes} nodes of {per_node}. Keep one."
            )
        is_even = not tasks or tasks % nodes == 0
        on_node = math.ceil(tasks / nodes) if tasks else per_node or 1
        gpus = self._per_node or math.ceil(self._total / nodes) or self._per_task * on_node
        if self._total % nodes and not self._per_node:
            script.note("gpus", f"Raised to {gpus * nodes}, since each node gets the same number.")
        gpus = 0 if kind in ("", "cpu") else int(count) if count.isdecimal() else gpus or 1
        if per_gpu and not tasks:
            on_node = per_node = per_gpu * max(1, gpus)

        script.set("nodes", nodes, "nodes", "ntasks", "gpus")
        if not is_even:
            script.set_variable("SLURM_NTASKS", tasks, "ntasks")
        elif tasks or per_node:  # by the node, so that it holds for any number of them
            script.set_variable("SLURM_NTASKS_PER_NODE", on_node, "ntasks-per-node")
        if self._per_task and gpus:
            script.set_variable("SLURM_GPUS_PER_TASK", self._per_task, "gpus-per-task")
        self._memory(gpus, self._cpus(gpus, on_node))
        gpu = f"{kind}:{count or gpus}" if gpus else "cpu"
        script.set("gpu", gpu, *_GPU_DIRECTIVES)
        return gpu

    def _gpus(self, name: str) -> int:
        return self._count(name, self._script.take(name, lambda value: value.split(",")) or [])

    def _gres(self, name: str) -> int:
        entries = (self._script.take(name, str) or "none").split(",")
        if others := [
            each for each in entries if not (gpus_of_gres(each) or re.match("(?i)none|cpu[=:]", each))
        ]:
            self._script.note(name, f"Not used: {', '.join(others)}. There is no such resource here.")
        return self._count(name, gpus_of_gres(",".join(entries)))

    def _count(self, name: str, entries: Sequence[str]) -> int:
        if len(entries) > 1:
            raise self._script.problem(name, "A job has one type of GPU. Keep one.")
        try:
            kind, count = typed_count(name, entries[0] if entries else "0")
        except BadOption as error:
            raise self._script.problem(name, str(error).removeprefix(f"--{name} ")) from None
        self._types += [kind] if kind else []
        return count

    def _choose_type(self) -> str:
        """The hub's names for the types that the script would take, in a GPU directive, a constraint or a partition."""
        script, names = self._script, [gpu.name for gpu in self._offered()]
        where = next(name for name in _GPU_DIRECTIVES if script.text(name))
        choose = f"Add --gpu with one of: {', '.join(names) or 'cpu'}."
        if self._types:
            if len(matches := _types_in(self._types[0], names)) != 1:
                raise script.problem(where, f"This hub has no GPU type '{self._types[0][:40]}'. {choose}")
            if matches[0] != self._types[0].lower():
                script.note(where, f"{self._types[0]} is taken to be this hub's {matches[0]}.")
            return matches[0]
        for name, separator in (("constraint", "|"), ("partition", ",")):
            words = [word.strip("[]() ") for word in script.text(name).split(separator)]
            found = {word: matches[0] for word in words if len(matches := _types_in(word, names)) == 1}
            if types := list(dict.fromkeys(found.values())):
                script.take(name, str)
                others = ", ".join(word[:40] for word in words if word not in found)
                unknown = f" No one type of this hub is {others}." if others else ""
                script.note(name, f"Used only to choose the GPU type, {' or '.join(types)}.{unknown}")
                return ",".join(types)
        if len(names) != 1:
            raise script.problem(where, f"It names no GPU type. {choose}")
        return names[0]

    def _note_gpus_of_the_partition(self) -> None:
        """Some clusters give whole nodes, so their scripts never ask for the GPUs that they train on."""
        for name in ("partition", "constraint"):
            text = self._script.text(name)
            if "gpu" in text.lower() or (text and _types_in(text, [gpu.name for gpu in self._offered()])):
                self._script.take(name, str)
                self._script.note(
                    name, "Not used, and the job gets no GPUs. To ask for some: --gpu TYPE:COUNT"
                )

    def _nodes_for(self, tasks: int | None, per_node: int | None, kind: str) -> int:
        """The fewest nodes that hold the tasks and the GPUs."""
        if tasks and per_node:
            return math.ceil(tasks / per_node)
        if not (total := self._total or self._per_task * (tasks or 0)):
            return 1
        types = (gpu for gpu in self._offered() if gpu.name in kind.split(",") and gpu.sizes)
        sizes = [max(size.count for size in gpu.sizes) for gpu in types]
        return math.ceil(
            total / (self._per_node or self._per_task * (per_node or 0) or min(sizes, default=total))
        )

    def _cpus(self, gpus: int, tasks: int) -> int:
        script = self._script
        in_tres = re.search(r"(?:^|,)cpu[=:]([1-9]\d{0,5})", script.text("tres-per-task"))
        per_task = script.number("cpus-per-task") or (int(in_tres[1]) if in_tres else 0)
        per_gpu = script.number("cpus-per-gpu") if gpus and not per_task else 0
        if per_task:
            script.set_variable("SLURM_CPUS_PER_TASK", per_task, "cpus-per-task")
        if per_gpu:
            script.set_variable("SLURM_CPUS_PER_GPU", per_gpu, "cpus-per-gpu")
        cpus = max(per_task * tasks, (per_gpu or 0) * gpus, script.number("mincpus") or 0)
        if cpus or (tasks > 1 and not gpus):  # or else the GPUs' share, which is more than Slurm's one a task
            script.set("cpu", str(cpus or tasks), "cpus-per-task", "cpus-per-gpu", "mincpus", "ntasks")
        return cpus or tasks

    def _memory(self, gpus: int, cpus: int) -> None:
        script = self._script
        for name, times in zip(_MEMORY_DIRECTIVES, (1, gpus, cpus), strict=True):
            if times and (size := script.take(name, partial(values.mebibytes, name))) is not None:
                if size:
                    script.set("memory", f"{size * times}Mi", name)
                else:
                    script.note(name, "0 stands for the usual share of a node here, and not for all of it.")
                return


def _least_nodes(value: str) -> int:
    return whole_number("nodes", re.sub(r"^(\d+)[-,][\d,:-]+$", r"\1", value))


def _types_in(text: str, names: Sequence[str]) -> list[str]:
    """The types that a cluster's word names: `a100` or `a100-80gb` for `gpu_a100_80gb`, and the closest if several."""

    def parts(word: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d)gb?\b", "", word.lower().replace("_", "-"))))

    wanted = parts(text)
    within = [name for name in names if parts(name) <= wanted]
    closest = [name for name in within if not any(parts(name) < parts(other) for other in within)]
    return closest or [name for name in names if text and name.startswith(f"{text.lower()}-")]
