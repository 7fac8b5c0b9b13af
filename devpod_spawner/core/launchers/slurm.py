"""The launcher of sbatch scripts."""

from collections.abc import Sequence

from devpod_spawner.core.launchers.contract import Group, Launch
from devpod_spawner.core.settings.devpod import AGENT_FOLDER


def slurm(group: Group, command: Sequence[str]) -> Launch:
    """Runs the command once, on the first node, with srun and Slurm's variables."""
    return Launch([f"{AGENT_FOLDER}/libexec/agent", "slurm", *command])
