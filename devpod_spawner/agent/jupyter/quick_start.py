"""Whether Jupyter can be started by libexec/quick-start.py, which spares it imports."""

import shutil

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.jupyter.choice import SINGLEUSER, Server
from devpod_spawner.agent.jupyter.image_python import interpreter_of

RUNNER = str(paths.LIBEXEC / "quick-start.py")
SUPPLIED_SCRIPT = str(paths.SUPPLIED / f"{SINGLEUSER}.py")


def quick_command(server: Server) -> list[str]:
    """A wrapper, a script that gives its Python options, and the operator's own command run as they are."""
    command, environment = server
    if environment.get("DEVPOD_QUICK_START") == "0":
        return command
    if SUPPLIED_SCRIPT in command:
        at = command.index(SUPPLIED_SCRIPT)
        return [*command[:at], RUNNER, *command[at:]]
    script = shutil.which(SINGLEUSER, path=environment["PATH"]) if command[0] == SINGLEUSER else None
    if script and (python := interpreter_of(script, with_options=False)):
        return [python, RUNNER, script, *command[1:]]
    return command
