"""The list of a pod's programs, asked for through the real sidecar and made by the real init."""

import sys

from tests.agent.watched_pod import WatchedPod
from tests.support import wait_until

# It stands for Jupyter, with a kernel, an editor's server that has started a program, and two commands.
SERVER = """
import os, subprocess, sys, time
def start(code, *words, **variables):
    return subprocess.Popen([sys.executable, "-S", "-c", code, *words], env=os.environ | variables)
kernel = start("import time; time.sleep(600)", "-f", "kernel-1.json", JPY_SESSION_NAME="/home/a/né.ipynb")
subprocess.Popen(["/home/a/.vscode-server/node", "-c", "sleep 601; true"], executable="/bin/sh")
subprocess.Popen(["sleep", "600"])
start("while open('/dev/zero', 'rb').read(2**22): __import__('time').sleep(0.05)")
time.sleep(600)
"""


def test_programs_are_named_and_busy_by_their_work_a_cell_or_the_gpu(empty_pod):
    watched = WatchedPod(empty_pod, server=(sys.executable, "-S", "-c", SERVER))

    def listed():
        answer = watched.hub.get("programs")
        return (
            {each["title"].partition(" -S")[0]: each for each in answer.json()} if answer.is_success else {}
        )

    def busy():
        return {title for title, each in listed().items() if each["busy"]}

    reader = sys.executable.rpartition("/")[2]
    wait_until(lambda: listed().keys() == {"né.ipynb", "sleep 600", "sleep 601", reader}, 60)
    wait_until(lambda: busy() == {reader}, 60)

    kernel = wait_until(listed, 60)["né.ipynb"]
    assert kernel["kind"] == "kernel"
    (empty_pod.root / "run" / "busy-kernels").write_text(kernel["id"])
    wait_until(lambda: busy() == {reader, "né.ipynb"}, 60)

    watched.set_load(90)
    wait_until(lambda: len(busy()) == 4, 60)
