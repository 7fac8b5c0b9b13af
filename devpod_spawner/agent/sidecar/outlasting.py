"""When a dev pod's sidecar ends: never before the user's container, and never long after it.

It is a plain container. Kubernetes signals it along with the user's, keeps the pod and its GPUs until it has exited
with 0, and starts it again after any other code.
"""

import os
import signal
from datetime import datetime, timezone

from devpod_spawner.agent.common.report import STOP_SIGNALS
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.init.lease import is_overdue, read_end
from devpod_spawner.agent.init.lifeline import FINISHED, STOPPED, wait_while_init_runs

LOOK_SECONDS = 0.2


def outlast_users_container() -> int:
    """Wait until the pod should end, and return the sidecar's exit code."""
    leeway, is_stopping = Rules.of(os.environ).leeway, False
    while True:
        ended = wait_while_init_runs()
        # The lease covers an ENTRYPOINT that ends without our init's word.
        if ended == FINISHED or is_overdue(read_end(), datetime.now(timezone.utc), leeway):
            return 0
        if is_stopping:
            # Otherwise the signal may be a stray one, in a pod that goes on.
            return 0 if ended == STOPPED else 128 + signal.SIGTERM
        is_stopping = signal.sigtimedwait(STOP_SIGNALS, LOOK_SECONDS) is not None
