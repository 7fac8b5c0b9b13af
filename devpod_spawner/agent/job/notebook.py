"""`devpod-notebook FILE`: running a notebook as a job's command, on any image.

The bundled Jupyter's nbclient drives it, and only the kernel runs on the image's Python.
"""

import os

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.report import CANNOT_START, CannotStart, log
from devpod_spawner.agent.jupyter.bundled import bundled_jupyter
from devpod_spawner.agent.jupyter.choice import on_bundled_python, provide_kernel

RUNNER = paths.BUNDLED_SCRIPTS / "run-notebook.py"


def run_notebook(arguments: list[str]) -> int:
    environment = dict(os.environ)
    if len(arguments) != 1 or not environment.get("DEVPOD_OUTPUT_DIR"):
        log("this runs one notebook in a job, as in: devpodctl run --gpu h100 -- devpod-notebook train.ipynb")
        return 2
    try:
        with bundled_jupyter() as bundled:
            provide_kernel(bundled, environment)
            script = [str(RUNNER), arguments[0], str(paths.JUPYTER_DATA)]
            command, environment = on_bundled_python(bundled, script, environment)
    except CannotStart as error:
        log(str(error))  # the termination log is the wrapper's
        return CANNOT_START
    os.execve(command[0], command, environment)
