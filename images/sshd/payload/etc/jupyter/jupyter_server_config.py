"""A dev pod's settings for Jupyter. The pod's init puts this folder on JUPYTER_CONFIG_PATH."""

import json
import os
import shutil
import sys
from pathlib import Path

from tornado.web import HTTPError

c = get_config()  # noqa: F821


def tensorboard_command(port):
    if not shutil.which("tensorboard"):
        raise HTTPError(424, reason="TensorBoard is not installed. Run: pip install --user tensorboard")
    disks = {disk["name"]: disk["path"] for disk in json.loads(os.environ.get("DEVPOD_DISKS") or "[]")}
    logdir = disks.get("outputs", str(Path.home()))
    # The proxy passes each word through str.format.
    escaped = logdir.replace("{", "{{").replace("}", "}}")
    # Without --load_fast=false, a second server would listen on a port of its own.
    return ["tensorboard", f"--logdir={escaped}", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"]


# For the server extension that jupyter_server_config.d enables. PYTHONPATH would show it to kernels too.
if (folder := str(Path(__file__).parent)) not in sys.path:
    sys.path.append(folder)
# agent/jupyter/runner.py hides IPython's folder until Jupyter has got this far.
if "DEVPOD_IPYTHONDIR" in os.environ:
    os.environ["IPYTHONDIR"] = os.environ.pop("DEVPOD_IPYTHONDIR")

c.ServerApp.allow_root = True
# JupyterHub turns the trash off, and JupyterLab asks before it deletes.
c.FileContentsManager.always_delete_dir = True
c.ServerApp.terminado_settings.update({"shell_command": ["/opt/devpod/libexec/shell"]})
c.ServerProxy.servers.update(
    {
        "tensorboard": {
            "command": tensorboard_command,
            "timeout": 60,
            "launcher_entry": {"title": "TensorBoard"},
        }
    }
)

# Several pods share home, and it may be full.
c.NotebookNotary.data_dir = "/opt/devpod/run"
c.BaseFileIdManager.db_path = "/opt/devpod/run/file_ids.db"
c.SQLiteYStore.db_path = "/opt/devpod/run/ystore.db"
