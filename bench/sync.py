"""`devpodctl sync` beside rsync with the same ignore rules, over the same SSH to the same pod."""

import random
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from bench.figures import Figure, Spread, interleaved, ratio
from bench.setting import Setting
from sandbox.errors import SandboxError
from tests.support.own_hub import own_hub
from tests.support.users import User

TREES = {"small": 100, "large": 10_000}
FILE_BYTES = 4096
OURS, WATCH, RSYNC = "sync", "sync --watch", "rsync"
# Longer than a file takes to settle, after which a watch looks at it once more.
PAUSE_SECONDS = 3


def measure(setting: Setting) -> Iterator[Figure]:
    with own_hub(setting.sandbox) as hub:
        hub.start("")
        user = hub.user()
        user.up()
        yield from figures(user, setting.folder(), setting.rounds(5))


def figures(user: User, folder: Path, rounds: int) -> Iterator[Figure]:
    """Each figure is the worse tree's ratio to rsync: for a first copy, after an edit, and after an edit in a watch."""
    taken: dict[str, dict[str, tuple[list[float], list[float]]]] = {}
    for size, files in TREES.items():
        project = Project(user, folder / size, files)
        first = interleaved({side: partial(project.first, side) for side in (OURS, RSYNC)}, rounds)
        edits = interleaved({side: partial(project.after_edit, side) for side in (OURS, RSYNC)}, rounds)
        taken.setdefault("sync_first_ratio", {})[size] = first[OURS], first[RSYNC]
        taken.setdefault("sync_ratio", {})[size] = edits[OURS], edits[RSYNC]
        taken.setdefault("sync_watch_ratio", {})[size] = project.watched(rounds), edits[RSYNC]
    for name, trees in taken.items():
        ratios = {f"{size}, ratio": ratio(*samples) for size, samples in trees.items()}
        seconds = {
            f"{size}, {side}, s": Spread.of(each)
            for size, samples in trees.items()
            for side, each in zip(("ours", RSYNC), samples, strict=True)
        }
        yield Figure(name, max(ratios.values(), key=lambda each: each.median), parts=ratios | seconds)


class Project:
    """A git checkout of source-like files, and the seconds that each side takes to bring it to the pod."""

    def __init__(self, user: User, folder: Path, files: int) -> None:
        self._user, self._folder, self._numbers = user, folder, count()
        chance = random.Random(0)
        words = [chance.randbytes(4).hex()[:7] for _ in range(500)]
        for number in range(files):
            file = folder / f"package{number // 500}/module{number // 20}/file{number}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(" ".join(chance.choices(words, k=FILE_BYTES // 8)))
        (folder / ".gitignore").write_text("__pycache__/\n*.pt\n*.log\n.venv/\n/data/\nwandb/\n")
        subprocess.run("git init -q && git add .", shell=True, cwd=folder, check=True)

    def first(self, side: str) -> float:
        return self._timed(side, f"{side}-{self._folder.name}-{next(self._numbers)}")

    def after_edit(self, side: str) -> float:
        self._edit()
        return self._timed(side, f"{side}-{self._folder.name}")

    def watched(self, rounds: int) -> list[float]:
        command = ["devpodctl", "sync", "--watch", f"--to={OURS}-{self._folder.name}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        samples = []
        with subprocess.Popen(command, cwd=self._folder, env=self._user.env, **pipes) as watch:  # type: ignore[call-overload]
            try:
                watch.stdout.readline()
                for _ in range(rounds):
                    time.sleep(PAUSE_SECONDS + random.random())
                    began = time.perf_counter()
                    self._edit()
                    if b"sent" not in watch.stdout.readline():
                        raise SandboxError("sync --watch did not send the edit.")
                    samples.append(time.perf_counter() - began)
            finally:
                watch.terminate()
        return samples

    def _edit(self) -> None:
        (self._folder / "package0/module0/file0.py").write_text(f"edit = {next(self._numbers)}")

    def _timed(self, side: str, to: str) -> float:
        rsync = ["rsync", "-az", "--delete", "--exclude=.git", "--filter=:- .gitignore"]
        command = {
            OURS: ["devpodctl", "sync", f"--to={to}"],
            RSYNC: [*rsync, f"--rsh=ssh -F {self._user.ssh_config}", "./", f"devpod:{to}/"],
        }[side]
        began = time.perf_counter()
        subprocess.run(command, cwd=self._folder, env=self._user.env, check=True, capture_output=True)
        return time.perf_counter() - began
