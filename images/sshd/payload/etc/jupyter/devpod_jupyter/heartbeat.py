"""A file that Jupyter's event loop keeps touching. devpod_spawner.agent.jupyter.problem tells by it that it froze."""

import contextlib

from tornado.ioloop import IOLoop, PeriodicCallback

from .marks import RUN

BEAT_SECONDS = 10


def load(_server):
    PeriodicCallback(_beat, BEAT_SECONDS * 1000).start()
    IOLoop.current().add_callback(_beat)


def _beat():
    with contextlib.suppress(OSError):
        (RUN / "jupyter-heartbeat").touch()
