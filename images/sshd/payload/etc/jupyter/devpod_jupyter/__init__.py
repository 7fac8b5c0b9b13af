"""The Jupyter server extension of a dev pod. It runs on the Python of whichever Jupyter the pod has.

Each feature is a module with `link(server)`, which runs before Jupyter makes its managers, or `load(server)`,
which runs once it has its web application. One that does not fit this Jupyter is left out, and the rest still work.
"""

import importlib
import os

from .marks import SIGNALLED_VARIABLE, UNWATCHED

TO_LINK = ("address", "disks")
TO_LOAD = (
    "signals",
    "heartbeat",
    "kernel_spec",
    "kernels",
    "notebooks",
    "requests",
    "notices",
    "guests",
    "lab",
    "status",
    "actions",
    "parts",
    "disks",
    "apps",
    "code_server",
)
# Without any of these the pod cannot tell that it is in use, so it is never taken for idle.
FOR_ACTIVITY = {"kernels", "requests", "notices", "lab"}

# A second Jupyter, which the user starts by hand, reads the same config but does not inherit the variable.
_IS_THE_PODS_SERVER = SIGNALLED_VARIABLE in os.environ


def _jupyter_server_extension_points():
    return [{"module": __name__}]


def _link_jupyter_server_extension(server):
    if _IS_THE_PODS_SERVER:
        _run("link", TO_LINK, server)


def _load_jupyter_server_extension(server):
    if _IS_THE_PODS_SERVER:
        if _run("load", TO_LOAD, server) & FOR_ACTIVITY:
            UNWATCHED.touch()
        else:
            UNWATCHED.unlink(missing_ok=True)


def _run(hook, features, server):
    """Call one hook of each feature, and return the features that failed."""
    failed = set()
    for feature in features:
        try:
            getattr(importlib.import_module(f".{feature}", __name__), hook)(server)
        except Exception as error:
            server.log.warning(
                "%s.%s does not fit this Jupyter, and is left out: %r", __name__, feature, error
            )
            failed.add(feature)
    return failed
