"""One folder, and the seconds that each side takes to move it."""

import json
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from pathlib import Path

from bench import trees
from sandbox.errors import SandboxError
from tests.support.users import User

CLI, CLIENT, PAGE, PEER = "devpodctl", "Client", "page", "peer"
# Longer than a file takes to settle, after which a watch looks at it once more.
_PAUSE_SECONDS = 2.5
_SYNC_OPTIONS = ("-z", "--delete", "--exclude=.git", "--filter=:- .gitignore")

Sides = dict[str, Callable[[], float]]


class Project:
    """Each step gives its sides. A side's time includes its program's start, but for the page, which is open."""

    def __init__(self, user: User, folder: Path) -> None:
        self._user, self.folder, self._numbers = user, folder, count()
        self._back = folder.with_name("back")
        self._ssh = ["ssh", "-F", str(user.ssh_config)]
        self._in_pod: dict[str, str] = {}

    def first_sync(self) -> Sides:
        return {side: partial(self._sync, side, is_first=True) for side in (CLI, CLIENT, PEER)}

    def sync_after_edit(self) -> Sides:
        return {side: partial(self._sync, side, is_first=False) for side in (CLI, CLIENT, PEER)}

    def copy_up(self) -> Sides:
        return {
            CLI: lambda: self._timed("devpodctl", "cp", self.folder, f":{self._new_name()}"),
            CLIENT: lambda: self._client(f"copy({str(self.folder)!r}, ':{self._new_name()}')"),
            PEER: lambda: self._rsync("./", f"devpod:{self._new_name()}/"),
        }

    def copy_down(self) -> Sides:
        source = self._in_pod[PEER]
        return {
            CLI: lambda: self._timed("devpodctl", "cp", f":{source}", self._back),
            CLIENT: lambda: self._client(f"copy(':{source}', {str(self._back)!r})"),
            PEER: lambda: self._rsync(f"devpod:{source}/", str(self._back)),
        }

    def fetch(self) -> Sides:
        job = self._job
        return {
            CLI: lambda: self._timed("devpodctl", "fetch", job, self._back),
            CLIENT: lambda: self._client(f"fetch({job!r}, {str(self._back)!r})"),
            PEER: lambda: self._rsync(f"devpod:/outputs/{job}/", str(self._back)),
        }

    def download(self) -> Sides:
        tar = [*self._ssh, "devpod", f"tar -C /outputs -c {self._job}"]
        return {PAGE: self._as_the_page, PEER: lambda: self._timed(*tar)}

    def watched(self, rounds: int) -> list[float]:
        command = ["devpodctl", "sync", "--watch", f"--to={self._in_pod[CLI]}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        samples = []
        with subprocess.Popen(command, cwd=self.folder, env=self._user.env, **pipes) as watch:  # type: ignore[call-overload]
            try:
                watch.stdout.readline()
                for _ in range(rounds):
                    time.sleep(_PAUSE_SECONDS + random.random())
                    began = time.perf_counter()
                    trees.edit(self.folder, next(self._numbers))
                    if b"sent" not in watch.stdout.readline():
                        raise SandboxError("sync --watch did not send the edit.")
                    samples.append(time.perf_counter() - began)
            finally:
                watch.terminate()
        return samples

    @cached_property
    def _job(self) -> str:
        """A job that has ended, with the folder among its outputs, and a files pod that runs."""
        job = json.loads(self._user.ctl("run", "--json", "--gpu=cpu", "--no-snapshot", "--", "true").stdout)[
            "id"
        ]
        self._user.ctl("fetch", job, self._back)
        shutil.rmtree(self._back)
        self._user.ssh(f"cp -a {self._in_pod[PEER]} /outputs/{job}/results")
        return str(job)

    def _as_the_page(self) -> float:
        """The requests of the button that downloads a folder."""
        api, began = self._user.api, time.perf_counter()
        place = api.post("files", json={}).json()
        url = api.base_url.join(f"{place['url']}-/outputs/{self._job}/download")
        with (
            api.stream("POST", url, data={"ticket": place["ticket"]}) as answer,
            self.folder.with_name("output").open("wb") as file,
        ):
            file.writelines(answer.raise_for_status().iter_raw())
        return time.perf_counter() - began

    def _sync(self, side: str, *, is_first: bool) -> float:
        if is_first:
            self._in_pod[side] = self._new_name()
        else:
            trees.edit(self.folder, next(self._numbers))
        to = self._in_pod[side]
        if side == PEER:
            return self._rsync(*_SYNC_OPTIONS, "./", f"devpod:{to}/")
        return (
            self._timed("devpodctl", "sync", f"--to={to}")
            if side == CLI
            else self._client(f"sync(to={to!r})")
        )

    def _new_name(self) -> str:
        return f"{self.folder.name}-{next(self._numbers)}"

    def _rsync(self, *arguments: str) -> float:
        return self._timed("rsync", "-a", f"--rsh={' '.join(self._ssh)}", *arguments)

    def _client(self, call: str) -> float:
        return self._timed(sys.executable, "-c", f"from devpod_spawner import Client; Client().{call}")

    def _timed(self, *command: str | Path) -> float:
        with self.folder.with_name("output").open("wb") as output:
            began = time.perf_counter()
            done = subprocess.run(
                command, cwd=self.folder, env=self._user.env, stdout=output, stderr=subprocess.PIPE
            )
            seconds = time.perf_counter() - began
        if done.returncode:
            raise SandboxError(f"{command} failed: {done.stderr.decode()}")
        shutil.rmtree(self._back, ignore_errors=True)
        return seconds
