"""Sweeps of 100 and 1,000 trials run to their ends, and the lists that they fill, beside kubectl with as many Jobs.

The cluster is the scale case's small one, with 64 GPUs for trials. Its stand-in nodes end each trial at once, so
the time is the hub's and the API server's.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

from bench.figures import Figure, Spread, interleaved, once, ratio, seconds_of, worst_ratio
from bench.scale.population import SMALL, token_of, user_name
from bench.scale.site import HUB_PORT, Site
from bench.scale.stand_in_nodes import ENDS_AT_ONCE, PODS
from bench.setting import Setting
from devpod_spawner.core.objects import Obj
from sandbox.errors import SandboxError
from sandbox.host.tools import CHROMIUM
from sandbox.kubectl import NAMESPACE
from sandbox.ports import url
from sandbox.process import wait_for

_SIZES = _FEW, _MANY = 100, 1000
_PEER, _USER = "kubectl", user_name(0)
_TRIAL = {"command": ["echo", ENDS_AT_ONCE], "gpu": "h100:1"}
_HERE = f"--namespace={NAMESPACE}"
_TIMEOUT = 900


def measure(setting: Setting) -> Iterator[Figure]:
    with ExitStack() as stack:
        site = Site(stack, "sweeps", SMALL)
        site.start()
        stack.enter_context(site.network())
        manifests = site.call(_USER, "POST", "jobs", _TRIAL | {"dry_run": True})["manifests"]
        job = next(each for each in manifests if each["kind"] == "Job")
        taken, sweeps = {}, {}
        with site.without_the_hub():
            for size in _SIZES:
                taken[size] = {_PEER: [seconds_of(partial(_as_plain_jobs, site, job, size))]}
                site.kubernetes.delete(PODS, params={"labelSelector": f"size={size}"}).raise_for_status()
        for size in _SIZES:
            sweeps[size] = _Sweep(site, size)
            taken[size]["devpodctl"] = [seconds_of(sweeps[size].run)]
        yield worst_ratio("sweep_ratio", {f"{size:,} trials": taken[size] for size in _SIZES}, _PEER)
        growth = taken[_MANY]["devpodctl"][0] / taken[_FEW]["devpodctl"][0]
        yield Figure("sweep_growth", once(growth), at_most=_MANY / _FEW)
        rounds = setting.rounds(3)
        lists = {
            f"{size:,} {rows}": interleaved(sides, rounds, warm_up=0)
            for size, sweep in sweeps.items()
            for rows, sides in sweep.lists().items()
        }
        yield worst_ratio("lists_ratio", lists, _PEER)
        yield _page_growth(site, sweeps, rounds)


class _Sweep:
    """One sweep, and the ways to list what it leaves."""

    def __init__(self, site: Site, size: int) -> None:
        self._site, self._size, self.id = site, size, ""
        self._environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(site.layout.client),
            "DEVPOD_URL": url(HUB_PORT),
            "DEVPOD_TOKEN": token_of(_USER),
        }

    def run(self) -> None:
        options = ("--json", "--no-snapshot", f"--gpu={_TRIAL['gpu']}", f"--sweep=seed=1-{self._size}")
        ended = json.loads(self._run("devpodctl", "run", *options, "--", *_TRIAL["command"], "{{ seed }}"))
        if ended["trial_counts"].get("succeeded") != self._size:
            raise SandboxError(f"The sweep ended with {ended['trial_counts']}.")
        self.id = ended["id"]

    def lists(self) -> dict[str, dict[str, Callable[[], float]]]:
        size = self._size
        return {
            "trials": self._sides(f"jobs {self.id}", f"trials({self.id!r})", f"jobs/{self.id}/trials"),
            "runs": self._sides(f"history --limit={size}", f"history({size})", f"history?limit={size}"),
        }

    def _sides(self, command: str, method: str, path: str) -> dict[str, Callable[[], float]]:
        program = f"from devpod_spawner import Client; Client().{method}"
        reads: dict[str, Callable[[], object]] = {
            "devpodctl": partial(self._run, "devpodctl", *command.split()),
            "Client": partial(self._run, sys.executable, "-c", program),
            "API": partial(self._site.call, _USER, "GET", path),
            _PEER: partial(self._site.kubectl, "get", "jobs", _HERE, f"--selector=size={self._size}"),
        }
        return {side: partial(seconds_of, read) for side, read in reads.items()}

    def _run(self, *command: str) -> bytes:
        done = subprocess.run(command, env=self._environment, capture_output=True, timeout=_TIMEOUT)
        if done.returncode:
            raise SandboxError(f"{command} failed: {done.stderr.decode()[-2000:]}")
        return done.stdout


def _as_plain_jobs(site: Site, job: Obj, size: int) -> None:
    """Create that many Jobs like a trial's, which no queue holds back, and wait until their pods have ended."""
    labels = {"size": str(size)}
    template = job["spec"]["template"]
    spec = job["spec"] | {"template": template | {"metadata": template["metadata"] | {"labels": labels}}}
    jobs = (
        job | {"metadata": {"name": f"plain-{size}-{number}", "labels": labels}, "spec": spec}
        for number in range(size)
    )
    site.kubectl("create", _HERE, "--validate=false", "--filename=-", input="\n".join(map(json.dumps, jobs)))

    def has_ended() -> bool:  # the nodes take them in order
        pod: dict[str, Any] = site.kubernetes.get(f"{PODS}/plain-{size}-{size - 1}-0").json()
        return bool(pod["kind"] == "Pod" and pod["status"]["phase"] == "Succeeded")

    wait_for(has_ended, "the plain Jobs", _TIMEOUT, interval=0.1)


def _page_growth(site: Site, sweeps: dict[int, _Sweep], rounds: int) -> Figure:
    """No plain tool draws a page, so the large sweep's is set against the small one's."""
    cookies = (each.partition("=") for each in site.sign_in(_USER).split("; "))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(CHROMIUM), args=["--disable-gpu", "--no-proxy-server"]
        )
        page = browser.new_page()
        page.context.add_cookies(
            [{"name": name, "value": value, "url": f"{url(HUB_PORT)}/hub/"} for name, _, value in cookies]
        )
        sides = {
            f"{size:,} trials, s": partial(seconds_of, partial(_open, page, sweep.id, size))
            for size, sweep in sweeps.items()
        }
        taken = interleaved(sides, rounds)
    few, many = taken.values()
    parts = {name: Spread.of(samples) for name, samples in taken.items()}
    return Figure("page_growth", ratio(many, few), at_most=_MANY / _FEW, parts=parts)


def _open(page: Page, sweep: str, size: int) -> None:
    page.goto(f"{url(HUB_PORT)}/hub/devpod/jobs/{sweep}")
    page.wait_for_selector(f"#trials tbody tr:nth-child({size})")
