"""Telling each kernel which notebook it belongs to, also after a rename. Its variables are saved under that path."""

import contextlib
import json
import os

from jupyter_server.utils import ensure_async
from tornado.ioloop import PeriodicCallback

from .marks import RUN

# devpod_spawner.agent.variables.kernel reads it. Its folder is there only where variables are kept.
FILE = RUN / "kernels" / "notebooks.json"
TICK_MILLISECONDS = 500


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
