"""The hub's log has one line for each change of a dev pod's state."""

import logging

from tests.control.test_stale_cache import cluster  # noqa: F401
from tests.core.values import ADA


async def test_a_start_and_an_end_are_logged_once_each(cluster, caplog):  # noqa: F811
    caplog.set_level(logging.INFO, "JupyterHub.devpod")
    services = cluster.services
    services.context.directory.note(ADA)
    await services.pods.note_running(ADA.owner, "")
    for reason in ("idle", "stopped"):
        await services.pods.note_ending(ADA.owner, "", reason, "Why.", failed=False, overwrite=False)
    assert [line for line in caplog.messages if line.startswith("Pod ")] == [
        "Pod ada/default is running",
        "Pod ada/default is stopped (idle)",
    ]
