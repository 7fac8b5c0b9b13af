"""What a job's command needs around it: its folders, its code and its peers."""

import contextlib
import errno
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.disks import mounted_disks, require_writable
from devpod_spawner.agent.common.hostfile import hosts_of, write_hostfile
from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.init.environment import save_for_sessions
from devpod_spawner.agent.init.hidden_files import advice_on_missing
from devpod_spawner.agent.init.key_modes import restore_key_modes
from devpod_spawner.agent.init.sshd import serve_ssh
from devpod_spawner.agent.job.kept_files import KeptFiles
from devpod_spawner.agent.job.killed_job import mark_running
from devpod_spawner.agent.job.workdir import Workdir
from devpod_spawner.agent.storage.staged_uses import Leases

# HTTP and tar are imported where they are used: most jobs need neither, and would start later.
if TYPE_CHECKING:
    from devpod_spawner.agent.job.collector import Collector
    from devpod_spawner.agent.job.python_env.store import Built


class JobSetup:
    """Prepares a rank before its command, and keeps its files afterwards."""

    def __init__(self, environment: dict[str, str], say: Callable[[str], None]) -> None:
        self.environment = environment
        self.rank = int(environment.get("NODE_RANK", 0))
        self.output_dir = Path(folder) if (folder := environment.get("DEVPOD_OUTPUT_DIR")) else None
        self._say = say
        self._timeout = float(environment.get("DEVPOD_PEER_WAIT", 600))
        self.collector = self._find_collector()
        self._kept = KeptFiles(environment)
        self._snapshots = Path(environment.get("DEVPOD_SNAPSHOTS") or paths.RUN)
        self._leases = Leases()
        self._leases.take_over(say)
        self._began = time.time()

    def arguments(self, command: list[str]) -> list[str]:
        extra: list[str] = json.loads(self.environment.get("DEVPOD_WORKER_ARGS", "[]")) if self.rank else []
        return command + extra

    def prepare(self, log: int) -> None:
        """`log` is the descriptor for the output of a build."""
        environment = self.environment
        require_writable(mounted_disks(environment))
        restore_key_modes(Path(environment["HOME"]))
        if self.output_dir:
            self._create_output_dir(self.output_dir)
        if self._kept.workdir:
            environment["DEVPOD_WORKDIR"] = str(self._kept.workdir.folder)
        save_for_sessions(environment)
        serve_ssh(environment["HOME"])
        self._fetch_inputs()
        built = self._provide_python_env(log)
        if self._kept.workdir:
            self._unpack_code(self._kept.workdir, built)
            _redirect_editable_installs(self._kept.workdir.folder, environment)
        if workdir := environment.get("DEVPOD_WORKDIR"):
            _enter(workdir, environment)
            environment["PWD"] = os.getcwd()
        if built:
            from devpod_spawner.agent.job.python_env.activation import activate_built

            activate_built(built, Path.cwd(), environment)
        if environment.pop("DEVPOD_PYTHON_ENV", None) or self._kept.workdir:
            save_for_sessions(environment)
        self._meet_peers()

    def keep_files(self, command: list[str]) -> None:
        """Keep what the job wrote, once the command has ended. It is safe even if this is cut short."""
        if self._kept.workdir:
            self._kept.workdir.keep()
        self._leases.release()
        with contextlib.suppress(OSError):
            self._kept.copy_from_pod(self._began, command, self._say)
        self._kept.announce(self._say)
        if self._kept.workdir:
            self._kept.workdir.tidy()

    def _find_collector(self) -> "Collector | None":
        ticket = self.environment.pop("DEVPOD_COLLECTOR_TICKET", "")
        if not (url := self.environment.get("DEVPOD_COLLECTOR")):
            return None
        from devpod_spawner.agent.job.collector import Collector

        return Collector(url, ticket, self.environment, self.rank, self._timeout)

    def _create_output_dir(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"The output folder {folder} cannot be created by uid {os.getuid()}: {error.strerror}."
            # The job may be the one that cleans up.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise CannotStart(problem) from error
            self._say(problem)

    def _fetch_inputs(self) -> None:
        if self.collector:
            from devpod_spawner.agent.job.collector import CollectorError

            try:
                if digest := self.environment.get("DEVPOD_SNAPSHOT"):
                    self.collector.get_code_snapshot(digest, self._snapshots / f"{digest}.tar.gz")
                if self.output_dir and int(self.environment.get("DEVPOD_ATTEMPT", 1)) > 1:
                    self.collector.restore(self.output_dir)
            except CollectorError as error:
                raise CannotStart(
                    f"The job's files cannot be brought to its scratch disk: {error}."
                ) from error

    def _provide_python_env(self, log: int) -> "Built | None":
        if "DEVPOD_PYTHON_ENV" not in self.environment:
            return None
        from devpod_spawner.agent.job.python_env.provide import provide

        return provide(self.environment, self._snapshots, log, self._say)

    def _unpack_code(self, workdir: Workdir, built: "Built | None") -> None:
        from devpod_spawner.agent.job.code_snapshot import unpack_code_snapshot

        digest = self.environment["DEVPOD_SNAPSHOT"]
        archive = self._snapshots / f"{digest}.tar.gz"
        if built and (as_the_build_left_it := built.read()["code"]):
            archive, digest = built.code_archive, as_the_build_left_it
        try:
            workdir.populate(
                partial(unpack_code_snapshot, archive, digest), self._kept.workdirs_of_other_ranks()
            )
            paths.CODE_SNAPSHOT.parent.mkdir(parents=True, exist_ok=True)
            paths.CODE_SNAPSHOT.unlink(missing_ok=True)
            paths.CODE_SNAPSHOT.symlink_to(workdir.folder)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            advice = " Delete files there, from a dev pod or a job with --no-snapshot." if is_full else ""
            raise CannotStart(
                f"The code snapshot cannot be unpacked into {workdir.folder}: {error.strerror}.{advice}"
            ) from error

    def _meet_peers(self) -> None:
        hosts = hosts_of(self.environment)
        write_hostfile(self.environment)
        paths.SEEN_BY.mkdir(exist_ok=True)
        mark_running()
        paths.JOB_READY.touch()
        if len(hosts) > 1:
            from devpod_spawner.agent.job.peers import wait_for_peers

            wait_for_peers(hosts, self.rank, self._timeout, self._say)


def _redirect_editable_installs(code: Path, environment: dict[str, str]) -> None:
    """Where the snapshot has a project that can be installed, have each Python run startup/sitecustomize.py."""
    files = (
        f"{'*/' * depth}{name}" for depth in range(3) for name in ("pyproject.toml", "setup.py", "setup.cfg")
    )
    if any(any(code.glob(each)) for each in files):
        startup = Path(__file__).with_name("python_env") / "startup"
        environment["PYTHONPATH"] = f"{startup}:{environment['PYTHONPATH']}"


def _enter(workdir: str, environment: dict[str, str]) -> None:
    try:
        os.chdir(workdir)
    except OSError as error:
        raise CannotStart(
            f"The working directory {workdir} cannot be entered ({error.strerror}); "
            "a job sees only your disks and its image, so submit it from a folder on one of them."
            + advice_on_missing(workdir, environment)
        ) from error
