"""What a dev pod adds to the image's Jupyter. The launcher puts this folder on JUPYTER_CONFIG_PATH."""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

from jupyter_core.paths import SYSTEM_JUPYTER_PATH
from jupyter_server.serverapp import ServerApp
from tornado.web import HTTPError

c = get_config()  # noqa: F821


def note_signals(marker):
    """Jupyter exits 0 after `pkill python` as after File > Shut Down. Only the second may stop the pod."""
    stop = ServerApp.stop

    def stop_and_note(self, from_signal=False):
        if from_signal:
            marker.touch()
        stop(self, from_signal)

    ServerApp.stop = stop_and_note


def stay_reachable():
    """A config from a laptop or another cluster must not take Jupyter away from where the hub expects it.

    JupyterHub sets most of these too, but JupyterLab then copies any `c.NotebookApp` setting over them.
    """
    url = urlsplit(os.environ.get("JUPYTERHUB_SERVICE_URL", ""))
    needed = {
        "ip": url.hostname or "",
        "port": url.port or 8888,
        "port_retries": 0,
        "sock": "",
        "base_url": os.environ.get("JUPYTERHUB_SERVICE_PREFIX") or "/",
        "keyfile": os.environ.get("JUPYTERHUB_SSL_KEYFILE", ""),
        "certfile": os.environ.get("JUPYTERHUB_SSL_CERTFILE", ""),
        "client_ca": os.environ.get("JUPYTERHUB_SSL_CLIENT_CA", ""),
        "ssl_options": {},
        "allow_remote_access": True,
        # Root is the operator's choice, not a slip.
        "allow_root": True,
        # It would stop the pod under a training run that it cannot see.
        "shutdown_no_activity_timeout": 0,
    }
    init_configurables = ServerApp.init_configurables

    def correct_and_init(self):
        operators = {name for section in self.cli_config.values() for name in section}
        for name in needed.keys() - operators:
            self.config.ServerApp[name] = needed[name]
            setattr(self, name, needed[name])
        init_configurables(self)

    ServerApp.init_configurables = correct_and_init


def watch_activity(unwatched):
    """A Jupyter that this does not fit still starts, and its pod is never taken for idle."""
    init_webapp = ServerApp.init_webapp

    def init_and_watch(self):
        init_webapp(self)
        try:
            # By its path, because kernels inherit PYTHONPATH and need not see it.
            source = "/opt/devpod/etc/jupyter/devpod_jupyter/__init__.py"
            spec = importlib.util.spec_from_file_location("devpod_jupyter", source)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            module.install(self)
            unwatched.unlink(missing_ok=True)
        except Exception:
            self.log.exception("devpod cannot follow this Jupyter's activity, or show notices in it")
            unwatched.touch()

    ServerApp.init_webapp = init_and_watch


def tensorboard_command(port):
    if not shutil.which("tensorboard"):
        raise HTTPError(424, reason="TensorBoard is not installed. Run: pip install --user tensorboard")
    disks = {disk["name"]: disk["path"] for disk in json.loads(os.environ.get("DEVPOD_DISKS") or "[]")}
    logdir = disks.get("outputs", str(Path.home()))
    # The proxy passes each word through str.format.
    escaped = logdir.replace("{", "{{").replace("}", "}}")
    # Without --load_fast=false, a second server would listen on a port of its own.
    return ["tensorboard", f"--logdir={escaped}", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"]


# Jupyter reads this file more than once.
if "DEVPOD_SIGNALLED_MARKER" in os.environ:
    note_signals(Path(os.environ.pop("DEVPOD_SIGNALLED_MARKER")))
    stay_reachable()
    watch_activity(Path("/opt/devpod/run/jupyter-unwatched"))
    os.environ["IPYTHONDIR"] = os.environ.pop("DEVPOD_IPYTHONDIR")
    # Last, so that the kernel that the launcher may have put there hides none of the image's.
    SYSTEM_JUPYTER_PATH.append("/opt/devpod/run/jupyter-data")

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
