import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.agent.local_pod import LocalPod


@pytest.fixture
def new_pod():
    with ExitStack() as stack:

        def create(**options):
            # Not tmp_path, which can be too long for a Unix socket.
            pod = LocalPod(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pod"))), **options)
            stack.callback(pod.stop)
            pod.hasten("init/watchers.py", LEASE_SECONDS=0.1)
            return pod

        yield create


@pytest.fixture
def empty_pod(new_pod):
    return new_pod()


@pytest.fixture
def pod(empty_pod):
    empty_pod.install()
    return empty_pod
