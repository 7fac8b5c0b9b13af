"""./scripts/test: the linters and the tests, in three tiers, and the tests in a virtual machine."""

import argparse
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from sandbox.checks.linters import LINTERS
from sandbox.console import say, step
from sandbox.embedded import Embedded, temporary_sandbox
from sandbox.errors import SandboxError
from sandbox.host import apt, prerequisites
from sandbox.host.environments import LATEST, LAZY_GC, MAIN, Environment
from sandbox.host.root import become_root
from sandbox.host.tools import CHROMIUM
from sandbox.layout import CACHE, REPO
from sandbox.process import run
from sandbox.services.postgres import install_postgres
from sandbox.services.prometheus import install_prometheus
from sandbox.vm.machine import run_in_guest

_HOST_PACKAGES = {"gcc": "gcc", "git": "git", "openssh-client": "ssh-keygen", "rsync": "rsync"}
_LINT = ("-m", "sandbox.checks.linters")
# The markers of the tests that each tier leaves out.
_FAST, _USUAL, _FULL = ("cluster", "root", "slow"), ("slow",), ()
_END_TO_END = "tests/e2e"
# They harm no cluster, so they can share one with other tests.
_WITH_OWN_HUBS = (
    "tests/lab/idle",
    "tests/lab/queue",
    "tests/e2e/jobs/test_data.py",
    "tests/e2e/jobs/test_submit.py",
)
_WITH_SHARED_HUBS = (
    "tests/e2e/admin",
    "tests/e2e/storage",
    "tests/e2e/pods/test_pages.py",
    "tests/e2e/pods/test_restarts.py",
)
_AFTER_THE_SHARED_HUBS = (
    "tests/lab/admin",
    "tests/lab/images/test_registry.py",
    "tests/lab/storage/test_fs_group.py",
    "tests/lab/users/test_fronts.py",
)
# The first counts the cluster's nodes and the others add some, so they take turns.
_WITH_ALL_NODES = (
    "tests/external",
    "tests/lab/images/test_architecture_placement.py",
    "tests/lab/doctor",
    "tests/lab/hardware",
)
_LAB = "tests/lab"
# Slow tests that stop the API server and lose nodes, so they wait until the others have left their cluster.
_DISRUPTIVE = ("tests/sandbox", "tests/chaos")
_ON_BOTH_HUBS = "tests/hub"
_WAYS_IN = "tests/hub/pods/test_ways_in.py"
_IN_THE_GUEST = "tests/vm"
_NO_TESTS_SELECTED = 5

_Finish = Callable[[], list[str]]


def _check_selection(left_out: Sequence[str], arguments: list[str]) -> list[str]:
    """Return the checks that failed. The first test that needs a sandbox starts it."""
    failed = ["the linters"] if _show(MAIN.program("python"), *_LINT) else []
    arguments = [*_selecting(left_out), *arguments]
    if _show(MAIN.program("pytest"), *arguments):
        failed.append("pytest")
    # The option narrows any selection that the arguments made.
    if _show(LATEST.program("pytest"), f"--within={_ON_BOTH_HUBS}", *arguments) not in (
        0,
        _NO_TESTS_SELECTED,
    ):
        failed.append("pytest on JupyterHub 6")
    return failed


def _check_tier(left_out: Sequence[str]) -> list[str]:
    """Run a tier's checks side by side, since image builds use one core and cluster tests mostly wait."""
    with ExitStack() as stack:

        def start(program: Path, *arguments: str, on: Embedded | None = None) -> _Finish:
            return stack.enter_context(_in_the_background(program, *arguments, sandbox=on))

        def on_cluster(sandbox: Embedded, *paths: str, hub: Environment = MAIN) -> _Finish:
            return start(hub.program("pytest"), *_selecting(left_out, "cluster"), *paths, on=sandbox)

        no_cluster = _selecting(left_out, "not cluster")
        checks = [start(MAIN.program("python"), *_LINT, name) for name in LINTERS]
        checks.append(start(MAIN.program("pytest"), *no_cluster, "--numprocesses=3", "--dist=loadfile"))
        checks.append(start(LATEST.program("pytest"), *no_cluster, _ON_BOTH_HUBS))
        if "cluster" in left_out:
            return _wait_for(*checks)

        # These tests drain nodes and restart the hub, so they get a cluster of their own.
        first = stack.enter_context(temporary_sandbox("e2e"))
        end_to_end = on_cluster(first, _END_TO_END, *_without(*_WITH_OWN_HUBS, *_WITH_SHARED_HUBS))
        with temporary_sandbox("test") as second:
            with_all_nodes = on_cluster(second, *_WITH_ALL_NODES)
            failed = _wait_for(*checks)
            beside = [
                on_cluster(second, *_WITH_OWN_HUBS),
                on_cluster(second, *_WITH_SHARED_HUBS, *_AFTER_THE_SHARED_HUBS),
                on_cluster(
                    second, _LAB, *_without(*_WITH_OWN_HUBS, *_WITH_ALL_NODES, *_AFTER_THE_SHARED_HUBS)
                ),
            ]
            elsewhere = (*_WITH_OWN_HUBS, *_WITH_ALL_NODES, *_DISRUPTIVE, _LAB, _END_TO_END)
            failed += with_all_nodes()
            failed += on_cluster(second, *_without(*elsewhere))()
            on_the_latest = _WAYS_IN if "slow" in left_out else _ON_BOTH_HUBS
            failed += on_cluster(second, on_the_latest, hub=LATEST)()
            failed += _wait_for(*beside)
            if "slow" not in left_out:
                failed += on_cluster(second, *_DISRUPTIVE)()
        return failed + end_to_end()


def _check_in_guest(arguments: list[str]) -> list[str]:
    pytest = (str(MAIN.program("pytest")), f"--within={_IN_THE_GUEST}", "--verbose", "--timeout=1800")
    return ["pytest in the virtual machine"] if run_in_guest((*pytest, *arguments)) else []


def _wait_for(*checks: _Finish) -> list[str]:
    return [name for finish in checks for name in finish()]


def _selecting(left_out: Sequence[str], *conditions: str) -> tuple[str, str]:
    return "-m", " and ".join(dict.fromkeys((*conditions, *(f"not {marker}" for marker in left_out))))


def _without(*paths: str) -> list[str]:
    return [f"--ignore={path}" for path in paths]


@contextmanager
def _in_the_background(program: Path, *arguments: str, sandbox: Embedded | None) -> Iterator[_Finish]:
    """Start a check. Yields a function that waits for it, prints its output, and returns what failed."""
    command = _as_typed(program, arguments)
    say(f"In the background: {command}")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = _start(program, *arguments, sandbox=sandbox, output=output)

        def finish() -> list[str]:
            say(f"\n$ {command}")
            process.wait()
            output.seek(0)
            print(output.read(), flush=True)
            if process.returncode and sandbox:
                say(f"The sandbox's logs are in {sandbox.layout.logs}")
            return [command] if process.returncode else []

        try:
            yield finish
        finally:
            process.terminate()
            process.wait()


def _as_typed(program: Path, arguments: Sequence[str]) -> str:
    return shlex.join((str(program.relative_to(REPO)), *arguments))


def _install_cluster_test_tools() -> None:
    install_prometheus()
    if platform.freedesktop_os_release()["ID"] != "ubuntu":
        apt.ensure_installed({CHROMIUM: CHROMIUM})
    elif not shutil.which(CHROMIUM):  # Ubuntu has it only as a snap
        os.environ["PLAYWRIGHT_BROWSERS_PATH"] = str(CACHE / "playwright")
        with step("Installing Playwright's Chromium"):
            run(MAIN.program("playwright"), "install", "--with-deps", "--only-shell", "chromium")


def _show(program: Path, *arguments: str) -> int:
    say(f"\n$ {_as_typed(program, arguments)}")
    process = _start(program, *arguments, sandbox=None)
    try:
        return process.wait()
    finally:
        process.terminate()


def _start(
    program: Path, *arguments: str, sandbox: Embedded | None, output: IO[str] | None = None
) -> subprocess.Popen[bytes]:
    env = {**os.environ, "PATH": f"{program.parent}:{os.environ['PATH']}"}
    if sandbox:
        env["DEVPOD_TEST_SANDBOX"] = sandbox.layout.name
    return subprocess.Popen((program, *arguments), env=env, stdout=output, stderr=output)


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return our options, and the arguments for pytest."""
    parser = argparse.ArgumentParser(
        prog="./scripts/test",
        usage="%(prog)s [--fast | --full | --vm] [PYTEST ARGUMENTS]",
        description="Run the linters, the types, and all tests but the slow ones, with a cluster of its own. "
        "Tests that the arguments select run even if they are slow. See docs/sandbox.md.",
        allow_abbrev=False,
    )
    tiers = parser.add_mutually_exclusive_group()
    tiers.add_argument("--fast", action="store_true", help="only what needs no cluster and no root")
    tiers.add_argument("--full", action="store_true", help="the slow tests too")
    tiers.add_argument("--vm", action="store_true", help="only cgroup v2 and NFS, in a virtual machine")
    return parser.parse_known_args(arguments)


def main(arguments: list[str]) -> None:
    started = time.monotonic()
    options, arguments = _parse(arguments)
    left_out = _FAST if options.fast else _FULL if options.full or arguments else _USUAL
    if "root" not in left_out:
        prerequisites.explain("gcc", "git", "rsync", CHROMIUM)
    if "root" not in left_out or apt.not_installed(_HOST_PACKAGES):
        become_root()
    apt.ensure_installed(_HOST_PACKAGES)
    install_postgres()
    if "root" not in left_out and not options.vm:
        _install_cluster_test_tools()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many runs of devpodctl compiles it
    os.environ[LAZY_GC] = "1"
    if "SUDO_UID" in os.environ:  # root must leave no caches in the checkout
        os.environ.update(
            PYTHONPYCACHEPREFIX=str(CACHE / "bytecode"),
            RUFF_CACHE_DIR=str(CACHE / "ruff"),
            MYPY_CACHE_DIR=str(CACHE / "mypy"),
            HYPOTHESIS_STORAGE_DIRECTORY=str(CACHE / "hypothesis"),
            PYTEST_ADDOPTS=f"-o cache_dir={CACHE / 'pytest'}",
        )
    if options.vm:
        failed = _check_in_guest(arguments)
    else:
        failed = _check_selection(left_out, arguments) if arguments else _check_tier(left_out)
    minutes = (time.monotonic() - started) / 60
    if failed:
        sys.exit(f"\nFailed after {minutes:.1f} min: {', '.join(failed)}")
    say(f"\nEvery check passed in {minutes:.1f} min.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main(sys.argv[1:])
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
