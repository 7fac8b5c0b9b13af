"""`devpodctl run`, beside `kubectl create` and `kubectl logs` of the Job that the hub would make."""

import copy
import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bench.beat import off_the_beat
from bench.changes import TIMEOUT_SECONDS, Change, Changes
from bench.figures import Figure, Spread, interleaved, ratio
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.pods.diagnosis import main_status
from sandbox.errors import SandboxError
from tests.support import unique
from tests.support.own_hub import OwnHub

OURS, PEER = "devpodctl", "kubectl"
LINE = "first line"
# The log of a job that is over before Kubernetes shows its start comes by another way: from its stored tail.
_COMMANDS = {
    "submit_ratio": ("sh", "-c", f"echo {LINE}; sleep 2"),
    "submit_ratio_instant": ("echo", LINE),
}


class Submits:
    """One job, submitted by each side."""

    def __init__(self, hub: OwnHub, pods: Changes, command: Sequence[str], rounds: int) -> None:
        self._hub, self._pods, self._user = hub, pods, hub.user()
        self._pauses = {OURS: off_the_beat(rounds), PEER: off_the_beat(rounds)}
        self._run = ("run", "--gpu=gpu", "--no-snapshot")
        self._command = command
        self._job: Obj = {}

    def ours(self) -> float:
        with self._one_job(OURS) as began:
            return self._first_line(["devpodctl", *self._run, "--", *self._command]) - began

    def peer(self) -> float:
        job, kubectl = _not_the_hubs(self._job), ["kubectl", f"--namespace={self._hub.namespace}"]
        with self._one_job(PEER) as began:
            self._user.run(*kubectl, "create", "--validate=false", "--filename=-", input=json.dumps(job))
            pod = self._pods.first("the job's start", began, _has_started).object
            seconds = self._first_line([*kubectl, "logs", "--follow", name_of(pod)]) - began
            self._hub.kubectl("delete", "job", name_of(job), "--wait=false")
        return seconds

    def learn_the_job(self) -> None:
        """Get the Job's manifest from a real submit, which also makes the user's disks."""
        with self._one_job(OURS):
            self._user.ctl(*self._run, "--detach", "--", *self._command)
            (self._job,) = json.loads(self._hub.kubectl("get", "jobs", "--output=json"))["items"]

    @contextmanager
    def _one_job(self, side: str) -> Iterator[float]:
        next(self._pauses[side])
        began = time.monotonic()
        yield began
        self._pods.first("the job's pod to go", began, lambda change: change.kind == "DELETED")

    def _first_line(self, command: Sequence[str]) -> float:
        with subprocess.Popen(
            command, env=self._user.env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            assert process.stdout
            line, at = process.stdout.readline(), time.monotonic()
            _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        if line != f"{LINE}\n":
            raise SandboxError(f"{command[0]} printed {line!r} first. {errors}")
        return at


def _has_started(change: Change) -> bool:
    """Return whether the container's status shows a start. Until then the kubelet serves no log."""
    is_a_jobs = "job-name" in change.object["metadata"].get("labels", {})
    return is_a_jobs and bool(main_status(change.object).get("state", {}).keys() & {"running", "terminated"})


def _not_the_hubs(created: Obj) -> Obj:
    """The same Job under a new name, without the labels by which Kubernetes and the hub would claim it."""
    spec = copy.deepcopy(created["spec"])
    del spec["selector"]
    spec["template"]["metadata"]["labels"] = {}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": unique("peer")}, "spec": spec}


def submit_ratio(name: str, hub: OwnHub, pods: Changes, rounds: int) -> Figure:
    submits = Submits(hub, pods, _COMMANDS[name], rounds)
    submits.learn_the_job()
    taken = interleaved({OURS: submits.ours, PEER: submits.peer}, rounds, warm_up=0)
    parts = {f"{side}, s": Spread.of(samples) for side, samples in taken.items()}
    return Figure(name, ratio(taken[OURS], taken[PEER]), at_most=0.5, parts=parts)
