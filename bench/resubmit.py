"""`devpodctl run` after a one-line edit, beside `kubectl cp` of the folder and `kubectl create` of the Job.

Both sides send through a link of 100 Mbit/s, and find the pod that takes their files running.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from bench import trees
from bench.changes import Changes, watch
from bench.figures import Figure, Spread, interleaved, once, ratio
from bench.jobs.submit import LINE, OURS, PEER, Submits
from bench.setting import Setting
from sandbox.ports import LOOPBACK, url
from tests.support.cluster import Sandbox
from tests.support.link import Link
from tests.support.own_hub import OwnHub, own_hub

FILES, FILE_BYTES = 10_000, 10_000
BYTES_PER_SECOND = 100e6 / 8
_PEERS_FOLDER = "/workspace/code"


def measure(setting: Setting) -> Iterator[Figure]:
    with own_hub(setting.sandbox) as hub:
        hub.start("")
        yield resubmit_ratio(setting.sandbox, hub, setting.folder() / "code", setting.rounds(2))


def resubmit_ratio(sandbox: Sandbox, hub: OwnHub, folder: Path, rounds: int) -> Figure:
    trees.plant_sources(folder, FILES, FILE_BYTES)
    server = yaml.safe_load(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    with ExitStack() as stack:
        pods = stack.enter_context(watch(sandbox, hub.namespace, "pods"))
        links = [stack.enter_context(Link(urlsplit(each).port)) for each in (hub.url, server)]
        for link in links:
            link.bytes_per_second = BYTES_PER_SECOND
        resubmits = _Resubmits(hub, pods, rounds, folder, *links)
        first = resubmits.ours()
        resubmits.sent[OURS].clear()
        taken = interleaved({OURS: resubmits.ours, PEER: resubmits.peer}, rounds, warm_up=0)
    parts = {f"{side}, s": Spread.of(samples) for side, samples in taken.items()}
    parts |= {f"{side}, kB sent": Spread.of(samples) for side, samples in resubmits.sent.items()}
    parts["the first submit, with the files pod's start, s"] = once(first)
    return Figure("resubmit_ratio", ratio(taken[OURS], taken[PEER]), at_most=0.5, parts=parts)


class _Resubmits(Submits):
    def __init__(
        self, hub: OwnHub, pods: Changes, rounds: int, folder: Path, to_hub: Link, to_kubernetes: Link
    ) -> None:
        super().__init__(hub, pods, ("sh", "-c", f"test -f {trees.EDITED} && echo {LINE}; sleep 1"), rounds)
        self._folder, self._to_hub, self._to_kubernetes = folder, to_hub, to_kubernetes
        self._edits = count()
        self.sent: dict[str, list[float]] = {OURS: [], PEER: []}
        self._holder = self._user.up()["kubernetes_name"]
        hub.run_in({"kubernetes_name": self._holder}, f"mkdir {_PEERS_FOLDER}")
        self._run = ("run", "--gpu=cpu", f"--workdir={_PEERS_FOLDER}")
        self.learn_the_job()
        # Or the wrapper would look for files that changed since that submit, on the peer's time.
        main = self._job["spec"]["template"]["spec"]["containers"][0]
        main["env"] = [each for each in main["env"] if each["name"] != "DEVPOD_SUBMITTED_AT"]
        self._user.env["DEVPOD_URL"] = url(to_hub.port)

    def ours(self) -> float:
        line, before = trees.edit(self._folder, next(self._edits)), self._to_hub.sent
        script = f"grep -qx '{line}' {trees.EDITED} && echo {LINE}; sleep 1"
        run = ["env", f"--chdir={self._folder}", "devpodctl", "run", "--gpu=cpu", "--", "sh", "-c", script]
        with self._one_job(OURS) as began:
            seconds = self._first_line(run) - began
        self.sent[OURS].append((self._to_hub.sent - before) / 1000)
        return seconds

    def peer(self) -> float:
        trees.edit(self._folder, next(self._edits))
        link, began = self._to_kubernetes, time.monotonic()
        before = link.sent
        kubectl = (
            "kubectl",
            f"--server=https://{LOOPBACK}:{link.port}",
            f"--namespace={self._hub.namespace}",
        )
        self._user.run(
            *kubectl, "cp", "--container=notebook", f"{self._folder}/.", f"{self._holder}:{_PEERS_FOLDER}"
        )
        seconds = time.monotonic() - began
        self.sent[PEER].append((link.sent - before) / 1000)
        return seconds + super().peer()
