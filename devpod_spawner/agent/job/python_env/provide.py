"""Getting a job its environment: the one that is there, or else a new one."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.locks import keep_touching
from devpod_spawner.agent.job.python_env.activation import activate_folder
from devpod_spawner.agent.job.python_env.recipe import EnvironmentFailed, Recipe
from devpod_spawner.agent.job.python_env.store import Built, Store


def provide(
    environment: dict[str, str], snapshots: Path, log: int, say: Callable[[str], None]
) -> Built | None:
    """Enter the user's own environment, if there is one, and return the one that is built on top, if any is."""
    recipe = Recipe.of(environment)
    if recipe.folder:
        activate_folder(Path(recipe.folder), environment)
        if int(environment.get("NODE_RANK", 0)) == 0:
            say(f"It runs in the environment {recipe.folder}.")
    if not recipe.key:
        return None
    store = Store(recipe.store, recipe.key)
    if not (built := store.find()):
        archive = snapshots / f"{recipe.snapshot}.tar.gz"
        command = [sys.executable, "-I", "-S", str(paths.ROOT / "agent"), "build", str(archive)]
        problem = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=log).stdout
        if not (built := store.find()):
            unknown = (
                "The build of the environment was cut short. If it ran out of memory, give more --memory."
            )
            raise EnvironmentFailed(problem.decode(errors="replace") or unknown)
    keep_touching([str(built.folder)])
    return built
