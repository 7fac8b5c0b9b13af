"""What keeping variables needs of Jupyter: each kernel's notebook, also after a rename, and kernels that outlast it."""

import contextlib
import json
import os
import re
import signal

from jupyter_server.auth import authorized
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.utils import ensure_async
from tornado.ioloop import PeriodicCallback
from tornado.web import authenticated

from .marks import RUN

# devpod_spawner.agent.variables.kernel reads it. Its folder is there only where variables are kept.
FILE = RUN / "kernels" / "notebooks.json"
TICK_MILLISECONDS = 500


class ShutDownHandler(JupyterHandler):
    """Has the pod's init stop the pod, and Jupyter last. Jupyter's own way would end the kernels unsaved."""

    auth_resource = "server"

    @authenticated
    @authorized
    async def post(self):
        await self.finish()
        FILE.with_name("shut-down").touch()
        os.kill(int(FILE.with_name("init.pid").read_text()), signal.SIGCHLD)  # only to wake it


def load(server):
    written = {}

    async def update():
        notebooks = {
            session["kernel"]["id"]: os.path.join(server.root_dir, session["path"].removeprefix("RTC:"))
            for session in await ensure_async(server.session_manager.list_sessions())
            if session["type"] == "notebook" and session["kernel"]
        }
        if notebooks != written:
            with contextlib.suppress(OSError):
                (draft := FILE.with_suffix(".new")).write_text(json.dumps(notebooks))
                draft.replace(FILE)
                written.clear()
                written.update(notebooks)

    if FILE.parent.exists():
        PeriodicCallback(update, TICK_MILLISECONDS).start()
        server.web_app.add_handlers(".*", [(re.escape(server.base_url) + "api/shutdown", ShutDownHandler)])
