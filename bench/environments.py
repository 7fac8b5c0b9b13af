"""What a job's environment adds to its start, beside `uv venv` and `uv pip install` of the same packages.

The job is the real wrapper as a local process, and this Python's packages stand for the image's. The index is on
loopback, and both sides fetch all of its small wheels with an empty cache. So this measures our overhead, and
leaves out what we save by not fetching the image's torch.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.figures import Figure, interleaved, seconds_of, worst_ratio
from bench.setting import Setting
from tests.agent.job.building import run_in_project, serve_uv, uv
from tests.agent.local_pod import LocalPod
from tests.support.package_index import package_index


def measure(setting: Setting) -> Iterator[Figure]:
    taken = {}
    for packages in (5, 50):
        with ExitStack() as stack:
            taken[f"{packages} packages"] = _take(stack, packages, setting.rounds(3))
    for name in ("build", "reuse"):
        added = {
            given: {
                "uv": took["uv"],
                "added": [ours - without for ours, without in zip(took[name], took["without"], strict=True)],
            }
            for given, took in taken.items()
        }
        yield worst_ratio(f"environment_{name}_ratio", added, "uv")


def _take(stack: ExitStack, packages: int, rounds: int) -> dict[str, list[float]]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pod")))
    index, pod = stack.enter_context(package_index(folder / "index")), LocalPod(folder)
    stack.callback(pod.stop)
    serve_uv(pod)
    pod.environment["PIP_INDEX_URL"] = index.url
    names = [f"package{number}" for number in range(packages)]
    for name in names:
        index.add(name, "1.0")

    def job(**recipe: str) -> None:
        files = {"requirements.txt": "\n".join(names).encode()}
        ran = run_in_project(pod, f"command -v {names[-1] if recipe else 'sh'}", files, **recipe)
        assert ran.returncode == 0, ran.stdout

    def plain_uv() -> None:
        uv("venv", "--python", sys.executable, venv := tempfile.mkdtemp(dir=folder))
        uv("pip", "install", "--python", venv, "--index-url", index.url, "--compile-bytecode", *names)

    sides: dict[str, Callable[[], None]] = {
        "uv": plain_uv,
        "without": job,
        "build": lambda: job(file="requirements.txt", store=tempfile.mkdtemp(dir=folder)),
        "reuse": lambda: job(file="requirements.txt"),
    }
    return interleaved({name: partial(seconds_of, work) for name, work in sides.items()}, rounds)
