"""Launchers that start one process for each GPU, and those of frameworks that bring their own entry point.

Each tool reads its command line with argparse, which would take a program's `--n` for an ambiguous
option of the tool's own. A `--` before the program stops that.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from devpod_spawner.core.launchers.commands import (
    Kind,
    has,
    is_option,
    python_module,
    read_program,
    refuse_layout_flags,
    without_prefix,
)
from devpod_spawner.core.launchers.contract import Group, Launch

_MACRO = re.compile(r"\$(\$|\{?local_rank)")
_MODES: dict[Kind, list[str]] = {"script": [], "module": ["--module"], "executable": ["--no_python"]}
_BLACKWELL = re.compile(r"g?b[1-3]00\b")


def plain(group: Group, command: Sequence[str]) -> Launch:
    """Runs the command as it is, once on each node."""
    if group.nodes == 1:
        return Launch(command)
    # torchrun takes these as its defaults, so one inside the user's own script joins the group.
    env = {f"PET_{name.upper().replace('-', '_')}": value for name, value in _rendezvous(group).items()}
    return Launch(command, env)


def torchrun(group: Group, command: Sequence[str]) -> Launch:
    """Starts a PyTorch script once for each GPU, on every node."""
    program = read_program(without_prefix(command, ["torchrun"], *python_module("torch.distributed.run")))
    # Static rendezvous, unlike c10d, keeps a node's rank equal to its pod's index.
    layout = _rendezvous(group)
    ours = (*layout, "standalone", "rdzv-backend", "rdzv-endpoint")
    refuse_layout_flags(program.options, (f"--{name}" for name in ours))
    flags = _flags(layout)
    if group.nodes == 1:
        flags = ["--standalone", "--nproc-per-node", str(group.nproc_per_node)]
    return Launch(
        ["torchrun", *flags, *program.options, *_MODES[program.kind], "--", *_past_macros(program.words)]
    )


def deepspeed(group: Group, command: Sequence[str]) -> Launch:
    """Starts a DeepSpeed script once for each GPU, on every node, with no SSH between them."""
    program = read_program(without_prefix(command, ["deepspeed"]))
    layout = {
        "hostfile": group.hostfile,
        "node_rank": group.node_rank,
        "master_addr": group.master_addr,
        "master_port": str(group.master_port),
    }
    ours = (*layout, "num_nodes", "num_gpus", "num_accelerators", "include", "exclude")
    refuse_layout_flags(program.options, (f"--{name}" for name in ours))
    # Whoever types `deepspeed` expects the --local_rank that it adds to the script's arguments.
    as_typed = [] if command[0] == "deepspeed" else ["--no_local_rank"]
    flags = [*_flags(layout), "--no_ssh", *as_typed, *program.options, *_MODES[program.kind]]
    # DeepSpeed hands the command on to a second parser, which needs a `--` too.
    return Launch(["deepspeed", *flags, "--", "--", *program.words])


def accelerate(group: Group, command: Sequence[str]) -> Launch:
    """Starts a Hugging Face Accelerate script once for each GPU, on every node."""
    program = read_program(without_prefix(command, ["accelerate", "launch"]))
    layout = {
        "num_machines": str(group.nodes),
        "num_processes": str(group.world_size),
        "machine_rank": group.node_rank,
        "main_process_ip": group.master_addr,
        "main_process_port": str(group.master_port),
    }
    refuse_layout_flags(program.options, (f"--{name}" for name in layout))
    flags = _flags(layout)
    if group.nodes > 1:
        flags += ["--deepspeed_multinode_launcher", "standard"]  # the default wants SSH
    strategies = ("--config_file", "--multi_gpu", "--use_deepspeed", "--use_fsdp", "--use_megatron_lm")
    # On CPUs too: `--cpu` would start one process a node, unless under MPI.
    if group.world_size > 1 and not has(program.options, *strategies):
        flags.append("--multi_gpu")
    under_torchrun = group.world_size > 1 or has(program.options, "--use_deepspeed", "--use_fsdp")
    words = _past_macros(program.words) if under_torchrun else program.words
    # Without this, processes that find no GPU each train alone.
    on_cpu = {} if group.gpus_per_node else {"ACCELERATE_USE_CPU": "true"}
    return Launch(
        ["accelerate", "launch", *flags, *program.options, *_MODES[program.kind], "--", *words],
        on_cpu,
    )


def megatron(group: Group, command: Sequence[str]) -> Launch:
    """Runs Megatron-LM's pretrain_gpt.py, or another of its scripts, under torchrun."""
    launch = torchrun(group, ["pretrain_gpt.py", *command] if is_option(command[0]) else command)
    # Megatron demands this for tensor and context parallelism before Blackwell, and refuses it with FSDP.
    fsdp = has(command, "--use-torch-fsdp2", "--use-megatron-fsdp", "--use-custom-fsdp")
    if fsdp or _BLACKWELL.match(group.gpu_type or ""):
        return launch
    return replace(launch, env={"CUDA_DEVICE_MAX_CONNECTIONS": "1"})


def torchtitan(group: Group, command: Sequence[str]) -> Launch:
    """Runs torchtitan.train under torchrun. The command is its options: --module RECIPES --config NAME."""
    if command[0].endswith(".toml"):  # as TorchTitan 0.2 takes it
        command = ["--job.config_file", *command]
    return torchrun(group, ["-m", "torchtitan.train", *command] if is_option(command[0]) else command)


def primus(group: Group, command: Sequence[str]) -> Launch:
    """Runs AMD's Primus. The command is an experiment's YAML file, or what follows `primus-cli direct --`."""
    if command[0].endswith((".yaml", ".yml")):
        command = ["--config", *command]
    if is_option(command[0]):
        command = ["train", "pretrain", *command]
    # Primus starts torchrun itself, from the variables that every job has and this one.
    env = {"GPUS_PER_NODE": str(group.nproc_per_node)}
    is_whole_command = command[0] in ("bash", "sh") or command[0].endswith(("primus-cli", ".sh"))
    return Launch(command if is_whole_command else ["primus-cli", "direct", "--", *command], env)


def _rendezvous(group: Group) -> dict[str, str]:
    return {
        "nnodes": str(group.nodes),
        "nproc-per-node": str(group.nproc_per_node),
        "node-rank": group.node_rank,
        "master-addr": group.master_addr,
        "master-port": str(group.master_port),
    }


def _past_macros(words: Sequence[str]) -> list[str]:
    """Escape arguments for torchrun, which reads `$$` as one dollar and `$local_rank` as a number."""
    program, *arguments = words
    return [program, *(word.replace("$", "$$") if _MACRO.search(word) else word for word in arguments)]


def _flags(options: dict[str, str]) -> list[str]:
    return [word for name, value in options.items() for word in (f"--{name}", value)]
