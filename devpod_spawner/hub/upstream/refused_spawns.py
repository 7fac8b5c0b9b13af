"""Logging a queued or refused start as the ordinary event that it is.

A spawner can put a start off only by raising. The hub then logs up to five errors, some with tracebacks, and on
JupyterHub 6 its own `SpawnException` spares only one traceback. So we log one line, and filter those out.
"""

import logging
from pathlib import Path
from weakref import WeakSet

import jupyterhub
from tornado.log import app_log

from devpod_spawner.control.context import log
from devpod_spawner.core.errors import Outage, Queued, Refusal
from devpod_spawner.hub.errors import RefusalError

_HUBS_SOURCE = str(Path(jupyterhub.__file__).parent)


class SpawnRefused(RefusalError):
    """Ends the hub's spawn of a server that is queued or refused."""


_logged: WeakSet[SpawnRefused] = WeakSet()


def refuse_spawn(server: str, refusal: Refusal) -> SpawnRefused:
    """Log why the server does not start now, and return the error to raise."""
    if isinstance(refusal, Queued):
        log.info("%s is queued: %s", server, refusal)
    else:
        level = logging.ERROR if isinstance(refusal, Outage) else logging.INFO
        log.log(level, "%s did not start (%s): %s", server, refusal.reason, refusal)
    _logged.add(error := SpawnRefused(refusal))
    return error


def filter_refused_spawns(hubs_log: logging.Logger) -> None:
    # asyncio's, since the hub's form drops the task of a spawn that takes over a second.
    for each in (hubs_log, app_log, logging.getLogger("asyncio")):
        each.addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    if record.levelno < logging.ERROR:
        return True
    if record.exc_info and record.exc_info[1]:
        return not isinstance(record.exc_info[1], SpawnRefused)
    # The other lines have only the error's text.
    endings = tuple(f": {error}" for error in _logged)
    return not (record.pathname.startswith(_HUBS_SOURCE) and record.getMessage().endswith(endings))
