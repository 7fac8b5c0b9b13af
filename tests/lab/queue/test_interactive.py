"""How GPU kernels and shells wait and end, and who reaches them."""

import json
import shlex
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.lab.users.test_network_isolation import KNOCK
from tests.support import wait_until
from tests.support.jobs import finished, job_when, read_job
from tests.support.own_hub import extended_resource, own_hub

pytestmark = pytest.mark.slow

CONFIG = """
c.DevPod.volumes = dict.fromkeys(("data", "cache"), False)
c.DevPod.gpu_types = {{"own": {{"resource": "{}", "cpu_per_gpu": "100m", "memory_per_gpu": "512Mi"}}}}
"""
SERVE = "python3 -m http.server 4000"


@contextmanager
def shell(user, command):
    arguments = ["devpodctl", "shell", "--gpu=own", "--", command]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, env=user.env, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def newest(user):
    return user.api.get("jobs", params={"interactive": True}).json()[0]


def start_kernel(user, command, **more):
    body = {"purpose": "kernel", "gpu": "own", "command": shlex.split(command), **more}
    job = user.api.post("pods/default/interactive", json=body).raise_for_status().json()
    return job_when(user, job["id"], lambda job: job["state"] == "running" and job["address"], "its start")


def test_none_outlives_what_holds_it_and_nobody_else_reaches_it(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 1}) as resource, own_hub(sandbox) as hub:
        hub.start(CONFIG.format(resource))
        ada, bob = hub.user(), hub.user()

        # A shell needs no dev pod, and its GPU goes back when its connection is lost.
        with shell(ada, "echo here; sleep 1000") as first:
            assert first.stdout.readline() == "here\n"
            with shell(bob, "true") as second:
                assert any("Queued" in line for line in second.stderr)
                assert [each["interactive"] for each in bob.api.get("queue").json()] == ["shell"]
                second.send_signal(signal.SIGINT)
                assert (second.wait(), newest(bob)["state"]) == (130, "cancelled")
            subprocess.run(["kill", "-KILL", "--", f"-{first.pid}"], check=True)
        assert finished(ada, newest(ada)["id"])["state"] == "succeeded"
        wait_until(lambda: [run["interactive"] for run in ada.api.get("history").json()] == ["shell"])
        assert ada.ctl("shell", "--gpu=own", "--", "exit 3", check=False).returncode == 3
        assert finished(ada, newest(ada)["id"])["state"] == "succeeded"  # however short its session was

        bob.api.post("pods", json={"gpu": "cpu"}).raise_for_status()
        pod = ada.up()
        hub.run_in(pod, f"{SERVE} >/dev/null 2>&1 & echo $! >/tmp/holder")
        kernel = start_kernel(ada, SERVE, holder_port=4000)
        knock = shlex.join(["python3", "-c", KNOCK, json.dumps({"kernel": (kernel["address"], 4000)})])
        wait_until(lambda: hub.run_in(pod, knock).split() == ["kernel"], what="the kernel's port")
        wait_until(lambda: bob.pod()["state"] == "running", 120, "bob's pod")
        assert hub.run_in(bob.pod(), knock).split() == []

        # With the hub down it goes on, and it still ends with the program that holds it.
        hub.crash()
        assert hub.run_in(pod, knock).split() == ["kernel"]
        hub.run_in(pod, "kill -9 $(cat /tmp/holder)")
        running = (
            "get",
            "pods",
            "--selector=devpod-spawner.io/interactive",
            "--field-selector=status.phase=Running",
        )
        wait_until(lambda: not hub.kubectl(*running, "--output=name"), 60, "the kernel to end itself")
        hub.start()
        ended = finished(ada, kernel["id"])
        assert (ended["state"], ended["reason"], ended["attempt"]) == ("failed", "abandoned", 1)

        kernel = start_kernel(ada, "sleep 1000")
        ada.down()
        finished(ada, kernel["id"])
        assert read_job(ada, kernel["id"])["message"] == "Its dev pod default was stopped."
