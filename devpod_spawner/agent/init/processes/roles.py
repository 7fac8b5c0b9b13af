"""Telling a container's training processes from what starts, hosts and helps them."""

import contextlib
import os
import re
import signal
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from devpod_spawner.agent.common.processes import Process, command_line, is_shell, is_sshd

MULTIPLEXERS = ("tmux", "screen", "SCREEN")
MPI_DAEMONS = {"orted", "prted"}
# On SIGTERM, these signal their ranks' helpers too, and kill all after 1 to 30 s. `pt_elastic` is the name that
# torchrun's code gives to any process that runs it.
RANK_LAUNCHERS = {
    *MPI_DAEMONS,
    *("torchrun", "pt_elastic", "torch.distributed.run", "torch.distributed.launch"),
    *("deepspeed", "deepspeed.launcher.launch", "deepspeed.launcher.runner"),
    *("accelerate", "accelerate-launch", "accelerate.commands.launch", "accelerate.commands.accelerate_cli"),
    *("mpirun", "mpiexec", "orterun", "prterun", "hydra_pmi_proxy", "horovodrun"),
}
# These catch SIGTERM, but have nothing of their own to save.
WRAPPERS = {
    "conda",
    "devpod-node",
    "devpod-step",
    "just",
    "make",
    "mamba",
    "micromamba",
    "ncu",
    "node",
    "nsys",
    "parallel",
    "pdm",
    "pixi",
    "script",
    "timeout",
    "uv",
    "wandb",
}
FILTERS = {
    "awk",
    "cat",
    "gawk",
    "grep",
    "gzip",
    "less",
    "mawk",
    "pv",
    "sed",
    "sort",
    "tee",
    "tr",
    "ts",
    "zstd",
}
DATA_WORKER = "pt_data_worker"
COLLECTIVE_THREADS = (b"pt_gloo", b"pt_nccl", b"gloo_tcp_loop")


class ProcessTree:
    """Our descendants at one moment, and their roles. `hosts` are further session hosts, such as Jupyter."""

    def __init__(self, processes: Collection[Process], hosts: Collection[int]) -> None:
        self.children: defaultdict[int, list[Process]] = defaultdict(list)
        self.by_pid = {process.pid: process for process in processes}
        for process in processes:
            self.children[process.parent].append(process)
        self._session_hosts = self._with_ancestors(lambda each: each.pid in hosts or _hosts_sessions(each))
        self._launchers = self._with_ancestors(self._launches)
        self._outputs = {_opened(process.pid, number) for process in processes for number in (1, 2)}

    def is_session_host(self, process: Process) -> bool:
        """Whether it is a terminal, a shell at its prompt or a server, whose end would hang up on the work in it."""
        return process.pid in self._session_hosts

    def is_launcher(self, process: Process) -> bool:
        """Whether any children that it has are the work, and not its helpers."""
        if is_shell(process):
            return not self._has_the_only_handler(process)
        return (
            process.pid in self._launchers
            or not WRAPPERS.isdisjoint(_names(process))
            or not catches_sigterm(process)
        )

    def reads_a_pipeline(self, process: Process) -> bool:
        """Whether it is the `tee` of `python train.py | tee log`, whose end would break the trainer's pipe."""
        source = _opened(process.pid, 0)
        is_fed = source.startswith("pipe:") and source in self._outputs
        return is_fed and (
            process.name in FILTERS or not (self.children[process.pid] or catches_sigterm(process))
        )

    def _launches(self, process: Process) -> bool:
        """Whether it is a launcher of ranks.

        A trainer that imports mpi4py without mpirun gets one of Open MPI's daemons as a childless helper.
        """
        return starts_ranks(process) and bool(
            self.children[process.pid] or MPI_DAEMONS.isdisjoint(_names(process))
        )

    def _has_the_only_handler(self, script: Process) -> bool:
        """Whether it waits, with a trap, for background commands that SIGTERM would simply kill.

        The trap may ask them to save in another way, as `kill -USR1` does, so it must find them alive.
        """
        below = [child for child in self.children[script.pid] if not self._is_its_log(child, script)]
        # A script makes its background commands ignore SIGINT. It runs no trap while it has any other.
        if _ignores_sigint(script) or not (catches_sigterm(script) and all(map(_ignores_sigint, below))):
            return False
        for process in below:
            below.extend(self.children[process.pid])
        return not any(catches_sigterm(each) and each.name != DATA_WORKER for each in below)

    def _is_its_log(self, child: Process, script: Process) -> bool:
        """Whether `child` reads the script's output, as after `exec > >(tee log)`."""
        return self.reads_a_pipeline(child) and _opened(child.pid, 0) == _opened(script.pid, 1)

    def _with_ancestors(self, matches: Callable[[Process], bool]) -> set[int]:
        found: set[int] = set()
        for pid in [each.pid for each in self.by_pid.values() if matches(each)]:
            while pid in self.by_pid and pid not in found:
                found.add(pid)
                pid = self.by_pid[pid].parent
        return found


def starts_ranks(process: Process) -> bool:
    return not RANK_LAUNCHERS.isdisjoint(_names(process))


def catches_sigterm(process: Process) -> bool:
    return _is_in_masks(signal.SIGTERM, process, rb"Blk|Cgt")


def ignores_sigterm(process: Process) -> bool:
    return _is_in_masks(signal.SIGTERM, process, rb"Ign")


def _ignores_sigint(process: Process) -> bool:
    return _is_in_masks(signal.SIGINT, process, rb"Ign")


def is_rank(child: Process, parent: Process) -> bool:
    """Whether a trainer's child trains too, as under `torch.multiprocessing.spawn` or Lightning."""
    if "--multiprocessing-fork" in command_line(child.pid):
        return not _is_in_a_process_group(parent)  # a rank spawns only helpers, such as a checkpoint's writer
    return _is_in_a_process_group(child)


def _is_in_a_process_group(process: Process) -> bool:
    with contextlib.suppress(OSError):
        threads = Path(f"/proc/{process.pid}/task").iterdir()
        return any((thread / "comm").read_bytes().startswith(COLLECTIVE_THREADS) for thread in threads)
    return False


def _hosts_sessions(process: Process) -> bool:
    if is_sshd(process) or process.name.startswith(MULTIPLEXERS):
        return True
    if not is_shell(process):
        return False
    # A shell at its prompt has no script to run. Editors start theirs with an init file.
    arguments = command_line(process.pid)[1:]
    is_at_a_prompt = all(word.startswith("-") for word in arguments) and "/pts/" in _opened(process.pid, 0)
    return is_at_a_prompt or bool({"-i", "--init-file", "--rcfile"} & set(arguments))


def _names(process: Process) -> set[str]:
    """A process's own name, its program's, and that of the script or module that it runs if it is a Python or Perl."""
    program, *arguments = map(os.path.basename, command_line(process.pid))
    script = next((word for word in arguments if not word.startswith("-")), "")
    return {process.name, program, script if program.startswith(("python", "perl")) else ""}


def _is_in_masks(number: int, process: Process, kinds: bytes) -> bool:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{process.pid}/status").read_bytes()
        masks = re.findall(rb"^Sig(?:%b):\s*(\w+)" % kinds, status, re.MULTILINE)
        return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)
    return False


def _opened(pid: int, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return ""
