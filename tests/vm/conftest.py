"""These tests run in the guest of ./scripts/test --vm, on one demo whose disks are on NFS."""

import os
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from sandbox.cluster import cgroups
from sandbox.embedded import Embedded
from sandbox.services.nfs import nfs_class, nfs_server
from sandbox.vm.machine import IN_GUEST
from tests.sandbox.demo import Demo, family
from tests.sandbox.pods import Pod
from tests.support import wait_until
from tests.support.cluster import Sandbox

collect_ignore_glob = [] if IN_GUEST in os.environ else ["test_*.py"]
CONFIG = Path(__file__).with_name("hub_config.py")


class NfsSandbox(Sandbox):
    """Its claims' files are in the NFS server's export."""

    export = Path("/srv/nfs")

    def claim_path(self, claim, namespace=None):
        return self.export / self._volume(claim, namespace).name


@contextmanager
def demo_until_ctrl_c(scratch):
    """The README's first command. It is stopped with a pod running, and must leave nothing behind."""
    demo, mounts = Demo("demo"), Path("/proc/self/mounts").read_text()
    foreground = demo.in_foreground(f"--set={CONFIG}")
    assert any("running at" in line for line in foreground.stdout), foreground.stderr.read()
    sandbox = NfsSandbox(demo.embedded, scratch)
    yield sandbox
    script = "echo started; exec sleep 600"
    wait_until(Pod(sandbox.kubectl, sandbox.namespace, script, sandbox.images.base).log, 180)
    processes = family(foreground.pid)
    assert "sleep 600 " in processes.values()
    os.killpg(foreground.pid, signal.SIGINT)
    assert "Traceback" not in foreground.communicate()[1]
    demo.assert_nothing_is_left(processes)
    assert Path("/proc/self/mounts").read_text() == mounts


@pytest.fixture(scope="session")
def sandbox(tools, tmp_path_factory):
    if IN_GUEST not in os.environ:
        pytest.fail("These tests need the virtual machine: run ./scripts/test --vm.", pytrace=False)
    assert cgroups.is_v2()
    scratch = tmp_path_factory.mktemp("sandbox")
    with ExitStack() as stack:
        if name := os.environ.get("DEVPOD_TEST_SANDBOX"):
            sandbox = NfsSandbox(Embedded(name), scratch)
        else:
            sandbox = stack.enter_context(demo_until_ctrl_c(scratch))
        with sandbox.network():
            stack.enter_context(nfs_server(sandbox.export, f"{sandbox.host_address}/24"))
        sandbox.kubectl.apply(*nfs_class("nfs", sandbox.export, sandbox.host_address, volumes=16))
        yield sandbox
        # A pod with a mount whose server has gone could never end.
        sandbox.kubectl(
            "delete", "jobs,pods", "--all", f"--namespace={sandbox.namespace}", "--grace-period=1"
        )


@pytest.fixture(scope="session")
def owner(new_user):
    """A user with a running pod. Its one GPU brings it a little less than 1 GiB."""
    user = new_user()
    user.up("h100:1")
    return user
