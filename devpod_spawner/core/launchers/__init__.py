"""The built-in launchers. Others register in the entry point group `devpod_spawner.launchers`."""

from devpod_spawner.core.launchers.contract import Group, Launch, Launcher
from devpod_spawner.core.launchers.serving import sglang, vllm
from devpod_spawner.core.launchers.slurm import slurm
from devpod_spawner.core.launchers.training import (
    accelerate,
    deepspeed,
    megatron,
    plain,
    primus,
    torchrun,
    torchtitan,
)

__all__ = ["BUILT_IN", "Group", "Launch", "Launcher"]

BUILT_IN: dict[str, Launcher] = {
    "plain": plain,
    "torchrun": torchrun,
    "deepspeed": deepspeed,
    "accelerate": accelerate,
    "megatron": megatron,
    "megatron-lm": megatron,
    "torchtitan": torchtitan,
    "primus": primus,
    "vllm": vllm,
    "sglang": sglang,
    "slurm": slurm,
}
