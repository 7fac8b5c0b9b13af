"""A user who does something every few seconds, and writes down what the hub answered."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any, Literal

import httpx

from bench.chaos.records import ACTIVE, IDLE_POD, Answer, Copy, Journal, Start, Submit
from devpod_spawner.core.objects import Obj

_JOB_FILE_LINES = 4096
_JOB = (
    'mkdir -p ~/chaos && cd ~/chaos && echo "$0 $NODE_RANK" >>runs && sleep $1 && part=.$(hostname) && '
    f'yes "$0" | head -n {_JOB_FILE_LINES} >$part && mv $part "$0"'
)
_SECONDS_BETWEEN_ACTS = 2
_SECONDS_BEFORE_A_RETRY = 1
_EXTENSION_SECONDS = 600
_BEST_FIRST: tuple[Answer, ...] = ("accepted", "unknown", "refused")


class User:
    """A simulated researcher, whose actions are drawn at random."""

    def __init__(self, name: str, pod: str, api: httpx.Client, journal: Journal, chance: Random) -> None:
        self.name, self.api, self._pod, self._journal, self._chance = name, api, pod, journal, chance
        self._files = journal.files.setdefault(name, {})
        self._starts: list[Start] = []
        self._copies: list[Copy] = []
        self._job: Submit | None = None
        self._count, self._plans, self._is_in_doubt = 0, chance, False

    def work(self, enough: threading.Event) -> None:
        while not enough.wait(self._plans.uniform(0, 2 * _SECONDS_BETWEEN_ACTS)):
            act = self._plans.choices((self._use_pod, self._use_jobs, self._use_disks), (7, 2, 1))[0]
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
        start = Start(self.name, self._pod, f"{60 + self._count}m")
        self._starts.append(start)
        self._journal.starts.append(start)
        start.answer = self._ask("start", "POST", "pods", name=self._pod, gpu="toy", duration=start.lease)

    def stop(self) -> None:
        answer = self._ask("stop", "DELETE", f"pods/{self._pod}")
        for start in self._open_starts():
            start.stop = min(start.stop, answer, key=_BEST_FIRST.index)

    def pod(self) -> Obj:
        """Return the pod as the hub shows it, and record an end that nobody asked for."""
        pod = next((each for each in self._read("pods") if each["name"] == self._pod), {"state": "stopped"})
        if pod["state"] not in ACTIVE:
            for start in self._open_starts():
                if start.stop == "refused":
                    start.ending = pod
        return pod

    def jobs(self) -> list[Obj]:
        """Return the user's jobs, and record the file of each that has succeeded as written."""
        jobs: list[Obj] = self._read("jobs")
        for job in jobs:
            if job["state"] == "succeeded":
                self._files[job["name"]] = _checksum(f"{job['name']}\n".encode() * _JOB_FILE_LINES)
        return jobs

    def _open_starts(self) -> list[Start]:
        return [each for each in self._starts if each.answer != "refused" and not each.ending]

    def _use_pod(self) -> None:
        pod, luck = self.pod(), self._chance.random()
        if pod["state"] not in ACTIVE:
            if luck < 0.25:
                self.start()
        elif luck < 0.15 and self._pod != IDLE_POD:
            self.stop()
        elif pod["state"] == "running":
            self.extend() if luck < 0.45 else self.write(pod)

    def extend(self) -> None:
        answer = self._ask("extend", "POST", f"pods/{self._pod}/extend", by=f"{_EXTENSION_SECONDS}s")
        # Of several starts with no clear answer, any may be the one that runs.
        possible = [each for each in self._open_starts() if each.stop != "accepted"]
        for start in possible if answer != "refused" else ():
            if answer == "accepted":
                start.extended += _EXTENSION_SECONDS
            else:
                start.perhaps_extended += _EXTENSION_SECONDS

    def write(self, pod: Obj) -> None:
        self._count += 1
        name, content = f"file-{self._count}", self._chance.randbytes(self._chance.randrange(1, 128 * 1024))
        with suppress(httpx.HTTPError):
            if self.api.put(self.url_of(pod, name), content=content, timeout=5).status_code == 204:
                self._files[name] = _checksum(content)
                self._journal.answers.append(("write", "accepted"))

    def url_of(self, pod: Obj, name: str = "") -> httpx.URL:
        return self.api.base_url.join(pod["url"] + name)

    def _use_jobs(self) -> None:
        active = [job for job in self.jobs() if job["state"] in ACTIVE]
        if self._job and self._job.answer == "unknown":
            self._send(self._job)  # as devpodctl does, with the same key
        elif not active and self._chance.random() < 0.5:
            self.submit()
        elif active and self._job and active[0]["name"] == self._job.name and self._chance.random() < 0.2:
            answer = self._ask("cancel", "POST", f"jobs/{active[0]['id']}/cancel")
            self._job.cancel = min(self._job.cancel, answer, key=_BEST_FIRST.index)

    def submit(self) -> None:
        self._count += 1
        self._job = Submit(self.name, f"job-{self._count}", self._chance.choice((1, 1, 1, 2)))
        self._journal.submits.append(self._job)
        self._job.answer = self._send(self._job)

    def _send(self, job: Submit) -> Answer:
        command = ["sh", "-c", _JOB, job.name, str(2 * job.nodes)]
        terms = {"gpu": "toy", "nodes": job.nodes, "retries": 20, "idempotency_key": job.name}
        if (
            answer := self._ask("job", "POST", "jobs", command=command, name=job.name, **terms)
        ) == "accepted":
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
