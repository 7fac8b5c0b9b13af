"""A user who does something every few seconds, and writes down what the hub answered."""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import httpx

from bench.chaos.lab import Lab
from bench.chaos.records import ACTIVE, IDLE_POD, POD_UID, Answer, Cell, Copy, Start, Submit
from devpod_spawner.core.names import DEFAULT_POD
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.units import MIB

_JOB_FILE_LINES = 4096
_JOB = (
    'mkdir -p ~/chaos && cd ~/chaos && echo "$0 $NODE_RANK" >>runs && '
    "sleep $((DEVPOD_ATTEMPT == 1 ? $1 : 2)) && part=.$(hostname) && "
    f'yes "$0" | head -n {_JOB_FILE_LINES} >$part && mv $part "$0"'
)
_CELL = (
    "numbers = [*globals().get('numbers', []), {}]; import json, os; "
    f"print(json.dumps([os.environ['{POD_UID}'], numbers]))"
)
_SECONDS_BETWEEN_ACTS = 1.5
_SECONDS_BEFORE_A_RETRY = 1
_EXTENSION_SECONDS = 600
_BEST_FIRST: tuple[Answer, ...] = ("accepted", "unknown", "refused")


@dataclass(frozen=True)
class Habits:
    """What sets one user's dev pod apart."""

    pod: str = DEFAULT_POD
    nodes: int = 1
    uses_ssh: bool = False
    has_notebook: bool = False


class User:
    """A simulated researcher, whose actions are drawn at random."""

    def __init__(self, name: str, habits: Habits, lab: Lab, chance: Random) -> None:
        self.name, self.api, self.habits = name, lab.api_of(name), habits
        self._pod, self._journal, self._chance = habits.pod, lab.journal, chance
        self.ssh = lab.ssh_of(name, self.api) if habits.uses_ssh else None
        self._files = lab.journal.files.setdefault(name, {})
        self._starts: list[Start] = []
        self._copies: list[Copy] = []
        self._job: Submit | None = None
        self._count, self._plans, self._is_in_doubt = 0, chance, False

    def work(self, enough: threading.Event) -> None:
        while not enough.wait(self._plans.uniform(0, 2 * _SECONDS_BETWEEN_ACTS)):
            act = self._plans.choices((self._use_pod, self._use_jobs, self._use_disks), (6, 3, 1))[0]
            seed = self._plans.getrandbits(32)
            while not self._gets_an_answer(act, seed) and not enough.wait(_SECONDS_BEFORE_A_RETRY):
                pass

    def _gets_an_answer(self, act: Callable[[], None], seed: int) -> bool:
        """Try an action, and return whether the hub answered. The same seed makes the same request."""
        self._chance, self._is_in_doubt = Random(seed), False
        try:
            act()
        except httpx.HTTPError:  # it could not even look
            return False
        return not self._is_in_doubt

    def start(self) -> None:
        self._count += 1
        start = Start(self.name, self._pod, f"{60 + self._count}m", nodes=self.habits.nodes)
        self._starts.append(start)
        self._journal.starts.append(start)
        terms = {"name": self._pod, "gpu": "toy", "nodes": start.nodes, "duration": start.lease}
        start.answer = self._ask("start" if start.nodes == 1 else "multi-node start", "POST", "pods", **terms)

    def stop(self) -> None:
        answer = self._ask("stop", "DELETE", f"pods/{self._pod}")
        for start in self._open_starts():
            start.stop = min(start.stop, answer, key=_BEST_FIRST.index)

    def pod(self) -> Obj:
        """Return the pod as the hub shows it, record an end that nobody asked for, and unblock a resize."""
        theirs = (each for each in self._read("pods") if each["name"] == self._pod)
        pod: Obj = next(theirs, {"state": "stopped"})
        if pod["state"] not in ACTIVE:
            for start in self._open_starts():
                if start.stop == "refused":
                    start.ending = pod
        elif (resize := pod["resize"]) and resize["state"] == "blocked" and resize["programs"]:
            # Beside a busy GPU, every program counts as busy.
            self.api.post(
                f"pods/{self._pod}/resize", json={"end": [each["id"] for each in resize["programs"]]}
            )
        return pod

    def jobs(self) -> list[Obj]:
        """Return the user's jobs, and record the file of each that has succeeded as written."""
        jobs: list[Obj] = self._read("jobs?limit=10000")
        for job in jobs:
            if (job["kind"], job["state"]) == ("job", "succeeded"):
                self._files[job["name"]] = _checksum(f"{job['name']}\n".encode() * _JOB_FILE_LINES)
        return jobs

    def _open_starts(self) -> list[Start]:
        return [each for each in self._starts if each.answer != "refused" and not each.ending]

    def _starts_that_may_run(self) -> list[Start]:
        """Of several starts with no clear answer, any may be the one that runs."""
        return [each for each in self._open_starts() if each.stop != "accepted"]

    def _use_pod(self) -> None:
        pod, luck = self.pod(), self._chance.random()
        if pod["state"] not in ACTIVE:
            if luck < 0.5:
                self.start()
        elif luck < 0.1 and self._pod != IDLE_POD:
            self.stop()
        elif pod["state"] != "running" or pod["stage"]:
            return
        elif luck < 0.2 and self._pod != IDLE_POD:
            self.resize()
        elif luck < 0.4:
            self.extend()
        else:
            self.use(pod)

    def use(self, pod: Obj) -> None:
        self._write(pod)
        if self.ssh and self.ssh.echoes(pod["ssh_host"]):
            self._journal.answers.append(("SSH echo", "accepted"))
        if self.habits.has_notebook:
            self.run_cell(pod)

    def resize(self) -> None:
        self._count += 1
        memory = (256 + self._count % 100) * MIB
        answer = self._ask("resize", "POST", f"pods/{self._pod}/resize", memory=f"{memory // MIB}Mi")
        for start in self._starts_that_may_run() if answer != "refused" else ():
            start.resizes.append((memory, answer))

    def run_cell(self, pod: Obj) -> bool:
        self._count += 1
        with suppress(httpx.HTTPError):
            answer = self.api.post(self.url_of(pod), content=_CELL.format(self._count), timeout=15)
            # A pod that is stopping runs no cell.
            if answer.status_code == 200 and answer.content and (printed := answer.json()):
                uid, numbers = json.loads(printed)
                self._journal.cells.append(Cell(self.name, uid, frozenset(numbers)))
                self._journal.answers.append(("cell", "accepted"))
                return True
        return False

    def extend(self) -> None:
        answer = self._ask("extend", "POST", f"pods/{self._pod}/extend", by=f"{_EXTENSION_SECONDS}s")
        for start in self._starts_that_may_run() if answer != "refused" else ():
            if answer == "accepted":
                start.extended += _EXTENSION_SECONDS
            else:
                start.perhaps_extended += _EXTENSION_SECONDS

    def _write(self, pod: Obj) -> None:
        self._count += 1
        name, content = f"file-{self._count}", self._chance.randbytes(self._chance.randrange(1, 128 * 1024))
        with suppress(httpx.HTTPError):
            if self.api.put(self.url_of(pod, name), content=content, timeout=5).status_code == 204:
                self._files[name] = _checksum(content)
                self._journal.answers.append(("write", "accepted"))

    def url_of(self, pod: Obj, name: str = "") -> httpx.URL:
        return self.api.base_url.join(pod["url"] + name)

    def _use_jobs(self) -> None:
        is_active = self._active_job() is not None
        if self._job and self._job.answer == "unknown":
            self._send(self._job)  # as devpodctl does, with the same key
        elif not is_active and self._chance.random() < 0.5:
            self._chance.choices((self.submit, self.submit_preemptible, self.submit_pipeline), (3, 1, 1))[0]()
        elif is_active and self._chance.random() < 0.2:
            self._cancel()

    def _active_job(self) -> Obj | None:
        return next((job for job in self.jobs() if job["state"] in ACTIVE and not job["pipeline"]), None)

    def _cancel(self) -> None:
        if self._job and (job := self._active_job()) and job["name"] == self._job.name:
            answer = self._ask("cancel", "POST", f"jobs/{job['id']}/cancel")
            self._job.cancel = min(self._job.cancel, answer, key=_BEST_FIRST.index)

    def finish(self) -> None:
        """End what would not end by itself."""
        if self.pod()["state"] in ACTIVE:
            self.stop()
        if self._job and self._job.preemptible:
            self._cancel()

    def submit(self) -> None:
        self._submit(Submit(self.name, self._next_job(), self._chance.choice((1, 2))))

    def submit_preemptible(self) -> None:
        self._submit(
            Submit(self.name, self._next_job(), 1, preemptible=True, gpus=self._chance.choice((2, 4)))
        )

    def submit_pipeline(self) -> None:
        name = self._next_job()
        self._submit(Submit(self.name, name, 1, steps=(f"{name}-a", f"{name}-b")))

    def _next_job(self) -> str:
        self._count += 1
        return f"job-{self._count}"

    def _submit(self, job: Submit) -> None:
        self._job = job
        self._journal.submits.append(job)
        job.answer = self._send(job)

    def _send(self, job: Submit) -> Answer:
        def request(name: str) -> Obj:
            command = ["sh", "-c", _JOB, name, str(3600 if job.preemptible else 2 * job.nodes)]
            terms = {"gpu": f"toy:{job.gpus}", "nodes": job.nodes, "preemptible": job.preemptible}
            return {"name": name, "command": command, "retries": 20, **terms}

        kind, path, body = "preemptible job" if job.preemptible else "job", "jobs", request(job.name)
        if job.steps:
            kind, path = "pipeline", "pipelines"
            body = {"name": job.name, "steps": [*map(request, job.steps)]}
        if (answer := self._ask(kind, "POST", path, idempotency_key=job.name, **body)) == "accepted":
            job.answer = answer
        return answer

    def _use_disks(self) -> None:
        if not self._files or self._chance.random() < 0.5:
            return
        ready = {each["name"] for each in self._read("disk-snapshots") if each["state"] == "ready"}
        if taken := next((each for each in reversed(self._copies[-1:]) if each.name in ready), None):
            self._copy("disk", taken.files, f"disk-snapshots/{taken.name}/restore", "to")
        elif self._chance.random() < 0.5:
            self._copy("snapshot", self._files, "disks/workspace/snapshots", "name")
        else:
            self.clone()

    def clone(self) -> None:
        self._copy("disk", self._files, "disks/workspace/clone", "name")

    def _copy(self, makes: Literal["disk", "snapshot"], files: dict[str, str], path: str, field: str) -> None:
        self._count += 1
        copy = Copy(self.name, f"{makes}-{self._count}", makes, dict(files))
        self._copies.append(copy)
        self._journal.copies.append(copy)
        copy.answer = self._ask("disk copy" if makes == "disk" else makes, "POST", path, **{field: copy.name})

    def _read(self, path: str) -> Any:
        return self.api.get(path).raise_for_status().json()

    def _ask(self, kind: str, method: str, path: str, /, **body: object) -> Answer:
        answer: Answer = "unknown"
        with suppress(httpx.HTTPError):
            response = self.api.request(method, path, json=body or None)
            answer = "accepted" if response.is_success else "refused" if response.is_client_error else answer
        self._journal.answers.append((kind, answer))
        self._is_in_doubt = answer == "unknown"
        return answer


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
