"""The embedded sandbox as the demo and the tests see it, from outside its namespaces."""

import fcntl
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from sandbox import control, keeper
from sandbox.access import Access
from sandbox.cluster import cgroups, image_store
from sandbox.cluster.image_store import ImageStore
from sandbox.cluster.network import NODES, POOL
from sandbox.console import step
from sandbox.errors import SandboxError
from sandbox.host import prerequisites
from sandbox.host.tools import install_tools
from sandbox.images import Builder, Image
from sandbox.kubectl import NAMESPACE
from sandbox.layout import HOME, REPO, Layout
from sandbox.ports import Ports, url
from sandbox.process import last_lines, run, wait_for
from sandbox.programs import python_module


class Embedded:
    """Starts, stops and commands one named sandbox."""

    def __init__(self, name: str) -> None:
        self.layout = Layout(name)
        self._stores = [ImageStore(self.layout.node(node.name)) for node in NODES]
        self._keeper: subprocess.Popen[bytes] | None = None

    def start(self, ports: Ports) -> None:
        """Start all but the hub. Unless `detach` is called, the sandbox ends when this process does."""
        prerequisites.check()
        with ExitStack() as held:
            lock = held.enter_context(self._take_lock())
            listeners = [listener.fileno() for listener in ports.listen(held)]
            tools = install_tools()
            cgroups.remove(self.layout)  # in case every process was killed at once
            self._make_folders()
            large, small = self.build_images()
            image_store.seed(tools, self._stores, large, small)
            with self.layout.log("sandbox").open("wb") as log:
                self._keeper = subprocess.Popen(
                    (*python_module("sandbox.keeper"), self.layout.name, tools.pause, *map(str, listeners)),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=(lock.fileno(), *listeners),
                    env=tools.env,
                    cwd=REPO,
                    start_new_session=True,
                )
            _record_holder(lock, self._keeper.pid)
        with step("Starting Kubernetes"):
            wait_for(self._supervisor_listens, "the supervisor")
            self.call("start")
        self.load_images(*large, *small)
        self._publish(
            Access(url(ports.hub), url(ports.github), NAMESPACE, self.layout.kubeconfig, tools.clients)
        )

    def detach(self) -> None:
        assert self._keeper
        assert self._keeper.stdin
        self._keeper.stdin.write(keeper.DETACH)
        self._keeper.stdin.close()

    def wait(self) -> None:
        """Return when the sandbox that this process started has been stopped."""
        assert self._keeper
        if self._keeper.wait():
            self._wait_until_gone()
            self._raise_if_ended()

    def close(self) -> None:
        """Stop what this process started, if anything, and no sandbox of anyone else's."""
        if self._keeper and self._keeper.stdin:
            self._keeper.stdin.close()
            self._keeper.wait()

    def stop(self) -> None:
        if self.is_running():
            with suppress(ProcessLookupError):
                os.kill(int(wait_for(self.layout.lock.read_text, "the sandbox's process id")), signal.SIGTERM)
            self._wait_until_gone()
        cgroups.remove(self.layout)
        self.close()

    def reset(self) -> None:
        self.stop()
        with self._take_lock():
            _remove(self.layout.root)

    def is_running(self) -> bool:
        try:
            with self.layout.lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    @property
    def access(self) -> Access:
        return Access.load(self.layout.client)

    @property
    def process(self) -> Path:
        """The /proc entry of a process inside the sandbox."""
        return Path(f"/proc/{control.server_pid(self.layout.control_socket)}")

    def call(self, command: str, **arguments: object) -> Any:
        try:
            return control.call(self.layout.control_socket, command, **arguments)
        except control.NotRunning:
            if self._keeper:
                self.wait()
            raise

    def restart_hub(self, config_file: Path | None = None) -> None:
        address = self.call("restart_hub", config_file=config_file and str(config_file))
        self._publish(replace(self.access, url=address))

    def start_autoscaler(self, gpu_delay: float = 30) -> None:
        """Start the stand-in autoscaler with an empty pool. Its nodes get new disks, with the first node's images."""
        self.call("stop_autoscaler")
        stores = [ImageStore(self.layout.node(node.name)) for node in POOL]
        _remove(*(store.folder for store in stores))
        image_store.clone(self._stores[0], stores)
        self.call("start_autoscaler", gpu_delay=gpu_delay)

    def update_images(self) -> None:
        if not self.is_running():
            raise control.NotRunning
        large, small = self.build_images()
        self.load_images(*large, *small)

    def load_images(self, *images: Image) -> None:
        image_store.load(install_tools(), self._stores, images)

    def image_id(self, reference: str) -> str:
        digests = self._stores[0].digests(install_tools())
        ids = (name for name, digest in digests.items() if digest == digests[reference])
        return next(name for name in ids if name.startswith("sha256:")).removeprefix("sha256:")

    @staticmethod
    def build_images() -> tuple[list[Image], list[Image]]:
        """Build the images. Returns those that seldom change, and those that hold the project's code."""
        builder = Builder(install_tools())
        base = builder.base()
        launchers = {"EXTRA_PACKAGES": "accelerate deepspeed"}
        pytorch = builder.build(
            "pytorch", REPO / "images/pytorch/Dockerfile", builder.torch_base(base), launchers
        )
        sshd = builder.build("sshd", REPO / "images/sshd/Dockerfile", base)
        return [builder.pause(), base, pytorch], [sshd]

    def _take_lock(self) -> IO[str]:
        HOME.mkdir(parents=True, exist_ok=True)
        lock = self.layout.lock.open("a")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise SandboxError("The sandbox is already running. Stop it with ./scripts/demo stop.") from None
        _record_holder(lock, os.getpid())
        return lock

    def _make_folders(self) -> None:
        self.layout.root.mkdir(exist_ok=True)
        shutil.rmtree(self.layout.logs, ignore_errors=True)
        for folder in (self.layout.private, self.layout.client, self.layout.logs):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.layout.control_socket.unlink(missing_ok=True)
        _give_to_caller(self.layout.logs)

    def _publish(self, access: Access) -> None:
        access.save(self.layout.client)
        _give_to_caller(self.layout.client)

    def _supervisor_listens(self) -> bool:
        self._raise_if_ended()
        try:
            return self.process.exists()
        except control.NotRunning:
            return False

    def _wait_until_gone(self) -> None:
        wait_for(lambda: not self.is_running(), "the sandbox to stop")

    def _raise_if_ended(self) -> None:
        if self._keeper and self._keeper.poll() is not None:
            reason = last_lines(self.layout.log("sandbox").read_text()) or "one of its processes was killed"
            raise SandboxError(f"The sandbox stopped: {reason}")


@contextmanager
def temporary_sandbox(name: str) -> Iterator[Embedded]:
    """A sandbox with a hub, on fresh state and unused ports. Only its logs outlive it."""
    sandbox = Embedded(name)
    if sandbox.is_running():
        raise SandboxError("Another test run of this checkout is under way. Wait for it, or stop it.")
    sandbox.reset()
    try:
        sandbox.start(Ports.unused())
        with step("Starting the hub"):
            sandbox.restart_hub()
        yield sandbox
    finally:
        sandbox.close()
        if not sandbox.is_running():
            _remove(sandbox.layout.private, sandbox.layout.client)


def _remove(*folders: Path) -> None:
    run("rm", "--recursive", "--force", "--one-file-system", *folders)


def _record_holder(lock: IO[str], pid: int) -> None:
    """Name the process that `stop` should signal."""
    lock.truncate(0)
    lock.write(str(pid))
    lock.flush()


def _give_to_caller(folder: Path) -> None:
    """Give the folder to the user who ran sudo, so that `env` and kubectl need none."""
    if "SUDO_UID" in os.environ:
        run("chown", "--recursive", f"{os.environ['SUDO_UID']}:{os.environ['SUDO_GID']}", folder)
